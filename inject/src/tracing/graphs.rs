//! `--graphs whole` and `--graphs sample`. While CUPTI traces graphs whole it leaves their nodes alone, which is what
//! makes a replay slow.
//!
//! A graph that was instantiated while that was off crashes when it is launched with it on. So it is switched on before
//! any context exists, and off only for the length of one launch.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::time::Duration;

use cudarc::cupti::sys::CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_GRAPH_TRACE as WHOLE;
use foldhash::HashMap;
use kerntap_trace::{Graphs, Note, NoteId, Record};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use crate::cuda::{CuResult, Handle};
use crate::cupti::Cupti;
use crate::os;
use crate::sink::Sink;

/// Of each graph's replays, counted from 0, these and the next are traced by node; and then two in so many. Whole
/// replays overwrite the times of the second.
const FIRST_BY_NODE: [u64; 3] = [1, 16, 128];
const BY_NODE_EVERY: u64 = 1024;
/// A launch may be waiting for one that another thread has yet to make, so neither waits long for the other.
const SWITCH_TIMEOUT: Duration = Duration::from_millis(20);
/// How long other work waits for a launch that is traced by node. That launch may be blocked on a full queue.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(1);

/// CUPTI must never be finalized after that, as the next replay would fault.
static EVER_ARMED: AtomicBool = AtomicBool::new(false);

pub fn were_ever_whole() -> bool {
    EVER_ARMED.load(Acquire)
}

#[derive(Default)]
pub struct GraphReplays {
    samples: AtomicBool,
    counts: Mutex<HashMap<usize, u64>>,
    /// Whether graphs are traced whole. Once cleared, it is never set again.
    armed: AtomicBool,
    /// Held for writing while whole-graph tracing is off for one launch.
    paused: RwLock<()>,
}

impl GraphReplays {
    pub fn arm(&self, cupti: &Cupti, sink: &Sink) {
        let choice = sink.config.settings.graphs;
        if choice == Graphs::Nodes {
            return;
        }
        if cupti.enable_activity(WHOLE).is_ok() {
            EVER_ARMED.store(true, Release);
            self.armed.store(true, SeqCst);
            self.samples.store(choice == Graphs::Sample, Release);
        } else {
            let message = "graphs were traced node by node because this CUPTI cannot time them as a whole\n\
                 try: CUDA 11.7 or later";
            sink.notify(Record::Note(Note::new(NoteId::GraphsByNode, message)));
        }
    }

    pub fn disarm(&self, cupti: &Cupti) {
        self.samples.store(false, Release);
        if self.armed.swap(false, SeqCst) {
            let _no_launch_by_node = self.paused.try_read_recursive_for(LAUNCH_TIMEOUT);
            cupti.disable_activity(WHOLE);
        }
    }

    /// Call before a graph is instantiated, and keep the result until it is. If whole-graph tracing stays off for too
    /// long, it is left off for good, which is just as safe for the new graph.
    pub fn keep_whole(&self, cupti: &Cupti, sink: &Sink) -> Option<RwLockReadGuard<'_, ()>> {
        if !self.armed.load(SeqCst) {
            return None;
        }
        let whole = self.paused.try_read_recursive_for(LAUNCH_TIMEOUT);
        if whole.is_none() && self.armed.swap(false, SeqCst) {
            self.samples.store(false, Release);
            cupti.disable_activity(WHOLE);
            let message = "later graphs were traced node by node because one was instantiated while the launch of \
                another was blocked\n\
                try: --graphs whole";
            sink.notify(Record::Note(Note::new(NoteId::GraphsByNode, message)));
        }
        whole
    }

    pub fn forget_graph(&self, graph: Handle) {
        self.counts.lock().remove(&(graph as usize));
    }

    /// Makes the real call.
    pub fn replay(&self, cupti: &Cupti, graph: Handle, real: impl FnOnce() -> CuResult) -> CuResult {
        let GraphReplays { samples, counts, armed, paused } = self;
        if !samples.load(Acquire) {
            return real();
        }
        let number = *counts.lock().entry(graph as usize).and_modify(|count| *count += 1).or_default();
        let leads = |number: u64| FIRST_BY_NODE.contains(&number) || number > 0 && number.is_multiple_of(BY_NODE_EVERY);
        let by_node = leads(number) || leads(number.saturating_sub(1));
        let exclusive = if by_node { paused.try_write_for(SWITCH_TIMEOUT) } else { None };
        if exclusive.is_none() || !armed.load(SeqCst) {
            drop(exclusive);
            let _whole = paused.try_read_recursive_for(SWITCH_TIMEOUT);
            return real();
        }
        os::shielded(|| cupti.disable_activity(WHOLE));
        let result = real();
        os::shielded(|| {
            // Another thread may give up waiting for this one at any point, also while CUPTI is being called.
            if armed.load(SeqCst) && cupti.enable_activity(WHOLE).is_ok() && !armed.load(SeqCst) {
                cupti.disable_activity(WHOLE);
            }
        });
        result
    }
}
