//! Divides what NVML reports as used among a process's allocations, its context and other processes.

use super::summary::held_bytes;
use crate::profile::memory::Reading;
use crate::{GpuMemory, Process, Profile};

/// A process's holdings count as steady while they differ by no more than this, which is small beside a context.
const MAX_DRIFT_BYTES: u64 = 16 << 20;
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
        let steady =
            (0..gpu.readings.len()).filter_map(|index| Some((&gpu.readings[index], steady_bytes(gpu, index)?)));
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
fn steady_bytes(gpu: &GpuMemory, index: usize) -> Option<u64> {
    let reading = &gpu.readings[index];
    let levels_before = |time: u64| gpu.levels.partition_point(|level| level.time <= time);
    let (first, next) = (levels_before(reading.during.0).checked_sub(1)?, levels_before(reading.during.1));
    let held = held_bytes(gpu.levels[first].totals());
    let is_alike =
        |at: usize| gpu.levels.get(at).is_none_or(|level| held_bytes(level.totals()).abs_diff(held) <= MAX_DRIFT_BYTES);
    // The next level may come long afterwards. A second, equal reading before it shows that nothing had changed yet.
    let is_confirmed = gpu
        .readings
        .get(index + 1)
        .is_some_and(|later| later.used_bytes == reading.used_bytes && levels_before(later.during.1) == next);
    (next == first + 1 && is_confirmed || (first..=next).all(is_alike)).then_some(held)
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
