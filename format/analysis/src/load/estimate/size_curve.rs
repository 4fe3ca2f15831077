//! Estimates a kernel's time at a grid size that was never timed, from its timings at other sizes.

/// An estimate is the median of this many timings, the nearest in size.
const NEAREST: usize = 3;
/// The time grows with the number of blocks to one of these powers: not at all while the GPU has room for them, and in
/// proportion once it is full.
const EXPONENTS: [f64; 3] = [0.0, 0.5, 1.0];
/// With fewer timings, or sizes that differ by a smaller factor, the exponent cannot be told.
const MIN_TIMINGS: usize = 3;
const MIN_RANGE: f64 = 1.1;
/// An estimate is an extrapolation if the nearest timed size differs by more than this factor.
const FAR: f64 = 2.0;

pub struct SizeCurve {
    /// The number of blocks and the duration of each timing, by size.
    points: Vec<(f64, f64)>,
    exponent: f64,
    /// By what share the timings differ from their estimates by the others. `None` if there are too few to tell.
    miss: Option<f64>,
}

impl SizeCurve {
    /// There has to be at least one timing.
    pub fn new(timings: impl Iterator<Item = (u64, u64)>) -> Self {
        let mut points = Vec::from_iter(timings.map(|(blocks, duration)| (blocks.max(1) as f64, duration as f64)));
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut curve = Self { points, exponent: 0.0, miss: None };
        let count = curve.points.len();
        if count >= MIN_TIMINGS {
            let has_range = curve.points[count - 1].0 >= MIN_RANGE * curve.points[0].0;
            let fits = EXPONENTS[..if has_range { EXPONENTS.len() } else { 1 }].iter();
            let best = fits.map(|exponent| (*exponent, curve.miss_with(*exponent))).min_by(|a, b| a.1.total_cmp(&b.1));
            (curve.exponent, curve.miss) = best.map_or((0.0, None), |(exponent, miss)| (exponent, Some(miss)));
        }
        curve
    }

    /// The duration, and the share by which it may be out if that is known.
    pub fn at(&self, blocks: u64) -> (u64, Option<f64>) {
        let size = blocks.max(1) as f64;
        let place = self.points.partition_point(|(known, _)| *known < size);
        let nearest = self.nearest(size, place, place);
        let is_near = factor(nearest[0].0, size) <= FAR;
        (median_at(size, &nearest, self.exponent).round() as u64, self.miss.filter(|_| is_near))
    }

    fn miss_with(&self, exponent: f64) -> f64 {
        let miss = |(place, &(size, duration)): (usize, &(f64, f64))| {
            (median_at(size, &self.nearest(size, place, place + 1), exponent) - duration).abs()
        };
        let total: f64 = self.points.iter().map(|(_, duration)| duration).sum();
        self.points.iter().enumerate().map(miss).sum::<f64>() / total.max(1.0)
    }

    /// From the points before `below` and from `above` on, the nearest first.
    fn nearest(&self, size: f64, below: usize, above: usize) -> Vec<(f64, f64)> {
        let around = self.points[..below].iter().rev().take(NEAREST).chain(self.points[above..].iter().take(NEAREST));
        let mut nearest = Vec::from_iter(around.copied());
        nearest.sort_by(|a, b| factor(a.0, size).total_cmp(&factor(b.0, size)));
        nearest.truncate(NEAREST);
        nearest
    }
}

fn factor(a: f64, b: f64) -> f64 {
    a.max(b) / a.min(b)
}

/// Of two it takes the shorter, as a disturbance only ever adds to a timing.
fn median_at(size: f64, points: &[(f64, f64)], exponent: f64) -> f64 {
    let mut scaled = Vec::from_iter(points.iter().map(|(known, duration)| duration * (size / known).powf(exponent)));
    scaled.sort_by(f64::total_cmp);
    scaled[(scaled.len() - 1) / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_follows_the_size_only_where_the_timings_do() {
        let sizes = [1000, 1500, 2500, 4000, 7000];
        let proportional = SizeCurve::new(sizes.into_iter().map(|blocks| (blocks, 10 * blocks)));
        let flat = SizeCurve::new(sizes.into_iter().map(|blocks| (blocks, 2000)));
        assert_eq!([proportional.at(3000).0, flat.at(3000).0], [30_000, 2000]);
        assert!(proportional.at(3000).1.is_some_and(|miss| miss < 0.001));
        assert_eq!(proportional.at(70_000), (700_000, None));
    }

    #[test]
    fn an_interrupted_timing_widens_the_error_and_leaves_the_estimate() {
        let curve = SizeCurve::new((1..=9).map(|blocks| (blocks, if blocks == 5 { 400_000 } else { 2000 })));
        assert!(matches!(curve.at(5), (2000, Some(miss)) if miss > 0.5));
    }
}
