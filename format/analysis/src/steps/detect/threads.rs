//! Finds the steps of a loop that several threads run at the same time, as the workers of a server do.
//!
//! Their launches are interleaved, so no range of calls is one iteration. The loop is chosen with each thread's launches
//! put together, and the run is then cut so that each step holds one iteration's worth of launches.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use kerntap_trace::ThreadId;

use super::candidates::Candidate;
use super::sequence::{Sequence, Token};
use crate::Process;
use crate::loop_map::LoopMap;

/// Threads that take turns hand over only at the end of an iteration, and no program has this many such ends.
const MAX_HANDOVER_PLACES: usize = 32;

/// Whether threads that run the same code interrupt each other. Threads that each run a part of one step, as those of
/// `nn.DataParallel` do on their own GPUs, have no tokens in common, and so do not count as interrupting.
pub fn are_interleaved(process: &Process, sequence: &Sequence) -> bool {
    let shared = sequence.tokens.iter().filter(|token| token.is_shared_work()).count();
    if shared == 0 {
        return false;
    }
    // Tokens are of the same code if one thread was the first to launch them. This has the last occurrence of each code.
    let mut last_occurrences = HashMap::default();
    let mut handovers: HashMap<ThreadId, HashSet<u32>> = HashMap::default();
    for (call, id) in sequence.occurrences(0..sequence.end()).filter(|(_, id)| sequence.token(*id).is_shared_work()) {
        let (code, thread) = (sequence.token(id).thread, process.caller(&process.calls[call as usize]).thread);
        if let Some((other, last)) = last_occurrences.insert(code, (thread, id))
            && other != thread
        {
            handovers.entry(code).or_default().insert(last);
        }
    }
    // Each code hands over at its end in any case.
    let interruptions: usize = handovers.values().map(|places| places.len() - 1).sum();
    interruptions >= (shared / 2).clamp(1, MAX_HANDOVER_PLACES)
}

/// Gives each thread its own token for what it shares with threads that otherwise run different code, such as a
/// function that reads a result back. Such a token would count the iterations of several loops as one loop's.
pub fn separate_incidental_tokens(process: &Process, sequence: &mut Sequence) {
    if !sequence.tokens.iter().any(Token::is_shared_work) {
        return;
    }
    let thread_of = |call: u32| process.caller(&process.calls[call as usize]).owning_thread();
    let mut counts: LoopMap<(ThreadId, u32), i64> = LoopMap::default();
    for (call, id) in sequence.occurrences(0..sequence.end()) {
        *counts.or_default((thread_of(call), id)) += 1;
    }
    // For each thread, by how many its launches of shared tokens outnumber its others.
    let mut balances: HashMap<ThreadId, i64> = HashMap::default();
    for (&(thread, id), &count) in counts.iter() {
        *balances.entry(thread).or_default() += if sequence.token(id).has_other_threads { count } else { -count };
    }
    let mut is_incidental = Vec::from_iter(sequence.tokens.iter().map(Token::is_shared_work));
    for (&(thread, id), _) in counts.iter() {
        is_incidental[id as usize] &= balances[&thread] < 0;
    }
    let mut own_tokens = HashMap::default();
    for (&(thread, id), _) in counts.iter().filter(|((_, id), _)| is_incidental[*id as usize]) {
        let token = &mut sequence.tokens[id as usize];
        token.has_other_threads = false;
        if token.thread != thread {
            let own = Token { thread, ..token.clone() };
            own_tokens.insert((thread, id), sequence.tokens.len() as u32);
            sequence.tokens.push(own);
        }
    }
    if !own_tokens.is_empty() {
        sequence.replace_tokens(|call, id| own_tokens.get(&(thread_of(call), id)).copied().unwrap_or(id));
    }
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
