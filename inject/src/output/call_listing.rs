//! Lists sample mode's calls in the stretches in which launches are listed, and counts the others.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use kerntap_trace::{CallEffect, Nanos, Record, SampledCall, UnlistedCalls, WorkId, Writer};

use crate::os;

/// The listing is thinned by launches, so a program that hardly launches needs a bound of its own: so many calls, and so
/// many more for each launch that is listed.
const FIRST_LISTED: u64 = 4 << 20;
const LISTED_PER_LAUNCH: u64 = 16;
const COUNTS_EVERY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct CallListing {
    listed_calls: u64,
    listed_launches: u64,
    calls: BTreeMap<u32, UnlistedCalls>,
    transfers: BTreeMap<WorkId, u64>,
    counts_due: Nanos,
}

impl CallListing {
    pub fn saw_listed_launch(&mut self) {
        self.listed_launches += 1;
    }

    /// For a call among listed launches. Beyond the bound, it is only counted.
    pub fn list(&mut self, call: SampledCall, effect: CallEffect, writer: &mut Writer<impl Write>) -> io::Result<()> {
        if self.listed_calls < FIRST_LISTED + LISTED_PER_LAUNCH * self.listed_launches {
            self.listed_calls += 1;
            return writer.row(call);
        }
        self.count(call, effect);
        Ok(())
    }

    pub fn count(&mut self, call: SampledCall, effect: CallEffect) {
        if effect.has_work() {
            *self.transfers.entry(WorkId(call.target)).or_default() += 1;
        }
        if effect.is_key_call() {
            let (function, duration) = (call.function, call.end.0.saturating_sub(call.start.0));
            let first = UnlistedCalls { function, min_ns: duration, ..UnlistedCalls::default() };
            let sum = self.calls.entry(function).or_insert(first);
            (sum.count, sum.total_ns) = (sum.count + 1, sum.total_ns + duration);
            (sum.min_ns, sum.max_ns) = (sum.min_ns.min(duration), sum.max_ns.max(duration));
        }
    }

    /// Writes the counts now and then, and at once if `is_urgent`.
    pub fn write_counts(&mut self, is_urgent: bool, writer: &mut Writer<impl Write>) -> io::Result<()> {
        if self.calls.is_empty() && self.transfers.is_empty() || !is_urgent && os::now() < self.counts_due {
            return Ok(());
        }
        self.counts_due = os::later(os::now(), COUNTS_EVERY);
        if !self.transfers.is_empty() {
            writer.record(&Record::Unlisted(std::mem::take(&mut self.transfers).into_iter().collect()))?;
        }
        writer.record(&Record::UnlistedCalls(std::mem::take(&mut self.calls).into_values().collect()))
    }
}
