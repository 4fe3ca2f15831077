//! How often a call site that is cached is still checked against its model.

use kerntap_trace::Nanos;

/// A check takes from 3 µs to, where system calls are slow, over 30 µs. A thread that keeps launching has one in this time.
const PERIOD_NS: u64 = 20_000_000;
/// A pause earns one for each such time, up to `MAX_CREDIT`. Building a model takes time, so the launches after that are
/// checked.
const PAUSE_NS: u64 = 2_000_000;
const MAX_CREDIT: u64 = 1024;
/// Sample mode's time between two bursts of walks is no pause, and earns only this many.
const BURST_CREDIT: u64 = 16;

/// Each thread has its own.
#[derive(Default)]
pub struct Checks {
    next: u64,
}

impl Checks {
    #[inline]
    pub fn is_due(&mut self, now: Nanos) -> bool {
        if now.0 < self.next {
            return false;
        }
        let has_credit = now.0 - self.next >= PAUSE_NS;
        self.next = match has_credit {
            true => self.next.max(now.0.saturating_sub(MAX_CREDIT * PAUSE_NS)) + PAUSE_NS,
            false => now.0 + PERIOD_NS,
        };
        true
    }

    pub fn burst_begins(&mut self, now: Nanos) {
        self.next = self.next.max(now.0.saturating_sub(BURST_CREDIT * PAUSE_NS));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checks_follow_the_time_and_not_the_number_of_launches() {
        const SECOND: u64 = 1_000_000_000;
        for apart in [5_000, 100_000] {
            let mut checks = Checks::default();
            let times = (100 * SECOND..110 * SECOND).step_by(apart);
            let count = times.filter(|now| checks.is_due(Nanos(*now))).count() as u64;
            assert!(count.abs_diff(MAX_CREDIT + 10 * SECOND / PERIOD_NS) < 60, "{count}");
        }
    }
}
