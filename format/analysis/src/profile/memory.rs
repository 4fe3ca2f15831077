//! What one process held on one GPU. Times are on the profile's clock.

use kerntap_trace::{Allocator, MemoryCategory, MemoryTotals};

use super::ids::LineId;
use super::{LayerId, StackId};

#[derive(Default)]
pub struct GpuMemory {
    /// The GPU's ordinal in its process.
    pub device: u32,
    /// By time.
    pub levels: Vec<MemoryLevel>,
    /// At most one for each allocator.
    pub(crate) peaks: Vec<Snapshot>,
    /// What each allocator held at the last of `failures`.
    pub(crate) at_failure: Vec<Snapshot>,
    /// By time.
    pub(crate) failures: Vec<Failure>,
    /// One entry for each holder that has any.
    pub(crate) floors: Vec<Floors>,
    /// What other programs used before the run began.
    pub(crate) used_before: Option<u64>,
    /// By time, and only those that were taken while the process was recorded.
    pub(crate) readings: Vec<Reading>,
}

impl GpuMemory {
    pub(crate) fn peak(&self, allocator: Allocator) -> Option<&Snapshot> {
        self.peaks.iter().find(|snapshot| snapshot.allocator == allocator)
    }
}

/// The totals at the high or the low point of a stretch of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryLevel {
    pub time: u64,
    /// In the order of [`MemoryCategory::ALL`].
    pub tensors: [u64; 5],
    /// The tensors and the free blocks in PyTorch's cache.
    pub reserved_bytes: Option<u64>,
    /// What was allocated from the driver outside PyTorch's cache.
    pub driver_bytes: u64,
}

impl MemoryLevel {
    pub fn totals(&self) -> MemoryTotals {
        let tensor_bytes = self.tensors.into_iter().fold(0, u64::saturating_add);
        MemoryTotals { tensor_bytes, reserved_bytes: self.reserved_bytes, driver_bytes: self.driver_bytes }
    }
}

/// All that the process has taken from the driver, apart from its context.
pub(crate) fn held_bytes(totals: MemoryTotals) -> u64 {
    totals.reserved_bytes.unwrap_or(0).max(totals.tensor_bytes) + totals.driver_bytes
}

/// Who allocated some blocks. A backward pass has the layer and line of its forward op.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Holder {
    pub allocator: Allocator,
    pub layer: LayerId,
    pub line: Option<LineId>,
    /// The size of each block, which tells allocations apart where there is no Python stack.
    pub block_bytes: Option<u64>,
}

/// What one allocator held at one moment.
pub(crate) struct Snapshot {
    pub allocator: Allocator,
    pub time: u64,
    pub totals: MemoryTotals,
    /// They never add up to more than [`Snapshot::bytes`].
    pub blocks: Vec<Blocks>,
}

impl Snapshot {
    pub fn bytes(&self) -> u64 {
        match self.allocator {
            Allocator::PyTorch => self.totals.tensor_bytes,
            Allocator::Driver => self.totals.driver_bytes,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Blocks {
    pub holder: Holder,
    pub stack: Option<StackId>,
    pub category: MemoryCategory,
    pub bytes: u64,
    pub count: u64,
    /// All of them were alive from the first time to the second, at least.
    pub alive: (u64, u64),
}

/// The lowest balances of one call site.
pub(crate) struct Floors {
    pub holder: Holder,
    /// A time and the bytes, by time.
    pub points: Vec<(u64, u64)>,
}

/// An allocation that failed for lack of memory.
#[derive(Clone, Copy)]
pub(crate) struct Failure {
    pub holder: Holder,
    pub stack: Option<StackId>,
    pub time: u64,
    pub requested_bytes: u64,
    pub totals: MemoryTotals,
    /// What the driver had left for all processes.
    pub free_bytes: Option<u64>,
    /// It counts the process's failures from 1, including those that have no record.
    pub number: u64,
}

/// What NVML said about the whole GPU.
pub(crate) struct Reading {
    pub during: (u64, u64),
    pub used_bytes: u64,
    /// What all other listed processes used. `None` if this process is not listed, as in a container.
    pub other_process_bytes: Option<u64>,
}
