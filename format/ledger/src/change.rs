//! The ledger's input.

use kerntap_trace::{LayerId, SiteId, ThreadId};

/// Who allocated or freed a block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Requester {
    pub thread: ThreadId,
    pub site: SiteId,
    /// In a backward pass, the site of the forward op whose node is running.
    pub forward_site: SiteId,
    pub phase: Phase,
}

/// The part of a training step that a thread is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Not a backward pass. No more is known, as no Python stack was read.
    #[default]
    Unknown,
    Forward,
    Backward,
    Optimizer,
    Other,
}

/// A `total` is PyTorch's own count of the tensors' bytes after the change, which stays right when events are lost.
/// Its `cudaMallocAsync` backend has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    TensorAllocated {
        device: u32,
        address: u64,
        bytes: u64,
        total: Option<u64>,
    },
    TensorFreed {
        device: u32,
        address: u64,
        total: u64,
    },
    TensorFailed {
        device: u32,
        bytes: u64,
        total: Option<u64>,
        free_bytes: Option<u64>,
    },
    /// The size of PyTorch's cache, with the tensors in it. It comes before the tensor that made the cache grow.
    Reserved {
        device: u32,
        bytes: u64,
    },
    /// The address lies in the storage of a module's parameter.
    Parameter {
        address: u64,
        layer: LayerId,
        /// The size of the storage.
        bytes: Option<u64>,
    },
    /// The address lies in the storage of a parameter's gradient.
    Gradient {
        address: u64,
        layer: LayerId,
    },

    /// `context` is the CUDA context that owns the block, or zero if it outlives its context.
    DriverAllocated {
        device: u32,
        address: u64,
        bytes: u64,
        context: u64,
    },
    /// The block may also be a tensor of the `cudaMallocAsync` backend.
    DriverFreed {
        address: u64,
    },
    DriverFailed {
        device: u32,
        bytes: u64,
        free_bytes: Option<u64>,
    },
    ContextDestroyed {
        context: u64,
    },
    DeviceReset {
        device: u32,
    },

    /// `cuMemCreate`. The memory lives until the handle is released and is mapped nowhere.
    HandleCreated {
        device: u32,
        handle: u64,
        bytes: u64,
    },
    HandleRetained {
        handle: u64,
    },
    HandleReleased {
        handle: u64,
    },
    Mapped {
        address: u64,
        handle: u64,
    },
    Unmapped {
        address: u64,
        bytes: u64,
    },
}
