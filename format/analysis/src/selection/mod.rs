//! The part of a profile that a filter lets through.

mod filter;
mod kind_summary;
mod latest;
mod layer_glob;
mod lazy_steps;
mod overhead;
mod part;
mod ranks;
mod splits;
mod step_summary;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::iter::Peekable;
use std::sync::OnceLock;

pub use self::filter::{Filter, StepFilter};
pub use self::kind_summary::KindSummary;
pub use self::layer_glob::LayerGlob;
pub(crate) use self::part::Part;
pub use self::ranks::Rank;
pub use self::splits::Split;
pub(crate) use self::splits::splits;
pub use self::step_summary::StepSummary;
use crate::profile::timeline::GpuEvent;
use crate::{LaunchDesc, Process, Profile, Tally};

pub struct Selection<'a> {
    pub profile: &'a Profile,
    pub filter: Filter,
    pub(crate) parts: Vec<Part<'a>>,
    steady: OnceLock<Box<Self>>,
    summary: OnceLock<Option<StepSummary<'a>>>,
    ranks: OnceLock<Vec<Rank<'a>>>,
}

impl<'a> Selection<'a> {
    pub fn new(profile: &'a Profile, filter: &Filter) -> Self {
        let processes = profile.processes.iter().filter(|process| filter.passes_process(process));
        Self::of_parts(profile, filter, processes.map(|process| Part::new(profile, process, filter)).collect())
    }

    fn of_parts(profile: &'a Profile, filter: &Filter, parts: Vec<Part<'a>>) -> Self {
        let (steady, summary, ranks) = Default::default();
        Self { profile, filter: filter.clone(), parts, steady, summary, ranks }
    }

    /// Every rank, selected or not, as one's waiting shows only beside the others.
    pub fn ranks(&self) -> &[Rank<'a>] {
        self.ranks.get_or_init(|| {
            let Filter { rank, pid, device, .. } = self.filter;
            if rank.or(pid).or(device).is_none() && !self.filter.narrows_work() {
                return ranks::ranks(self.profile, &self.parts);
            }
            let filter =
                Filter { kernels: None, layer: None, rank: None, pid: None, device: None, ..self.filter.clone() };
            let all = Self::new(self.profile, &filter);
            ranks::ranks(self.profile, &all.parts)
        })
    }

    pub fn has_rank(&self, rank: &Rank) -> bool {
        let is_its = |part: &Part| {
            std::ptr::eq(part.process, rank.process) && part.device.is_none_or(|device| rank.device == Some(device))
        };
        self.parts.iter().any(is_its)
    }

    /// The one that the others wait for longest.
    pub fn straggler(&self) -> Option<&Rank<'a>> {
        self.ranks().iter().rev().filter(|rank| rank.is_straggler == Some(true)).max_by_key(|rank| rank.late_ns)
    }

    /// The steady steps of the main kind, in one process and on one GPU: the straggler, or else the one that has the
    /// most work in them. Steps cannot be added up across kinds, processes or GPUs, so the summary and the advice are
    /// about these.
    pub fn steady(&self) -> &Self {
        self.steady.get_or_init(|| Box::new(self.find_steady()))
    }

    fn find_steady(&self) -> Self {
        let steady = self.parts.iter().filter(|part| part.steps.len() > 0).map(Part::steady);
        let straggler = self.straggler().filter(|rank| self.has_rank(rank));
        let weigh = |part: &Part| match (
            straggler.filter(|rank| std::ptr::eq(rank.process, part.process)),
            part.busiest_device(),
        ) {
            (Some(rank), (load, _)) => ((true, load), rank.device),
            (None, (load, device)) => ((false, load), device),
        };
        let lead = steady.map(|part| (weigh(&part), part)).rev().max_by_key(|((weight, _), _)| *weight);
        let parts = lead.map(|((_, device), part)| part.on_device(device));
        Self::of_parts(self.profile, &self.filter, parts.into_iter().collect())
    }

    /// Of [`Selection::steady`]. `None` if no step is selected.
    pub fn step_summary(&self) -> Option<&StepSummary<'a>> {
        self.summary.get_or_init(|| StepSummary::of(self)).as_ref()
    }

    /// The kinds of step in the process of [`Selection::step_summary`]. The kind that it describes is the first.
    pub fn step_kinds(&self) -> Vec<KindSummary> {
        kind_summary::kind_summaries(self)
    }

    /// The names of all kinds of step in the selected processes, whether or not they pass the filter.
    pub fn step_kind_names(&self) -> Vec<&str> {
        let kinds = self.parts.iter().flat_map(|part| &part.steps.kinds);
        Vec::from_iter(BTreeSet::from_iter(kinds.map(|kind| kind.name.as_str())))
    }

    pub(crate) fn part_of(&self, process: &Process) -> Option<&Part<'a>> {
        self.parts.iter().find(|part| std::ptr::eq(part.process, process))
    }

    /// What a summary is about: the steady steps and how many they are, or if there are none, all that is selected.
    pub fn typical(&self) -> (&Self, Option<usize>) {
        let steps = Some(self.steady().step_count()).filter(|steps| *steps > 0);
        (steps.map_or(self, |_| self.steady()), steps)
    }

    /// Each selected process as a selection of its own.
    pub fn by_process(&self) -> impl Iterator<Item = Self> {
        self.parts.iter().map(|part| Self::of_parts(self.profile, &self.filter, vec![part.clone()]))
    }

    /// Whether the filter leaves nothing of a profile that has work.
    pub fn matches_nothing(&self) -> bool {
        self.parts.iter().all(|part| part.ops().next().is_none() && part.works().next().is_none())
            && self.profile.processes.iter().any(|process| !process.ops.is_empty())
    }

    /// Whether any selected process has lines, of Python or of native code.
    pub fn has_lines(&self) -> bool {
        self.parts.iter().any(|part| part.process.has_lines)
    }

    /// Whether any selected process lacks a timeline, for all or a part of its time.
    pub fn is_sampled(&self) -> bool {
        self.parts.iter().any(|part| part.process.is_sampled)
    }

    /// Whether any process [has only launches](crate::Process::has_only_launches).
    pub fn has_only_launches(&self) -> bool {
        self.parts.iter().any(|part| part.process.has_only_launches())
    }

    /// How many steps are selected, in all processes.
    pub fn step_count(&self) -> usize {
        self.parts.iter().map(|part| part.step_numbers().count()).sum()
    }

    /// Whether any selected process has steps, selected or not.
    pub fn has_steps(&self) -> bool {
        self.parts.iter().any(|part| part.steps.len() > 0)
    }

    /// Each selected work that ran, with its executions.
    pub(crate) fn works(&self) -> impl Iterator<Item = (&'a Process, &'a LaunchDesc, Tally)> {
        self.parts.iter().flat_map(|part| part.works().map(|(work, tally)| (part.process, work, tally)))
    }

    /// Some ops of each part, merged by start, each with its part's index.
    pub(crate) fn merged<'s, I>(
        &'s self,
        ops: impl Fn(&'s Part<'a>) -> I,
    ) -> impl Iterator<Item = (usize, &'a GpuEvent)>
    where
        I: Iterator<Item = &'a GpuEvent>,
    {
        let mut lists: Vec<_> = self.parts.iter().map(|part| ops(part).peekable()).collect();
        let head = |(index, list): (usize, &mut Peekable<I>)| Some(Reverse((list.peek()?.start, index)));
        let mut heads: BinaryHeap<_> = lists.iter_mut().enumerate().filter_map(head).collect();
        std::iter::from_fn(move || {
            let mut first = heads.peek_mut()?;
            let index = first.0.1;
            let op = lists[index].next()?;
            match head((index, &mut lists[index])) {
                Some(next) => *first = next,
                None => _ = PeekMut::pop(first),
            }
            Some((index, op))
        })
    }
}
