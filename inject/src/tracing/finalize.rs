//! Finalizing CUPTI while the program runs on.
//!
//! A CUPTI that is only disabled still slows every launch, so it is finalized. These things kill the program: a graph that
//! is replayed between disabling and finalizing, so nothing is disabled first; finalizing anywhere but in the exit
//! callback of a CUDA call while threads launch; finalizing while another thread replays a graph, even one that is held
//! in a callback meanwhile. Finalizing also frees what another thread may be using inside any other call, so that is
//! avoided too.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Duration;

use kerntap_trace::{Note, NoteId};

use super::finalization::SEVERAL;
use super::graphs;
use super::tracer::EVER_DISABLED;
use super::tracer::Tracer;
use crate::cuda::Driver;
use crate::cupti::api;
use crate::os;
use crate::recorder::guard;
use crate::sink::Sink;

/// How long the thread that replays graphs has to make its next call, or another to return from its present one.
const REPLAYER_WAIT: Duration = Duration::from_secs(1);
/// How long the program is watched for threads that call CUDA at the same time, and then for its next call.
const WATCH: Duration = Duration::from_millis(50);
/// The API version of CUDA 12.5. NVIDIA mended crashes of `cuptiFinalize` up to 12.4 Update 1, which has 12.4's version.
const FINALIZES_SINCE: u32 = 23;
/// About 100,000 kernels. The fault that [`Tracer::outdated`] avoids has come from 300,000 on.
const SAFE_BYTES: usize = 20 << 20;

impl Tracer {
    /// Why CUPTI must not be finalized in this process, if that is known without trying.
    pub fn obstacle_to_finalizing(&self, sink: &Sink) -> Option<&'static str> {
        if graphs::were_ever_whole() {
            Some("graphs were traced as a whole")
        } else if sink.config.settings.counters.is_some() {
            Some("counters were used")
        } else if self.cupti.version < FINALIZES_SINCE {
            Some("finalizing a CUPTI older than CUDA 12.5 can crash")
        } else if EVER_DISABLED.load(Acquire) {
            Some("it had already been disabled once")
        } else {
            None
        }
    }

    /// Gives the GPU a while to finish the recorded work, and has CUPTI finalized. Call once the recording has stopped.
    pub fn finalize(&self, sink: &Sink, driver: &Driver, timeout: Duration) -> Result<(), &'static str> {
        let (finalization, deadline) = (&self.finalization, os::later(os::now(), timeout));

        finalization.has_begun.store(true, Release);
        std::thread::sleep(WATCH);
        loop {
            self.flush(sink);
            let is_delivered = self.pool.lent() == 0 || finalization.is_overtaken();
            match (is_delivered, finalization.may_be_capturing()) {
                (true, false) => break,
                _ if os::now() < deadline => std::thread::sleep(Duration::from_millis(5)),
                (false, _) => return Err("the GPU's work did not finish in time"),
                (_, true) => return Err("a graph was being captured"),
            }
        }
        let replayer = finalization.replayer.load(Acquire);
        finalization.is_asked.store(replayer != SEVERAL, Release);
        if replayer == SEVERAL {
            return Err("several threads replay graphs");
        }
        // The thread that is at work finalizes, as it cannot be in another call then. Ours does only if none is.
        finalization.outcome.wait_for(1, os::later(os::now(), WATCH));
        if finalization.calls_overlap.load(Acquire) || !finalization.is_asked.load(Acquire) {
            // No thread will finalize, or one is at it already.
        } else if replayer != 0 || finalization.is_in_call() {
            finalization.outcome.wait_for(1, os::later(os::now(), REPLAYER_WAIT));
        } else if self.cupti.enable_callback(self.subscriber, api::DEVICE_COUNT).is_ok() {
            driver.device_count();
        }
        let was_left = finalization.is_asked.swap(false, AcqRel);
        if !was_left {
            finalization.wait_for_outcome();
        }
        match finalization.outcome.get() {
            2 => Ok(()),
            // A thread is still finalizing. An error would have the caller disable CUPTI while it is being torn down.
            0 if !was_left => Ok(()),
            _ if finalization.calls_overlap.load(Acquire) => Err("several threads call CUDA at the same time"),
            _ if was_left && finalization.is_in_call() => Err("a thread was waiting in a CUDA call"),
            _ if was_left && replayer != 0 => Err("the thread that replays graphs was idle"),
            _ => Err("it could not be finalized"),
        }
    }

    /// Call from an exit callback.
    #[cold]
    pub fn finalize_if_asked(&self) {
        let finalization = &self.finalization;
        finalization.saw_return();
        let may = || {
            [0, os::thread_id().0].contains(&finalization.replayer.load(Acquire))
                && !finalization.calls_overlap.load(Acquire)
        };
        if finalization.is_asked.load(Acquire) && may() && finalization.is_asked.swap(false, AcqRel) {
            finalization.is_overtaken.store(true, Release);
            finalization.is_under_way.store(true, Release);
            let finalize = || self.cupti.flush(true).is_ok() && self.cupti.finalize();
            // Inside the guard, so that the call is not taken for one of the program's own profiler.
            let is_done = guard::enter(|_| finalize()).unwrap_or_else(finalize);
            finalization.outcome.raise_to(1 + u32::from(is_done));
        }
    }

    /// Under the driver of CUDA 13, the CUPTI of 12.9 stops finishing its records after a while if several threads
    /// replay graphs. It then takes ever more memory, and may kill the context.
    pub fn outdated(&self, driver: &Driver) -> Option<Note> {
        if self.cupti.version < 130000
            && self.finalization.replayer.load(Acquire) == SEVERAL
            && self.pool.delivered_bytes() > SAFE_BYTES
            && driver.version().is_some_and(|version| version >= 13000)
        {
            let message = "several threads replay graphs, which can crash a long run when CUPTI is older than the \
                driver\n\
                try: KERNTAP_CUPTI=PATH, with the libcupti of the driver's CUDA version";
            return Some(Note::new(NoteId::CuptiOutdated, message));
        }
        None
    }
}
