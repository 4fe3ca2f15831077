//! How a process ended.

use bincode::{Decode, Encode};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Exit {
    Status(u8),
    /// The number of the signal that killed it.
    Signal(u8),
}
