//! Learns how long runs of launches usually take, and reports those that take unusually long.
//!
//! A program may wait for data in each step and log in each hundredth, so no single duration is the usual one. A duration
//! is usual if about the same one has occurred in at least half of the recent epochs, as the stretches that are listed
//! anyway then show it.

use kerntap_trace::Nanos;

/// The lengths of the runs that are timed, in launches. Each divides the next, and the first is a single gap.
const RUNS: [u64; 5] = [1, 16, 256, 2048, 16_384];
/// In launches.
const EPOCH: u64 = 1 << 16;
/// Durations below this all fall in the first bin, and each further bin is half an octave wide.
const FIRST_BIN_NS: u64 = 1 << 22;
const BINS: usize = 40;
/// A smaller delay is within the noise of the scheduler.
pub const MIN_DELAY_NS: u64 = 8_000_000;

#[derive(Default)]
pub struct Pace {
    runs: [RunTimes; RUNS.len()],
}

struct RunTimes {
    /// When the current run began.
    start: Option<Nanos>,
    /// For each bin, one bit for each recent epoch in which a run took that long. The lowest is the current epoch.
    epochs: [u16; BINS],
}

impl Default for RunTimes {
    fn default() -> Self {
        Self { start: None, epochs: [0; BINS] }
    }
}

impl Pace {
    /// Takes the launch with this number. If it ends a slow run of at most `longest_run` launches, returns how much
    /// longer than usual that took.
    #[inline]
    pub fn delay_ns(&mut self, number: u64, time: Nanos, longest_run: u64) -> Option<u64> {
        let mut delay_ns = None;
        for (length, times) in RUNS.into_iter().zip(&mut self.runs) {
            if !number.is_multiple_of(length) {
                return delay_ns;
            }
            delay_ns = delay_ns.max(times.end_run(time).filter(|_| length <= longest_run));
        }
        if number.is_multiple_of(EPOCH) {
            self.runs.iter_mut().flat_map(|times| &mut times.epochs).for_each(|epochs| *epochs <<= 1);
        }
        delay_ns
    }

    /// Abandons the current runs, which span a time in which nothing was recorded.
    pub fn restart(&mut self) {
        self.runs.iter_mut().for_each(|times| times.start = None);
    }
}

impl RunTimes {
    #[inline]
    fn end_run(&mut self, time: Nanos) -> Option<u64> {
        // Launches of different threads may arrive slightly out of order.
        let start = self.start.replace(self.start.map_or(time, |start| start.max(time)))?;
        let duration_ns = time.0.saturating_sub(start.0);
        let bin = bin_of(duration_ns);
        self.epochs[bin] |= 1;
        if duration_ns < MIN_DELAY_NS || self.is_usual(bin) {
            return None;
        }
        // A run that is faster than all usual ones has no bin below it.
        let usual = (0..bin).rfind(|bin| self.is_usual(*bin))?;
        Some(duration_ns - lower_edge_ns(usual)).filter(|delay_ns| *delay_ns >= MIN_DELAY_NS)
    }

    /// The neighbouring bins count too, as a duration may lie at the edge of its own.
    fn is_usual(&self, bin: usize) -> bool {
        let nearby = &self.epochs[bin.saturating_sub(1)..BINS.min(bin + 2)];
        nearby.iter().fold(0, |all, epochs| all | epochs).count_ones() >= u16::BITS / 2
    }
}

#[inline]
fn bin_of(duration_ns: u64) -> usize {
    let Some(octave) = (duration_ns / FIRST_BIN_NS).checked_ilog2() else { return 0 };
    let is_upper_half = duration_ns >> octave >= FIRST_BIN_NS * 3 / 2;
    (1 + 2 * octave as usize + usize::from(is_upper_half)).min(BINS - 1)
}

fn lower_edge_ns(bin: usize) -> u64 {
    bin.checked_sub(1).map_or(0, |bin| (FIRST_BIN_NS * (2 + bin as u64 % 2) / 2) << (bin / 2))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEARNT: u64 = 20 * EPOCH;
    const MS: u64 = 1_000_000;

    /// Steps of 342 launches that each wait 30 ms for data, and every 50th for 500 ms. `extra_ns` is added to the gap
    /// before each launch of the next epoch. Returns the launches of that epoch that end a slow run.
    fn slow_launches(extra_ns: impl Fn(u64) -> u64) -> Vec<u64> {
        let (mut pace, mut time, mut slow) = (Pace::default(), 0, Vec::new());
        for number in 1..LEARNT + EPOCH {
            let wait_ns = if number % (50 * 342) == 0 { 500 * MS } else { u64::from(number % 342 == 0) * 30 * MS };
            time += 10_000 + wait_ns + number.checked_sub(LEARNT).map_or(0, &extra_ns);
            if pace.delay_ns(number, Nanos(time), 2048).is_some() {
                slow.extend(number.checked_sub(LEARNT));
            }
        }
        slow
    }

    #[test]
    fn regular_gaps_are_usual_however_long() {
        assert_eq!(slow_launches(|_| 0), []);
    }

    #[test]
    fn a_gap_is_slow_even_if_a_regular_one_is_longer() {
        for gap_ns in [150 * MS, 3000 * MS] {
            assert_eq!(slow_launches(|at| if at == 1001 { gap_ns } else { 0 }).first(), Some(&1001));
        }
    }

    #[test]
    fn a_run_of_short_gaps_is_slow() {
        let slow = slow_launches(|at| if (1000..1342).contains(&at) { 400_000 } else { 0 });
        assert!((1000..1600).contains(&slow[0]), "{slow:?}");
    }
}
