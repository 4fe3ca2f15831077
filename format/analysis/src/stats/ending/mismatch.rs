//! Finds the collective that a rank skipped, or launched out of turn.

use super::order::{self, Deviation, Sequence};
use super::rank::{Collective, Key, Rank, SEND_OR_RECEIVE};
use crate::Process;

/// If a recording lacks the start, the ranks must agree on this many collectives before a difference counts.
const MIN_AGREED: usize = 4;

pub struct Mismatch<'a> {
    /// The rank that deviates, and one that does not. If `deviation` is `None`, either may be the one.
    pub process: &'a Process,
    pub reference: &'a Process,
    pub deviation: Option<Deviation>,
    /// What `reference` launched there, and what `process` launched in its place.
    pub expected: Collective<'a>,
    pub actual: Option<Collective<'a>>,
}

pub fn mismatch<'a>(ranks: &[Rank<'_, 'a>], keys: &[Key<'a>]) -> Option<Mismatch<'a>> {
    // Sends and receives pair up two ranks at a time, so no order is common to all.
    if keys.iter().any(|(op, _)| *op == SEND_OR_RECEIVE) {
        return None;
    }
    let is_whole = ranks.iter().all(Rank::is_whole);
    if !is_whole && ranks.len() > 2 {
        return None;
    }
    // Two ranks finish each collective together, which aligns recordings that lack the start.
    let common = ranks.iter().map(Rank::finished_in_last_window).min()?;
    let starts: Vec<usize> = ranks.iter().map(|rank| if is_whole { 0 } else { rank.finished - common }).collect();
    let sequences: Vec<_> = (ranks.iter().zip(&starts))
        .map(|(rank, start)| Sequence { keys: &rank.keys[*start..], finished: rank.finished - start })
        .collect();
    let difference = order::first_difference(&sequences, |one, other| keys[one as usize].0 == keys[other as usize].0);
    let difference = difference.filter(|difference| is_whole || difference.at >= MIN_AGREED);

    // A step shows a skip that the order hides, as when every step has the same one collective.
    let is_behind = |index: usize, rank: &Rank| match &difference {
        Some(difference) => difference.deviant == index && difference.deviation != Some(Deviation::Added),
        None => !rank.is_waiting(),
    };
    let behind = ranks.iter().enumerate().filter(|(index, rank)| is_whole && is_behind(*index, rank));
    let reference = difference.as_ref().map(|difference| &ranks[difference.reference]);
    let reference = reference.or_else(|| ranks.iter().find(|rank| rank.is_waiting()))?;
    let in_a_step = behind.filter(|(_, rank)| rank.finished == reference.finished).find_map(|(_, rank)| {
        Some(Mismatch {
            process: rank.part.process,
            reference: reference.part.process,
            deviation: Some(Deviation::Skipped),
            expected: reference.collective(skipped_in_a_step(rank, reference)?, keys)?,
            actual: None,
        })
    });
    in_a_step.or_else(|| {
        let difference = difference?;
        let collective = |index: usize| ranks[index].collective(starts[index] + difference.at, keys);
        Some(Mismatch {
            process: ranks[difference.deviant].part.process,
            reference: reference.part.process,
            deviation: difference.deviation,
            expected: collective(difference.reference)?,
            actual: collective(difference.deviant),
        })
    })
}

/// Finds the first step in which the ranks' collectives differ. If the rank only lacks some there, although it has them
/// all in its other steps, returns the index of the first of them among the reference's.
fn skipped_in_a_step(rank: &Rank, reference: &Rank) -> Option<usize> {
    let (own, wanted) = (rank.by_step(), reference.by_step());
    let step = own.iter().zip(&wanted).position(|(own, wanted)| own.1 != wanted.1)?;
    let ((own_start, actual), (start, expected)) = (own[step], wanted[step]);
    let mut rest = expected.iter();
    let only_lacks_some = own_start == start && actual.iter().all(|key| rest.any(|other| other == key));
    let is_usual = own.iter().any(|(_, keys)| *keys == expected);
    // In its last step, the rank may just not have come to the collective yet.
    let went_on = step + 1 < own.len();
    let lacking = actual.iter().zip(expected).take_while(|(one, other)| one == other).count();
    (only_lacks_some && is_usual && went_on).then_some(start + lacking)
}
