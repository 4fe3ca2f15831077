//! What a process's GPU work had come to when it faulted or stalled.

use kerntap_trace::{BlockingCall, Place, ProgressReason, ThreadId};

use super::{KernelId, LayerId, LineId, StackId};

/// All of it is empty for a healthy run.
#[derive(Default)]
pub(crate) struct Progress {
    /// The time and the reason of the last record.
    pub last: Option<(u64, ProgressReason)>,
    /// After a fault, those with unfinished launches. Otherwise, those that were stalled.
    pub streams: Vec<OpenStream>,
    pub waits: Vec<BlockingCall>,
    /// The last stacks that were read, which may be older than `last`.
    pub stacks: Vec<PythonThread>,
    pub stacks_time: u64,
    /// Every replay of the graphs that have an unfinished one, as its call and the graph's name, by call.
    pub replays: Vec<(u32, KernelId)>,
    pub fault: Option<Fault>,
}

impl Progress {
    pub fn stalled_ns(&self) -> u64 {
        self.streams.iter().map(|stream| stream.stalled_ns).max().unwrap_or(0)
    }

    pub fn is_stuck(&self) -> bool {
        matches!(self.last, Some((_, ProgressReason::Stuck)))
    }
}

pub(crate) struct OpenStream {
    pub place: Place,
    pub stalled_ns: u64,
    pub has_markers: bool,
    /// A marker was not reached, which proves that the stream has unfinished work.
    pub has_next_marker: bool,
    /// Work that was launched while nothing was recorded may be unfinished too.
    pub may_have_unseen_work: bool,
    /// Those that are not known to have finished, in order.
    pub launches: Vec<OpenLaunch>,
}

#[derive(Clone, Copy)]
pub(crate) struct OpenLaunch {
    /// Into the process's calls.
    pub call: u32,
    /// A kernel, or the name of a graph.
    pub kernel: KernelId,
    /// For a graph, how many times the recording had seen it launched, this time included.
    pub replay: Option<u32>,
    /// It cannot have started.
    pub is_queued: bool,
}

pub(crate) struct PythonThread {
    pub thread: Option<ThreadId>,
    pub is_main: bool,
    pub line: Option<LineId>,
    pub stack: Option<StackId>,
}

/// The first error of a process after which its context cannot be used any more.
pub struct Fault {
    pub code: u32,
    /// As the driver names it, such as `CUDA_ERROR_ILLEGAL_ADDRESS`.
    pub name: String,
    pub device: Option<u32>,
    /// The driver's function that returned the error. Empty if kerntap found it as the process or the context ended.
    pub call: String,
    /// Where that call was made.
    pub line: Option<LineId>,
    /// Launches were being recorded at the time.
    pub is_in_window: bool,
    /// The call was a launch under `CUDA_LAUNCH_BLOCKING`, so it is the one that faulted.
    pub(crate) is_own_launch: bool,
    pub(crate) kernel: Option<KernelId>,
    pub(crate) layer: LayerId,
    pub(crate) backward: bool,
    pub(crate) stack: Option<StackId>,
    pub(crate) thread: ThreadId,
    pub(crate) time: u64,
}

impl Fault {
    /// `CUDA_ERROR_ASSERT`
    const ASSERT: u32 = 710;

    pub fn is_assert(&self) -> bool {
        self.code == Self::ASSERT
    }
}
