//! How much of the program's time graphs may cost, and which replays are measured.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use kerntap_trace::Nanos;

use crate::key::Key;
use crate::os;

const MILLISECOND: u64 = 1_000_000;
/// Once a graph has had this many replays, its measurements take at most one part in so many of the time.
const SETTLED_REPLAYS: u64 = 256;
const SETTLED_SHARE: u64 = 1000;
/// The distance between two measurements is half the replays so far, until it reaches this many and a 64th of them.
const USUAL_DISTANCE: u64 = 512;

/// The four shares add up to 0.3% of the time.
#[derive(Default)]
pub struct Budgets {
    /// Reading stacks during captures, and reading and copying each graph that is instantiated.
    pub reading: Budget<{ 2000 * MILLISECOND }, 2000>,
    /// Repeating the program's updates.
    pub updating: Budget<{ 2000 * MILLISECOND }, 2000>,
    /// Building clones. The credit is for a server that has hundreds of graphs.
    pub building: Budget<{ 4000 * MILLISECOND }, 1000>,
    /// What a clone adds to a replay.
    pub measuring: Budget<{ 500 * MILLISECOND }, 1000>,
}

/// Starts with `CREDIT_NS`, which is also the most that it holds, and earns one part in `SHARE` of the time.
#[derive(Default)]
pub struct Budget<const CREDIT_NS: u64, const SHARE: u64> {
    /// When all that has been spent will have been earned again.
    repaid_at: AtomicU64,
}

impl<const CREDIT_NS: u64, const SHARE: u64> Budget<CREDIT_NS, SHARE> {
    fn debt_ns(&self) -> u64 {
        self.repaid_at.load(Relaxed).saturating_sub(os::now().0) / SHARE
    }

    pub fn has_credit(&self) -> bool {
        self.debt_ns() < CREDIT_NS
    }

    /// Work that can wait asks this, which leaves most of the credit to work that cannot.
    pub fn has_plenty(&self) -> bool {
        self.debt_ns() < CREDIT_NS / 2
    }

    pub fn allows(&self, is_urgent: bool) -> bool {
        if is_urgent { self.has_credit() } else { self.has_plenty() }
    }

    pub fn spend(&self, cost_ns: u64) {
        // A thread that was stopped in the middle of the work must not use up the credit of hours.
        let (now, cost_ns) = (os::now().0, cost_ns.min(CREDIT_NS / 2));
        let _ = self.repaid_at.fetch_update(Relaxed, Relaxed, |at| Some(at.max(now).saturating_add(cost_ns * SHARE)));
    }

    pub fn pay_for<T>(&self, work: impl FnOnce() -> T) -> T {
        let (start, result) = (os::now(), work());
        self.spend(os::now().0.saturating_sub(start.0));
        result
    }
}

/// When the replays of one layout are measured: often at first, and then ever more rarely, at random distances.
#[derive(Clone, Copy, Default)]
pub struct Schedule {
    replays: u64,
    next: u64,
    not_before: Nanos,
    pub measurements: u32,
}

impl Schedule {
    /// Counts a replay, and says whether it is due.
    #[inline]
    pub fn tick(&mut self) -> bool {
        self.replays += 1;
        self.replays > self.next && os::now() >= self.not_before
    }

    pub fn measured(&mut self, cost_ns: u64) {
        let now = os::now();
        let distance = (self.replays / 2).min(USUAL_DISTANCE + self.replays / 64).max(1);
        // At least one replay in between runs as it is, so that the graph is timed whole too.
        self.next = self.replays + distance.div_ceil(2) + Key::of(now.0).index(distance as usize) as u64;
        let pause = if self.replays < SETTLED_REPLAYS { 0 } else { cost_ns.saturating_mul(SETTLED_SHARE) };
        self.not_before = Nanos(now.0.saturating_add(pause));
        self.measurements = self.measurements.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_replays_have_a_few_hundred_measurements() {
        let mut schedule = Schedule::default();
        for _ in 0..1_000_000 {
            if schedule.tick() {
                schedule.measured(0);
            }
        }
        assert!((150..350).contains(&schedule.measurements), "{}", schedule.measurements);
    }

    #[test]
    fn work_that_can_wait_stops_first() {
        let budget = Budget::<{ 1000 * MILLISECOND }, 500>::default();
        let mut states = Vec::new();
        for _ in 0..3 {
            budget.spend(400 * MILLISECOND);
            states.push((budget.has_plenty(), budget.has_credit()));
        }
        assert_eq!(states, [(true, true), (false, true), (false, false)]);
    }
}
