//! Finds the program's loops in its sequence of launches.
//!
//! The loop that explains the most time is cut into steps and claimed. What is left is searched again, which finds
//! validation between the epochs of training, or the prefill before each run of decoding.

mod candidates;
mod choose;
mod cut;
mod found;
mod instances;
mod sequence;
mod threads;
mod tokens;
mod tuning;
mod variants;

use std::ops::Range;

use foldhash::HashSet;

use self::candidates::{Candidate, candidates, extents};
use self::choose::{Chooser, Run};
use self::found::{Found, without_preparation};
use self::sequence::{Sequence, Token};
pub use self::tokens::Marker;
use crate::steps::loops::Loop;
use crate::{Process, Profile};

const MIN_ITERATIONS: u32 = 3;
/// A later loop is counted only if the steps of the earlier ones have left this share of its iterations.
const MIN_UNCLAIMED_SHARE: f64 = 0.9;
const MAX_LOOPS: usize = 8;
pub fn detect(profile: &Profile, process: &Process) -> Vec<Loop> {
    let mut sequence = tokens::sequence(profile, process, &Marker::default());
    let mut left = extents(&sequence);
    let run = Run::new(&sequence, &left);
    // In a sampled recording, a launch of a Python thread has no stack if its place in the program could not be inferred.
    let with_stacks = sequence.tokens.iter().filter(|token| process.is_sampled && token.call.is_some());
    let python_threads: HashSet<_> = with_stacks.map(|token| token.thread).collect();
    let has_place = |token: &Token| token.call.is_some() || !python_threads.contains(&token.thread);
    let (whole, is_interleaved) = (left.clone(), threads::are_interleaved(process, &sequence));
    // For each token, how often a step of a loop that has been found has it, if that loop runs on one thread.
    let mut in_a_step = vec![0; sequence.tokens.len()];
    let mut found = Vec::new();
    while found.len() < MAX_LOOPS && run.has_more(&sequence, &left) {
        let may_anchor = |id: u32| {
            let (token, count) = (sequence.token(id), left[id as usize].count);
            let is_countable = match in_a_step[id as usize] {
                // It ran beside another loop, whose steps have taken some of its iterations.
                0 => f64::from(count) >= MIN_UNCLAIMED_SHARE * f64::from(whole[id as usize].count),
                // Fewer are what is left of a step that the program did not finish.
                each => count >= each,
            };
            count >= MIN_ITERATIONS && is_countable && !token.is_tuning && has_place(token)
        };
        let alone = || {
            let chooser = Chooser { run: &run, sequence: &sequence, extents: &left };
            let one = chooser.choose(candidates(&sequence, &left, may_anchor))?;
            Some((Found::new(&sequence, &one, steps_of(profile, process, &chooser, &one)), one))
        };
        let concurrent = is_interleaved.then(|| concurrent_loop(process, &run, &sequence, may_anchor)).flatten();
        let Some((mut one, candidate)) = concurrent.or_else(alone) else { break };
        one.shares_code = in_a_step[one.anchor as usize] > 0;
        let is_own = |id: &u32| !sequence.token(*id).is_on_other_thread_than(sequence.token(one.anchor));
        for (id, each) in candidate.body.into_iter().filter(|(id, _)| !one.is_concurrent && is_own(id)) {
            in_a_step[id as usize] = each.max(in_a_step[id as usize]);
        }
        one.steps.iter().for_each(|step| sequence.claim(step.clone()));
        found.push(one);
        left = extents(&sequence);
    }
    found.iter_mut().for_each(|one| one.absorb_logging(&sequence));
    let found = without_preparation(process, found);
    found.into_iter().flat_map(|one| variants::split(process, &sequence.graphs, one.trains, one.into_loop())).collect()
}

/// The best loop, if several threads run it at the same time.
fn concurrent_loop(
    process: &Process,
    run: &Run,
    sequence: &Sequence,
    may_anchor: impl Fn(u32) -> bool,
) -> Option<(Found, Candidate)> {
    let by_thread = sequence.by_thread(process);
    let extents = extents(&by_thread);
    let chooser = Chooser { run, sequence: &by_thread, extents: &extents };
    let one = chooser.choose(candidates(&by_thread, &extents, may_anchor))?;
    let steps = sequence.token(one.anchor).is_shared_work().then(|| threads::cut_evenly(sequence, &one))?;
    Some((Found::concurrent(sequence, &one, steps), one))
}

fn steps_of(profile: &Profile, process: &Process, chooser: &Chooser, one: &Candidate) -> Vec<Range<u32>> {
    let mut steps = cut::cut(profile, process, chooser.sequence, one);
    if let Some(first) = first_by_another_path(chooser.sequence, &steps) {
        steps.insert(0, first);
    }
    match chooser.streams_in_frame(one) as usize {
        1 => steps,
        streams => frames(chooser.sequence, steps, streams),
    }
}

/// The loop that has the marked launches, whatever it explains of the run.
pub fn detect_marked(profile: &Profile, process: &Process, marker: &Marker) -> Vec<Loop> {
    let mut sequence = tokens::sequence(profile, process, marker);
    if sequence.occurrences(0..sequence.end()).filter(|(_, id)| sequence.token(*id).is_marked).nth(1).is_none() {
        sequence.split_marked_runs();
    }
    let extents = extents(&sequence);
    let chooser = Chooser { run: &Run::new(&sequence, &extents), sequence: &sequence, extents: &extents };
    let chosen = chooser.choose_marked(candidates(&sequence, &extents, |id| sequence.token(id).is_marked));
    let Some(one) = chosen else { return Vec::new() };
    let mut steps = cut::cut(profile, process, &sequence, &one);
    // If little else repeats, a step is all that lies between two of the marked launches.
    if !one.is_cohesive {
        for index in 1..steps.len() {
            steps[index - 1].end = steps[index].start;
        }
    }
    let mut one = Found::new(&sequence, &one, steps);
    one.absorb_logging(&sequence);
    vec![one.into_loop()]
}

/// The iteration before the others, if it launches the same from the same lines of the user's. The first call of a
/// jitted function passes through the compiler's frames, and so has other tokens.
fn first_by_another_path(sequence: &Sequence, steps: &[Range<u32>]) -> Option<Range<u32>> {
    let next = steps.first()?;
    let purposes = |calls: Range<u32>| sequence.occurrences(calls).rev().map(|(_, id)| sequence.token(id).purpose);
    let length = purposes(next.clone()).count();
    let (start, _) = sequence.occurrences(0..next.start).nth_back(length.checked_sub(1)?)?;
    let is_same = purposes(start..next.start).eq(purposes(next.clone()));
    (is_same && !(start..next.start).any(|call| sequence.is_claimed(call))).then_some(start..next.start)
}

/// Joins each so many iterations into one step, unless another loop runs between them.
fn frames(sequence: &Sequence, iterations: Vec<Range<u32>>, count: usize) -> Vec<Range<u32>> {
    let frames: Vec<_> = iterations.chunks(count).map(|frame| frame[0].start..frame[frame.len() - 1].end).collect();
    let is_whole = frames.iter().all(|frame| !frame.clone().any(|call| sequence.is_claimed(call)));
    if is_whole { frames } else { iterations }
}
