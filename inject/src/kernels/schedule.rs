//! Which launches are timed. Each kind is timed often while it is new, and then as often as its share of the time
//! deserves, at random distances so that no rhythm of the program is met. While its timings agree with the earlier ones
//! they become rarer, and one that does not agree brings them back.

use std::num::NonZeroU32;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use kerntap_trace::{TextId, WorkId};

use crate::key::Key;
use crate::os;

/// At first, one launch is timed for this much work. A timing costs about 20 µs, so that is a quarter of a percent.
const WORK_FOR_A_TIMING_NS: u64 = 8_000_000;
/// What a launch stands for besides its time on the GPU.
const HOST_NS: u64 = 10_000;
/// While a kind is new, the distance to its next timing is this many times its launches so far.
const GROWTH: u64 = 3;
/// Timings beyond that, for kinds that are new: so many at first, and one more in each period.
const EXTRA_AT_FIRST: u64 = 4096;
const EXTRA_EVERY_NS: u64 = 20_000_000;
/// Each new kernel adds this many, so that a loop has timings whatever an autotuner has used before it. Compiling and
/// loading a kernel takes longer than they do.
const EXTRA_FOR_A_KERNEL: u64 = 16;
/// The distance doubles after this many timings in a row have agreed, and does so at most `MAX_DOUBLINGS` times.
const AGREEMENTS_FOR_A_DOUBLING: u32 = 4;
const MAX_DOUBLINGS: u32 = 3;
/// A timing agrees if it lies within the earlier ones, give or take a fifth and this much.
const TOLERANCE_NS: u32 = 1000;
const HISTORIES: usize = 4096;

/// Why an extra timing is wanted. The number is how many it has to leave in the budget for more urgent needs.
#[derive(Clone, Copy, Default)]
#[repr(u16)]
pub enum Need {
    /// The function has no gated timing yet.
    #[default]
    Function = 0,
    /// This position in the step has none.
    Position = 256,
    Repetition = EXTRA_AT_FIRST as u16 / 2,
}

/// The timings of one kernel and shape. Only the thread that holds the timer's lock writes it.
#[derive(Default)]
struct History {
    last: AtomicU32,
    shortest: AtomicU32,
    longest: AtomicU32,
    agreements: AtomicU32,
}

impl History {
    fn add(&self, duration: u32) {
        let is_first = self.last.swap(duration.max(1), Relaxed) == 0;
        let (shortest, longest) = match is_first {
            true => (duration, duration),
            false => (self.shortest.load(Relaxed), self.longest.load(Relaxed)),
        };
        let margin = |duration: u32| duration / 5 + TOLERANCE_NS;
        let usual = shortest.saturating_sub(margin(shortest))..=longest.saturating_add(margin(longest));
        let agreements = if usual.contains(&duration) { self.agreements.load(Relaxed).saturating_add(1) } else { 0 };
        self.agreements.store(agreements, Relaxed);
        // Both ends drift towards the timings, so that an outlier does not hide later changes for ever.
        self.shortest.store(duration.min(shortest + duration.saturating_sub(shortest) / 16), Relaxed);
        self.longest.store(duration.max(longest - longest.saturating_sub(duration) / 16), Relaxed);
    }

    /// The mean number of launches between two timings.
    fn distance(&self) -> u64 {
        let doublings = MAX_DOUBLINGS.min(self.agreements.load(Relaxed) / AGREEMENTS_FOR_A_DOUBLING);
        (WORK_FOR_A_TIMING_NS << doublings) / (u64::from(self.last.load(Relaxed)) + HOST_NS)
    }
}

#[derive(Default)]
pub struct Budget {
    /// The time up to which the extra timings are spent.
    spent_until: AtomicU64,
    /// The id of the newest kernel's name. Ids only rise.
    newest_kernel: AtomicU32,
    /// Two works may share one.
    histories: OnceLock<Box<[History]>>,
}

impl Budget {
    fn history(&self, work: WorkId) -> &History {
        let histories = os::get_or_race(&self.histories, || (0..HISTORIES).map(|_| History::default()).collect());
        &histories[(work.0 >> 1) as usize % HISTORIES]
    }

    pub fn measured(&self, work: WorkId, elapsed_ns: u64) {
        self.history(work).add(elapsed_ns.try_into().unwrap_or(u32::MAX));
    }

    pub fn take_extra(&self, need: Need) -> bool {
        // Shifted, so that the subtraction holds just after the machine has started too.
        let (earliest, latest) = (os::now().0, os::now().0 + (EXTRA_AT_FIRST - need as u64) * EXTRA_EVERY_NS);
        let spend = |until: u64| (until < latest).then(|| until.max(earliest) + EXTRA_EVERY_NS);
        self.spent_until.fetch_update(Relaxed, Relaxed, spend).is_ok()
    }

    pub fn add_for_kernel(&self, name: TextId) {
        if self.newest_kernel.fetch_max(name.0, Relaxed) < name.0 {
            let refund = |until: u64| Some(until.saturating_sub(EXTRA_FOR_A_KERNEL * EXTRA_EVERY_NS));
            _ = self.spent_until.fetch_update(Relaxed, Relaxed, refund);
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Schedule {
    launches: u32,
    /// Launches that are to pass before the next is timed.
    wait: u32,
    /// If the next timing is an extra one, the most launches by which it is put off while the budget has none left.
    deferral: Option<NonZeroU32>,
    need: Need,
}

impl Schedule {
    /// Counts a launch, and says whether it is due.
    #[inline]
    pub fn tick(&mut self, budget: &Budget) -> bool {
        self.launches = self.launches.saturating_add(1);
        let is_due = self.wait == 0;
        self.wait = self.wait.saturating_sub(1);
        is_due && self.is_affordable(budget)
    }

    /// An extra timing is charged only once it is due, because most kinds of an autotuner never come a second time.
    #[cold]
    fn is_affordable(&mut self, budget: &Budget) -> bool {
        match self.deferral.take() {
            Some(deferral) if !budget.take_extra(self.need) => {
                // It asks again when its launches have doubled.
                let pause = deferral.get().min(self.launches);
                (self.wait, self.deferral) = (pause - 1, NonZeroU32::new(deferral.get() - pause));
                false
            }
            _ => true,
        }
    }

    /// For a kind that has just been launched for the first time.
    pub fn new(work: WorkId, need: Need, budget: &Budget) -> Self {
        let mut schedule = Self::default();
        schedule.renew(work, budget);
        Self { need, ..schedule }
    }

    /// The kind has been timed.
    pub fn renew(&mut self, work: WorkId, budget: &Budget) {
        self.need = Need::Repetition;
        let usual = budget.history(work).distance();
        let young = u64::from(self.launches) * GROWTH;
        let random = Key::of((os::now().0, work));
        let around = |distance: u64| random.index(2 * distance.max(1) as usize - 1) as u32;
        self.wait = around(young.min(usual));
        self.deferral = if young < usual { NonZeroU32::new(around(usual).saturating_sub(self.wait)) } else { None };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timings_become_rare_while_they_agree_and_return_after_a_change() {
        let history = History::default();
        history.add(90_000);
        assert_eq!(history.distance(), 80);
        for duration in [88_000, 95_000, 90_000].repeat(10) {
            history.add(duration);
        }
        assert_eq!(history.distance(), 640);
        history.add(190_000);
        assert_eq!(history.distance(), 40);
    }

    /// How many of so many new kinds are timed within `launches` further launches each.
    fn timed_kinds(budget: &Budget, kinds: u32, launches: u32) -> u64 {
        let is_timed = |kind: &u32| {
            let mut schedule = Schedule::new(WorkId(*kind), Need::Position, budget);
            (0..launches).any(|_| schedule.tick(budget))
        };
        (0..kinds).filter(is_timed).count() as u64
    }

    #[test]
    fn only_kinds_that_come_again_use_up_the_extra_timings() {
        let budget = Budget::default();
        assert_eq!(timed_kinds(&budget, 20_000, 0), 0);
        assert_eq!(timed_kinds(&budget, 3800, 1), 3800);
        let beyond_the_budget = timed_kinds(&budget, 20_000, 1);
        assert!(beyond_the_budget < 2000, "{beyond_the_budget}");
        assert_eq!(timed_kinds(&budget, 100, 1600), 100);
    }

    #[test]
    fn less_urgent_timings_leave_some_for_the_more_urgent() {
        let budget = Budget::default();
        for kind in 0..20_000 {
            let mut schedule = Schedule::default();
            schedule.renew(WorkId(kind), &budget);
            schedule.tick(&budget);
        }
        assert_eq!(timed_kinds(&budget, 1750, 1), 1750);
        timed_kinds(&budget, 20_000, 1);
        assert!((0..250).all(|_| budget.take_extra(Need::Function)));
    }

    #[test]
    fn a_refused_kind_asks_again_and_gets_what_a_new_kernel_has_added() {
        let budget = Budget::default();
        budget.spent_until.store(u64::MAX, Relaxed);
        let mut schedule = Schedule { deferral: NonZeroU32::new(800), ..Schedule::default() };
        assert!(!(0..5).any(|_| schedule.tick(&budget)));
        budget.spent_until.store(os::now().0 + EXTRA_AT_FIRST * EXTRA_EVERY_NS, Relaxed);
        (1..=100).for_each(|name| budget.add_for_kernel(TextId(name)));
        assert!((0..5).any(|_| schedule.tick(&budget)));
        assert_eq!(timed_kinds(&budget, 1300, 1), 1300);
    }
}
