//! What a thread was doing in native code while no CUDA call was made.

use kerntap_trace::{ThreadId, ThreadState};

use super::ids::NameId;

#[derive(Clone, Copy)]
pub(crate) struct ThreadSample {
    pub time: u64,
    pub thread: ThreadId,
    pub state: ThreadState,
    /// `None` in Python itself, and where it could not be seen.
    pub library: Option<NameId>,
}
