//! Divides what NVML reports as used among a process's allocations, its context and other processes.

use crate::profile::memory::{Reading, held_bytes};
use crate::{GpuMemory, Process, Profile};

/// A process's holdings count as steady while they differ by no more than this, which is small beside a context.
const MAX_DRIFT_BYTES: u64 = 16 << 20;
/// A stretch of levels is shorter than this time, or than this fraction of the run so far.
const MIN_QUIET_NS: u64 = 40_000_000;
const QUIET_PART_OF_RUN: u64 = 256;
/// No context is this large. Where NVML does not list the process, a larger remainder means that another program has
/// taken memory since the run began.
const MAX_CONTEXT_BYTES: u64 = 4 << 30;

#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub used_bytes: Option<u64>,
    pub context_bytes: Option<u64>,
    pub other_process_bytes: Option<u64>,
}

impl Usage {
    pub fn of(profile: &Profile, process: &Process, gpu: &GpuMemory) -> Self {
        let steady = gpu.readings.iter().filter_map(|reading| Some((reading, steady_bytes(gpu, reading)?)));
        let Some((reading, held)) = steady.max_by_key(|(reading, _)| reading.used_bytes) else {
            return Self { used_bytes: gpu.readings.iter().map(|reading| reading.used_bytes).max(), ..Self::default() };
        };
        let not_held = reading.used_bytes.checked_sub(held);
        let (context_bytes, other_process_bytes) = match reading.other_process_bytes {
            Some(others) => (not_held.and_then(|bytes| bytes.checked_sub(others)), Some(others)),
            None => {
                let context = not_held.and_then(|bytes| unlisted_context(profile, process, gpu, reading, bytes));
                (context, not_held.zip(context).map(|(bytes, context)| bytes - context))
            }
        };
        Self { used_bytes: Some(reading.used_bytes), context_bytes, other_process_bytes }
    }
}

/// What the process held during a reading, if that did not change.
fn steady_bytes(gpu: &GpuMemory, reading: &Reading) -> Option<u64> {
    let levels_until = |time: u64| gpu.levels.partition_point(|level| level.time <= time);
    // Levels are written only at a few points of each stretch of time, so one that comes soon afterwards may stand for
    // a change that began during the reading.
    let quiet_until = reading.during.1 + MIN_QUIET_NS.max(reading.during.1 / QUIET_PART_OF_RUN);
    let levels = gpu.levels.get(levels_until(reading.during.0).checked_sub(1)?..levels_until(quiet_until))?;
    let held = held_bytes(levels.first()?.totals());
    levels.iter().all(|level| held_bytes(level.totals()).abs_diff(held) <= MAX_DRIFT_BYTES).then_some(held)
}

/// The context of a process that NVML does not list. The run's processes on one GPU are taken to have equal contexts.
fn unlisted_context(
    profile: &Profile,
    process: &Process,
    gpu: &GpuMemory,
    reading: &Reading,
    not_held: u64,
) -> Option<u64> {
    let (mut contexts, mut remainder) = (1, not_held.checked_sub(gpu.used_before?)?);
    let (key, time) = (process.device_key(gpu.device), reading.during.0);
    for other in profile.processes.iter().filter(|other| !std::ptr::eq(*other, process)) {
        let is_alive = (other.recorded.start..=other.recorded.end).contains(&time);
        for shared in other.memory.iter().filter(|theirs| is_alive && other.device_key(theirs.device) == key) {
            let before = &shared.levels[..shared.levels.partition_point(|level| level.time <= time)];
            remainder = remainder.checked_sub(before.last().map_or(0, |level| held_bytes(level.totals())))?;
            contexts += 1;
        }
    }
    Some(remainder / contexts).filter(|bytes| *bytes <= MAX_CONTEXT_BYTES)
}
