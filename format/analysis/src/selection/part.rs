//! What is selected of one process.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::lazy_steps::LazySteps;
use super::{Filter, StepFilter};
use crate::profile::timeline::{Call, GpuEvent};
use crate::steps::Kind;
use crate::{LaunchDesc, Phase, Process, Profile, Tally};

#[derive(Clone)]
pub(crate) struct Part<'a> {
    pub process: &'a Process,
    pub steps: Arc<LazySteps<'a>>,
    pub device: Option<u32>,
    /// For each of the process's works, if some are left out.
    works: Option<Arc<[bool]>>,
    /// Calls that launched none of the selected work are left out too.
    only_launches: bool,
    /// For each of its steps, if some are left out.
    chosen_steps: Option<Vec<bool>>,
    /// The user chose steps by their numbers.
    by_numbers: bool,
    /// One bit for each call, set if it lies in a chosen step.
    in_steps: Vec<u64>,
    tallies: OnceLock<Vec<Tally>>,
}

/// The selected steps of one kind.
pub(crate) struct KindTotal {
    pub kind: usize,
    pub steps: usize,
    /// Without the warm-up, in which one compilation could outweigh everything else, and what is listed for a slowdown.
    pub wall_ns: Option<u64>,
    has_steady: bool,
}

impl<'a> Part<'a> {
    pub fn new(profile: &'a Profile, process: &'a Process, filter: &Filter) -> Self {
        let narrows_work = filter.narrows_work() || filter.device.is_some();
        let part = Self {
            process,
            steps: Arc::new(LazySteps::new(profile, process, filter)),
            device: filter.device,
            works: narrows_work.then(|| process.works.iter().map(|work| filter.passes_work(profile, work)).collect()),
            only_launches: narrows_work,
            chosen_steps: None,
            by_numbers: matches!(filter.steps, Some(StepFilter::Numbers(_))),
            in_steps: Vec::new(),
            tallies: OnceLock::new(),
        };
        if !filter.narrows_steps() {
            return part;
        }
        let is_wanted =
            |kind: &Kind| filter.step_kind.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(&kind.name));
        let kinds: Vec<bool> = part.steps.kinds.iter().map(is_wanted).collect();
        let passes = |step: usize| match &filter.steps {
            None => true,
            Some(StepFilter::Steady) => part.steps.phase(step) == Phase::Steady,
            Some(StepFilter::Numbers(numbers)) => numbers.contains(&step),
        };
        part.with_steps(|step| kinds[part.steps.kind(step)] && passes(step))
    }

    /// The kinds that have selected steps. The first is the main one: it takes the most time, and has steady steps if
    /// any kind has.
    pub fn kind_totals(&self) -> Vec<KindTotal> {
        let empty = |kind| KindTotal { kind, steps: 0, wall_ns: None, has_steady: false };
        let mut totals: Vec<KindTotal> = (0..self.steps.kinds.len()).map(empty).collect();
        for step in self.step_numbers() {
            let (total, phase) = (&mut totals[self.steps.kind(step)], self.steps.phase(step));
            total.steps += 1;
            total.has_steady |= phase == Phase::Steady;
            if let Some(span) = self.steps.span(step)
                && !matches!(phase, Phase::WarmUp | Phase::Slow | Phase::NearSlow)
            {
                total.wall_ns = Some(total.wall_ns.unwrap_or(0).saturating_add(span.duration()));
            }
        }
        totals.retain(|total| total.steps > 0);
        totals.sort_by_key(|total| Reverse((total.has_steady, total.wall_ns, total.steps)));
        totals
    }

    pub fn main_kind(&self) -> Option<usize> {
        self.kind_totals().first().map(|total| total.kind)
    }

    /// The steps that are compared with another rank's or another run's: the steady ones of the main kind, or all of
    /// that kind that were chosen by their numbers.
    pub fn compared(&self) -> Self {
        if !self.by_numbers {
            return self.steady();
        }
        let main = self.main_kind();
        self.with_steps(|step| Some(self.steps.kind(step)) == main)
    }

    /// The selected steady steps of the main kind.
    pub fn steady(&self) -> Self {
        let main = self.main_kind();
        self.with_steps(|step| Some(self.steps.kind(step)) == main && self.steps.phase(step) == Phase::Steady)
    }

    pub(super) fn with_steps(&self, passes: impl Fn(usize) -> bool) -> Self {
        let chosen: Vec<bool> = (0..self.steps.len()).map(|step| self.has_step(step) && passes(step)).collect();
        let mut in_steps = vec![0; self.process.calls.len().div_ceil(64)];
        for mut calls in (0..chosen.len()).filter(|step| chosen[*step]).map(|step| self.steps.calls(step)) {
            while !calls.is_empty() {
                let bits = calls.len().min(64 - calls.start % 64);
                in_steps[calls.start / 64] |= u64::MAX >> (64 - bits) << (calls.start % 64);
                calls.start += bits;
            }
        }
        let (steps, works) = (self.steps.clone(), self.works.clone());
        Self { steps, works, chosen_steps: Some(chosen), in_steps, tallies: OnceLock::new(), ..*self }
    }

    /// With its time and its count of executions.
    pub fn busiest_device(&self) -> ((u64, u64), Option<u32>) {
        let mut loads: BTreeMap<Option<u32>, Tally> = BTreeMap::new();
        for (work, tally) in self.process.works.iter().zip(self.tallies()) {
            loads.entry(work.device()).or_default().merge(*tally);
        }
        loads
            .into_iter()
            .rev()
            .map(|(device, tally)| (tally.rank().0, device))
            .max_by_key(|(load, _)| *load)
            .unwrap_or_default()
    }

    pub fn on_device(self, device: Option<u32>) -> Self {
        if self.process.works.iter().all(|work| work.device() == device) {
            return Self { device, ..self };
        }

        let works =
            self.process.works.iter().enumerate().map(|(index, work)| self.has_work(index) && work.device() == device);
        Self { device, works: Some(works.collect()), tallies: OnceLock::new(), ..self }
    }

    pub fn has_step_filter(&self) -> bool {
        self.chosen_steps.is_some()
    }

    pub fn has_step(&self, step: usize) -> bool {
        self.chosen_steps.as_ref().is_none_or(|chosen| chosen[step])
    }

    pub fn step_numbers(&self) -> impl Iterator<Item = usize> {
        (0..self.steps.len()).filter(|step| self.has_step(*step))
    }

    #[inline]
    pub fn has_call(&self, call: usize) -> bool {
        self.chosen_steps.is_none() || self.in_steps.get(call / 64).is_some_and(|bits| bits >> (call % 64) & 1 == 1)
    }

    #[inline]
    pub fn has_work(&self, work: usize) -> bool {
        self.works.as_ref().is_none_or(|works| works[work])
    }

    #[inline]
    pub fn has(&self, op: &GpuEvent) -> bool {
        self.has_work(op.work as usize) && self.has_call(op.call as usize)
    }

    /// By start.
    pub fn ops(&self) -> impl Iterator<Item = &'a GpuEvent> {
        self.process.ops.iter().filter(|op| self.has(op))
    }

    pub fn unlisted(&self) -> impl Iterator<Item = (usize, Tally)> {
        let unlisted = self.process.unlisted.iter().map(|(work, tally)| (*work as usize, *tally));
        unlisted.filter(|(work, _)| self.chosen_steps.is_none() && self.has_work(*work))
    }

    /// The selected executions of each of the process's works.
    pub fn tallies(&self) -> &[Tally] {
        self.tallies.get_or_init(|| {
            let mut tallies = vec![Tally::default(); self.process.works.len()];
            self.ops().for_each(|op| tallies[op.work as usize].add(self.process.span(op)));
            self.unlisted().for_each(|(work, tally)| tallies[work].merge(tally));
            self.add_folded_nodes(&mut tallies);
            tallies.into_iter().enumerate().map(|(work, tally)| self.process.with_error_bars(work, tally)).collect()
        })
    }

    /// A filter on GPU work is for the nodes, so it does not choose among the replays.
    fn add_folded_nodes(&self, tallies: &mut [Tally]) {
        if self.process.folded.is_empty() {
            return;
        }
        let mut counts = vec![0; tallies.len()];
        for op in self.process.ops.iter().filter(|op| self.has_call(op.call as usize)) {
            counts[op.work as usize] += 1;
        }
        for replays in &self.process.folded {
            let count = counts[replays.work as usize];
            if replays.has_node_times {
                tallies[replays.work as usize] = Tally::default();
            }
            for (work, tally) in replays.nodes.iter().filter(|(work, _)| self.has_work(*work as usize)) {
                tallies[*work as usize].merge(tally.repeated(count));
            }
        }
    }

    /// Each selected work that ran, with its executions.
    pub fn works(&self) -> impl Iterator<Item = (&'a LaunchDesc, Tally)> {
        self.process.works.iter().zip(self.tallies().iter().copied()).filter(|(_, tally)| tally.count > 0)
    }

    /// Of its steps. A graph's kernels may have estimates while its own time is measured, so only sampling counts.
    pub fn error_percent(&self) -> Option<f64> {
        let mut all = Tally::default();
        if self.process.is_sampled {
            for tally in self.tallies() {
                all.merge(*tally);
            }
        }
        all.error_percent()
    }

    /// A filter on GPU work leaves the calls that launched that work.
    pub fn calls(&self) -> impl Iterator<Item = &'a Call> {
        self.call_indices().map(|index| &self.process.calls[index])
    }

    pub fn call_indices(&self) -> impl Iterator<Item = usize> {
        let mut launched = vec![false; if self.only_launches { self.process.calls.len() } else { 0 }];
        if self.only_launches {
            for op in self.ops() {
                if let Some(call) = launched.get_mut(op.call as usize) {
                    *call = true;
                }
            }
        }
        let is_selected =
            move |index: usize| self.has_call(index) && launched.get(index).is_none_or(|launched| *launched);
        (0..self.process.calls.len()).filter(move |index| is_selected(*index))
    }

    /// Whether a filter leaves out some of the process's work.
    pub fn is_narrowed(&self) -> bool {
        self.works.is_some() || self.chosen_steps.is_some()
    }
}
