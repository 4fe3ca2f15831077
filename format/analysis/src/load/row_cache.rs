//! Remembers what the ids in a process's rows were resolved to, as each step has the same ones again.

use foldhash::HashMap;
use kerntap_trace::{self as trace, Origin, Record, WorkId};

use crate::import::RESOLVED;

/// A call's name and thread, and then its site. One without an origin has a site that no id can name.
pub type CallKey = (u64, u64);

#[derive(Clone, Copy)]
pub struct SampledWork {
    /// An index into the loader's works.
    pub work: u32,
    pub is_graph: bool,
    /// What an op of it points to.
    pub node_work: u32,
}

#[derive(Default)]
pub struct RowCache {
    /// Only of forward calls, as a backward call's site depends on the calls before it.
    pub callers: HashMap<CallKey, u32>,
    /// Only of executions outside any graph.
    pub node_works: HashMap<WorkId, u32>,
    pub sampled_works: HashMap<WorkId, SampledWork>,
}

impl RowCache {
    /// Any record but a batch of rows may define an id, or change its meaning.
    pub fn invalidate(&mut self, record: &Record) {
        use Record::{Activities, Calls, Launched, Launches, Ranges, SampledCalls, Samples, Timings};
        let has_only_rows = matches!(
            record,
            Activities(_)
                | Calls(_)
                | Launched(_)
                | Launches(_)
                | Ranges(_)
                | SampledCalls(_)
                | Samples(_)
                | Timings(_)
        );
        if !has_only_rows {
            self.callers.clear();
            self.node_works.clear();
            self.sampled_works.clear();
        }
    }

    /// `None` for an imported call, which is resolved in another way.
    #[inline]
    pub fn key(call: &trace::Call) -> Option<CallKey> {
        let site = if call.origin == Origin::default() { u64::MAX } else { call.origin.site.0.into() };
        (call.origin.node != RESOLVED).then_some((u64::from(call.name.0) << 32 | u64::from(call.thread.0), site))
    }
}
