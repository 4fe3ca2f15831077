//! When the models are searched for their parameters. A search takes milliseconds on the program's own thread, so it is
//! made only after something has changed: a model, or the stacks that allocate.

use std::hash::BuildHasher;
use std::time::Duration;

use kerntap_ledger::Change;
use kerntap_trace::Nanos;

use crate::callsite::Parameter;
use crate::os;
use crate::recorder::Recorder;

/// A step has come round again when so many allocations in a row have had known stacks.
pub const SETTLED_ALLOCATIONS: u32 = 64;
const LONGEST_SEARCH: Duration = Duration::from_millis(250);
/// All searches together may take this long, and then one part in so many of the program's time.
const FIRST_SEARCHES_NS: u64 = 300_000_000;
const SEARCH_SHARE: u64 = 1000;

#[derive(Default)]
pub struct SearchSchedule {
    models_seen: u32,
    is_wanted: bool,
    spent_ns: u64,
    /// A hash of the parameters that the last search found.
    found: u64,
    /// It doubles with each search that finds nothing new.
    pause_ns: u64,
    paused_until: Nanos,
}

impl SearchSchedule {
    /// `since_new_site` is the calling thread's count of allocations with known stacks.
    pub fn is_due(&mut self, recorder: &Recorder, since_new_site: u32) -> bool {
        self.is_wanted |= since_new_site == SETTLED_ALLOCATIONS;
        let has_new_model = recorder.call_sites.models_seen() != self.models_seen;
        if !(has_new_model || self.is_wanted && since_new_site > 0) {
            return false;
        }
        let now = os::now();
        let is_paused = now < self.paused_until && !(has_new_model && since_new_site == 0);
        !is_paused && self.spent_ns < FIRST_SEARCHES_NS + (now.0 - recorder.sink.started.0) / SEARCH_SHARE
    }

    pub fn search(&mut self, recorder: &Recorder) -> Vec<Change> {
        let start = os::now();
        (self.is_wanted, self.models_seen) = (false, recorder.call_sites.models_seen());
        let parameters = recorder.call_sites.parameters(&recorder.sink, os::later(start, LONGEST_SEARCH));
        let end = os::now();
        self.spent_ns += end.0 - start.0;
        let addresses = Vec::from_iter(parameters.iter().map(|parameter| parameter.address));
        let found = foldhash::fast::FixedState::default().hash_one(addresses);
        let is_same = std::mem::replace(&mut self.found, found) == found;
        self.pause_ns = if is_same { self.pause_ns.saturating_mul(2).max(end.0 - start.0) } else { 0 };
        self.paused_until = Nanos(end.0.saturating_add(self.pause_ns));
        let changes = |Parameter { layer, address, bytes, gradient }| {
            [
                Some(Change::Parameter { address, layer, bytes }),
                gradient.map(|address| Change::Gradient { address, layer }),
            ]
        };
        parameters.into_iter().flat_map(changes).flatten().collect()
    }
}
