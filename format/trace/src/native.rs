//! Native stacks, the symbols that the launcher finds for them, and what a thread does between CUDA calls.

use bincode::{Decode, Encode};

use crate::{Nanos, SiteId, TextId, ThreadId};

/// An executable or a shared library, with what tells it from another build at the same path.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Binary {
    /// As the process saw it.
    pub path: Vec<u8>,
    /// Empty if it was linked without one.
    pub build_id: Vec<u8>,
    /// Without a build id: the file's length, and its time of modification in nanoseconds since 1970.
    pub stamp: Option<(u64, i64)>,
}

impl Binary {
    pub fn stamp_of(file: &std::fs::Metadata) -> (u64, i64) {
        use std::os::unix::fs::MetadataExt;
        (file.len(), file.mtime().wrapping_mul(1_000_000_000).wrapping_add(file.mtime_nsec()))
    }
}

/// Defines an id, before its first use, for a binary.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct NativeBinary {
    pub id: u32,
    pub binary: Binary,
}

/// Defines a site's id, before its first use, for a native stack.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct NativeSite {
    pub id: SiteId,
    /// Innermost first, without the frames of NVIDIA's, the system's and installed packages' libraries. Each is a
    /// [`NativeBinary::id`], and the address in that file of the last byte of a call instruction.
    pub frames: Vec<(u32, u64)>,
}

/// What the launcher found in a binary for the addresses that the processes recorded. It comes before their records.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct NativeSymbols {
    pub binary: Binary,
    /// An address in inlined code has several frames, innermost first.
    pub addresses: Vec<(u64, Vec<SourceFrame>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct SourceFrame {
    /// Demangled, without parameters. Empty if unknown.
    pub function: String,
    /// The file and the line, if the binary has debug information for the address.
    pub source: Option<(String, u32)>,
    /// It is a kernel's launch stub, or belongs to a CUDA library that was linked statically.
    pub is_cuda: bool,
}

/// What a thread that makes CUDA calls was doing while the process made none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ThreadSample {
    pub thread: ThreadId,
    pub time: Nanos,
    pub state: ThreadState,
    /// The path of the innermost binary on its stack that is not the C or C++ runtime, or [`TextId::NONE`].
    pub binary: TextId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum ThreadState {
    Running,
    /// Asleep in the kernel: for a lock, a timer, a pipe or the disk.
    Waiting,
    /// Ready to run, but without a CPU.
    Descheduled,
}

impl ThreadState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Descheduled => "descheduled",
        }
    }
}
