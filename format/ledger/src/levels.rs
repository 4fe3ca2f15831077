//! Thins one GPU's totals over time to the high and the low point of each stretch.

use kerntap_trace::{MemoryLevel, Nanos};

/// A stretch ends after this fraction of all the changes so far, or of the time so far.
const STRETCHES: u64 = 512;
const SHORTEST_STRETCH_NS: u64 = 20_000_000;

struct Stretch {
    start: Nanos,
    /// Each with the number of its change, by which they are put in order.
    high: (u64, MemoryLevel),
    low: (u64, MemoryLevel),
    last: (u64, MemoryLevel),
}

#[derive(Default)]
pub struct Levels {
    stretch: Option<Stretch>,
    changes: u64,
    stretch_end: u64,
    first_time: Option<Nanos>,
    last_time: Nanos,
    pub unwritten: Vec<MemoryLevel>,
}

fn allocated(level: &MemoryLevel) -> u64 {
    level.tensors.iter().fold(level.driver_bytes, |sum, bytes| sum.saturating_add(*bytes))
}

impl Levels {
    pub fn add(&mut self, mut level: MemoryLevel) {
        // The driver's allocations are booked late.
        level.time = level.time.max(self.last_time);
        self.end_old_stretch(level.time);
        self.first_time.get_or_insert(level.time);
        (self.last_time, self.changes) = (level.time, self.changes + 1);
        let point = (self.changes, level);
        let stretch = self.stretch.get_or_insert(Stretch { start: level.time, high: point, low: point, last: point });
        stretch.last = point;
        if allocated(&level) >= allocated(&stretch.high.1) {
            stretch.high = point;
        }
        if allocated(&level) < allocated(&stretch.low.1) {
            stretch.low = point;
        }
        if self.changes >= self.stretch_end {
            self.end_stretch();
        }
    }

    pub fn end_old_stretch(&mut self, now: Nanos) {
        let longest = SHORTEST_STRETCH_NS.max(now.0.saturating_sub(self.first_time.unwrap_or(now).0) / STRETCHES);
        if self.stretch.as_ref().is_some_and(|stretch| now.0.saturating_sub(stretch.start.0) > longest) {
            self.end_stretch();
        }
    }

    /// The last point is kept too, as the totals may stay there for a long time.
    pub fn end_stretch(&mut self) {
        self.stretch_end = self.changes + 1 + self.changes / STRETCHES;
        let Some(Stretch { high, low, last, .. }) = self.stretch.take() else { return };
        let mut points = [high, low, last];
        points.sort_by_key(|(number, _)| *number);
        self.unwritten.extend(points.chunk_by(|a, b| a.0 == b.0).map(|same| same[0].1));
    }
}
