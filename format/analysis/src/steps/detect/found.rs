//! The loops that have been cut into steps, and which of them are kinds of step in their own right.

use std::ops::Range;

use foldhash::HashSet;
use kerntap_trace::ApiClass;

use super::candidates::Candidate;
use super::sequence::{Sequence, Token};
use crate::median::median;
use crate::steps::loops::{Loop, MEDIAN_OF};
use crate::{KernelId, Process};

/// A loop only warms up a later one if that has this many times its iterations.
const WARM_UP_RATIO: usize = 3;
/// Two loops do the same work if this share of their kernels is the same.
const SAME_KERNELS_SHARE: f64 = 0.9;

/// A loop that has been cut, with what is needed to compare it with the others.
pub struct Found {
    pub anchor: u32,
    pub steps: Vec<Range<u32>>,
    /// How many launches each step has.
    launches: Vec<u32>,
    /// The calls of its usual interval that lie in one of its steps.
    example: Range<u32>,
    has_model: bool,
    has_graph: bool,
    pub trains: bool,
    pub is_concurrent: bool,
    /// An earlier loop's steps have its anchor too.
    pub shares_code: bool,
    /// How many occurrences lie between two of its anchors, outside the steps of earlier loops.
    length: u32,
}

impl Found {
    pub fn new(sequence: &Sequence, one: &Candidate, steps: Vec<Range<u32>>) -> Self {
        let has = |property: fn(&Token) -> bool| one.tokens(sequence).any(property);
        Self {
            anchor: one.anchor,
            launches: steps.iter().map(|step| sequence.launches(step.clone())).collect(),
            example: steps[steps.partition_point(|step| step.end <= one.usual.start).min(steps.len() - 1)].clone(),
            steps,
            has_model: has(|token| token.in_model),
            has_graph: has(|token| token.is_graph),
            trains: has(|token| token.backward || token.starts_optimizer),
            is_concurrent: false,
            shares_code: false,
            length: one.length,
        }
    }

    /// For a candidate that was measured with each thread's launches put together.
    pub fn concurrent(sequence: &Sequence, one: &Candidate, steps: Vec<Range<u32>>) -> Self {
        Self { example: steps[steps.len() / 2].clone(), is_concurrent: true, ..Self::new(sequence, one, steps) }
    }

    fn usual_launches(&self) -> u32 {
        let sample = self.launches.iter().copied().step_by(self.launches.len() / MEDIAN_OF + 1);
        median(&mut Vec::from_iter(sample)).unwrap_or(0) as u32
    }

    /// A few launches between two steps, such as reading the loss every tenth step, belong to the step before them. So
    /// does what another thread launches in that time.
    pub fn absorb_logging(&mut self, sequence: &Sequence) {
        let most = self.usual_launches() / 4;
        for index in 1..self.steps.len() {
            let between = self.steps[index - 1].end..self.steps[index].start;
            let is_beside = |(_, id): (u32, u32)| {
                sequence.token(id).is_on_other_thread_than(sequence.token(self.anchor)) && !sequence.token(id).is_tuning
            };
            if !between.clone().any(|call| sequence.is_claimed(call))
                && (sequence.launches(between.clone()) <= most || sequence.occurrences(between.clone()).all(is_beside))
            {
                self.steps[index - 1].end = between.end;
            }
        }
    }

    /// Whether its steps hold only a small part of what it repeats. It is then the odds and ends around other loops, such
    /// as seeding a loader before validation and logging after it.
    fn is_scattered(&self) -> bool {
        !self.has_graph && !self.trains && 4 * self.usual_launches() <= self.length
    }

    fn calls(&self) -> Range<u32> {
        self.steps[0].start..self.steps[self.steps.len() - 1].end
    }

    /// The step that begins where these calls end, or else the one that ends where they begin.
    fn step_next_to(&self, calls: &Range<u32>) -> Option<usize> {
        let following = self.steps.binary_search_by_key(&calls.end, |step| step.start);
        following.or_else(|_| self.steps.binary_search_by_key(&calls.start, |step| step.end)).ok()
    }

    fn keeps_loading_code(&self, process: &Process) -> bool {
        let later = self.steps[self.steps.len() / 2].start as usize..self.steps[self.steps.len() - 1].start as usize;
        process.calls[later].iter().any(|call| process.caller(call).class == Some(ApiClass::Load))
    }

    pub fn into_loop(self) -> Loop {
        let usual = self.usual_launches();
        let mut is_irregular: Vec<bool> = self.launches.iter().map(|count| count.abs_diff(usual) > usual / 4).collect();
        // Where the number of launches follows the input, as with sequences of all lengths, no number is unusual.
        if 2 * is_irregular.iter().filter(|is_irregular| **is_irregular).count() > is_irregular.len() {
            is_irregular.fill(false);
        }
        Loop { steps: self.steps, is_irregular, graph: None, is_concurrent: self.is_concurrent }
    }
}

/// Drops the loops that only warm up or tune a later one, and joins those that are the same loop.
pub fn without_preparation(process: &Process, mut found: Vec<Found>) -> Vec<Found> {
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
    // A sampled recording infers stacks, and so can take the start of one loop's iterations for another loop's code.
    let is_fragment = |a: usize, b: usize| {
        let (one, whole) = (&found[a], &found[b]);
        4 * one.usual_launches() <= whole.usual_launches()
            && one.shares_code
            && one.steps.iter().all(|step| whole.step_next_to(step).is_some())
    };
    let wholes = Vec::from_iter((0..found.len()).map(|a| (0..found.len()).find(|b| a != *b && is_fragment(a, *b))));
    let is_kept = |a: &usize| {
        wholes[*a].is_none() && (*a == 0 || !found[*a].is_scattered()) && !(0..found.len()).any(|b| prepares(*a, b))
    };
    let kept: Vec<usize> = (0..found.len()).filter(is_kept).collect();
    let first_alike = |a: &usize| kept.iter().position(|b| do_same_work(*a, *b));
    let targets: Vec<Option<usize>> = kept.iter().map(first_alike).collect();

    for (fragment, whole) in wholes.into_iter().enumerate().filter_map(|(a, b)| Some((a, b?))) {
        for calls in std::mem::take(&mut found[fragment].steps) {
            if let Some(index) = found[whole].step_next_to(&calls) {
                let step = &mut found[whole].steps[index];
                *step = step.start.min(calls.start)..step.end.max(calls.end);
            }
        }
    }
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
