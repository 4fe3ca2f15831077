//! The steps of one run, as far as they are needed to compare it with another run.

use std::collections::BTreeMap;

use kerntap_analysis::{Filter, KindSummary, LineId, Phase, Profile, Selection, stats};
use regex::Regex;

/// Neighbouring steps are alike, so the error comes from the means of this many consecutive groups of them.
const GROUPS: usize = 7;
/// A delay that happens no more often than this, or than in one step of a hundred, is no part of the usual step.
const ONE_OFFS: usize = 2;
/// Two runs cut their steps alike if a line is passed about as often in a step of each: within this factor.
const SAME_CUT: f64 = 1.25;
/// A different cut is corrected only if this share of the lines that both runs pass agree about it.
const MIN_AGREEING_LINES: f64 = 2.0 / 3.0;

/// A file and a line number, which mean the same in every run.
pub type Place = (String, u32);

#[derive(Clone)]
pub struct Measurement {
    pub kind: String,
    pub place: Option<Place>,
    /// The wall time of each step of that kind in nanoseconds, or `None` for one that is not steady.
    steps: Vec<Option<f64>>,
    /// How long the GPU is busy in the median step.
    busy_ns: f64,
    pub peak_bytes: Option<u64>,
    pub launches_graphs: bool,
    /// The GPU time of each kernel in the steady steps, by its full name.
    kernels: BTreeMap<String, u64>,
    /// How often a steady step enters each line that launches something.
    line_entries: BTreeMap<Place, f64>,
}

#[derive(Clone, Copy)]
pub struct StepTime {
    pub ns: f64,
    /// The standard error as a share of `ns`, from how the time varies within the run.
    pub error: f64,
    /// The share of `ns` in which the GPU is idle.
    pub idle_share: f64,
}

impl Measurement {
    /// Measures the kind of step that the summary would describe.
    pub fn of_main_kind(profile: &Profile, filter: &Filter) -> Option<Self> {
        let selection = Selection::new(profile, filter);
        let step = selection.step_summary()?;
        let is_measured = |row: &stats::StepTimes| {
            std::ptr::eq(row.process, step.process) && row.device == step.device && row.kind == step.kind
        };
        // A step with more launches than usual, such as the one that ends a gradient accumulation, is part of the pace.
        let counts = |phase: Phase| matches!(phase, Phase::Steady | Phase::Irregular);
        let wall = |row: stats::StepTimes| Some(row.span.filter(|_| counts(row.phase))?.duration() as f64);
        let mut steps = Vec::from_iter(stats::steps(&selection).filter(is_measured).map(wall));
        // The recording may have ended within the last one.
        steps.pop();
        let steady = selection.steady();
        let kernel =
            |row: stats::KernelStats| (profile.kernel(row.id).name.full.clone(), row.tally.total_ns().unwrap_or(0));
        let entries = stats::line_entries(steady).into_iter();
        Some(Self {
            kind: step.kind.clone(),
            place: step.line.map(|line| place(profile, line)),
            steps,
            busy_ns: step.median.map(|median| median.wall_ns - median.idle_ns)? as f64,
            peak_bytes: stats::memory_summary(&selection).map(|memory| memory.peak_bytes),
            launches_graphs: stats::api(steady).iter().any(|call| profile.name(call.name).contains("GraphLaunch")),
            kernels: stats::kernels(steady).into_iter().map(kernel).collect(),
            line_entries: entries
                .map(|(line, count)| (place(profile, line), count as f64 / step.steady as f64))
                .collect(),
        })
    }

    /// Measures the steps of another run that do the same work as these. A change can make another kind the main one,
    /// rename a kind, or make the analysis take a part of each iteration, or several iterations, for a step.
    pub fn counterpart(&self, profile: &Profile, filter: &Filter) -> Option<Self> {
        let filter = Filter { step_kind: None, ..filter.clone() };
        let mut kinds = Selection::new(profile, &filter).step_kinds();
        let has_same_place =
            |kind: &KindSummary| self.place.is_some() && kind.line.map(|line| place(profile, line)) == self.place;
        kinds.sort_by_key(|kind| (!has_same_place(kind), kind.kind != self.kind));
        kinds.iter().find_map(|kind| {
            let mut other =
                Self::of_main_kind(profile, &Filter { step_kind: Some(kind.kind.clone()), ..filter.clone() })?;
            let passes_place = self.place.as_ref().is_some_and(|place| other.line_entries.contains_key(place));
            if !(has_same_place(kind) || kind.kind == self.kind || passes_place) {
                return None;
            }
            other.recut(self.length_in_steps_of(&other)?);
            Some(other)
        })
    }

    /// How many of the other run's steps make one of these, or `None` if the lines disagree about that.
    fn length_in_steps_of(&self, other: &Self) -> Option<f64> {
        let shared = self.line_entries.iter().filter_map(|(line, own)| Some((*own, *other.line_entries.get(line)?)));
        // A line that runs only now and then, as for logging, says nothing about the cut.
        let mut ratios = Vec::from_iter(shared.filter(|(own, its)| own.max(*its) >= 0.5).map(|(own, its)| own / its));
        if ratios.is_empty() {
            return Some(1.0);
        }
        ratios.sort_by(f64::total_cmp);
        let share_near = |ratio: f64| {
            ratios.iter().filter(|one| (*one / ratio).ln().abs() < SAME_CUT.ln()).count() as f64 / ratios.len() as f64
        };
        let usual = ratios[ratios.len() / 2];
        match () {
            () if share_near(1.0) >= 1.0 - MIN_AGREEING_LINES => Some(1.0),
            () if share_near(usual) < MIN_AGREEING_LINES => None,
            () if usual > 1.0 => Some(usual.round()),
            () => Some(1.0 / (1.0 / usual).round()),
        }
    }

    /// Joins or divides the steps, so that each new one is `length` of the old ones.
    fn recut(&mut self, length: f64) {
        self.busy_ns *= length;
        let parts = (1.0 / length).round() as usize;
        self.steps = match length >= 1.0 {
            true => self.steps.chunks_exact(length as usize).map(|steps| steps.iter().copied().sum()).collect(),
            false => self.steps.iter().flat_map(|ns| vec![ns.map(|ns| ns * length); parts]).collect(),
        };
    }

    pub fn step_count(&self) -> usize {
        self.steps.len()
    }

    pub fn steady_count(&self) -> usize {
        self.steps.iter().flatten().count()
    }

    /// The time of a step among the first `limit`, if at least `min_steady` of those are steady.
    ///
    /// It is a mean, because the median hides the wait that every eighth step has for a loader's eight workers. The
    /// first quarter is left out, as a loader has fetched its batches ahead. The few slowest steps count only as much
    /// as the next slowest, so that a single checkpoint does not decide.
    pub fn step_time(&self, limit: usize, min_steady: usize) -> Option<StepTime> {
        let steady = Vec::from_iter(self.steps.iter().take(limit).flatten().copied());
        if steady.len() < min_steady.max(1) {
            return None;
        }
        let later = &steady[steady.len() / 4..];
        let mut sorted = later.to_vec();
        sorted.sort_by(f64::total_cmp);
        let one_offs = (later.len() / 3).min(ONE_OFFS).max(later.len() / 100);
        let cap = sorted[later.len() - 1 - one_offs];
        let mean = |steps: &[f64]| steps.iter().map(|ns| ns.min(cap)).sum::<f64>() / steps.len() as f64;
        let (ns, groups) = (mean(later), GROUPS.min(later.len()));
        let group = |index: usize| &later[index * later.len() / groups..(index + 1) * later.len() / groups];
        let squares: f64 = (0..groups).map(|index| (mean(group(index)) - ns).powi(2)).sum();
        let error = (squares / (groups * (groups - 1)).max(1) as f64).sqrt() / ns;
        (ns > 0.0).then(|| StepTime { ns, error, idle_share: (1.0 - self.busy_ns / ns).max(0.0) })
    }

    pub fn has_same_kernels(&self, other: &Self) -> bool {
        self.kernels.keys().eq(other.kernels.keys())
    }

    pub fn kernel_share(&self, pattern: &Regex) -> f64 {
        let matching: u64 = self.kernels.iter().filter(|(name, _)| pattern.is_match(name)).map(|(_, ns)| ns).sum();
        matching as f64 / self.kernels.values().sum::<u64>().max(1) as f64
    }

    #[cfg(test)]
    pub fn of_steps(steps: impl IntoIterator<Item = f64>, idle_share: f64) -> Self {
        let steps = Vec::from_iter(steps.into_iter().map(Some));
        let busy_ns = steps.first().copied().flatten().unwrap_or(0.0) * (1.0 - idle_share);
        let (kind, place, kernels, line_entries) = Default::default();
        Self { kind, place, steps, busy_ns, peak_bytes: None, launches_graphs: false, kernels, line_entries }
    }
}

fn place(profile: &Profile, line: LineId) -> Place {
    let line = profile.line(line);
    (profile.name(line.file).to_owned(), line.number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_periodic_wait_counts_and_a_single_one_does_not() {
        // The first sixteen batches were fetched ahead.
        let mut steps = Vec::from_iter((0..64).map(|step| if step >= 16 && step % 8 == 0 { 1900.0 } else { 300.0 }));
        steps[40] = 60_000.0;
        let time = Measurement::of_steps(steps, 0.0).step_time(usize::MAX, 3).unwrap();
        assert_eq!((time.ns, time.idle_share), (500.0, 0.4));
    }

    #[test]
    fn another_cut_of_the_steps_is_corrected_or_refused() {
        let with_entries = |counts: &[f64]| {
            let line_entries =
                counts.iter().zip(1..).map(|(count, line)| (("train.py".into(), line), *count)).collect();
            Measurement { line_entries, ..Measurement::of_steps([], 0.0) }
        };
        let accumulating = with_entries(&[4.0, 4.0, 4.0, 1.0]);
        let length = |counts: &[f64]| accumulating.length_in_steps_of(&with_entries(counts));
        assert_eq!(length(&[4.0, 4.1, 1.0, 1.0]), Some(1.0));
        assert_eq!(length(&[1.0, 1.0, 1.02, 0.25]), Some(4.0));
        assert_eq!(length(&[8.0, 8.0, 8.0, 2.0]), Some(0.5));
        assert_eq!(length(&[1.0, 2.0, 12.0, 8.0]), None);

        let mut run = Measurement::of_steps([1.0, 3.0, 5.0, 7.0, 9.0], 0.0);
        run.recut(2.0);
        assert_eq!(run.steps, [Some(4.0), Some(12.0)]);
        run.recut(0.5);
        assert_eq!(run.steps, [2.0, 2.0, 6.0, 6.0].map(Some));
    }
}
