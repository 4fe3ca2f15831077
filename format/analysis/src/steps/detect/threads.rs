//! Finds the steps of a loop that several threads run at the same time, as the workers of a server do.
//!
//! Their launches are interleaved, so no range of calls is one iteration. The loop is chosen with each thread's launches
//! put together, and the run is then cut so that each step holds one iteration's worth of launches.

use std::ops::Range;

use foldhash::HashSet;

use super::candidates::Candidate;
use super::sequence::Sequence;
use crate::Process;

/// Threads that take turns hand over only at the end of an iteration, and no program has this many such ends.
const MAX_HANDOVER_PLACES: usize = 32;

/// Whether threads that run the same code interrupt each other.
pub fn are_interleaved(process: &Process, sequence: &Sequence) -> bool {
    let shared = sequence.tokens.iter().filter(|token| token.is_shared_work()).count();
    if shared == 0 {
        return false;
    }
    let (mut handovers, mut previous) = (HashSet::default(), None);
    for (call, token) in sequence.occurrences(0..sequence.end()).filter(|(_, id)| sequence.token(*id).is_shared_work())
    {
        let thread = process.caller(&process.calls[call as usize]).thread;
        if let Some((_, last)) = previous.replace((thread, token)).filter(|(other, _)| *other != thread) {
            handovers.insert(last);
        }
    }
    handovers.len() > MAX_HANDOVER_PLACES.min(shared / 2)
}

/// The calls of each step. Another loop or a long stretch of other work ends up in no step.
pub fn cut_evenly(sequence: &Sequence, one: &Candidate) -> Vec<Range<u32>> {
    let in_body = |token: &u32| one.body.contains_key(token);
    let total = sequence.occurrences(0..sequence.end()).filter(|(_, token)| in_body(token)).count() as u64;
    let mut steps: Vec<Range<u32>> = Vec::with_capacity(one.iterations() as usize);
    let (mut seen, mut others) = (0, 0);
    for (call, token) in sequence.occurrences(0..sequence.end()) {
        if !in_body(&token) {
            others += 1;
            continue;
        }
        let is_new = seen * u64::from(one.iterations()) / total == steps.len() as u64;
        let is_interrupted = std::mem::take(&mut others) > one.length
            || steps.last().is_some_and(|step| (step.end..call).any(|between| sequence.is_claimed(between)));
        seen += 1;
        match steps.last_mut() {
            Some(step) if is_interrupted && !is_new => *step = call..call,
            Some(step) if !is_interrupted => step.end = call,
            _ => {}
        }
        if is_new {
            steps.push(call..call);
        }
        if let Some(step) = steps.last_mut() {
            step.end = call + 1;
        }
    }
    if let Some(last) = steps.last_mut() {
        let next = sequence.occurrences(last.end..sequence.end()).next().map_or(sequence.end(), |(call, _)| call);
        last.end = (last.end..next).find(|call| sequence.is_claimed(*call)).unwrap_or(next);
    }
    steps
}
