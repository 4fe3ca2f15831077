//! Decides which slow steps of a long recording are listed, and bounds how many launches that adds.

use super::pace::MIN_DELAY_NS;

/// Each class has delays four times as long as the one before, and an allowance of its own, so that frequent hiccups
/// cannot use up what a rare long stall needs.
const CLASSES: usize = 7;
/// A class may list this many launches, and this many more each time that the recording doubles in length.
const FIRST_ALLOWANCE: u64 = 1 << 17;
const PER_DOUBLING: f64 = 65_536.0;
/// Of a lasting slowdown, only this many margins are listed.
const MAX_MARGINS: u64 = 6;

#[derive(Default)]
pub struct SlowAllowance {
    spent: [u64; CLASSES],
    slowdown: Option<Slowdown>,
    /// The slowdowns for which no allowance was left, since this was last taken.
    pub refused: u64,
}

/// Slow runs with less than a margin between them. The fields are numbers of launches.
struct Slowdown {
    class: usize,
    ends_at: u64,
    /// It is listed no further than this.
    limit: u64,
}

impl SlowAllowance {
    /// The launch with this number has ended a slow run, and `growth` is the recording's length over that at which
    /// thinning began. Returns the number of the last launch to list for it, which is at most `margin` later.
    pub fn request(&mut self, number: u64, delay_ns: u64, margin: u64, growth: f64) -> Option<u64> {
        let class = ((delay_ns / MIN_DELAY_NS).max(1).ilog(4) as usize).min(CLASSES - 1);
        let ends_at = number + margin;
        let current = self.slowdown.take().filter(|slowdown| number <= slowdown.ends_at);
        let limit = match current {
            Some(Slowdown { class: known, limit, .. }) if class <= known => {
                self.slowdown = Some(Slowdown { class: known, ends_at, limit });
                limit
            }
            _ => {
                let is_granted = self.spent[class] < FIRST_ALLOWANCE + (PER_DOUBLING * growth.log2()) as u64;
                self.refused += u64::from(!is_granted && current.is_none());
                let limit = if is_granted { number + MAX_MARGINS * margin } else { 0 };
                self.slowdown = Some(Slowdown { class, ends_at, limit });
                limit
            }
        };
        (number < limit).then_some(ends_at.min(limit))
    }

    /// Charges launches to the last request.
    pub fn spend(&mut self, launches: u64) {
        if let Some(slowdown) = &self.slowdown {
            self.spent[slowdown.class] += launches;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hiccups_use_up_only_their_own_allowance_which_grows_with_the_recording() {
        let mut allowance = SlowAllowance::default();
        let mut is_granted = |number, delay_ns, growth| {
            let until = allowance.request(number, delay_ns, 4096, growth);
            until.inspect(|_| allowance.spend(8192)).is_some()
        };
        assert_eq!((1..=100).filter(|hiccup| is_granted(hiccup * 10_000, MIN_DELAY_NS, 1.0)).count(), 16);
        assert!(is_granted(2_000_000, 100 * MIN_DELAY_NS, 1.0));
        assert!(is_granted(3_000_000, MIN_DELAY_NS, 2.0));
        assert_eq!(allowance.refused, 84);
    }

    #[test]
    fn only_the_start_of_a_lasting_slowdown_is_listed() {
        let mut allowance = SlowAllowance::default();
        let ends = (0..1000).filter_map(|run| allowance.request(run * 256, MIN_DELAY_NS, 4096, 1.0));
        assert_eq!(ends.max(), Some(MAX_MARGINS * 4096));
    }
}
