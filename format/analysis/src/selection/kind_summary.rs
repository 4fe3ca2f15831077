//! The kinds of step that a process has, side by side.

use super::{Part, Selection, Split, splits};
use crate::steps::MEDIAN_OF;
use crate::{LineId, Phase};

/// One kind of step, such as training or validation, on the GPU that the summary is about.
pub struct KindSummary {
    pub kind: String,
    pub line: Option<LineId>,
    pub steps: usize,
    /// Several threads run its steps at the same time, so their times measure throughput and not latency.
    pub is_concurrent: bool,
    /// The steady step of median length. If none is steady, the median of them all.
    pub median: Option<Split>,
    /// The time of all its steps after the warm-up.
    pub total_ns: Option<u64>,
}

/// The kind that the summary describes comes first, and the others follow by their total time.
pub(super) fn kind_summaries(all: &Selection) -> Vec<KindSummary> {
    let Some((step, whole)) = all.step_summary().and_then(|step| Some((step, all.part_of(step.process)?))) else {
        return Vec::new();
    };
    let totals = whole.kind_totals();
    let medians = match totals.as_slice() {
        [_] if step.median.is_some() => vec![step.median; whole.steps.kinds.len()],
        _ => medians(all, whole, step.device),
    };
    let summary = |total: &super::part::KindTotal| {
        let kind = &whole.steps.kinds[total.kind];
        let (steps, total_ns) = (total.steps, total.wall_ns);
        let (line, is_concurrent, median) = (kind.line, kind.is_concurrent, medians[total.kind]);
        KindSummary { kind: kind.name.clone(), line, steps, is_concurrent, median, total_ns }
    };
    totals.iter().map(summary).collect()
}

fn medians(all: &Selection, whole: &Part, device: Option<u32>) -> Vec<Option<Split>> {
    // For each kind, its steady steps and its others.
    let mut timed = vec![[Vec::new(), Vec::new()]; whole.steps.kinds.len()];
    let mut seen = vec![0; timed.len()];
    let stride = whole.steps.len() / MEDIAN_OF + 1;
    for (step, split) in splits(all.profile, whole, device).filter_map(|(step, split)| Some((step, split?))) {
        let kind = whole.steps.kind(step);
        seen[kind] += 1;
        if seen[kind] <= MEDIAN_OF / 100 || seen[kind] % stride == 0 {
            timed[kind][usize::from(whole.steps.phase(step) != Phase::Steady)].push(split);
        }
    }
    let median = |[steady, others]: [Vec<Split>; 2]| {
        let mut splits = if steady.is_empty() { others } else { steady };
        splits.sort_unstable_by_key(|split| split.wall_ns);
        splits.get(splits.len() / 2).copied()
    };
    timed.into_iter().map(median).collect()
}
