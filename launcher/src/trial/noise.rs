//! Tells a difference between two sets of runs from the noise between runs.
//!
//! Two runs of one program differ by more than the steps within a run do, as clocks, cores and memory are dealt anew.
//! So the noise starts from an assumption, and is then scaled by how much the repeated runs really differ.

use super::measurement::{Measurement, StepTime};

/// Fewer steady steps than this give no time.
pub const MIN_STEADY_STEPS: usize = 3;
/// The assumed standard deviation between runs, where the GPU sets the pace and where the host does.
const GPU_BOUND_NOISE: f64 = 0.007;
const HOST_BOUND_NOISE: f64 = 0.05;
/// From this idle share on, the host sets the pace of the whole step.
const HOST_BOUND_IDLE_SHARE: f64 = 1.0 / 3.0;
/// The assumption weighs as much as this many repeats, and however quiet they are, this share of it stays.
const ASSUMPTION_WEIGHT: f64 = 2.0;
const MIN_SCALE: f64 = 0.5;
/// A real difference is at least this many standard errors.
const THRESHOLD: f64 = 3.75;
/// After one, two and three runs, a difference within so many standard errors of the threshold is a close call.
const CLOSE_CALL: [f64; 3] = [2.2, 1.5, 1.0];

/// A single run is believed only if it differs by more than this factor.
const MAX_DISTURBANCE: f64 = 1.5;

/// The factor by which this machine's runs vary more than was assumed.
pub struct Noise(f64);

#[derive(Clone, Copy)]
pub struct Difference {
    /// The natural logarithm of the changed step time over the unchanged one.
    log_ratio: f64,
    standard_error: f64,
    /// Whether some run of each side lies on the other side's half.
    overlaps: bool,
    runs: usize,
}

/// One run: the logarithm of its step time, and the deviation that is assumed for it.
struct Point {
    log_ns: f64,
    deviation: f64,
}

fn points(runs: &[Measurement], limit: usize) -> Option<Vec<Point>> {
    let point = |run: &Measurement| {
        let StepTime { ns, error, idle_share } = run.step_time(limit, MIN_STEADY_STEPS)?;
        let host_share = (idle_share / HOST_BOUND_IDLE_SHARE).min(1.0);
        let between_runs = GPU_BOUND_NOISE + host_share * (HOST_BOUND_NOISE - GPU_BOUND_NOISE);
        Some(Point { log_ns: ns.ln(), deviation: between_runs.hypot(error) })
    };
    runs.iter().map(point).collect::<Option<Vec<_>>>().filter(|points| !points.is_empty())
}

fn mean(points: &[Point]) -> f64 {
    points.iter().map(|point| point.log_ns).sum::<f64>() / points.len() as f64
}

/// Whether the first run was far slower than all the later ones, as when it had to fill a file or JIT cache.
pub fn starts_cold(runs: &[Measurement]) -> bool {
    let points = points(runs, usize::MAX).unwrap_or_default();
    let [first, later @ ..] = &points[..] else { return false };
    let is_far_faster = |run: &Point| first.log_ns - run.log_ns > THRESHOLD * first.deviation.hypot(run.deviation);
    !later.is_empty() && later.iter().all(is_far_faster)
}

impl Noise {
    /// Each item is the runs of one configuration.
    pub fn of<'a>(configurations: impl Iterator<Item = &'a [Measurement]>) -> Self {
        let (mut squares, mut weight) = (ASSUMPTION_WEIGHT, ASSUMPTION_WEIGHT);
        for points in configurations.filter_map(|runs| points(runs, usize::MAX)) {
            let mean = mean(&points);
            squares += points.iter().map(|point| ((point.log_ns - mean) / point.deviation).powi(2)).sum::<f64>();
            weight += (points.len() - 1) as f64;
        }
        Self((squares / weight).sqrt().max(MIN_SCALE))
    }

    fn standard_error(&self, points: &[Point]) -> f64 {
        self.0 * points.iter().map(|point| point.deviation.powi(2)).sum::<f64>().sqrt() / points.len() as f64
    }

    /// The step time of one configuration's runs in nanoseconds, and its standard error as a share of that.
    pub fn step_time(&self, runs: &[Measurement]) -> Option<(f64, f64)> {
        let points = points(runs, usize::MAX)?;
        Some((mean(&points).exp(), self.standard_error(&points)))
    }

    /// A faster run gets further into a program, whose steps may grow or shrink as it goes. So the runs are compared
    /// both whole and over the steps that all of them reached, and the less certain result counts.
    pub fn difference(&self, unchanged: &[Measurement], changed: &[Measurement]) -> Option<Difference> {
        let within = |limit: usize| {
            let (before, after) = (points(unchanged, limit)?, points(changed, limit)?);
            let log_ratio = mean(&after) - mean(&before);
            let is_reversed = |a: &Point, b: &Point| (b.log_ns - a.log_ns) * log_ratio <= 0.0;
            Some(Difference {
                log_ratio,
                standard_error: self.standard_error(&before).hypot(self.standard_error(&after)),
                overlaps: before.iter().any(|a| after.iter().any(|b| is_reversed(a, b))),
                runs: changed.len(),
            })
        };
        let whole = within(usize::MAX)?;
        Some(match within(unchanged.iter().chain(changed).map(Measurement::step_count).min()?) {
            Some(shared) if shared.log_ratio * whole.log_ratio < 0.0 => Difference { log_ratio: 0.0, ..whole },
            Some(shared) if shared.standard_errors() < whole.standard_errors() => shared,
            _ => whole,
        })
    }
}

impl Difference {
    fn standard_errors(&self) -> f64 {
        self.log_ratio.abs() / self.standard_error
    }

    pub fn is_real(&self) -> bool {
        self.standard_errors() > THRESHOLD && !self.overlaps
    }

    pub fn is_faster(&self) -> bool {
        self.log_ratio < 0.0
    }

    /// Whether another run of each side could well change the verdict.
    pub fn is_close_call(&self) -> bool {
        CLOSE_CALL.get(self.runs - 1).is_some_and(|margin| (self.standard_errors() - THRESHOLD).abs() < *margin)
    }

    /// Whether it rests on one run, which other work on the machine could have disturbed by that much.
    pub fn is_unconfirmed(&self) -> bool {
        self.runs == 1 && self.is_real() && self.log_ratio.abs() < MAX_DISTURBANCE.ln()
    }

    /// The smallest difference that would have counted.
    pub fn noise_percent(&self) -> f64 {
        100.0 * (THRESHOLD * self.standard_error).exp_m1()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(times: &[f64], idle_share: f64) -> Vec<Measurement> {
        times.iter().map(|time| Measurement::of_steps([*time; 20], idle_share)).collect()
    }

    fn difference(before: &[Measurement], after: &[Measurement]) -> Difference {
        Noise::of([before, after].into_iter()).difference(before, after).unwrap()
    }

    #[test]
    fn five_percent_is_real_only_where_the_gpu_sets_the_pace() {
        let with_idle = |share| difference(&runs(&[100.0, 100.2], share), &runs(&[95.0], share));
        assert!(with_idle(0.0).is_real() && with_idle(0.0).is_faster() && !with_idle(0.0).is_close_call());
        assert!(!with_idle(0.6).is_real());
    }

    #[test]
    fn runs_that_disagree_raise_the_noise() {
        assert!(!difference(&runs(&[100.0, 108.0], 0.0), &runs(&[95.0], 0.0)).is_real());
    }

    #[test]
    fn one_disturbed_run_is_repeated_and_then_not_believed() {
        let before = runs(&[100.0, 100.1, 100.0], 0.0);
        assert!(difference(&before, &runs(&[110.0], 0.0)).is_unconfirmed());
        assert!(!difference(&before, &runs(&[110.0, 100.2], 0.0)).is_real());
        assert!(!difference(&before, &runs(&[50.0], 0.0)).is_unconfirmed());
    }

    #[test]
    fn a_close_call_is_repeated_three_times_at_most() {
        let before = runs(&[100.0, 101.0, 99.0, 100.0], 0.6);
        assert!(difference(&before, &runs(&[88.0], 0.6)).is_close_call());
        assert!(!difference(&before, &runs(&[92.0; 4], 0.6)).is_close_call());
    }

    #[test]
    fn getting_further_into_a_program_whose_steps_shrink_is_no_gain() {
        let run =
            |steps: u32| [Measurement::of_steps((0..steps).map(|step| if step < 20 { 100.0 } else { 50.0 }), 0.0)];
        assert!(!difference(&run(20), &run(200)).is_real());
    }

    #[test]
    fn a_change_that_does_nothing_is_seldom_real_on_a_noisy_host() {
        // The runs vary by 7.5%, half as much again as is assumed. Twelve uniform numbers add up to a normal one.
        let mut state = 1u64;
        let mut uniform = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 11) as f64 / (1u64 << 53) as f64
        };
        let mut run = || runs(&[(0.075 * ((0..12).map(|_| uniform()).sum::<f64>() - 6.0)).exp()], 0.6).remove(0);
        let mut is_called_real = || {
            let (mut before, mut after) = (vec![run(), run()], vec![run()]);
            while difference(&before, &after).is_close_call() {
                after.push(run());
                before.push(run());
            }
            difference(&before, &after).is_real()
        };
        let false_alarms = (0..2000).filter(|_| is_called_real()).count();
        assert!(false_alarms < 20, "{false_alarms} in 2000");
    }
}
