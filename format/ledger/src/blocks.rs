//! One block of GPU memory.

use kerntap_trace::{HolderId, LayerId, MemoryCategory, Nanos};

use crate::change::Phase;

/// When something happened, and as which of the pool's changes.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    pub time: Nanos,
    pub number: u64,
}

#[derive(Clone, Copy)]
pub struct Block {
    pub bytes: u64,
    /// How many of them its tensor is known not to use.
    pub padding: u32,
    pub holder: HolderId,
    pub category: MemoryCategory,
    /// Set once the block has been found as a module's parameter or gradient. Its category is then certain.
    pub layer: Option<LayerId>,
    pub phase: Phase,
    pub context: u64,
    pub allocated: Moment,
}
