//! What the callbacks and the writer must know while CUPTI is being finalized.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use kerntap_trace::{Activity, Correlation, Nanos, ThreadId};

use crate::os::{self, Futex};

/// Finalizing waits for the GPU, which would spoil a capture. One is taken to be over when no node has come for so long.
const CAPTURE_QUIET: Duration = Duration::from_millis(500);
/// Finalizing waits for the GPU, so it can take as long as a kernel does.
const FINALIZE_WAIT: Duration = Duration::from_secs(10);
pub const SEVERAL: u32 = u32::MAX;

#[derive(Default)]
pub struct Finalization {
    /// Work that is launched from now on is no part of the recording.
    pub(super) has_begun: AtomicBool,
    /// The id of the first call after finalizing began, or zero.
    first_late_call: AtomicU32,
    /// Work from after the recording has run, or CUPTI is being finalized: what is unfinished or dropped now is no loss.
    pub(super) is_overtaken: AtomicBool,
    last_node: AtomicU64,
    /// The thread that has replayed graphs: zero if none has, or [`SEVERAL`].
    pub(super) replayer: AtomicU32,
    /// Once the recording has ended, the thread that is inside a CUDA call, or zero.
    caller: AtomicU32,
    /// Two threads have been inside CUDA calls at the same time since then.
    pub(super) calls_overlap: AtomicBool,
    pub(super) is_asked: AtomicBool,
    /// A thread has started the forced flush that comes just before `cuptiFinalize`, and the writer has yet to wait.
    pub(super) is_under_way: AtomicBool,
    /// 1 if finalizing failed, and 2 if it worked.
    pub(super) outcome: Futex,
}

impl Finalization {
    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Acquire)
    }

    pub fn is_overtaken(&self) -> bool {
        self.is_overtaken.load(Acquire)
    }

    pub(super) fn wait_for_outcome(&self) {
        self.outcome.wait_for(1, os::later(os::now(), FINALIZE_WAIT));
    }

    /// The writer calls this before it decodes a buffer. After the forced flush, a buffer may end in an incomplete
    /// record. CUPTI stores that error in the reading thread's state, which `cuptiFinalize` may be freeing just then.
    pub fn wait_if_under_way(&self) {
        if self.is_under_way.swap(false, AcqRel) {
            self.wait_for_outcome();
        }
    }

    /// The calling thread enters a CUDA call after the recording has ended.
    pub fn saw_call(&self, call: Correlation) {
        let _ = self.first_late_call.compare_exchange(0, call.0, Relaxed, Relaxed);
        let thread = os::thread_id().0;
        if ![0, thread].contains(&self.caller.swap(thread, AcqRel)) {
            self.calls_overlap.store(true, Release);
        }
    }

    /// The calling thread leaves a CUDA call, which may have begun before the recording ended.
    pub(super) fn saw_return(&self) {
        if self.caller.compare_exchange(os::thread_id().0, 0, AcqRel, Acquire).is_err_and(|other| other != 0) {
            self.calls_overlap.store(true, Release);
        }
    }

    pub(super) fn is_in_call(&self) -> bool {
        self.caller.load(Acquire) != 0
    }

    pub fn saw_work(&self, mut work: impl Iterator<Item = Activity>) {
        let late = Correlation(self.first_late_call.load(Relaxed));
        if late.0 != 0 && work.any(|work| work.end.0 != 0 && !late.is_after(work.correlation)) {
            self.is_overtaken.store(true, Release);
        }
    }

    #[inline]
    pub fn saw_replay(&self, thread: ThreadId) {
        let known = self.replayer.load(Acquire);
        if known != thread.0
            && known != SEVERAL
            && self.replayer.compare_exchange(0, thread.0, AcqRel, Acquire).is_err()
        {
            self.replayer.store(SEVERAL, Release);
        }
    }

    pub fn node_was_made(&self) {
        self.last_node.store(os::now().0, Relaxed);
    }

    pub(super) fn may_be_capturing(&self) -> bool {
        os::now() < os::later(Nanos(self.last_node.load(Relaxed)), CAPTURE_QUIET)
    }
}
