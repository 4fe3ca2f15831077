//! What to change, and how much time that would save. A new rule is a file in `rules` and a line in its list.
//!
//! The steady steps become a [`timeline`] of host calls and GPU operations. A rule edits it as its change would, once
//! as expected and once for the worst case, and a [`replay`] of each edit gives the saving and the confidence.

mod facts;
mod framework;
mod kernel_kind;
mod loader_workers;
mod memory_growth;
mod memory_pressure;
mod proposal;
mod replay;
mod rules;
mod silence;
mod stretches;
mod timeline;
mod wait_cause;

use self::facts::Facts;
use self::proposal::Proposal;
use crate::{LineId, Selection, stats};

/// The advice for which `kerntap try` has a change.
pub const MEASURABLE: &[&str] = &[
    "code-loading",
    "data-loader",
    "launch-bound",
    "layout-conversion",
    "mixed-precision",
    "pageable-copy",
    "tf32",
    "unfused-attention",
    "unfused-optimizer",
    "unfused-pointwise",
];

/// A smaller saving is lost in the noise between steps.
const MIN_PROMISE_PERCENT: f64 = 3.0;
/// The host's speed varies more than the GPU's, so this much is added for a step in which the GPU is always idle.
const HOST_NOISE_PERCENT: f64 = 4.0;
/// An uncertain saving has to be larger to be worth an experiment.
const MIN_SUGGESTION_PERCENT: f64 = 5.0;
/// A promise states at most this multiple of the worst case. Twice would keep it with no margin.
const MAX_STATED_OVER_WORST: f64 = 1.6;
/// If the worst case is a smaller part of the expected saving, the estimate is too loose to promise.
const MIN_WORST_OF_EXPECTED: f64 = 0.3;
/// A suggestion gives way to the same change with a CUDA graph if that saves this many times more.
const MIN_GAIN_TOGETHER: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    /// A promise: the real saving is at least half of the stated one.
    High,
    /// The cost is real, but the trace does not show that the change removes it.
    Low,
}

impl Confidence {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::High => "high",
            Self::Low => "low",
        }
    }
}

pub struct Advice {
    /// Stable, for scripts.
    pub id: &'static str,
    /// The evidence.
    pub finding: String,
    pub action: String,
    pub confidence: Confidence,
    /// For one steady step, or for the whole run if it has none, and for this action alone. Savings do not add up.
    pub saving_ns: f64,
    pub line: Option<LineId>,
}

impl Advice {
    /// False for advice about memory, whose `saving_ns` is zero.
    pub fn saves_time(&self) -> bool {
        self.id != memory_growth::ID
    }
}

/// A leak that will fill the GPU comes first. Promises follow, and within each confidence the largest saving.
pub fn advice(selection: &Selection) -> Vec<Advice> {
    let gpus = stats::memory_by_gpu(selection);
    // A program that dies has to change before its speed matters.
    let has_died = gpus.iter().any(|gpu| gpu.out_of_memory.is_some());
    let mut advice = if has_died { Vec::new() } else { advice_on_time(selection) };
    if let Some(memory_growth::Finding { finding, action, line, is_urgent }) = memory_growth::check(selection, &gpus) {
        let (confidence, place) = if is_urgent { (Confidence::High, 0) } else { (Confidence::Low, advice.len()) };
        advice.insert(place, Advice { id: memory_growth::ID, finding, action, confidence, saving_ns: 0.0, line });
    }
    advice
}

/// Whether `kerntap try` could measure some of this advice on the recorded command.
pub fn is_measurable(selection: &Selection, advice: &[Advice]) -> bool {
    advice.iter().any(|one| MEASURABLE.contains(&one.id))
        && selection.step_summary().is_some_and(|step| step.steady > 0 && !step.process.is_imported)
        && selection.profile.runs_pytorch_from_python()
}

fn advice_on_time(selection: &Selection) -> Vec<Advice> {
    let Some(mut facts) = Facts::gather(selection) else { return Vec::new() };
    let mut advice: Vec<_> =
        rules::propose(&facts).into_iter().filter_map(|proposal| judge(&facts, proposal)).collect();
    let is_better_alone = |together: &Proposal| {
        let alone = advice.iter().find(|alone| alone.id == together.id);
        alone.is_some_and(|alone| {
            alone.confidence == Confidence::High || MIN_GAIN_TOGETHER * alone.saving_ns > together.saving.expected_ns
        })
    };
    if let Some(together) = rules::hidden_by_launches::check(&mut facts, is_better_alone) {
        advice.retain(|alone| alone.id != together.id);
        advice.extend(judge(&facts, together));
    }
    advice.sort_by(|a, b| a.confidence.cmp(&b.confidence).then(b.saving_ns.total_cmp(&a.saving_ns)));
    advice
}

fn judge(facts: &Facts, Proposal { id, finding, action, saving, line }: Proposal) -> Option<Advice> {
    let promised_ns = saving.expected_ns.min(MAX_STATED_OVER_WORST * saving.worst_ns);
    let is_promise = facts.can_promise(saving.worst_ns)
        && saving.worst_ns >= MIN_WORST_OF_EXPECTED * saving.expected_ns
        && facts.percent(promised_ns) >= MIN_PROMISE_PERCENT + HOST_NOISE_PERCENT * facts.idle_share;
    let (confidence, saving_ns) =
        if is_promise { (Confidence::High, promised_ns) } else { (Confidence::Low, saving.expected_ns) };
    (is_promise || facts.percent(saving_ns) >= MIN_SUGGESTION_PERCENT).then_some(Advice {
        id,
        finding,
        action,
        confidence,
        saving_ns,
        line,
    })
}
