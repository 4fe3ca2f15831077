//! Finds the program's loops in its sequence of launches.
//!
//! The loop that explains the most time is cut into steps and claimed. What is left is searched again, which finds
//! validation between the epochs of training, or the prefill before each run of decoding.

mod candidates;
mod choose;
mod cut;
mod instances;
mod tokens;
mod tuning;
mod variants;

use std::ops::Range;

use foldhash::HashSet;
use kerntap_trace::ApiClass;

use self::candidates::{Candidate, candidates, extents};
use self::choose::{Chooser, Run};
pub use self::tokens::Marker;
use self::tokens::Sequence;
use crate::median::median;
use crate::steps::loops::{Loop, MEDIAN_OF};
use crate::{KernelId, Process, Profile};

const MIN_ITERATIONS: u32 = 3;
const MAX_LOOPS: usize = 8;
/// A loop only warms up a later one if that has this many times its iterations.
const WARM_UP_RATIO: usize = 3;
/// Two loops do the same work if this share of their kernels is the same.
const SAME_KERNELS_SHARE: f64 = 0.9;

/// A loop that has been cut, with what is needed to compare it with the others.
struct Found {
    steps: Vec<Range<u32>>,
    /// How many launches each step has.
    launches: Vec<u32>,
    /// The calls of its usual interval that lie in one of its steps.
    example: Range<u32>,
    has_model: bool,
    has_graph: bool,
    trains: bool,
}

pub fn detect(profile: &Profile, process: &Process) -> Vec<Loop> {
    let mut sequence = Sequence::new(profile, process, &Marker::default());
    let mut left = extents(&sequence);
    let run = Run::new(&sequence, &left);
    // In a sampled recording, a launch of a Python thread has no stack if its place in the program could not be inferred.
    let with_stacks = sequence.tokens.iter().filter(|token| process.is_sampled && token.call.is_some());
    let python_threads: HashSet<_> = with_stacks.map(|token| token.thread).collect();
    let has_place = |token: &tokens::Token| token.call.is_some() || !python_threads.contains(&token.thread);
    let mut found = Vec::new();
    while found.len() < MAX_LOOPS && run.has_more(&sequence, &left) {
        let may_anchor = |token: &tokens::Token, count| count >= MIN_ITERATIONS && !token.is_tuning && has_place(token);
        let chooser = Chooser { run: &run, sequence: &sequence, extents: &left };
        let Some(one) = chooser.choose(candidates(process, &sequence, &left, may_anchor)) else { break };
        let mut steps = cut::cut(profile, process, &sequence, &one);
        if let Some(first) = first_by_another_path(&sequence, &steps) {
            steps.insert(0, first);
        }
        let steps = match chooser.streams_in_frame(&one) as usize {
            1 => steps,
            streams => frames(&sequence, steps, streams),
        };
        let one = Found::new(&sequence, &one, steps);
        one.steps.iter().for_each(|step| sequence.claim(step.clone()));
        found.push(one);
        left = extents(&sequence);
    }
    found.iter_mut().for_each(|one| one.absorb_logging(&sequence));
    let found = without_preparation(process, found);
    found.into_iter().flat_map(|one| variants::split(process, &sequence.graphs, one.trains, one.into_loop())).collect()
}

/// The loop that has the marked launches, whatever it explains of the run.
pub fn detect_marked(profile: &Profile, process: &Process, marker: &Marker) -> Vec<Loop> {
    let mut sequence = Sequence::new(profile, process, marker);
    if sequence.occurrences(0..sequence.end()).filter(|(_, id)| sequence.token(*id).is_marked).nth(1).is_none() {
        sequence.split_marked_runs();
    }
    let extents = extents(&sequence);
    let chooser = Chooser { run: &Run::new(&sequence, &extents), sequence: &sequence, extents: &extents };
    let chosen = chooser.choose_marked(candidates(process, &sequence, &extents, |token, _| token.is_marked));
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

impl Found {
    fn new(sequence: &Sequence, one: &Candidate, steps: Vec<Range<u32>>) -> Self {
        let has = |property: fn(&tokens::Token) -> bool| one.tokens(sequence).any(property);
        Self {
            launches: steps.iter().map(|step| sequence.launches(step.clone())).collect(),
            example: steps[steps.partition_point(|step| step.end <= one.usual.start).min(steps.len() - 1)].clone(),
            steps,
            has_model: has(|token| token.in_model),
            has_graph: has(|token| token.is_graph),
            trains: has(|token| token.backward || token.starts_optimizer),
        }
    }

    fn usual_launches(&self) -> u32 {
        let sample = self.launches.iter().copied().step_by(self.launches.len() / MEDIAN_OF + 1);
        median(&mut Vec::from_iter(sample)).unwrap_or(0) as u32
    }

    /// A few launches between two steps, such as reading the loss every tenth step, belong to the step before them.
    fn absorb_logging(&mut self, sequence: &Sequence) {
        let most = self.usual_launches() / 4;
        for index in 1..self.steps.len() {
            let between = self.steps[index - 1].end..self.steps[index].start;
            if !between.clone().any(|call| sequence.is_claimed(call)) && sequence.launches(between.clone()) <= most {
                self.steps[index - 1].end = between.end;
            }
        }
    }

    fn calls(&self) -> Range<u32> {
        self.steps[0].start..self.steps[self.steps.len() - 1].end
    }

    fn keeps_loading_code(&self, process: &Process) -> bool {
        let later = self.steps[self.steps.len() / 2].start as usize..self.steps[self.steps.len() - 1].start as usize;
        process.calls[later].iter().any(|call| process.caller(call).class == Some(ApiClass::Load))
    }

    fn into_loop(self) -> Loop {
        let usual = self.usual_launches();
        let mut is_irregular: Vec<bool> = self.launches.iter().map(|count| count.abs_diff(usual) > usual / 4).collect();
        // Where the number of launches follows the input, as with sequences of all lengths, no number is unusual.
        if 2 * is_irregular.iter().filter(|is_irregular| **is_irregular).count() > is_irregular.len() {
            is_irregular.fill(false);
        }
        Loop { steps: self.steps, is_irregular, graph: None }
    }
}

/// Drops the loops that only warm up or tune a later one, and joins those that do the same work from different lines.
fn without_preparation(process: &Process, found: Vec<Found>) -> Vec<Found> {
    if found.len() < 2 {
        return found;
    }
    let mut kernels = vec![HashSet::<KernelId>::default(); found.len()];
    for op in &process.ops {
        if let Some(index) = found.iter().position(|one| one.example.contains(&{ op.call })) {
            kernels[index].extend(process.work(op).kernel());
        }
    }
    let do_same_work = |a: usize, b: usize| {
        let shared = kernels[a].intersection(&kernels[b]).count() as f64;
        let (a_launches, b_launches) = (found[a].usual_launches(), found[b].usual_launches());
        shared >= SAME_KERNELS_SHARE * kernels[a].len().max(kernels[b].len()) as f64
            && a_launches.abs_diff(b_launches) <= a_launches.max(b_launches) / 4
    };
    let prepares = |a: usize, b: usize| {
        let (one, later) = (&found[a], &found[b]);
        let is_short = WARM_UP_RATIO * one.steps.len() <= later.steps.len();
        let is_anonymous = !one.has_model && !one.trains;
        let warms_up = || is_short && (later.has_graph && !one.has_graph || is_anonymous || do_same_work(a, b));
        let tunes = || is_anonymous && one.keeps_loading_code(process) && !later.keeps_loading_code(process);
        one.calls().end <= later.calls().start && (warms_up() || tunes())
    };
    let kept: Vec<usize> = (0..found.len()).filter(|a| !(0..found.len()).any(|b| prepares(*a, b))).collect();
    let first_alike = |a: &usize| kept.iter().position(|b| do_same_work(*a, *b));
    let targets: Vec<Option<usize>> = kept.iter().map(first_alike).collect();

    let mut loops: Vec<Option<Found>> =
        found.into_iter().enumerate().filter(|(index, _)| kept.contains(index)).map(|(_, one)| Some(one)).collect();
    for (index, target) in targets.into_iter().enumerate().rev() {
        let Some(target) = target.filter(|target| *target < index) else { continue };
        if let (Some(one), Some(target)) = (loops[index].take(), &mut loops[target]) {
            let steps = target.steps.drain(..).zip(target.launches.drain(..));
            let mut steps: Vec<_> = steps.chain(one.steps.into_iter().zip(one.launches)).collect();
            steps.sort_by_key(|(step, _)| step.start);
            (target.steps, target.launches) = steps.into_iter().unzip();
        }
    }
    loops.into_iter().flatten().collect()
}
