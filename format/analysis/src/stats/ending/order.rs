//! Compares the order in which ranks launched their collectives.
//!
//! With several process groups or a pipeline the orders rightly differ. So a difference is reported only if the ranks
//! agree before it, and either it is where they are stuck or one slip explains all that follows it.

use foldhash::{HashMap, HashSet};

/// How many collectives before the difference are compared with the rank's earlier ones, to tell what usually follows.
const CONTEXT: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deviation {
    Skipped,
    Swapped,
    /// It launched one more than the others.
    Added,
    /// It launched another collective, and what follows does not show why.
    Differs,
}

/// One rank's collectives. Equal ones have equal keys in all ranks.
pub struct Sequence<'s> {
    pub keys: &'s [u32],
    /// How many of them have finished.
    pub finished: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Difference {
    /// The place in the sequences.
    pub at: usize,
    /// The rank that deviates, and one that launched the expected collective there.
    pub deviant: usize,
    pub reference: usize,
    /// `None` if nothing tells which of the two is wrong.
    pub deviation: Option<Deviation>,
}

/// The sequences must begin with the same collective. `is_same_op` says whether two keys differ only in their lines.
pub fn first_difference(ranks: &[Sequence], is_same_op: impl Fn(u32, u32) -> bool) -> Option<Difference> {
    let aliases = aliases(ranks, is_same_op);
    let canonical = |rank: &Sequence| Vec::from_iter(rank.keys.iter().map(|key| *aliases.get(key).unwrap_or(key)));
    let keys: Vec<Vec<u32>> = ranks.iter().map(canonical).collect();
    let entries = |at: usize| keys.iter().enumerate().filter_map(move |(rank, keys)| Some((rank, *keys.get(at)?)));
    let differs = |at: &usize| entries(*at).zip(entries(*at).skip(1)).any(|(one, next)| one.1 != next.1);
    let at = (0..keys.iter().map(Vec::len).max()?).find(differs)?;

    // Ranks of one group finish each collective together. If they have finished different numbers, there are several.
    let is_past = ranks.iter().any(|rank| rank.finished > at);
    if is_past && ranks.iter().any(|rank| rank.finished != ranks[0].finished) {
        return None;
    }
    let votes = |key: u32| entries(at).filter(|(_, other)| *other == key).count();
    let majority = entries(at).find(|(_, key)| 2 * votes(*key) > entries(at).count());
    let (first, _) = entries(at).next()?;
    let usual = usual_continuation(&keys[first][..at]);
    let by_habit = entries(at).find(|(_, key)| usual.first() == Some(key));
    let (reference, expected) = majority.or(by_habit).or(entries(at).next())?;
    let (deviant, _) = entries(at).find(|(_, key)| *key != expected)?;

    // A rank whose host waits for the collective has launched no later one, so its earlier steps stand in.
    let launched = &keys[reference][at..];
    let wanted = if launched.len() == 1 && usual.first() == Some(&expected) { usual } else { launched };
    let deviation = explain(&keys[deviant][at..], wanted);
    let is_known = majority.or(by_habit).is_some();
    // Had the ranks gone on in step after a different collective, it would not be why they are stuck.
    let is_telling = !is_past || matches!(deviation, Deviation::Skipped | Deviation::Added);
    is_telling.then_some(Difference { at, deviant, reference, deviation: is_known.then_some(deviation) })
}

/// A program may call one collective from a different line in each rank, as the root of a broadcast often does. Such
/// keys are known by finishing together, while neither rank ever uses the other's.
fn aliases(ranks: &[Sequence], is_same_op: impl Fn(u32, u32) -> bool) -> HashMap<u32, u32> {
    let used: Vec<HashSet<u32>> = ranks.iter().map(|rank| rank.keys.iter().copied().collect()).collect();
    let mut aliases = HashMap::default();
    for (rank, own) in ranks.iter().zip(&used).skip(1) {
        let finished = rank.finished.min(ranks[0].finished);
        for (&key, &first) in rank.keys.iter().zip(ranks[0].keys).take(finished) {
            if !used[0].contains(&key) && !own.contains(&first) && is_same_op(key, first) {
                aliases.entry(key).or_insert(first);
            }
        }
    }
    aliases
}

/// What followed the most similar earlier stretch of the history.
fn usual_continuation(history: &[u32]) -> &[u32] {
    let likeness = |end: &usize| {
        let pairs = history[..*end].iter().rev().zip(history.iter().rev());
        pairs.take(CONTEXT).take_while(|(earlier, later)| earlier == later).count()
    };
    let ends = history.len().saturating_sub(16 * CONTEXT)..history.len();
    ends.max_by_key(likeness).filter(|end| likeness(end) > 0).map_or(&[], |end| &history[end..])
}

/// The two begin with different keys.
fn explain(actual: &[u32], wanted: &[u32]) -> Deviation {
    let agree = |one: &[u32], other: &[u32]| {
        !one.is_empty() && !other.is_empty() && one.iter().zip(other).all(|(one, other)| one == other)
    };
    let is_swapped = matches!((actual, wanted), ([a, b, ..], [c, d, ..]) if a == d && b == c);
    match (agree(actual, &wanted[1..]), is_swapped) {
        // In a loop of two collectives a skip and a swap begin alike, and only the third tells them apart.
        (true, true) if actual.len() < 3 || wanted.len() < 4 => Deviation::Differs,
        (true, _) => Deviation::Skipped,
        (false, true) => Deviation::Swapped,
        (false, false) if agree(&actual[1..], wanted) => Deviation::Added,
        (false, false) => Deviation::Differs,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each rank is its finished collectives, a space, and its unfinished ones. A capital is the same op on another line.
    fn compare(ranks: &[&str]) -> Option<(usize, usize, Option<Deviation>)> {
        let keys: Vec<Vec<u32>> =
            ranks.iter().map(|rank| rank.replace(' ', "").chars().map(u32::from).collect()).collect();
        let finished = ranks.iter().map(|rank| rank.find(' ').unwrap_or(rank.len()));
        let sequences: Vec<_> = keys.iter().zip(finished).map(|(keys, finished)| Sequence { keys, finished }).collect();
        let difference = first_difference(&sequences, |one, other| one | 32 == other | 32)?;
        Some((difference.at, difference.deviant, difference.deviation))
    }

    #[test]
    fn a_slip_is_named_with_the_rank_that_made_it() {
        assert_eq!(compare(&["abcabca b", "abcabca c"]), Some((7, 1, Some(Deviation::Skipped))));
        assert_eq!(compare(&["abcabca cab", "abcabca bca"]), Some((7, 0, Some(Deviation::Skipped))));
        assert_eq!(compare(&["abcabca bca", "abcabca cba"]), Some((7, 1, Some(Deviation::Swapped))));
        assert_eq!(compare(&["abcabca bc", "abcabca xb"]), Some((7, 1, Some(Deviation::Added))));
        assert_eq!(compare(&["a x", "a y", "a x"]), Some((1, 1, Some(Deviation::Differs))));
        // The collectives after the skip happened to fit each other, so the ranks went on for a while.
        assert_eq!(compare(&["ababababa b", "ababbabab"]), Some((4, 1, Some(Deviation::Skipped))));
    }

    #[test]
    fn without_a_majority_or_a_habit_no_rank_is_blamed() {
        assert_eq!(compare(&["a x", "a y"]), Some((1, 1, None)));
    }

    #[test]
    fn orders_that_rightly_differ_are_no_mismatch() {
        for ranks in [
            &["abab a", "abab"][..],
            &["abababa b", "aBaBaBa B"],
            &["axbaxbax b", "ababa"],
            &["xabab a", "xabab a", "abab a"],
            &["abbaab a", "ababab a"],
        ] {
            assert_eq!(compare(ranks), None, "{ranks:?}");
        }
    }
}
