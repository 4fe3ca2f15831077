//! Narrows a selection to its latest steps.

use super::{Part, Selection};
use crate::Process;

/// However slow the steps are, this many are chosen. The last is usually unfinished.
const MIN_STEPS: usize = 6;
/// A loop is over once other work has gone on for this many of its steps, and for the whole span.
const STEPS_UNTIL_OVER: u64 = 2;

impl<'a> Selection<'a> {
    /// Each process's steps that ended in the last `span_ns` of its work, or its last few if those are fewer. A process
    /// that is in no loop at the end stays whole.
    pub fn latest_steps(&self, span_ns: u64) -> Self {
        let narrowed = |part: &Part<'a>| match first_latest_step(part, span_ns) {
            Some(first) => part.with_steps(|step| step >= first),
            None => part.clone(),
        };
        Self::of_parts(self.profile, &self.filter, self.parts.iter().map(narrowed).collect())
    }

    /// The processes that [`Selection::latest_steps`] leaves whole.
    pub fn outside_steps(&self, span_ns: u64) -> impl Iterator<Item = &'a Process> {
        self.parts.iter().filter(move |part| first_latest_step(part, span_ns).is_none()).map(|part| part.process)
    }
}

fn first_latest_step(part: &Part, span_ns: u64) -> Option<usize> {
    let steps = &part.steps;
    let timed = || (0..steps.len()).rev().filter_map(|step| Some((step, steps.span(step)?)));
    let last_end = timed().next()?.1.end;
    let longest = timed().take(MIN_STEPS).map(|(_, span)| span.duration()).max()?;
    let last_start = part.process.ops.last()?.start;
    if last_start.saturating_sub(last_end) > span_ns.max(longest.saturating_mul(STEPS_UNTIL_OVER)) {
        return None;
    }
    let start = last_end.max(last_start).saturating_sub(span_ns);
    timed()
        .enumerate()
        .take_while(|(count, (_, span))| *count < MIN_STEPS || span.end >= start)
        .last()
        .map(|(_, (step, _))| step)
}
