//! How far the GPU had come with a process's launches when it faulted or stalled.
//!
//! A marker is a write to host memory that the library queues on one of the program's streams. Once the value shows, all
//! that was launched on the stream before it has finished.

use bincode::{Decode, Encode};

use crate::{Nanos, Place, SiteId, TextId, ThreadId};

/// The state of the streams at one moment. It replaces every earlier one of the process. None is written while all goes
/// well.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Progress {
    pub time: Nanos,
    pub reason: ProgressReason,
    /// The streams with launches that are not known to have finished.
    pub streams: Vec<StreamProgress>,
    /// The blocking calls in progress.
    pub waits: Vec<BlockingCall>,
    /// Every Python thread's stack. It is empty after a short stall, and where there is no Python.
    pub stacks: Vec<ThreadStack>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum ProgressReason {
    /// A stream has been still for longer than ever before. That is no fault, but the process may be killed next.
    Stalled,
    /// A stream has been still for `--stuck-after`.
    Stuck,
    /// The stream of the record before has moved on.
    Resumed,
    /// It follows a [`GpuFault`].
    Faulted,
    /// The launcher asked, because another process of the run is stuck, or it has attached and seen no CUDA call.
    Asked,
    /// The process or its recording is ending while a stream is stalled.
    Ended,
}

/// A launch belongs to a stream by its work's `place`. Its time is the [`Call::start`](crate::Call::start) or the
/// [`Launch::time`](crate::Launch::time). Drivers before CUDA 12 do not number streams, so several may have one place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct StreamProgress {
    pub place: Place,
    /// The launches up to and including this time have finished.
    pub finished_until: Nanos,
    /// The time of the first marker that has not been reached. The launches after it have not started. With `None`, any
    /// later launch may be running or have finished.
    pub next_marker: Option<Nanos>,
    /// For how long the stream is known to have had work without making progress. Zero if it may well be idle.
    pub stalled_ns: u64,
    /// False if the driver cannot write markers on this stream, so that only the program's own waits show progress.
    pub has_markers: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct BlockingCall {
    pub thread: ThreadId,
    /// The driver's function, such as `cuStreamSynchronize`.
    pub name: String,
    pub start: Nanos,
    /// `None` for a call that waits for a whole context or for an event.
    pub stream: Option<Place>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ThreadStack {
    /// `None` if this version of Python does not keep the id, and the thread has made no CUDA call.
    pub thread: Option<ThreadId>,
    pub is_main: bool,
    pub site: SiteId,
}

/// The first error of a process after which its context cannot be used any more.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct GpuFault {
    pub code: u32,
    /// As the driver names it, such as `CUDA_ERROR_ILLEGAL_ADDRESS`.
    pub name: String,
    /// The GPU of the calling thread's context.
    pub device: Option<u32>,
    /// The call that returned the error, which is seldom the one that caused it. Empty if the library found the error
    /// itself, as the process or the context ended.
    pub call: String,
    /// If that call was a launch, its kernel. Under `CUDA_LAUNCH_BLOCKING` it is the one that faulted.
    pub kernel: TextId,
    pub thread: ThreadId,
    pub time: Nanos,
    pub site: SiteId,
}

/// Whether a kernel's machine code can raise a device-side assert. Without this record, that is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct KernelAsserts {
    /// The kernel's mangled name.
    pub name: TextId,
    pub can_assert: bool,
}
