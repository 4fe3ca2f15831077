//! One quantity before and after, and whether it grew.

use super::quantity::{Quantity, Unknown};

/// Keeps rounding from turning growth of exactly the limit into a failure.
const ROUNDING: f64 = 1e-9;

/// A quantity per step on one side, or its total if there are no steps.
#[derive(Clone, Copy)]
pub(super) struct Amount {
    mean: f64,
    /// The lowest and the highest mean of any run of consecutive steps that is half as long as all of them.
    halves: [f64; 2],
}

impl Amount {
    /// Each value is the sum of so many processes. There must be at least one.
    pub fn of(values: &[u64], processes: usize) -> Self {
        let mut sums = vec![0u128];
        for value in values {
            sums.push(sums[sums.len() - 1] + u128::from(*value));
        }
        let half = values.len().div_ceil(2);
        let halves = || sums.windows(half + 1).map(|sums| sums[half] - sums[0]);
        let mean = |sum: u128, steps: usize| sum as f64 / (steps * processes) as f64;
        Self {
            mean: mean(sums[values.len()], values.len()),
            halves: [halves().min(), halves().max()].map(|sum| mean(sum.unwrap_or(0), half)),
        }
    }

    /// Recordings that begin at different steps, as with `--delay`, can catch a periodic event a different number of
    /// times. That moves the mean, but neither the quietest half nor the busiest, so one of those must have grown too.
    fn exceeds(self, other: Self, percent: f64) -> bool {
        let exceeds = |own: f64, other: f64| 100.0 * (own - other) > percent * (1.0 + ROUNDING) * other;
        exceeds(self.mean, other.mean) && (0..2).any(|end| exceeds(self.halves[end], other.halves[end]))
    }
}

#[derive(Clone, Copy)]
pub struct CountChange {
    pub quantity: Quantity,
    pub(super) amounts: [Result<Amount, Unknown>; 2],
}

impl CountChange {
    /// Before and after.
    pub fn values(&self) -> [Result<f64, Unknown>; 2] {
        self.amounts.map(|amount| amount.map(|amount| amount.mean))
    }

    /// `None` if a side is unknown, or if the value before is zero.
    pub fn change_percent(&self) -> Option<f64> {
        let [Ok(before), Ok(after)] = self.values() else { return None };
        (before > 0.0).then(|| 100.0 * (after - before) / before)
    }

    /// Any growth from zero is over every limit. `None` if a side is unknown.
    pub fn grew_over(&self, percent: f64) -> Option<bool> {
        let [Ok(before), Ok(after)] = self.amounts else { return None };
        Some(after.exceeds(before, percent))
    }

    /// `None` if a side is unknown.
    pub fn shrank(&self) -> Option<bool> {
        let [Ok(before), Ok(after)] = self.amounts else { return None };
        Some(before.exceeds(after, 0.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn every(period: u64, first_step: u64, steps: u64) -> Amount {
        Amount::of(&Vec::from_iter((first_step..first_step + steps).map(|step| u64::from(step % period == 0))), 1)
    }

    #[test]
    fn a_periodic_event_is_the_same_wherever_the_recording_begins() {
        for period in 1..=20 {
            for steps in period..=60 {
                for first_step in 0..period {
                    let (a, b) = (every(period, 1, steps), every(period, first_step, steps));
                    assert!(!a.exceeds(b, 0.0) && !b.exceeds(a, 0.0), "{period} {steps} {first_step}");
                }
            }
        }
    }

    #[test]
    fn a_new_or_more_frequent_event_is_growth() {
        assert!(every(30, 1, 40).exceeds(Amount::of(&[0; 40], 1), 1000.0));
        assert!(every(5, 1, 40).exceeds(every(10, 1, 40), 50.0));
    }

    #[test]
    fn growth_of_exactly_the_limit_passes() {
        let (before, after) = (Amount::of(&[10], 3), Amount::of(&[11], 3));
        assert!(!after.exceeds(before, 10.0) && after.exceeds(before, 9.99));
    }
}
