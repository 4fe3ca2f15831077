//! Gives every launch, copy and memset of a sampled recording a duration, from the timings of similar ones.

use foldhash::{HashMap, HashSet};
use kerntap_trace::{Timing, is_communication_kernel};

use super::limits::MAX_DURATION;
use super::shared::Shared;
use super::size_curve::SizeCurve;
use crate::interner::Interner;
use crate::loop_map::LoopMap;
use crate::profile::ErrorBars;
use crate::{GpuOpKind, KernelId, LaunchDesc, Process};

/// Around a kernel, a gated pair of events reads this much more than around nothing, besides the kernel's own time.
/// Fitted to CUPTI's times on sm_90; docs/sampling.md has the method.
const KERNEL_EXTRA_NS: u64 = 1020;
const FITTED_ON: (u32, u32) = (9, 0);
/// The time between two events with no kernel between them, for a trace that did not measure it.
const USUAL_BASELINE_NS: u64 = 1280;
/// The error of that offset on the fitted architecture, and on any other.
const OFFSET_ERROR_NS: [f64; 2] = [200.0, 500.0];
/// Without a gate, the launch delay is measured too.
const MAX_DELAY_NS: u64 = 15_000;
/// A kernel's first launch that held up the host for longer was loading its code.
const LOADING_NS: u64 = 100_000;
/// A GPU context switch to another process and back takes longer than this.
const INTERRUPTION_NS: u64 = 200_000;
const MIN_DURATION_NS: u64 = 100;
/// Starting a copy takes about as long as moving this many bytes. Sizes of the same power of two share their timings,
/// which are scaled by the size plus this.
const STARTING_BYTES: f64 = 100_000.0;
/// Without a gate, the timing of a smaller copy is mostly the host's delay. The copy itself takes at most this long, and
/// a nanosecond for each byte.
const SMALL_COPY_BYTES: u64 = 64 << 10;
const SMALL_COPY_NS: u64 = 2000;
/// The timing of a copy includes the hand-over between the GPU's engines, which a trace does not count, and which varies.
const COPY_ERROR_NS: f64 = 6000.0;
/// The timing of a copy from or to pageable memory includes some of its staging on the host, up to about this share.
const STAGING_ERROR: f64 = 0.35;
/// A batch is recorded as one copy for each pair of kinds of memory.
const MAX_BATCH: usize = 32;

/// An untimed launch is estimated from this many timed launches, the nearest in time.
const NEAREST: usize = 5;
/// Timings that differ by less than this are taken to measure the same duration. About half of all timings read up to
/// a microsecond too long and none too short, so the second shortest is used, capped at a margin above the shortest.
const ALIKE_PERCENT: u64 = 15;
const ALIKE_NS: u64 = 1500;
const ABOVE_SHORTEST_PERCENT: u64 = 4;
const ABOVE_SHORTEST_NS: u64 = 250;
/// A position in the step with fewer timings uses those of similar positions, if they agree with each other.
const ENOUGH_TIMINGS: u64 = 9;
/// The spread that is assumed of a single timing, and the error of borrowing those of another shape.
const SINGLE_TIMING_SPREAD: f64 = 0.1;
const OTHER_SHAPE_ERROR: f64 = 0.5;
/// A kernel that runs alone between two events differs from itself in a trace by about this share.
const ISOLATION_ERROR: f64 = 0.02;

const NOT_SAMPLED: u32 = u32::MAX;

/// Selects a pool of timings to estimate a launch from, the most specific first. The number in `StepPosition` indexes
/// the launch descriptions; the others identify a GPU op by its kernel, shape and device.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum PoolKey {
    /// The same layer and line, after the same GPU ops.
    StepPosition(u32, PrecedingOps),
    After(u32, PrecedingOps),
    SameOp(u32),
    /// The gated timings of a kernel at any shape.
    Kernel(Option<KernelId>),
    Ungated(u32),
    UngatedKernel(Option<KernelId>),
}

/// The last GPU ops that a thread launched, which identify its position in the step.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct PrecedingOps([u32; 3]);

impl PrecedingOps {
    /// Appends an op, and returns the previous value.
    fn advance(&mut self, job: u32) -> Self {
        std::mem::replace(self, Self([job + 1, self.0[0], self.0[1]]))
    }
}

#[derive(Default)]
struct Pool {
    times: Vec<u64>,
    durations: Vec<u64>,
    /// The number of blocks in each timed launch.
    sizes: Vec<u64>,
    delay_ns: u64,
    /// Some timing had no gate although it was not of a kernel's first launch.
    lacks_gates: bool,
    /// For the launches around each timing.
    smoothed: Vec<u64>,
    spread: f64,
    /// How many positions in the step use this pool. Their errors are correlated.
    users: u32,
}

#[derive(Default)]
struct StepPosition {
    pool_key: Option<PoolKey>,
    /// If it borrows from other shapes of its kernel: the duration, and the share by which that may be out.
    by_size: Option<(u64, f64)>,
    nearest: usize,
    launches: u64,
    timed: u64,
    total_ns: u64,
}

/// What shares timings with this op, and how many times as long the op takes as those that are kept for them all.
fn size_class(mut job: GpuOpKind) -> (GpuOpKind, f64) {
    let (GpuOpKind::Copy { bytes, .. } | GpuOpKind::Memset { bytes }) = &mut job else { return (job, 1.0) };
    let own = std::mem::replace(bytes, bytes.checked_ilog2().map_or(0, |bits| 1 << bits));
    let scale = (own as f64 + STARTING_BYTES) / (*bytes as f64 + STARTING_BYTES);
    (job, scale)
}

fn blocks(job: GpuOpKind) -> u64 {
    let GpuOpKind::Kernel { grid: Some(grid), .. } = job else { return 1 };
    grid.into_iter().fold(1, |blocks: u64, size| blocks.saturating_mul(size.into()))
}

fn scaled(duration: u64, scale: f64) -> u64 {
    if scale == 1.0 { duration } else { ((duration as f64 * scale).round() as u64).min(MAX_DURATION) }
}

fn measured_ns(job: GpuOpKind, timing: &Timing, offset: u64) -> u64 {
    let small_copy = job.bytes().filter(|bytes| *bytes < SMALL_COPY_BYTES && timing.slack_ns > 0);
    let longest = small_copy.map_or(MAX_DURATION, |bytes| SMALL_COPY_NS + bytes);
    timing.elapsed_ns.saturating_sub(offset).clamp(MIN_DURATION_NS, longest)
}

/// One timing covers all the copies of a batch, and is divided among them by their sizes.
fn share_of_batch(process: &Process, index: usize) -> f64 {
    let (ops, own) = (&process.ops, &process.ops[index]);
    let weight = |op| process.work(op).job.bytes().unwrap_or(0) as f64 + STARTING_BYTES;
    let nearby = &ops[index.saturating_sub(MAX_BATCH)..ops.len().min(index + MAX_BATCH)];
    weight(own) / nearby.iter().filter(|op| op.call == own.call).map(weight).sum::<f64>()
}

/// `earlier` has timings from before the first of the process's launches.
pub fn estimate(
    process: &mut Process,
    timings: &[Timing],
    earlier: &[(LaunchDesc, Timing)],
    relative: impl Fn(u64) -> u64,
    shared: &mut Shared,
) {
    let mut baselines: Vec<u64> =
        timings.iter().filter(|timing| timing.time.0 == 0 && timing.slack_ns == 0).map(|t| t.elapsed_ns).collect();
    baselines.sort_unstable();
    // Noise only ever adds to a pair around nothing, and can reach half of them.
    let offset = baselines.get(baselines.len() / 5).unwrap_or(&USUAL_BASELINE_NS).saturating_add(KERNEL_EXTRA_NS);
    let timings: HashMap<_, _> =
        timings.iter().filter(|timing| timing.time.0 != 0).map(|t| ((t.thread, relative(t.time.0)), t)).collect();
    let mut jobs = Interner::default();
    let mut classify = |work: &LaunchDesc| {
        let (job, scale) = size_class(work.job);
        (jobs.intern((job, work.device())), scale)
    };
    let (job_of, scale_of): (Vec<u32>, Vec<f64>) = process.works.iter().map(&mut classify).unzip();
    // A collective mostly waits for other ranks, so it has its own timing or none. The first releases timed only a few.
    let is_collective = |id: KernelId| is_communication_kernel(shared.text(shared.kernels[id.0 as usize]).as_bytes());
    let stands_alone = |work: &LaunchDesc| process.has_sampled_calls && work.kernel().is_some_and(is_collective);
    let stands_alone: Vec<bool> = process.works.iter().map(stands_alone).collect();
    // Copies are left out of the positions, as they are when the launches to time are chosen.
    let advance = |preceding: &mut PrecedingOps, work: &LaunchDesc, job: u32| {
        if work.kernel().is_some() { preceding.advance(job) } else { *preceding }
    };

    let mut pools: HashMap<PoolKey, Pool> = HashMap::default();
    for (work, timing) in
        earlier.iter().filter(|(work, timing)| timing.slack_ns <= LOADING_NS || work.kernel().is_none())
    {
        let (job, scale) = classify(work);
        let gated = [PoolKey::SameOp(job), PoolKey::Kernel(work.kernel())];
        let ungated = [PoolKey::Ungated(job), PoolKey::UngatedKernel(work.kernel())];
        for pool_key in if timing.slack_ns == 0 { gated } else { ungated } {
            let pool = pools.entry(pool_key).or_default();
            pool.times.push(0);
            pool.sizes.push(blocks(work.job));
            pool.durations.push(scaled(measured_ns(work.job, timing, offset), 1.0 / scale));
            pool.delay_ns = pool.delay_ns.max(timing.slack_ns.min(MAX_DELAY_NS));
        }
    }
    let mut places: LoopMap<(u32, PrecedingOps), StepPosition> = LoopMap::default();
    // For each op, its number in `places`. `own` has the ops with a timing of their own, in order.
    let mut place_of = vec![NOT_SAMPLED; process.ops.len()];
    let (mut own, mut fairly_timed) = (Vec::new(), HashSet::default());
    let (mut seen, mut first_launches) = (HashSet::default(), HashSet::default());
    let mut seen_on_stream = HashSet::default();
    let mut last_jobs: LoopMap<_, PrecedingOps> = LoopMap::default();
    for (index, op) in process.ops.iter().enumerate() {
        let Some(thread) = process.sampled_thread(op) else { continue };
        let (work, job) = (process.work(op), job_of[op.work as usize]);
        let (kernel, previous) = (work.kernel(), advance(last_jobs.or_default(thread), work, job));
        let (number, place) = places.numbered((op.work, previous), StepPosition::default);
        place_of[index] = number;
        place.launches += 1;
        let is_first = place.launches == 1 && kernel.is_some() && seen.insert(kernel);
        let is_first_on_stream = place.launches == 1 && seen_on_stream.insert((kernel, thread, work.place));
        let returned = process.call(op).and_then(|call| process.call_span(call)).map_or(op.start, |call| call.end);
        let Some(&timing @ &Timing { elapsed_ns, slack_ns, .. }) = timings.get(&(thread, returned)) else { continue };
        if is_first && slack_ns > LOADING_NS.max(elapsed_ns / 4) {
            first_launches.insert(index);
            continue;
        }
        let duration = measured_ns(work.job, timing, offset);
        let duration = if kernel.is_none() { scaled(duration, share_of_batch(process, index)) } else { duration };
        let gated = [
            PoolKey::StepPosition(op.work, previous),
            PoolKey::After(job, previous),
            PoolKey::SameOp(job),
            PoolKey::Kernel(kernel),
        ];
        let ungated = [PoolKey::Ungated(job), PoolKey::UngatedKernel(kernel)];
        // A timing from a slowdown is not typical, so it stands for other launches only if their op has no better one.
        let is_slow = process.overlaps_slow_window(op.start, op.start);
        if !is_slow {
            fairly_timed.insert(job);
        }
        let pool_keys = if slack_ns == 0 { &gated[..] } else { &ungated };
        for pool_key in if is_slow && fairly_timed.contains(&job) { &[] } else { pool_keys } {
            let pool = pools.entry(*pool_key).or_default();
            pool.times.push(op.start);
            pool.sizes.push(blocks(work.job));
            pool.lacks_gates |= slack_ns > 0 && !is_first_on_stream;
            pool.durations.push(scaled(duration, 1.0 / scale_of[op.work as usize]));
            pool.delay_ns = pool.delay_ns.max(if is_first { slack_ns } else { slack_ns.min(MAX_DELAY_NS) });
        }
        if slack_ns == 0 || stands_alone[op.work as usize] || work.job.is_pageable() {
            place.timed += 1;
            own.push((index, duration));
        }
    }

    leave_out_interruptions(&mut pools, &job_of);
    let (mut agreeing, mut curves) = (HashMap::default(), HashMap::default());
    for (&(work, previous), place) in places.iter_mut() {
        let (job, kernel) = (job_of[work as usize], process.works[work as usize].kernel());
        let (here, after) = (PoolKey::StepPosition(work, previous), PoolKey::After(job, previous));
        // A few timings of this exact position are noisier than many of similar positions, if those agree.
        let agree = || pools.get(&after).is_some_and(|pool| are_alike(&pool.durations));
        let is_thin = place.timed < ENOUGH_TIMINGS && *agreeing.entry(after).or_insert_with(agree);
        // A copy has no kernel, and the times of other copies say nothing about it.
        let mut by_size = |pool_key: PoolKey| {
            let pool = pools.get(&pool_key).filter(|_| kernel.is_some())?;
            let timings = pool.sizes.iter().copied().zip(pool.durations.iter().copied());
            let curve = curves.entry(pool_key).or_insert_with(|| SizeCurve::new(timings));
            let (duration, miss) = curve.at(blocks(process.works[work as usize].job));
            let error = miss.map_or(OTHER_SHAPE_ERROR, |miss| miss.min(OTHER_SHAPE_ERROR));
            Some((pool_key, Some((duration.clamp(MIN_DURATION_NS, MAX_DURATION), error))))
        };
        let own_shape = |pool_key: PoolKey| pools.contains_key(&pool_key).then_some((pool_key, None));
        let gated = [here, after, PoolKey::SameOp(job)].into_iter().skip(is_thin.into()).find_map(own_shape);
        let found = gated.or_else(|| match (own_shape(PoolKey::Ungated(job)), by_size(PoolKey::Kernel(kernel))) {
            // Other shapes are preferred to a timing without a gate only if they are the more exact.
            (Some((ungated, _)), other @ Some((_, Some((duration, error)))))
                if error < OTHER_SHAPE_ERROR && error * (duration as f64) < pools[&ungated].delay_ns as f64 =>
            {
                other
            }
            (ungated, other) => ungated.or(other).or_else(|| by_size(PoolKey::UngatedKernel(kernel))),
        });
        (place.pool_key, place.by_size) = found.map_or((None, None), |(pool_key, by_size)| (Some(pool_key), by_size));
        if let Some(pool) = place.pool_key.and_then(|key| pools.get_mut(&key)) {
            pool.add_user();
        }
    }

    let pool_of: Vec<Option<&Pool>> = places.iter().map(|(_, place)| pools.get(&place.pool_key?)).collect();
    let mut own = own.into_iter().peekable();
    for (index, number) in place_of.into_iter().enumerate().filter(|(_, number)| *number != NOT_SAMPLED) {
        let (op, place) = (process.ops[index], &mut places.values_mut()[number as usize]);
        let (work, own) = (op.work as usize, own.next_if(|(timed, _)| *timed == index));
        let near = match (place.by_size, pool_of[number as usize]) {
            (Some((duration, _)), _) => Some(duration),
            (None, pool) => pool.map(|pool| scaled(pool.near(op.start, &mut place.nearest), scale_of[work])),
        };
        let duration = near.and_then(|near| {
            let duration = own.map(|(_, duration)| duration).or((!stands_alone[work]).then_some(near))?;
            place.total_ns = place.total_ns.saturating_add(duration);
            Some(duration)
        });
        match duration {
            Some(duration) => process.ops[index].duration = process.long_durations.pack(duration),
            // A first launch that loaded its code has no time either, and is in the warm-up.
            None if stands_alone[work] && !first_launches.contains(&index) => {
                shared.findings.untimed_collectives += 1;
                process.untimed_collectives.insert(op.work);
            }
            None => {}
        }
    }
    add_error_bars(process, &places, &pools);
    // Copies that may block never have a gate, and are mostly long enough not to need one.
    let ungated = places.iter().filter(|((work, _), place)| {
        place.pool_key.is_some_and(|pool_key| pools[&pool_key].lacks_gates)
            && place.launches > 1
            && process.works[*work as usize].kernel().is_some()
    });
    shared.findings.ungated += ungated.map(|(_, place)| place.launches).sum::<u64>();
}

/// A timing may hold another process's turn on the GPU. That shows as a single one far above its job's usual time.
fn leave_out_interruptions(pools: &mut HashMap<PoolKey, Pool>, job_of: &[u32]) {
    let limit = |pool: &Pool| {
        let mut durations = pool.durations.clone();
        let (_, usual, _) = durations.select_nth_unstable((pool.durations.len() - 1) / 2);
        usual.saturating_mul(4).max(*usual + INTERRUPTION_NS)
    };
    let jobs =
        pools.iter().filter_map(
            |(pool_key, pool)| if let PoolKey::SameOp(job) = pool_key { Some((*job, limit(pool))) } else { None },
        );
    let limits: HashMap<u32, u64> = jobs.collect();
    let mut interrupted = HashSet::default();
    for (pool_key, pool) in pools.iter() {
        let PoolKey::StepPosition(work, _) = pool_key else { continue };
        let limit = limits[&job_of[*work as usize]];
        let long: Vec<_> = pool.times.iter().zip(&pool.durations).filter(|(_, duration)| **duration > limit).collect();
        if long.len() == 1 {
            interrupted.extend(long.into_iter().map(|(time, duration)| (*time, *duration)));
        }
    }
    if interrupted.is_empty() {
        return;
    }
    for pool in pools.values_mut() {
        let timings = std::mem::take(&mut pool.times).into_iter().zip(std::mem::take(&mut pool.durations));
        let timings = timings.zip(std::mem::take(&mut pool.sizes));
        ((pool.times, pool.durations), pool.sizes) =
            timings.filter(|(timing, _)| !interrupted.contains(timing)).unzip();
    }
    pools.retain(|_, pool| !pool.times.is_empty());
}

fn add_error_bars(
    process: &mut Process,
    places: &LoopMap<(u32, PrecedingOps), StepPosition>,
    pools: &HashMap<PoolKey, Pool>,
) {
    let mut sums = vec![(ErrorBars::default(), 0.0); process.works.len()];
    for (&(work, _), place) in places.iter() {
        let Some((pool_key, pool)) = place.pool_key.map(|pool_key| (pool_key, &pools[&pool_key])) else { continue };
        let (total, launches) = (place.total_ns as f64, place.launches as f64);
        let described = &process.works[work as usize];
        let capability = process.device_of(described).and_then(|device| device.capability);
        let is_copy = matches!(described.job, GpuOpKind::Copy { .. });
        let each = if is_copy { COPY_ERROR_NS } else { OFFSET_ERROR_NS[usize::from(capability != Some(FITTED_ON))] };
        // A delay only adds to a timing, so it cannot be more than all of it.
        let delays = (launches * pool.delay_ns as f64).min(total);
        // The timings come ever more rarely, so the later half of them carries nearly all the weight.
        let timings = (pool.durations.len() as f64 / 2.0).max(1.0);
        let untimed = 1.0 - place.timed as f64 / launches;
        let (error, sum) = &mut sums[work as usize];
        let spread = place.by_size.map_or(pool.spread, |(_, error)| error);
        error.variance += (total * spread).powi(2) / timings * untimed * f64::from(pool.users);
        let borrowed = match pool_key {
            PoolKey::StepPosition(..) | PoolKey::Ungated(_) => 0.0,
            _ => spread.min(OTHER_SHAPE_ERROR),
        };
        let staging = if described.job.is_pageable() { STAGING_ERROR } else { 0.0 };
        error.bias += launches * each + delays + (ISOLATION_ERROR + borrowed + staging) * total;
        *sum += total;
    }
    process.error_bars.resize(sums.len(), ErrorBars::default());
    for (known, (error, total)) in process.error_bars.iter_mut().zip(sums).filter(|(_, (_, total))| *total > 0.0) {
        *known = error.scaled(1.0 / total);
    }
}

fn are_alike(durations: &[u64]) -> bool {
    let (shortest, longest) = (durations.iter().min().unwrap_or(&0), durations.iter().max().unwrap_or(&0));
    longest - shortest <= shortest / 100 * ALIKE_PERCENT + ALIKE_NS
}

impl Pool {
    fn add_user(&mut self) {
        self.users += 1;
        if self.smoothed.is_empty() {
            let (all, width) = (&self.durations, NEAREST.min(self.durations.len()));
            let around = |index: usize| {
                let mut near = all[index.saturating_sub(NEAREST / 2).min(all.len() - width)..][..width].to_vec();
                near.sort_unstable();
                // Where the others agree, one that does not was disturbed. Else the kernel's time really varies.
                let is_steady =
                    are_alike(&near) || width >= 3 && (are_alike(&near[1..]) || are_alike(&near[..width - 1]));
                let shortest = near[usize::from(is_steady && !are_alike(&near[..width.min(2)]))];
                let ceiling = shortest + shortest / 100 * ABOVE_SHORTEST_PERCENT + ABOVE_SHORTEST_NS;
                if is_steady { near[width / 3].min(ceiling) } else { near.iter().sum::<u64>() / width as u64 }
            };
            self.smoothed = (0..all.len()).map(around).collect();
            self.spread = self.relative_deviation();
        }
    }

    /// The smoothed duration nearest to `time`. `nearest` caches the index, so times must not decrease between calls.
    #[inline]
    fn near(&self, time: u64, nearest: &mut usize) -> u64 {
        let distance = |index: usize| self.times.get(index).map_or(u64::MAX, |at| at.abs_diff(time));
        if distance(*nearest + 1) <= distance(*nearest) {
            *nearest += self.times[*nearest + 1..].partition_point(|at| *at <= time);
        }
        while distance(*nearest + 1) <= distance(*nearest) {
            *nearest += 1;
        }
        self.smoothed[*nearest]
    }

    fn relative_deviation(&self) -> f64 {
        let count = self.durations.len() as f64;
        let mean = self.durations.iter().map(|duration| *duration as f64).sum::<f64>() / count;
        let squares: f64 = self.durations.iter().map(|duration| (*duration as f64 / mean - 1.0).powi(2)).sum();
        if count < 2.0 { SINGLE_TIMING_SPREAD } else { (squares / (count - 1.0)).sqrt() }
    }
}
