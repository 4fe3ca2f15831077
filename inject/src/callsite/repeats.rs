//! Recognizes allocations that repeat an earlier step's, so that their stacks need not be walked.
//!
//! The history lists a thread's allocations in order, each with a fingerprint of what is known without a walk. While
//! the fingerprints follow the list, and walks have confirmed that stretch before, the sites come from the list. A leak
//! or a new shape changes the allocator's total and so the fingerprints, and every such allocation is walked.

use foldhash::HashMap;
use kerntap_trace::SiteId;

use crate::os;

/// The history is emptied at this size, which takes about 2 MB.
const MAX_ALLOCATIONS: usize = 57_344;
/// An entry is trusted once this many walks have found its site in its turn.
const CONFIRMATIONS: i32 = 2;
/// An entry whose turn has gone to another site with the same fingerprint needs this many more.
const PENALTY: i32 = 1000;
/// One allocation is walked after this many that were not. It is prime, so that every entry gets its turn.
const MAX_UNWALKED: u32 = 61;

struct Entry {
    fingerprint: u64,
    site: SiteId,
    confirmations: i32,
}

#[derive(Default)]
pub struct Repeats {
    history: Vec<Entry>,
    /// The index of the entry that is expected next.
    next: usize,
    unwalked: u32,
    indices: HashMap<(u64, SiteId), u32>,
}

impl Repeats {
    /// Without an answer, the caller walks the stack and calls [`Self::walked`].
    #[inline]
    pub fn recognize(&mut self, fingerprint: u64) -> Option<SiteId> {
        let entry = self.history.get(self.next)?;
        if entry.fingerprint != fingerprint || entry.confirmations < CONFIRMATIONS {
            return None;
        }
        self.unwalked += 1;
        if self.unwalked == MAX_UNWALKED {
            self.unwalked = 0;
            return None;
        }
        os::prefetch(std::ptr::from_ref(entry).wrapping_add(4));
        self.next += 1;
        Some(entry.site)
    }

    pub fn walked(&mut self, fingerprint: u64, site: SiteId) {
        if let Some(entry) = self.history.get_mut(self.next).filter(|entry| entry.fingerprint == fingerprint) {
            if entry.site == site {
                entry.confirmations = CONFIRMATIONS.min(entry.confirmations + 1);
                self.next += 1;
                return;
            }
            // The program has taken another path, possibly some allocations ago.
            let since = self.next.saturating_sub(MAX_UNWALKED as usize);
            for entry in &mut self.history[since..=self.next] {
                entry.confirmations = entry.confirmations.min(0);
            }
            self.history[self.next].confirmations = -PENALTY;
        }
        if self.history.len() >= MAX_ALLOCATIONS {
            self.history.clear();
            self.indices.clear();
        }
        let index = *self.indices.entry((fingerprint, site)).or_insert_with(|| {
            self.history.push(Entry { fingerprint, site, confirmations: 0 });
            self.history.len() as u32 - 1
        });
        self.next = index as usize + 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many of the allocations were walked, and how many got a wrong site.
    fn run(repeats: &mut Repeats, allocations: impl Iterator<Item = (u64, u32)>) -> (usize, usize) {
        let (mut walked, mut wrong) = (0, 0);
        for (fingerprint, site) in allocations {
            match repeats.recognize(fingerprint) {
                Some(recognized) => wrong += usize::from(recognized != SiteId(site)),
                None => {
                    repeats.walked(fingerprint, SiteId(site));
                    walked += 1;
                }
            }
        }
        (walked, wrong)
    }

    /// Ten layers that allocate alike.
    fn step(first_site: u32) -> impl Iterator<Item = (u64, u32)> {
        (0..200).map(move |index| (u64::from(index % 20), first_site + index))
    }

    #[test]
    fn steps_that_repeat_are_rarely_walked() {
        let repeats = &mut Repeats::default();
        assert_eq!(run(repeats, (0..3).flat_map(|_| step(0))), (600, 0));
        assert_eq!(run(repeats, (0..100).flat_map(|_| step(0))), (100 + 19_900 / 61, 0));
    }

    #[test]
    fn a_leak_is_always_walked() {
        let steps = (0..50).flat_map(|leaked| step(0).map(move |(total, site)| (total + 1000 * leaked, site)));
        assert_eq!(run(&mut Repeats::default(), steps), (10_000, 0));
    }

    #[test]
    fn a_layer_that_is_sometimes_skipped_is_soon_known_to_be() {
        let repeats = &mut Repeats::default();
        let steps =
            |count| (0..count).flat_map(|number| step(0).filter(move |(_, site)| number % 7 != 6 || site / 20 != 4));
        run(repeats, steps(140));
        assert_eq!(run(repeats, steps(700)).1, 0);
    }
}
