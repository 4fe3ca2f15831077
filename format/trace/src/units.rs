//! Times and ids.

use bincode::{Decode, Encode};

macro_rules! unit {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
        pub struct $name(pub $inner);
    };
}

unit! {
    /// A reading of the host's `CLOCK_MONOTONIC`. Zero means that the time is not known.
    Nanos(u64)
}
unit! {
    /// Who wrote a frame: one recording process, or one launcher. All other ids hold within one source.
    SourceId(u64)
}
unit! {
    /// A [`Text`](crate::Text). Several ids may stand for the same bytes.
    TextId(u32)
}
unit! {
    /// A [`Work`](crate::Work). Several ids may stand for the same work.
    WorkId(u32)
}
unit! {
    /// A [`Site`](crate::Site) or an [`OpSite`](crate::OpSite). Zero stands for none.
    SiteId(u32)
}
unit! {
    /// A [`Layer`](crate::Layer).
    LayerId(u32)
}
unit! {
    /// A [`MemoryHolder`](crate::MemoryHolder).
    HolderId(u32)
}
unit! {
    /// The kernel's id for a host thread.
    ThreadId(u32)
}
unit! {
    /// Ties GPU work to the API call that asked for it. Zero means that there is no such tie.
    Correlation(u32)
}

impl TextId {
    /// No text: the default NVTX domain, or a name that could not be learnt.
    pub const NONE: Self = Self(0);
}

impl Correlation {
    /// Ids wrap round.
    pub fn is_after(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0) as i32 > 0
    }
}

impl WorkId {
    /// A kernel's id is odd, so that its executions still count when the frame with its definition is lost.
    pub fn new(serial: u32, is_kernel: bool) -> Self {
        Self(serial << 1 | u32::from(is_kernel))
    }

    pub fn is_kernel(self) -> bool {
        self.0 & 1 == 1
    }
}

impl SourceId {
    /// An id that differs between processes, between hosts, and before and after an `exec`.
    pub fn fresh() -> Self {
        use std::hash::{BuildHasher, RandomState};
        // A forked child inherits the hasher's random keys, hence the pid and the time.
        Self(RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now())))
    }
}
