//! When each step ended on the GPU, and which steps are not steady.

use super::Steps;
use super::loops::MEDIAN_OF;
use super::phase::Phase;
use crate::median::median;
use crate::{Process, Span};

/// A leading step that takes this many percent of the usual time or more is still warming up.
const WARM_UP_PERCENT: u64 = 150;
/// Of the steps that are listed for a slowdown, those that take this many percent of the usual time or more are slow.
const SLOW_PERCENT: u64 = 150;
/// A step's own times are unknown if more than one in this many of its launches has none.
const UNTIMED_ONE_IN: u32 = 4;

impl Steps {
    pub(super) fn time(&mut self, process: &Process) {
        if !process.ops.iter().any(|op| process.span(op).is_some()) {
            return;
        }
        let mut ends = vec![0; self.len()];
        // For the steps that follow work of no step, when that ended.
        let mut before = foldhash::HashMap::default();
        let (mut next, mut untimed_ops) = (0, 0);
        let mut extend = |call: u32, ended: u64| {
            let end = match self.find(call, &mut next) {
                Some(step) => &mut ends[step],
                None => before.entry(next).or_default(),
            };
            *end = ended.max(*end);
        };
        for op in &process.ops {
            match process.span(op) {
                Some(span) => extend(op.call, span.end),
                None => untimed_ops += 1,
            }
        }
        process.counters.disturbances.launches.iter().for_each(|(call, ended)| extend(*call, *ended));
        self.mark_untimed(process, &ends, untimed_ops);
        self.order_overtaken(process, &mut ends);
        for index in 0..self.len() {
            let previous = index.checked_sub(1).map(|index| ends[index]);
            let launched = process.calls.get(self.calls(index).start).map_or(0, |call| call.start);
            // The time between two windows is no part of a step.
            let opened_before =
                |time| process.windows[..process.windows.partition_point(|opened| *opened <= time)].last();
            let mut opened = opened_before(launched);
            // Around launches that were only counted, the start of one step and the end of another can look like a whole.
            if !process.unlisted.is_empty()
                && let Some(last) = process.calls[self.calls(index)].last()
                && opened_before(last.start) != opened
            {
                opened = opened_before(last.start);
                if self.phases[index] == Phase::Steady {
                    self.phases[index] = Phase::Irregular;
                }
            }
            let has_no_known_start = index.checked_sub(1).is_none_or(|index| self.phases[index] == Phase::Untimed);
            let others = [before.get(&index).copied(), opened.copied(), has_no_known_start.then_some(launched)];
            let start =
                others.into_iter().flatten().max().filter(|start| previous.is_none_or(|previous| *start > previous));
            self.late_starts.extend(start.map(|start| (index, start)));
            ends[index] = ends[index].max(start.or(previous).unwrap_or(0));
        }
        self.ends = ends;
    }

    /// The steps of several threads overtake each other on the GPU, and one that is held up would leave no time to the
    /// many that pass it. So there, the nth step ends when n steps have ended.
    fn order_overtaken(&self, process: &Process, ends: &mut [u64]) {
        let thread = |step: usize| process.calls.get(self.calls(step).start).map(|call| process.caller(call).thread);
        if ends.is_sorted() || (1..self.len()).all(|step| thread(step) == thread(0)) {
            return;
        }
        let mut sorted = Vec::from_iter(ends.iter().copied().filter(|end| *end > 0));
        sorted.sort_unstable();
        for (end, sorted) in ends.iter_mut().filter(|end| **end > 0).zip(sorted) {
            *end = sorted;
        }
    }

    /// `ends` has 0 for a step in which nothing is timed.
    fn mark_untimed(&mut self, process: &Process, ends: &[u64], untimed_ops: usize) {
        let (mut untimed, mut next) = (foldhash::HashMap::<usize, u32>::default(), 0);
        let mut lacks_collective = foldhash::HashSet::default();
        for op in process.ops.iter().filter(|op| process.span(op).is_none()).take(untimed_ops) {
            if let Some(step) = self.find(op.call, &mut next) {
                *untimed.entry(step).or_default() += 1;
                if process.untimed_collectives.contains(&{ op.work }) {
                    lacks_collective.insert(step);
                }
            }
        }
        let mut launches = vec![0u32; if untimed.is_empty() { 0 } else { self.len() }];
        if !untimed.is_empty() {
            for op in &process.ops {
                if let Some(step) = self.find(op.call, &mut next) {
                    launches[step] += 1;
                }
            }
        }
        for (step, end) in ends.iter().enumerate() {
            let lacks_many = || untimed.get(&step).is_some_and(|count| *count > launches[step] / UNTIMED_ONE_IN);
            // Sample mode has no times for some launches by design. Without a collective's, the step's are wrong.
            let is_untimed =
                *end == 0 || if process.is_sampled { lacks_collective.contains(&step) } else { lacks_many() };
            if is_untimed && !process.counters.disturbances.has_launch_among(self.calls(step)) {
                self.phases[step] = Phase::Untimed;
            }
        }
    }

    /// `starts_warm` says that the program had run steps before the first of these.
    pub(super) fn set_apart(&mut self, process: &Process, starts_warm: bool) {
        if process.callers.iter().any(|caller| caller.learning_shapes) {
            for step in 0..self.len() {
                let learns = process.calls[self.calls(step)].iter().any(|call| process.caller(call).learning_shapes);
                if learns && self.phases[step] != Phase::Untimed {
                    self.phases[step] = Phase::LearningShapes;
                }
            }
        }
        let disturbances = &process.counters.disturbances;
        for step in 0..self.len() {
            let overlaps = || self.span(step).is_some_and(|span| disturbances.overlap(span));
            if disturbances.has_launch_among(self.calls(step)) || !disturbances.spans.is_empty() && overlaps() {
                self.phases[step] = Phase::Disturbed;
            }
        }
        let mut by_kind = vec![Vec::new(); self.kinds.len()];
        (0..self.len()).for_each(|step| by_kind[self.kind(step)].push(step as u32));
        by_kind.iter().for_each(|steps| self.mark_warm_up(steps, starts_warm));
        if !process.slow_windows.is_empty() {
            by_kind.iter().for_each(|steps| self.mark_slow(process, steps));
        }
    }

    /// For the steps of one kind. Those that were listed for a slowdown are no fair sample, so none of them is steady.
    fn mark_slow(&mut self, process: &Process, steps: &[u32]) {
        let is_in_slow_window = |step: &usize| {
            let calls = &process.calls[self.calls(*step)];
            calls.first().zip(calls.last()).is_some_and(|(a, b)| process.overlaps_slow_window(a.start, b.start))
        };
        let steady = steps.iter().map(|step| *step as usize).filter(|step| self.phases[*step] == Phase::Steady);
        let (selected, fair): (Vec<usize>, Vec<usize>) = steady.partition(is_in_slow_window);
        let walls = fair.iter().step_by(fair.len() / MEDIAN_OF + 1).filter_map(|step| self.span(*step));
        let usual = median(&mut Vec::from_iter(walls.map(Span::duration)));
        for step in selected {
            let is_slow =
                self.span(step).zip(usual).is_some_and(|(own, usual)| own.duration() / SLOW_PERCENT > usual / 100);
            self.phases[step] = if is_slow { Phase::Slow } else { Phase::NearSlow };
        }
    }

    /// For the steps of one kind.
    fn mark_warm_up(&mut self, steps: &[u32], starts_warm: bool) {
        let wall = |step: &u32| self.span(*step as usize).map(Span::duration);
        let later = steps[steps.len() / 2..].iter().step_by(steps.len() / MEDIAN_OF + 1);
        let usual = median(&mut Vec::from_iter(later.filter_map(wall)));
        let is_slow =
            |step: &u32| wall(step).zip(usual).is_some_and(|(wall, usual)| wall / WARM_UP_PERCENT > usual / 100);
        let is_warming = |(place, step): &(usize, &u32)| {
            let is_odd = matches!(self.phases[**step as usize], Phase::Irregular | Phase::Disturbed | Phase::Untimed);
            *place == 0 && !starts_warm || is_odd || is_slow(step)
        };
        let leading = steps[..steps.len().div_ceil(2)].iter().enumerate();
        let warm_up = leading.take_while(is_warming).count();
        for (place, step) in steps[..warm_up].iter().enumerate() {
            let phase = &mut self.phases[*step as usize];
            if !matches!(phase, Phase::Disturbed | Phase::Untimed) && (place == 0 || *phase != Phase::LearningShapes) {
                *phase = Phase::WarmUp;
            }
        }
    }
}
