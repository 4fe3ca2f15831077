//! Sums of GPU times, with error bars if the times are estimates.

use super::Span;

/// A count, and the times of those that have one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub count: u64,
    pub(crate) timed: u64,
    total: u64,
    pub(crate) min: u64,
    pub(crate) max: u64,
    /// Set if any of the times is an estimate.
    error: Option<ErrorBars>,
}

impl Tally {
    #[inline]
    pub(crate) fn add(&mut self, span: Option<Span>) {
        let one = |time| Self { count: 1, timed: 1, total: time, min: time, max: time, error: None };
        self.merge(span.map(Span::duration).map_or(Self { count: 1, ..Self::default() }, one));
    }

    #[inline]
    pub(crate) fn merge(&mut self, other: Self) {
        self.count += other.count;
        if other.timed > 0 {
            self.min = if self.timed == 0 { other.min } else { self.min.min(other.min) };
            self.max = self.max.max(other.max);
            self.total = self.total.saturating_add(other.total);
            self.timed += other.timed;
        }
        if let Some(theirs) = other.error {
            let ours = self.error.get_or_insert_default();
            *ours = ErrorBars { variance: ours.variance + theirs.variance, bias: ours.bias + theirs.bias };
        }
    }

    pub(crate) fn of_sum(count: u64, total: u64, min: u64, max: u64) -> Self {
        Self { count, timed: count, total, min, max, error: None }
    }

    /// `error` is the error per nanosecond of the total.
    pub(crate) fn with_error_bars(self, error: ErrorBars) -> Self {
        Self { error: (self.count > 0).then(|| error.scaled(self.total as f64)), ..self }
    }

    /// Scales the tally to `count` executions with the same mean.
    pub(crate) fn repeated(self, count: u64) -> Self {
        let total = self.mean_ns().map(|mean| (mean * count as f64) as u64);
        Self { count, timed: total.map_or(0, |_| count), total: total.unwrap_or(0), error: None, ..self }
    }

    pub fn is_estimate(&self) -> bool {
        self.error.is_some()
    }

    /// For an estimate, how far the total may be out: two standard errors, and the errors that do not average out.
    pub fn error_percent(&self) -> Option<f64> {
        let error = self.error.filter(|_| self.total > 0)?;
        Some(100.0 * error.width() / self.total as f64)
    }

    /// Of those that were timed.
    pub fn mean_ns(&self) -> Option<f64> {
        (self.timed > 0).then(|| self.total as f64 / self.timed as f64)
    }

    /// Unknown if there were some, and none was timed.
    pub fn total_ns(&self) -> Option<u64> {
        (self.timed > 0 || self.count == 0).then_some(self.total)
    }

    pub fn min_ns(&self) -> Option<u64> {
        (self.timed > 0).then_some(self.min)
    }

    pub fn max_ns(&self) -> Option<u64> {
        (self.timed > 0).then_some(self.max)
    }

    /// The time of those that have one.
    pub(crate) fn known_ns(&self) -> u64 {
        self.total
    }

    /// Sorts the largest first.
    pub(crate) fn rank(&self) -> std::cmp::Reverse<(u64, u64)> {
        std::cmp::Reverse((self.total, self.count))
    }
}

/// The error of a sum of estimated times: a random part, and a systematic part that does not average out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ErrorBars {
    pub variance: f64,
    pub bias: f64,
}

impl ErrorBars {
    /// Two standard errors, and the bias.
    pub fn width(self) -> f64 {
        2.0 * self.variance.sqrt() + self.bias
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self { variance: self.variance * factor * factor, bias: self.bias * factor }
    }
}
