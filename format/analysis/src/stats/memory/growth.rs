//! Finds leaks: call sites whose memory keeps rising and is not released again.
//!
//! A call site's lowest balance in each step leaves out its temporaries. The suffix minimum of those balances is what
//! it never released. That rises in a leak, levels off in a bounded queue, and is reset in a cache that is emptied.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::failures::fatal_failure;
use super::step_clock::StepClock;
use crate::median::median;
use crate::selection::Part;
use crate::{GpuMemory, Holder, LineId, MemoryCategory};

/// A leak rises in at least this many different steps.
const MIN_RISES: usize = 5;
/// A run without steps is cut into this many equal periods, and a leak rises in at least half of them.
const PERIODS: u64 = 20;
/// In a shorter run that has neither steps nor much GPU work, rising memory is only a set of buffers being allocated.
const MIN_IDLE_RUN_NS: u64 = 2_000_000_000;
/// A leak ends above this many times the most that its call site ever released.
const MIN_TIMES_RELEASED: u64 = 2;
/// In the last third of the steps, a leak grows at this share of its usual rate or more. The share is well below one
/// because floors are only written now and then.
const MIN_LATE_RATE: f64 = 0.4;
/// A call site has stopped growing if its last rise is further from the end than this many of its longest pauses.
const MAX_PAUSES_AT_END: u64 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Leak {
    pub holder: Holder,
    /// `None` in a run without steps.
    pub step_bytes: Option<u64>,
    /// What it had gained by the end.
    pub total_bytes: u64,
}

impl Leak {
    /// A leak that is spread over blocks of many sizes has no size of its own.
    pub(super) fn covers(&self, holder: Holder) -> bool {
        self.holder == holder || self.holder == Holder { block_bytes: None, ..holder }
    }
}

#[derive(Default)]
pub(super) struct Growth {
    /// The fastest first.
    pub leaks: Vec<Leak>,
    /// Of all leaks. `None` if there are too few steps to tell.
    pub step_bytes: Option<u64>,
}

/// What one or more call sites allocated and never released.
#[derive(Default)]
struct Retained {
    /// For each step in which it rose, by how many bytes.
    rises: BTreeMap<u64, u64>,
    /// The most that was released after it had been held for a whole step.
    released_bytes: u64,
}

impl Growth {
    pub fn of(part: &Part, gpu: &GpuMemory) -> Self {
        // A program that allocated only once has no floor until its recording ends.
        let first_floor = gpu.floors.iter().filter_map(|floors| Some(floors.points.first()?.0)).min();
        let Some(first_floor) = first_floor.or_else(|| gpu.peaks.iter().map(|peak| peak.time).min()) else {
            return Self::default();
        };
        let end = end_of_work(part);
        let steps = StepClock::of_main_kind(part).filter(|clock| clock.begun(end) > MIN_RISES as u64);
        let has_steps = steps.is_some();
        let has_little_work = part.process.ops.len() < PERIODS as usize;
        if !has_steps && has_little_work && end.saturating_sub(first_floor) < MIN_IDLE_RUN_NS {
            return Self::default();
        }
        let (clock, min_rises) = match steps {
            Some(clock) => (clock, MIN_RISES),
            None => {
                let period_ns = end.saturating_sub(first_floor) / PERIODS;
                (StepClock::Periodic { start: first_floor, period_ns }, PERIODS as usize / 2)
            }
        };
        // Without steps, building a model looks like a leak.
        let builders = if has_steps { BTreeSet::new() } else { model_builders(gpu) };

        let mut by_line: BTreeMap<Holder, Vec<(Holder, Retained)>> = BTreeMap::new();
        for floors in gpu.floors.iter().filter(|floors| !builders.contains(&floors.holder.line)) {
            let points = &floors.points[..floors.points.partition_point(|(time, _)| *time <= end)];
            let sites = by_line.entry(Holder { block_bytes: None, ..floors.holder }).or_default();
            sites.push((floors.holder, Retained::of(points, &clock, clock.begun(end))));
        }

        let mut leaks: BTreeMap<Holder, (u64, u64)> = BTreeMap::new();
        let leak_of = |retained: &Retained| retained.leak(clock.begun(end), min_rises);
        for (line, sites) in by_line {
            let mut found: Vec<_> = sites.iter().filter_map(|(holder, site)| Some((*holder, leak_of(site)?))).collect();
            // A leak can be spread over the stacks that reach one line, or over blocks of many sizes.
            if found.is_empty() && sites.len() > 1 {
                let merged = Retained::merged(sites.iter().map(|(_, site)| site));
                found.extend(leak_of(&merged).map(|leak| (line, leak)));
            }
            for (holder, (step_bytes, total_bytes)) in found {
                let sum = leaks.entry(holder).or_default();
                *sum = (sum.0.saturating_add(step_bytes), sum.1.saturating_add(total_bytes));
            }
        }
        let leak = |(holder, (rate, total_bytes))| Leak { holder, step_bytes: has_steps.then_some(rate), total_bytes };
        let mut leaks: Vec<_> = leaks.into_iter().map(leak).collect();
        leaks.sort_by_key(|leak| Reverse((leak.step_bytes, leak.total_bytes)));
        let step_bytes = leaks.iter().filter_map(|leak| leak.step_bytes).fold(0, u64::saturating_add);
        Self { leaks, step_bytes: has_steps.then_some(step_bytes) }
    }
}

/// What is freed after this time is freed because the program exits.
fn end_of_work(part: &Part) -> u64 {
    let process = part.process;
    let death = fatal_failure(part);
    let is_before_death = |time: &u64| death.is_none_or(|(_, failure)| *time <= failure.time);
    let mut last_launch = None;
    for op in process.ops.iter().rev() {
        // Work starts after it is launched, so nothing that started earlier was launched later.
        if Some(op.start) < last_launch {
            break;
        }
        last_launch = last_launch.max(process.call(op).map(|call| call.start).filter(is_before_death));
    }
    // A dying program may have gone on allocating without launches. The failure's own time will not do as the end,
    // because a free has the time of the last CUDA call before it, which can be earlier.
    let last_peak = death.and_then(|(gpu, _)| gpu.peaks.iter().map(|peak| peak.time).filter(is_before_death).max());
    last_launch.max(last_peak.map(|time| time.saturating_sub(1))).unwrap_or(process.recorded.end)
}

/// The lines that allocated parameters, gradients or optimizer state.
fn model_builders(gpu: &GpuMemory) -> BTreeSet<Option<LineId>> {
    let blocks = gpu.peaks.iter().flat_map(|snapshot| &snapshot.blocks);
    let of_model =
        blocks.filter(|blocks| !matches!(blocks.category, MemoryCategory::Activations | MemoryCategory::Other));
    of_model.map(|blocks| blocks.holder.line).collect()
}

impl Retained {
    /// `floors` are times and balances, in order of time.
    fn of(floors: &[(u64, u64)], clock: &StepClock, last_step: u64) -> Self {
        // The lowest balance of each step, with the step in which that balance was reached.
        let mut lows = Vec::new();
        let floors: Vec<(u64, u64)> = floors.iter().map(|(time, bytes)| (clock.begun(*time), *bytes)).collect();
        let mut carried = (0, 0);
        let mut steps = floors.chunk_by(|a, b| a.0 == b.0).peekable();
        while let Some(in_step) = steps.next() {
            lows.push(in_step.iter().fold(carried, |low, floor| if floor.1 < low.1 { *floor } else { low }));
            carried = in_step[in_step.len() - 1];
            let next_change = steps.peek().map_or(last_step + 1, |next| next[0].0);
            if next_change > carried.0 + 1 {
                lows.push(carried);
            }
        }

        let mut retained = Self::default();
        let Some(mut later) = lows.pop() else { return retained };
        for (step, bytes) in lows.into_iter().rev() {
            if bytes < later.1 {
                *retained.rises.entry(later.0).or_default() += later.1 - bytes;
                later = (step, bytes);
            } else {
                retained.released_bytes = retained.released_bytes.max(bytes - later.1);
                if bytes == later.1 {
                    later.0 = step;
                }
            }
        }
        retained
    }

    fn merged<'a>(sites: impl Iterator<Item = &'a Self>) -> Self {
        let mut merged = Self::default();
        for site in sites {
            merged.released_bytes = merged.released_bytes.saturating_add(site.released_bytes);
            for (step, bytes) in &site.rises {
                let sum = merged.rises.entry(*step).or_default();
                *sum = sum.saturating_add(*bytes);
            }
        }
        merged
    }

    /// If it is a leak, its bytes for each step and in total. What was allocated before the first step does not count.
    fn leak(&self, steps: u64, min_rises: usize) -> Option<(u64, u64)> {
        let mut total: u64 = 0;
        let mut points = Vec::new();
        for (step, bytes) in self.rises.range(1..) {
            total = total.saturating_add(*bytes);
            points.push((*step, total));
        }
        if points.len() < min_rises || total <= self.released_bytes.saturating_mul(MIN_TIMES_RELEASED) {
            return None;
        }
        let far_apart = points.iter().zip(&points[points.len() / 2..]);
        let mut slopes: Vec<u64> = far_apart.map(|(a, b)| (b.1 - a.1).div_ceil(b.0 - a.0)).collect();
        let rate = median(&mut slopes)?;

        let late_steps = steps.div_ceil(3);
        let before_late = points.iter().rfind(|(step, _)| *step < steps - late_steps).map_or(0, |(_, bytes)| *bytes);
        let keeps_its_rate = (total - before_late) as f64 >= MIN_LATE_RATE * rate as f64 * late_steps as f64;
        let longest_pause = points.windows(2).map(|pair| pair[1].0 - pair[0].0).max()?;
        let has_stopped = steps.saturating_sub(points.last()?.0) > longest_pause.saturating_mul(MAX_PAUSES_AT_END);
        (keeps_its_rate && !has_stopped).then_some((rate, total))
    }
}
