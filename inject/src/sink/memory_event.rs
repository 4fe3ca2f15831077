//! An allocation or a free, packed so that it fits in an [`Event`](super::Event).

use kerntap_ledger::{Change, Phase};
use kerntap_trace::{LayerId, Nanos, SiteId, ThreadId};

#[derive(Clone, Copy, Default)]
#[repr(C, packed)]
pub struct AllocationSite {
    pub site: SiteId,
    /// Autograd's id for this thread or, in a backward pass, for the thread that made the running node.
    pub autograd_thread: u32,
    /// As [`Origin::sequence`](kerntap_trace::Origin::sequence) or, in a backward pass, as its `node`.
    pub sequence: u32,
    pub phase: Phase,
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct MemoryEvent {
    pub change: PackedChange,
    pub by: AllocationSite,
    /// Numbers the events of all threads in the order in which they happened.
    pub serial: u32,
    pub thread: ThreadId,
    pub time: Nanos,
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct PackedChange {
    values: [u64; 3],
    device: u8,
    kind: u8,
}

/// A value of a [`Change`] that fits in a word.
trait Word {
    fn pack(self) -> u64;
    fn unpack(word: u64) -> Self;
}

impl Word for u64 {
    fn pack(self) -> u64 {
        self
    }

    fn unpack(word: u64) -> Self {
        word
    }
}

impl Word for Option<u64> {
    fn pack(self) -> u64 {
        self.unwrap_or(u64::MAX)
    }

    fn unpack(word: u64) -> Self {
        (word != u64::MAX).then_some(word)
    }
}

impl Word for LayerId {
    fn pack(self) -> u64 {
        self.0.into()
    }

    fn unpack(word: u64) -> Self {
        Self(word as u32)
    }
}

macro_rules! packing {
    ($($kind:literal => $name:ident $(on $device:ident)? { $($index:literal: $field:ident),* })*) => {
        impl PackedChange {
            #[inline(always)]
            pub fn new(change: Change) -> Self {
                let mut packed = Self { values: [0; 3], device: 0, kind: 0 };
                match change {
                    $(Change::$name { $($device,)? $($field),* } => {
                        packed.kind = $kind;
                        $(packed.device = $device as u8;)?
                        $(packed.values[$index] = $field.pack();)*
                    })*
                }
                packed
            }

            pub fn unpack(self) -> Option<Change> {
                let values = self.values;
                match self.kind {
                    $($kind => Some(Change::$name {
                        $($device: self.device.into(),)?
                        $($field: Word::unpack(values[$index])),*
                    }),)*
                    _ => None,
                }
            }
        }
    };
}

packing! {
    0 => TensorAllocated on device { 0: address, 1: bytes, 2: total }
    1 => TensorFreed on device { 0: address, 1: total }
    2 => TensorFailed on device { 0: bytes, 1: total, 2: free_bytes }
    3 => Reserved on device { 0: bytes }
    4 => Parameter { 0: address, 1: layer, 2: bytes }
    5 => Gradient { 0: address, 1: layer }
    6 => DriverAllocated on device { 0: address, 1: bytes, 2: context }
    7 => DriverFreed { 0: address }
    8 => DriverFailed on device { 0: bytes, 1: free_bytes }
    9 => ContextDestroyed { 0: context }
    10 => DeviceReset on device {}
    11 => HandleCreated on device { 0: handle, 1: bytes }
    12 => HandleRetained { 0: handle }
    13 => HandleReleased { 0: handle }
    14 => Mapped { 0: address, 1: handle }
    15 => Unmapped { 0: address, 1: bytes }
}
