//! The key by which host time is summed.

use crate::{Cause, LayerId, LineId};

/// Where the host was, and what it was doing there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostSite {
    pub layer: LayerId,
    /// The user's line. In a backward pass, that of the forward op.
    pub line: Option<LineId>,
    /// The innermost Python frame that has a source file.
    pub inner: Option<LineId>,
    /// Unknown in sample mode, which sees only launches and so cannot tell a synchronization from Python code.
    pub cause: Option<Cause>,
}
