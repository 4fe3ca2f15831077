//! Describes what was launched on the GPU, without its times.

use kerntap_trace::{CopyDirection, Memory, Place};

use super::LayerId;
use super::ids::{KernelId, LineId, NameId};

/// A launch's description, which all its executions share: the op, its stream, and the layer and line that launched it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LaunchDesc {
    pub job: GpuOpKind,
    pub place: Option<Place>,
    /// The row that its time is booked to: `(communication)` for a collective, `(copies)` for a transfer, and
    /// otherwise `launched_by`.
    pub layer: LayerId,
    /// The layer that launched it. For backward work, that of its forward op.
    pub launched_by: LayerId,
    /// For backward work, that of its forward op.
    pub line: Option<LineId>,
    pub backward: bool,
    /// For a kernel that `torch.compile` fused from several layers, their paths with commas between them.
    pub fused_layers: Option<NameId>,
    /// Its start and duration were not measured.
    pub estimated: bool,
    /// The PyTorch op's description, and whether this is the first work of one call of it.
    pub(crate) op: Option<(NameId, bool)>,
    /// For a communication kernel, an index into the calls of its process's collectives.
    pub(crate) collective: Option<u32>,
}

impl LaunchDesc {
    pub(crate) fn unattributed(job: GpuOpKind, place: Option<Place>) -> Self {
        let layer = LayerId::OTHER;
        Self {
            job,
            place,
            layer,
            launched_by: layer,
            line: None,
            backward: false,
            fused_layers: None,
            estimated: false,
            op: None,
            collective: None,
        }
    }

    #[inline]
    pub fn device(&self) -> Option<u32> {
        self.place.map(|place| place.device)
    }

    pub fn context(&self) -> Option<u32> {
        self.place.map(|place| place.context).filter(|id| *id != 0)
    }

    pub fn stream(&self) -> Option<u32> {
        self.place.map(|place| place.stream).filter(|id| *id != 0)
    }

    #[inline]
    pub fn kernel(&self) -> Option<KernelId> {
        if let GpuOpKind::Kernel { id, .. } = self.job { Some(id) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GpuOpKind {
    /// Or a graph launch whose nodes were not seen.
    Kernel {
        id: KernelId,
        grid: Option<[u32; 3]>,
        block: Option<[u32; 3]>,
        shared_bytes: Option<u32>,
        /// The part of `shared_bytes` that the launch asked for.
        dynamic_shared_bytes: Option<u32>,
        registers: Option<u16>,
    },
    Copy {
        direction: CopyDirection,
        from: Memory,
        to: Memory,
        bytes: u64,
    },
    Memset {
        bytes: u64,
    },
    /// Not a kernel. Its definition was in a frame that is lost.
    Unknown,
}

impl GpuOpKind {
    pub(crate) fn shapeless(id: KernelId) -> Self {
        Self::Kernel { id, grid: None, block: None, shared_bytes: None, dynamic_shared_bytes: None, registers: None }
    }

    /// What a copy or a memset wrote.
    pub fn bytes(self) -> Option<u64> {
        if let Self::Copy { bytes, .. } | Self::Memset { bytes } = self { Some(bytes) } else { None }
    }

    /// Which way a copy went, in words.
    pub fn direction(self) -> Option<&'static str> {
        let Self::Copy { direction, .. } = self else { return None };
        match direction {
            CopyDirection::HostToDevice => Some("host to device"),
            CopyDirection::DeviceToHost => Some("device to host"),
            CopyDirection::DeviceToDevice => Some("device to device"),
            CopyDirection::HostToHost => Some("host to host"),
            CopyDirection::PeerToPeer => Some("peer to peer"),
            CopyDirection::Unknown => None,
        }
    }

    /// The part of a kernel's shared memory that its code declares. All of it, if the other part is not known.
    pub fn static_shared_bytes(self) -> Option<u32> {
        let Self::Kernel { shared_bytes, dynamic_shared_bytes, .. } = self else { return None };
        Some(shared_bytes?.saturating_sub(dynamic_shared_bytes.unwrap_or(0)))
    }

    /// A copy from or to memory that is not pinned.
    pub(crate) fn is_pageable(self) -> bool {
        matches!(self, Self::Copy { from: Memory::Pageable, .. } | Self::Copy { to: Memory::Pageable, .. })
    }
}
