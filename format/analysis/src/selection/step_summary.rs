//! The usual step.

use super::overhead::overhead_ns;
use super::{Part, Selection, Split, splits};
use crate::kernel::Role;
use crate::steps::MEDIAN_OF;
use crate::{Answer, LineId, Phase, Process};

/// Tracing that makes a step longer by more than this changes what limits it.
const MAX_STRETCH_PERCENT: u64 = 10;

/// Of the main kind of step, in one process and on one GPU.
pub struct StepSummary<'a> {
    pub process: &'a Process,
    pub device: Option<u32>,
    pub kind: String,
    /// The user's line that runs it.
    pub line: Option<LineId>,
    pub steps: usize,
    pub steady: usize,
    pub warm_up: usize,
    pub learning_shapes: usize,
    pub disturbed: usize,
    pub untimed: usize,
    /// The steady step of median length.
    pub median: Option<Split>,
    pub mean_wall_ns: Option<u64>,
    /// The share of steady kernel time in kernels that use tensor cores. Unknown if most of that time is.
    pub tensor_percent: Option<f64>,
    /// The share of the selected GPU time that is in no steady step of any kind.
    pub unsteady_percent: Option<f64>,
    /// An estimate of what kerntap adds to a step.
    pub overhead_ns: Option<u64>,
    pub error_percent: Option<f64>,
}

impl<'a> StepSummary<'a> {
    /// An estimate of the median step without kerntap, if tracing has stretched it by much.
    pub fn unprofiled_wall_ns(&self) -> Option<u64> {
        let overhead_ns = self.overhead_ns.filter(|_| !self.process.is_sampled)?;
        let unprofiled_ns = self.median?.wall_ns.checked_sub(overhead_ns)?;
        (unprofiled_ns > 0 && overhead_ns > unprofiled_ns / 100 * MAX_STRETCH_PERCENT).then_some(unprofiled_ns)
    }

    pub(super) fn of(all: &Selection<'a>) -> Option<Self> {
        let steady = all.steady();
        let lead @ &Part { process, device, .. } = steady.parts.first()?;
        let whole = all.part_of(process)?;
        let kind = whole.main_kind()?;
        let phases =
            || whole.step_numbers().filter(|step| whole.steps.kind(*step) == kind).map(|step| whole.steps.phase(step));
        let count = |wanted: Phase| phases().filter(|phase| *phase == wanted).count();
        let steady_steps = steady.step_count();
        let timed = splits(steady.profile, lead, device).filter_map(|(_, split)| split);
        let mut timed: Vec<_> = timed.step_by(steady_steps / MEDIAN_OF + 1).collect();
        timed.sort_unstable_by_key(|split| split.wall_ns);
        let median = timed.get(timed.len() / 2).copied();
        let gpu_ns = |part: &Part| -> f64 {
            let tallies = process.works.iter().zip(part.tallies()).filter(|(work, _)| work.device() == device);
            tallies.map(|(_, tally)| tally.known_ns() as f64).sum()
        };
        let steady_gpu_ns = match whole.steps.kinds.len() {
            1 => gpu_ns(lead),
            _ => gpu_ns(&whole.with_steps(|step| whole.steps.phase(step) == Phase::Steady)),
        };
        Some(Self {
            process,
            device,
            kind: whole.steps.kinds[kind].name.clone(),
            line: whole.steps.kinds[kind].line,
            steps: phases().count(),
            steady: steady_steps,
            warm_up: count(Phase::WarmUp),
            learning_shapes: count(Phase::LearningShapes),
            disturbed: count(Phase::Disturbed),
            untimed: count(Phase::Untimed),
            median,
            mean_wall_ns: timed
                .iter()
                .map(|split| split.wall_ns)
                .fold(0, u64::saturating_add)
                .checked_div(timed.len() as u64),
            tensor_percent: tensor_percent(steady),
            unsteady_percent: Some(100.0 * (1.0 - steady_gpu_ns / gpu_ns(whole)))
                .filter(|percent| percent.is_finite() && process.unlisted.is_empty()),
            error_percent: lead.error_percent(),
            overhead_ns: median
                .filter(|_| !steady.filter.narrows_work() && !process.is_imported)
                .map(|split| overhead_ns(steady, steady_steps as u64, split)),
        })
    }
}

fn tensor_percent(selection: &Selection) -> Option<f64> {
    let (mut yes, mut no, mut unknown) = (0.0, 0.0, 0.0);
    for (_, work, tally) in selection.works() {
        let kernel =
            work.kernel().map(|id| selection.profile.kernel(id)).filter(|kernel| kernel.class.role != Role::Collective);
        *match kernel.map(|kernel| kernel.tensor_cores.answer) {
            Some(Answer::Yes) => &mut yes,
            Some(Answer::No) => &mut no,
            Some(Answer::Unknown) => &mut unknown,
            None => continue,
        } += tally.known_ns() as f64;
    }
    (yes + no > unknown).then(|| 100.0 * yes / (yes + no + unknown))
}
