//! Gives every launch, copy and memset of a sampled recording a duration, from the timings of similar ones.

mod error_bars;
mod pool;
mod size_curve;

use foldhash::{HashMap, HashSet};
use kerntap_trace::{Timing, is_communication_kernel};

pub use self::error_bars::allow_for_other_streams;
use self::pool::{Pool, PoolKey, PrecedingOps, leave_out_interruptions};
use self::size_curve::SizeCurve;
use super::limits::MAX_DURATION;
use super::shared::Shared;
use crate::interner::Interner;
use crate::loop_map::LoopMap;
use crate::{CopyDirection, GpuOpKind, KernelId, LaunchDesc, Process};

/// Around a kernel, a gated pair of events reads this much more than around nothing, besides the kernel's own time.
/// Fitted to CUPTI's times on sm_90; docs/sampling.md has the method.
const KERNEL_EXTRA_NS: u64 = 1020;
/// The time between two events with no kernel between them, unless a trace measures a different one.
const USUAL_BASELINE_NS: u64 = 1280;
/// That time differs by up to this much between processes whose timings of kernels agree.
const BASELINE_NOISE_NS: u64 = 100;
/// A kernel that follows a download on its stream reads about this much longer, as the GPU hands over from its copy
/// engine.
const HANDOVER_NS: u64 = 4000;
/// The handover varies, so taking it off never makes a kernel shorter than this.
const USUAL_SHORTEST_NS: u64 = 1000;
/// Without a gate, the launch delay is measured too.
const MAX_DELAY_NS: u64 = 15_000;
/// A kernel's first launch that held up the host for longer was loading its code.
const LOADING_NS: u64 = 100_000;
const MIN_DURATION_NS: u64 = 100;
/// Starting a copy takes about as long as moving this many bytes. Sizes of the same power of two share their timings,
/// which are scaled by the size plus this.
const STARTING_BYTES: f64 = 100_000.0;
/// Without a gate, the timing of a smaller copy is mostly the host's delay. The copy itself takes at most this long, and
/// a nanosecond for each byte.
const SMALL_COPY_BYTES: u64 = 64 << 10;
const SMALL_COPY_NS: u64 = 2000;
/// A batch is recorded as one copy for each pair of kinds of memory.
const MAX_BATCH: usize = 32;

/// A position in the step with fewer timings uses those of similar positions, if they agree with each other.
const ENOUGH_TIMINGS: u64 = 9;
/// The error of an estimate from the timings of other shapes, unless they show it to be less.
const OTHER_SHAPE_ERROR: f64 = 0.5;

const NOT_SAMPLED: u32 = u32::MAX;

#[derive(Default)]
struct StepPosition {
    pool_key: Option<PoolKey>,
    /// If it borrows from other shapes of its kernel: the duration, and the share by which that may be out.
    by_size: Option<(u64, f64)>,
    nearest: usize,
    launches: u64,
    timed: u64,
    /// How many of the launches followed a download.
    handovers: u64,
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

/// What a timing reads besides the kernel's own time.
fn offset_ns(timings: &[Timing]) -> u64 {
    let mut baselines: Vec<u64> =
        timings.iter().filter(|timing| timing.time.0 == 0 && timing.slack_ns == 0).map(|t| t.elapsed_ns).collect();
    baselines.sort_unstable();
    // Noise only ever adds to a pair around nothing, and can reach most of them.
    let baseline = baselines.get(baselines.len() / 10).filter(|ns| ns.abs_diff(USUAL_BASELINE_NS) > BASELINE_NOISE_NS);
    baseline.unwrap_or(&USUAL_BASELINE_NS).saturating_add(KERNEL_EXTRA_NS)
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

/// `earlier` has timings from before the first of the process's launches. Returns what [`allow_for_other_streams`] needs.
pub fn estimate(
    process: &mut Process,
    timings: &[Timing],
    earlier: &[(LaunchDesc, Timing)],
    relative: impl Fn(u64) -> u64,
    shared: &mut Shared,
) -> Vec<Option<u64>> {
    let offset = offset_ns(timings);
    let timings: HashMap<_, _> =
        timings.iter().filter(|timing| timing.time.0 != 0).map(|t| ((t.thread, relative(t.time.0)), t)).collect();
    let mut jobs = Interner::default();
    let mut classify = |work: &LaunchDesc| {
        let (job, scale) = size_class(work.job);
        (jobs.intern((job, work.device())), scale)
    };
    let (job_of, scale_of): (Vec<u32>, Vec<f64>) = process.works.iter().map(&mut classify).unzip();
    let mut kernel_of_job = vec![None; job_of.len()];
    process.works.iter().zip(&job_of).for_each(|(work, job)| kernel_of_job[*job as usize] = work.kernel());
    let in_sequence = |work: &LaunchDesc, previous: PrecedingOps| {
        PoolKey::KernelInSequence(work.kernel(), work.launched_by, work.line, previous.kernels(&kernel_of_job))
    };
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
            let duration = scaled(measured_ns(work.job, timing, offset), 1.0 / scale);
            pools.entry(pool_key).or_default().add(0, blocks(work.job), duration, timing.slack_ns.min(MAX_DELAY_NS));
        }
    }
    let mut places: LoopMap<(u32, PrecedingOps), StepPosition> = LoopMap::default();
    // For each op, its number in `places`. `own` has the ops with a timing of their own, in order.
    let mut place_of = vec![NOT_SAMPLED; process.ops.len()];
    let (mut own, mut fairly_timed) = (Vec::new(), HashSet::default());
    let (mut seen, mut first_launches) = (HashSet::default(), HashSet::default());
    let mut seen_on_stream = HashSet::default();
    let mut last_jobs: LoopMap<_, PrecedingOps> = LoopMap::default();
    // The streams whose last op was a download.
    let mut downloaded = HashSet::default();
    for (index, op) in process.ops.iter().enumerate() {
        let Some(thread) = process.sampled_thread(op) else { continue };
        let (work, job) = (process.work(op), job_of[op.work as usize]);
        let (kernel, previous) = (work.kernel(), advance(last_jobs.or_default(thread), work, job));
        let follows_download = !downloaded.is_empty() && downloaded.remove(&work.place) && kernel.is_some();
        if matches!(work.job, GpuOpKind::Copy { direction: CopyDirection::DeviceToHost, .. }) {
            downloaded.insert(work.place);
        }
        let (number, place) = places.numbered((op.work, previous), StepPosition::default);
        place_of[index] = number;
        place.launches += 1;
        place.handovers += u64::from(follows_download);
        let is_first = place.launches == 1 && kernel.is_some() && seen.insert(kernel);
        let is_first_on_stream = place.launches == 1 && seen_on_stream.insert((kernel, thread, work.place));
        let returned = process.call(op).and_then(|call| process.call_span(call)).map_or(op.start, |call| call.end);
        let Some(&timing @ &Timing { elapsed_ns, slack_ns, .. }) = timings.get(&(thread, returned)) else { continue };
        if is_first && slack_ns > LOADING_NS.max(elapsed_ns / 4) {
            first_launches.insert(index);
            continue;
        }
        let duration = measured_ns(work.job, timing, offset);
        let handover_ns = if follows_download && slack_ns == 0 { HANDOVER_NS } else { 0 };
        let duration = match kernel {
            Some(_) => duration.saturating_sub(handover_ns).max(duration.min(USUAL_SHORTEST_NS)),
            None => scaled(duration, share_of_batch(process, index)),
        };
        let gated = [
            PoolKey::StepPosition(op.work, previous),
            PoolKey::After(job, previous),
            PoolKey::Sequence(op.work, previous.kernels(&kernel_of_job)),
            PoolKey::SameCall(op.work),
            PoolKey::SameOp(job),
            in_sequence(work, previous),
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
            let delay_ns = if is_first { slack_ns } else { slack_ns.min(MAX_DELAY_NS) };
            pool.add(op.start, blocks(work.job), scaled(duration, 1.0 / scale_of[op.work as usize]), delay_ns);
            pool.lacks_gates |= slack_ns > 0 && !is_first_on_stream;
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
        let agree = || pools.get(&after).is_some_and(Pool::agrees);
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
        let sequence = PoolKey::Sequence(work, previous.kernels(&kernel_of_job));
        let gated = [here, after, sequence, PoolKey::SameCall(work), PoolKey::SameOp(job)];
        let gated = gated.into_iter().skip(is_thin.into()).find_map(own_shape);
        let found = gated.or_else(|| {
            let any_shape = [in_sequence(&process.works[work as usize], previous), PoolKey::Kernel(kernel)];
            let error = |(_, estimate): &(_, Option<(u64, f64)>)| estimate.map_or(0.0, |(_, error)| error);
            let other_shapes =
                any_shape.into_iter().filter_map(&mut by_size).min_by(|a, b| error(a).total_cmp(&error(b)));
            match (own_shape(PoolKey::Ungated(job)), other_shapes) {
                // Other shapes are preferred to a timing without a gate only if they are the more exact.
                (Some((ungated, _)), other @ Some((_, Some((duration, error)))))
                    if error < OTHER_SHAPE_ERROR && error * (duration as f64) < pools[&ungated].delay_ns as f64 =>
                {
                    other
                }
                (ungated, other) => ungated.or(other).or_else(|| by_size(PoolKey::UngatedKernel(kernel))),
            }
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
    error_bars::add(process, &places, &pools);
    let mut never_timed = HashMap::<KernelId, u64>::default();
    for (&(work, _), place) in places.iter().filter(|(_, place)| place.pool_key.is_none()) {
        if let Some(kernel) = process.works[work as usize].kernel().filter(|_| !stands_alone[work as usize]) {
            *never_timed.entry(kernel).or_default() += place.launches;
        }
    }
    // A kernel's only launch has no time if it was loading its code, which is no news.
    shared.findings.never_timed += never_timed.into_values().filter(|launches| *launches > 1).sum::<u64>();
    // Copies that may block never have a gate, and are mostly long enough not to need one.
    let ungated = places.iter().filter(|((work, _), place)| {
        place.pool_key.is_some_and(|pool_key| pools[&pool_key].lacks_gates)
            && place.launches > 1
            && process.works[*work as usize].kernel().is_some()
    });
    shared.findings.ungated += ungated.map(|(_, place)| place.launches).sum::<u64>();

    let timed = |(key, pool): (&PoolKey, &Pool)| match key {
        PoolKey::SameOp(job) => kernel_of_job.get(*job as usize)?.and(Some((*job, *pool.durations.iter().min()?))),
        _ => None,
    };
    let shortest = HashMap::from_iter(pools.iter().filter_map(timed));
    job_of.iter().map(|job| shortest.get(job).copied()).collect()
}
