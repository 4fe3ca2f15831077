//! The timings of launches that are alike, and the duration that they give for a launch near them in time.

use foldhash::{HashMap, HashSet};

use crate::{KernelId, LayerId, LineId};

/// An untimed launch is estimated from this many timed launches, the nearest in time.
const NEAREST: usize = 5;
/// Timings that differ by less than this are taken to measure the same duration. About half of all timings read up to
/// a microsecond too long and none too short, so the second shortest is used, capped at a margin above the shortest.
const ALIKE_PERCENT: u64 = 15;
const ALIKE_NS: u64 = 1500;
const ABOVE_SHORTEST_PERCENT: u64 = 4;
const ABOVE_SHORTEST_NS: u64 = 250;
/// One timing in several hundred reads up to this much too long.
const DISTURBANCE_NS: u64 = 10_000;
/// A GPU context switch to another process and back takes longer than this.
const INTERRUPTION_NS: u64 = 200_000;
/// The spread that is assumed of a single timing.
const SINGLE_TIMING_SPREAD: f64 = 0.1;

/// Selects a pool of timings to estimate a launch from, the most specific first. The numbers in `StepPosition`,
/// `Sequence` and `SameCall` index the launch descriptions. The others identify a GPU op by its kernel, shape and device.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum PoolKey {
    /// The same layer and line, after the same GPU ops.
    StepPosition(u32, PrecedingOps),
    After(u32, PrecedingOps),
    /// The same layer and line, after the same kernels at any shapes.
    Sequence(u32, PrecedingKernels),
    /// The same layer and line, after anything.
    SameCall(u32),
    SameOp(u32),
    /// The gated timings of a kernel at any shape, from one layer and line and after the same kernels.
    KernelInSequence(Option<KernelId>, LayerId, Option<LineId>, PrecedingKernels),
    /// The gated timings of a kernel at any shape.
    Kernel(Option<KernelId>),
    Ungated(u32),
    UngatedKernel(Option<KernelId>),
}

/// The last GPU ops that a thread launched, which identify its position in the step.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct PrecedingOps([u32; 3]);

pub type PrecedingKernels = [Option<KernelId>; 3];

impl PrecedingOps {
    pub fn kernels(self, kernel_of_job: &[Option<KernelId>]) -> PrecedingKernels {
        self.0.map(|job| kernel_of_job[job.checked_sub(1)? as usize])
    }

    /// Appends an op, and returns the previous value.
    pub fn advance(&mut self, job: u32) -> Self {
        std::mem::replace(self, Self([job + 1, self.0[0], self.0[1]]))
    }
}

#[derive(Default)]
pub struct Pool {
    times: Vec<u64>,
    pub durations: Vec<u64>,
    /// The number of blocks in each timed launch.
    pub sizes: Vec<u64>,
    pub delay_ns: u64,
    /// Some timing had no gate although it was not of a kernel's first launch.
    pub lacks_gates: bool,
    /// For the launches around each timing.
    smoothed: Vec<u64>,
    pub spread: f64,
    /// How many positions in the step use this pool. Their errors are correlated.
    pub users: u32,
}

fn are_alike(durations: &[u64]) -> bool {
    let (shortest, longest) = (durations.iter().min().unwrap_or(&0), durations.iter().max().unwrap_or(&0));
    longest - shortest <= shortest / 100 * ALIKE_PERCENT + ALIKE_NS
}

impl Pool {
    /// `delay_ns` is how much of the duration may be the host's delay in launching.
    pub fn add(&mut self, time: u64, blocks: u64, duration: u64, delay_ns: u64) {
        self.times.push(time);
        self.sizes.push(blocks);
        self.durations.push(duration);
        self.delay_ns = self.delay_ns.max(delay_ns);
    }

    /// Whether the timings measure one duration. One of several may have been disturbed.
    pub fn agrees(&self) -> bool {
        let mut durations = self.durations.clone();
        durations.sort_unstable();
        match durations[..] {
            [_, _, .., second, longest] if longest - second <= DISTURBANCE_NS => {
                are_alike(&durations[..durations.len() - 1])
            }
            _ => are_alike(&durations),
        }
    }

    pub fn add_user(&mut self) {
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
    pub fn near(&self, time: u64, nearest: &mut usize) -> u64 {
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

/// A timing may hold another process's turn on the GPU. That shows as a single one far above its op's usual time.
///
/// But a kernel whose grid is capped has one shape for small and for large inputs. So a place's only timing stays
/// if the op usually takes that long at another place.
pub fn leave_out_interruptions(pools: &mut HashMap<PoolKey, Pool>, job_of: &[u32]) {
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
    let (mut suspects, mut can_be_long) = (Vec::new(), HashSet::default());
    for (pool_key, pool) in pools.iter() {
        let PoolKey::Sequence(work, _) = pool_key else { continue };
        let job = job_of[*work as usize];
        let timings = pool.times.iter().copied().zip(pool.durations.iter().copied());
        match Vec::from_iter(timings.filter(|(_, duration)| *duration > limits[&job]))[..] {
            [timing] => suspects.push((job, timing, pool.times.len() == 1)),
            ref long if 2 * long.len() > pool.times.len() => _ = can_be_long.insert(job),
            _ => {}
        }
    }
    suspects.retain(|(job, _, is_alone)| !(*is_alone && can_be_long.contains(job)));
    let interrupted = HashSet::from_iter(suspects.into_iter().map(|(_, timing, _)| timing));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slightly_long_timing_among_several_is_a_disturbance() {
        let agrees = |durations: &[u64]| Pool { durations: durations.to_vec(), ..Pool::default() }.agrees();
        assert!(agrees(&[14_800, 8700, 8200, 8900]));
        assert!(!agrees(&[14_800, 8700, 8200]));
        assert!(!agrees(&[14_800, 8700, 8200, 14_900]));
        assert!(!agrees(&[80_000, 8700, 8200, 8900]));
    }
}
