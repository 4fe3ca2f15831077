//! When to walk the Python stack. A backward launch is tied to its layer through the forward launch, so the walks come
//! in bursts that cover whole steps. The analysis carries what they find to the launches in between.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::Mutex;

/// A burst lasts twice as many launches as it took to see the last new stack, plus this many. In a loop, that is about
/// two steps.
const MARGIN: u32 = 2048;
const MAX_LAUNCHES: u32 = 1 << 16;
/// Between two bursts lie this many times their launches. That doubles after each burst that finds no new stack, up to
/// `SETTLED_REST`, and a kind of launch that is new brings it back.
const REST: u32 = 24;
const SETTLED_REST: u32 = 192;
/// A kernel that is new starts a burst early, so long as that leaves this many walks unspent. Each launch without a
/// walk earns the fraction below.
const FIRST_CREDIT: i64 = 200_000;
const LAUNCHES_FOR_A_WALK: u32 = 12;

pub struct Bursts {
    walking: AtomicBool,
    /// How many launches of one thread lie between two bursts.
    rest: AtomicU32,
    burst: Mutex<Burst>,
}

struct Burst {
    launches: u32,
    /// The longest that any burst has needed to be.
    length: u32,
    credit: i64,
    /// The rest after this burst, in multiples of its length.
    rest: u32,
}

impl Default for Bursts {
    fn default() -> Self {
        let burst = Mutex::new(Burst { launches: 0, length: MARGIN, credit: FIRST_CREDIT, rest: REST });
        Self { walking: AtomicBool::new(true), rest: AtomicU32::new(REST * MARGIN), burst }
    }
}

impl Bursts {
    /// Whether this launch walks. `unwalked` is the thread's own count.
    #[inline]
    pub fn walks(&self, unwalked: &mut u32, is_new_function: bool) -> bool {
        if !self.walking.load(Relaxed) && !is_new_function && *unwalked < self.rest.load(Relaxed) {
            *unwalked += 1;
            return false;
        }
        *unwalked == 0 && self.walking.load(Relaxed) || self.join(unwalked)
    }

    #[cold]
    fn join(&self, unwalked: &mut u32) -> bool {
        let mut burst = self.burst.lock();
        let earned = *unwalked / LAUNCHES_FOR_A_WALK;
        if !self.walking.load(Relaxed) && *unwalked < self.rest.load(Relaxed) && burst.credit + i64::from(earned) <= 0 {
            return false;
        }
        (burst.credit, *unwalked) = (FIRST_CREDIT.min(burst.credit + i64::from(earned)), 0);
        if !self.walking.swap(true, Relaxed) {
            burst.launches = 0;
        }
        true
    }

    #[cold]
    pub fn walked(&self, was_new: bool, must_go_on: bool) {
        let mut burst = self.burst.lock();
        (burst.launches, burst.credit) = (burst.launches.saturating_add(1), burst.credit - 1);
        if was_new {
            burst.rest = REST;
            burst.length = burst.length.max(MAX_LAUNCHES.min(burst.launches.saturating_mul(2).saturating_add(MARGIN)));
        }
        if burst.launches >= burst.length && !must_go_on {
            self.rest.store(burst.rest * burst.length, Relaxed);
            self.walking.store(false, Relaxed);
            burst.rest = SETTLED_REST.min(2 * burst.rest);
        }
    }

    /// A launch had a new shape, or came in a new order.
    #[cold]
    pub fn unsettle(&self) {
        if let Some(mut burst) = self.burst.try_lock() {
            burst.rest = REST;
            self.rest.store(REST * burst.length, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of launches up to the next burst, which is then run to its end.
    fn next_rest(bursts: &Bursts, unwalked: &mut u32) -> u32 {
        let mut rest = 0;
        while !bursts.walks(unwalked, false) {
            rest += 1;
        }
        while bursts.walking.load(Relaxed) {
            bursts.walked(false, false);
        }
        rest
    }

    #[test]
    fn bursts_become_rare_while_nothing_is_new_and_return_after_a_change() {
        let (bursts, unwalked) = (Bursts::default(), &mut 0);
        assert_eq!([(); 6].map(|()| next_rest(&bursts, unwalked) / MARGIN), [0, 24, 48, 96, 192, 192]);
        bursts.unsettle();
        assert_eq!(next_rest(&bursts, unwalked) / MARGIN, 24);
    }
}
