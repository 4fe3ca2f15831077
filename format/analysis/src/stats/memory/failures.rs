//! The allocations that failed: in which step, and whether the process died of one.

use kerntap_trace::{Exit, MemoryTotals};

use super::step_clock::StepClock;
use crate::profile::memory::Failure;
use crate::selection::Part;
use crate::{GpuMemory, Phase};

/// A program that handles the error and then gives up may still launch about this much, to save its state or to tell
/// the other ranks.
const MAX_CLEAN_UP_LAUNCHES: usize = 16;
/// Failures that are closer than this, with no work between them, are attempts at the same thing.
const MAX_RETRY_NS: u64 = 2_000_000_000;

/// The failure that the process died of.
pub(super) fn fatal_failure<'a>(part: &Part<'a>) -> Option<(&'a GpuMemory, &'a Failure)> {
    let process = part.process;
    let lasts = process.memory.iter().filter_map(|gpu| Some((gpu, gpu.failures.last()?)));
    let (gpu, failure) = lasts.max_by_key(|(_, failure)| (failure.time, failure.number))?;
    let has_ended_badly = match process.exit {
        Some(exit) => exit != Exit::Status(0),
        None => !process.complete || process.command_exit.is_some_and(|exit| exit != Exit::Status(0)),
    };
    let grew_afterwards = gpu.peak(failure.holder.allocator).is_some_and(|peak| peak.time > failure.time);
    (has_ended_badly && !grew_afterwards && !has_worked(part, failure.time, u64::MAX)).then_some((gpu, failure))
}

/// How many failures end with the fatal one and belong to it, as when cuDNN tries smaller and smaller workspaces.
pub(super) fn fatal_attempts(part: &Part, gpu: &GpuMemory) -> u64 {
    let Some(last) = gpu.failures.last() else { return 0 };
    let in_a_row = gpu.failures.windows(2).rev().take_while(|pair| pair[1].time - pair[0].time <= MAX_RETRY_NS);
    let earlier: Vec<&Failure> = in_a_row.map(|pair| &pair[0]).collect();
    let retries = earlier.partition_point(|failure| !has_worked(part, failure.time, last.time));
    let first = retries.checked_sub(1).map_or(last, |index| earlier[index]);
    last.number.saturating_sub(first.number).max(retries as u64).saturating_add(1)
}

/// Whether the process did more than clean up between two times.
fn has_worked(part: &Part, from: u64, to: u64) -> bool {
    let (process, clock) = (part.process, StepClock::of_all_kinds(part));
    let launches =
        process.ops.iter().filter_map(|op| process.call(op)).filter(|call| from < call.start && call.start < to);
    clock.begun(to).saturating_sub(clock.begun(from)) > 1 || launches.count() > MAX_CLEAN_UP_LAUNCHES
}

/// Whether the failed request would have taken the process no higher than its earlier steps did, plus its growth since.
pub(super) fn is_usual_step(gpu: &GpuMemory, clock: &StepClock, failure: &Failure, growth_bytes: u64) -> bool {
    let allocated = |totals: MemoryTotals| totals.tensor_bytes + totals.driver_bytes;
    let step = clock.begun(failure.time);
    let earlier = &gpu.levels[..gpu.levels.partition_point(|level| clock.begun(level.time) < step)];
    let Some(highest) = earlier.iter().max_by_key(|level| allocated(level.totals())) else {
        return false;
    };
    // The step that failed may be too short to have been found, so one more is allowed for.
    let growth_since = growth_bytes.saturating_mul(step - clock.begun(highest.time) + 1);
    let needed = allocated(failure.totals).saturating_add(failure.requested_bytes);
    needed <= allocated(highest.totals()).saturating_add(growth_since)
}

/// `clock` counts steps of all kinds.
pub(super) fn step_of(part: &Part, gpu: &GpuMemory, clock: &StepClock, failure: &Failure) -> Option<usize> {
    let step = (clock.begun(failure.time) as usize).checked_sub(1).filter(|_| part.process.lists_every_step())?;
    let (process, range) = (part.process, part.steps.calls(step));
    let calls = process.calls.get(range.clone())?;
    let (start, end) = (calls.first()?.start, calls.last()?.start);
    if failure.time <= end {
        return Some(step);
    }
    // The step's calls are over. Either it was cut off, or the next one failed early, or the loop has ended.
    let is_in_loop = match failure.holder.line {
        Some(line) => {
            let grew_in_loop = || {
                let own = gpu.floors.iter().filter(|floors| floors.holder.line == Some(line));
                own.flat_map(|floors| &floors.points).any(|(time, _)| clock.begun(*time) > 0 && *time <= end)
            };
            calls.iter().any(|call| process.caller(call).line == Some(line)) || grew_in_loop()
        }
        None => {
            let previous = step.checked_sub(1).and_then(|step| process.calls.get(part.steps.calls(step).start));
            let repeats = gpu.floors.iter().any(|floors| floors.holder == failure.holder && floors.points.len() > 2);
            repeats || failure.time - end <= end.saturating_sub(previous.map_or(start, |call| call.start))
        }
    };
    let was_cut_off = part.steps.phase(step) == Phase::Irregular;
    is_in_loop.then_some(if was_cut_off { step } else { step + 1 })
}
