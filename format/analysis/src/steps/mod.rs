//! One process's steps: which calls each has, of what kind it is, when it ended on the GPU, and whether it is steady.

mod call_sites;
mod detect;
mod kinds;
mod loops;
mod marked;
mod phase;
mod rule;
mod timing;

use std::ops::Range;

use self::detect::Marker;
pub(crate) use self::kinds::Kind;
use self::loops::Loop;
pub(crate) use self::loops::MEDIAN_OF;
pub use self::phase::Phase;
pub use self::rule::SourceLine;
pub(crate) use self::rule::StepRule;
use crate::{Process, Profile, Span};

/// The steps of all kinds, numbered in the order in which they ran. A trace can have millions, so each takes 19 bytes.
#[derive(Default)]
pub(crate) struct Steps {
    calls: Vec<Range<u32>>,
    /// Each step's place in `kinds`.
    kind_of: Vec<u16>,
    pub kinds: Vec<Kind>,
    phases: Vec<Phase>,
    /// When each step's last GPU work ended. Empty if no work is timed.
    ends: Vec<u64>,
    /// The starts that are not the end of the step before, by step.
    late_starts: Vec<(usize, u64)>,
}

impl Steps {
    pub fn of(profile: &Profile, process: &Process, rule: StepRule) -> Self {
        let marked = |marker: Marker| detect::detect_marked(profile, process, &marker);
        let (loops, starts_warm) = match rule {
            StepRule::None => return Self::default(),
            StepRule::Range(name) => (Loop::marked(marked::by_range(profile, process, name)), false),
            StepRule::At(line) => (marked(Marker { lines: line.resolve(profile, process), kernels: None }), false),
            StepRule::Kernel(pattern) => (marked(Marker { lines: Vec::new(), kernels: Some(pattern) }), false),
            StepRule::Detect => match marked::by_torch_profiler(profile, process) {
                Some((steps, starts_warm)) => (Loop::marked(steps), starts_warm),
                None => (detect::detect(profile, process), false),
            },
        };
        if loops.is_empty() {
            return Self::default();
        }
        let mut kinds = kinds::describe(profile, process, &loops);
        if let StepRule::Range(name) = rule {
            name.clone_into(&mut kinds[0].name);
        }
        let mut steps = Self { kinds, ..Self::in_order(loops) };
        steps.time(process);
        steps.set_apart(process, starts_warm);
        steps
    }

    fn in_order(loops: Vec<Loop>) -> Self {
        let mut all = Vec::with_capacity(loops.iter().map(|one| one.steps.len()).sum());
        for (kind, one) in (0u16..).zip(loops) {
            let phases = one.is_irregular.into_iter().map(|odd| if odd { Phase::Irregular } else { Phase::Steady });
            all.extend(one.steps.into_iter().zip(phases).map(|(calls, phase)| (calls, kind, phase)));
        }
        if !all.is_sorted_by_key(|(calls, ..)| calls.start) {
            all.sort_unstable_by_key(|(calls, ..)| calls.start);
        }
        let (calls, kind_of, phases) = all.into_iter().collect();
        Self { calls, kind_of, phases, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.phases.len()
    }

    pub fn phase(&self, step: usize) -> Phase {
        self.phases[step]
    }

    /// A place in [`Steps::kinds`].
    pub fn kind(&self, step: usize) -> usize {
        self.kind_of[step].into()
    }

    pub fn calls(&self, step: usize) -> Range<usize> {
        self.calls[step].start as usize..self.calls[step].end as usize
    }

    pub fn of_call(&self, call: u32) -> Option<usize> {
        self.find(call, &mut 0)
    }

    /// Leaves in `next` the first step that does not end before the call. It is quick if that has hardly changed.
    #[inline]
    pub fn find(&self, call: u32, next: &mut usize) -> Option<usize> {
        let steps = &self.calls;
        let fits = |step: &usize| {
            (*step == 0 || steps[step - 1].end <= call) && steps.get(*step).is_none_or(|step| call < step.end)
        };
        let nearby = (*next..=steps.len()).take(2).find(fits);
        *next = nearby.unwrap_or_else(|| steps.partition_point(|step| step.end <= call));
        steps.get(*next).is_some_and(|step| step.start <= call).then_some(*next)
    }

    /// From the end of the GPU work before it to the end of its own, so that a wait for its data is part of it.
    pub fn span(&self, step: usize) -> Option<Span> {
        let end = *self.ends.get(step).filter(|_| !matches!(self.phases[step], Phase::Disturbed | Phase::Untimed))?;
        let late = self.late_starts.binary_search_by_key(&step, |(step, _)| *step).map(|at| self.late_starts[at].1);
        Some(Span { start: late.unwrap_or_else(|_| self.ends[step - 1]).min(end), end })
    }
}
