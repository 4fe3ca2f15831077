//! What a process held in GPU memory.
//!
//! Single allocations are not in the trace. The library keeps a ledger of the live blocks, and writes what was alive at
//! the peak and at a failure, the totals over time, and each call site's lowest balance over time.

use bincode::{Decode, Encode};

use crate::{HolderId, LayerId, Nanos, SiteId};

/// Whose blocks these are. No byte belongs to both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum Allocator {
    /// Tensors, as `torch.cuda.memory_allocated` counts them.
    PyTorch,
    /// What was allocated from the driver directly, apart from the segments of PyTorch's cache.
    Driver,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum MemoryCategory {
    Parameters = 0,
    Gradients = 1,
    OptimizerState = 2,
    /// What the forward pass allocates, and the temporaries of the backward pass.
    Activations = 3,
    Other = 4,
}

impl MemoryCategory {
    /// In the order of [`MemoryLevel::tensors`].
    pub const ALL: [Self; 5] =
        [Self::Parameters, Self::Gradients, Self::OptimizerState, Self::Activations, Self::Other];
}

/// Defines an id, before its first use, for a call site that allocates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct MemoryHolder {
    pub id: HolderId,
    /// A [`Device::ordinal`](crate::Device::ordinal).
    pub device: u32,
    pub allocator: Allocator,
    pub site: SiteId,
    /// In a backward pass, the site of the forward op whose node was running. Zero if it is not known.
    pub forward_site: SiteId,
    /// Allocations that have no Python stack are told apart by their size.
    pub block_bytes: Option<u64>,
}

/// What one allocator held on one GPU at one moment. It replaces an earlier snapshot with the same `device`,
/// `allocator` and `reason`.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct MemorySnapshot {
    pub device: u32,
    pub allocator: Allocator,
    pub reason: SnapshotReason,
    pub time: Nanos,
    pub totals: MemoryTotals,
    /// They add up to less than the allocator's total if blocks were allocated before the recording, or events were lost.
    pub blocks: Vec<HeldBlocks>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum SnapshotReason {
    /// The last time that the allocator's total was at its highest.
    Peak,
    /// The latest [`MemoryFailure`] on this GPU, which has the same time.
    Failure,
}

/// All that a process holds on one GPU, apart from its context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct MemoryTotals {
    /// Of [`Allocator::PyTorch`].
    pub tensor_bytes: u64,
    /// The tensors and the free blocks in PyTorch's cache. `None` if PyTorch has not said.
    pub reserved_bytes: Option<u64>,
    /// Of [`Allocator::Driver`].
    pub driver_bytes: u64,
}

/// Blocks of one holder and category that lived about equally long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct HeldBlocks {
    pub holder: HolderId,
    pub category: MemoryCategory,
    /// For a parameter or its gradient, the module that owns it, if that is known. It outranks the holder's layer.
    pub layer: Option<LayerId>,
    pub bytes: u64,
    pub blocks: u64,
    /// All of them were alive from the first time to the second, at least.
    pub alive: (Nanos, Nanos),
}

/// The totals of one GPU at the high or the low point of a stretch of time. Stretches grow longer as the run does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct MemoryLevel {
    pub device: u32,
    pub time: Nanos,
    /// By [`MemoryCategory`], as far as each block's category was known by then.
    pub tensors: [u64; 5],
    /// As in [`MemoryTotals`].
    pub reserved_bytes: Option<u64>,
    pub driver_bytes: u64,
}

/// A holder's lowest balance in a stretch of time. It is written only if it differs from that of the stretch before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct MemoryFloor {
    pub holder: HolderId,
    /// When the allocation or the free happened that brought the balance to this value.
    pub time: Nanos,
    pub bytes: u64,
}

/// An allocation failed for lack of memory. A failure that PyTorch mends by emptying its cache is not one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct MemoryFailure {
    /// Who asked, of which allocator and on which GPU.
    pub holder: HolderId,
    pub time: Nanos,
    pub requested_bytes: u64,
    pub totals: MemoryTotals,
    /// What the driver then had left for all processes.
    pub free_bytes: Option<u64>,
    /// It counts this process's failures from 1. Numbers are skipped when there are very many.
    pub number: u64,
}

/// How much of a GPU's memory was in use, as the launcher read it from NVML.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct DeviceUsage {
    /// As in [`Process`](crate::Process).
    pub boot_id: Vec<u8>,
    /// As in [`Device`](crate::Device).
    pub uuid: [u8; 16],
    /// What other programs used before the run began. `None` when attached.
    pub used_before: Option<u64>,
    /// In order of time.
    pub readings: Vec<UsageReading>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct UsageReading {
    /// The values were read between these times.
    pub during: (Nanos, Nanos),
    /// By all processes, as `nvidia-smi` shows it.
    pub used_bytes: u64,
    /// The pid and the bytes of each process that NVML lists. In a container the pids may be the host's.
    pub processes: Vec<(u32, u64)>,
}
