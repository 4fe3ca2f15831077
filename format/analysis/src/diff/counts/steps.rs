//! Chooses the steps that are counted, so that both sides cover the same steps of the program.
//!
//! With the same steps on both sides, something that happens every Nth step is counted equally often on both, whatever
//! the lengths of the runs.

use std::ops::Range;

use crate::selection::Part;
use crate::{Selection, StepFilter};

/// The steps that are counted in one process.
pub struct CountedSteps<'s, 'a> {
    pub part: &'s Part<'a>,
    /// How many steps of the same kind came before the first of these.
    skipped: usize,
    /// The calls of each step.
    pub calls: Vec<Range<usize>>,
}

/// Takes every rank, since which of them is the slowest varies from run to run. Without ranks, it takes the processes
/// that run the same kind of step as the one in the summary.
pub fn of_processes<'s, 'a>(selection: &'s Selection<'a>) -> Vec<CountedSteps<'s, 'a>> {
    let Some(lead) = selection.steady().parts.first().and_then(|lead| selection.part_of(lead.process)) else {
        return Vec::new();
    };
    let kind_name = |part: &Part| part.main_kind().map(|kind| part.steps.kinds[kind].name.clone());
    let lead_kind = kind_name(lead);
    let is_peer = |part: &&Part| part.process.rank.and(lead.process.rank).is_some() || kind_name(part) == lead_kind;
    let by_numbers = matches!(selection.filter.steps, Some(StepFilter::Numbers(_)));
    selection.parts.iter().filter(is_peer).filter_map(|part| of_process(part, by_numbers)).collect()
}

/// Takes the steps of the main kind from the first steady one to the last. The irregular ones in between count too,
/// because a step that also logs or saves may be irregular for just that reason.
fn of_process<'s, 'a>(part: &'s Part<'a>, by_numbers: bool) -> Option<CountedSteps<'s, 'a>> {
    let (process, steps, kind, compared) = (part.process, &part.steps, part.main_kind()?, part.compared());
    let (first, last) = (compared.step_numbers().next()?, compared.step_numbers().last()?);
    let mut of_kind: Vec<usize> = (0..steps.len()).filter(|step| steps.kind(*step) == kind).collect();
    // A long sampled recording lists only scattered stretches after its first, which are not the same in another run.
    if !process.unlisted.is_empty() {
        let window = |step: usize| {
            let start = process.calls.get(steps.calls(step).start).map_or(0, |call| call.start);
            process.windows.partition_point(|opened| *opened <= start)
        };
        of_kind.retain(|step| *step < first || window(*step) == window(first));
    }
    // The last step may be cut off, or include what the program does after its loop, such as a final synchronization.
    if of_kind.last().is_some_and(|step| *step > first) {
        of_kind.pop();
    }
    // What runs between two steps of this kind counts for the first of them.
    let calls = |step: usize| match step + 1 < steps.len() && steps.kind(step + 1) == kind {
        true => steps.calls(step).start..steps.calls(step + 1).start,
        false => steps.calls(step),
    };
    let mut skipped = of_kind.partition_point(|step| *step < first);
    // The warm-up launches other things than a steady step, so its end is found less surely than the other boundaries,
    // and it may have taken the next step's upload.
    if !by_numbers && of_kind.get(skipped + 1).is_some_and(|second| *second <= last) {
        skipped += 1;
    }
    let counted = of_kind[skipped..].iter().copied().take_while(|step| *step <= last);
    Some(CountedSteps { part, skipped, calls: counted.map(calls).collect() })
}

/// Cuts all processes of both sides to the same steps, and returns how many those are.
pub fn align(sides: &mut [Vec<CountedSteps>; 2]) -> usize {
    let all = || sides.iter().flatten();
    let shortest = all().map(|steps| steps.calls.len()).min().unwrap_or(0);
    let start = all().map(|steps| steps.skipped).max().unwrap_or(0);
    let shared = all().map(|steps| (steps.skipped + steps.calls.len()).saturating_sub(start)).min().unwrap_or(0);
    // If one run's warm-up outlasts most of the other run, each starts at its own first steady step.
    let is_shared_enough = 2 * shared >= shortest;
    let count = if is_shared_enough { shared } else { shortest };
    for steps in sides.iter_mut().flatten() {
        if is_shared_enough {
            steps.calls.drain(..start - steps.skipped);
        }
        steps.calls.truncate(count);
    }
    count
}
