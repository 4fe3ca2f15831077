//! How far the estimated durations may be off.

use foldhash::HashMap;

use super::pool::{Pool, PoolKey, PrecedingOps};
use super::{OTHER_SHAPE_ERROR, StepPosition};
use crate::loop_map::LoopMap;
use crate::profile::ErrorBars;
use crate::{GpuOpKind, Process};

/// The architecture on which the offset of a timing was fitted.
const FITTED_ON: (u32, u32) = (9, 0);
/// The error of that offset on the fitted architecture, and on any other.
const OFFSET_ERROR_NS: [f64; 2] = [200.0, 500.0];
/// The timing of a copy includes the hand-over between the GPU's engines, which a trace does not count, and which varies.
const COPY_ERROR_NS: f64 = 6000.0;
/// The timing of a copy from or to pageable memory includes some of its staging on the host, up to about this share.
const STAGING_ERROR: f64 = 0.35;
/// The error of the handover that is taken off a kernel that follows a download.
const HANDOVER_ERROR_NS: f64 = 2000.0;
/// A kernel that runs alone between two events differs from itself in a trace by about this share.
const ISOLATION_ERROR: f64 = 0.02;

pub(super) fn add(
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
            // One kernel and grid can serve very different sizes, which a few timings from elsewhere do not show.
            PoolKey::SameOp(_) if !is_copy => spread.max(1.0 / pool.durations.len() as f64).min(1.0),
            _ => spread.min(OTHER_SHAPE_ERROR),
        };
        let staging = if described.job.is_pageable() { STAGING_ERROR } else { 0.0 };
        error.bias += launches * each
            + place.handovers as f64 * HANDOVER_ERROR_NS
            + delays
            + (ISOLATION_ERROR + borrowed + staging) * total;
        *sum += total;
    }
    process.error_bars.resize(sums.len(), ErrorBars::default());
    for (known, (error, total)) in process.error_bars.iter_mut().zip(sums).filter(|(_, (_, total))| *total > 0.0) {
        *known = error.scaled(1.0 / total);
    }
}

/// A timing includes the wait for multiprocessors that another stream's kernel holds, which a trace does not count.
///
/// The ops must have their simulated starts. `shortest` has, for each kernel's description, the shortest gated timing of
/// its kernel and shape.
pub fn allow_for_other_streams(process: &mut Process, shortest: &[Option<u64>]) {
    let mut places = process.works.iter().zip(shortest).filter_map(|(work, shortest)| shortest.and(work.place));
    if places.next().is_none_or(|first| places.all(|place| place == first)) {
        return;
    }
    let (mut busy_until, mut sums) = (LoopMap::<_, u64>::default(), vec![(0.0, 0.0); shortest.len()]);
    for op in &process.ops {
        let work = op.work as usize;
        let Some((span, shortest)) = process.span(op).zip(shortest.get(work).copied().flatten()) else { continue };
        let busy_until = busy_until.or_default(process.work(op).device());
        let overlap = span.end.min(*busy_until).saturating_sub(span.start);
        let (waits, total) = &mut sums[work];
        *waits += overlap.min(span.duration().saturating_sub(shortest)) as f64;
        *total += span.duration() as f64;
        *busy_until = span.end.max(*busy_until);
    }
    for (error, (waits, total)) in process.error_bars.iter_mut().zip(sums).filter(|(_, (waits, _))| *waits > 0.0) {
        error.bias += waits / total;
    }
}
