//! The host takes about as long to launch the kernels as the GPU takes to run them.
//!
//! Then faster kernels save nothing, and a CUDA graph saves little, although the two together may halve the step.

use super::{
    Facts, Proposal, Rule, Saving, WorkerLimit, launch_bound, layout_conversion, tf32, unaligned, unfused_attention,
    unfused_pointwise,
};

/// These rules make the model's kernels faster. Mixed precision is left out, as its casts would slow the step for a
/// user who makes only that change.
const FOR_KERNELS: &[Rule] =
    &[layout_conversion::check, tf32::check, unaligned::check, unfused_attention::check, unfused_pointwise::check];
/// A graph that saves more is worth making by itself, and the next recording then shows what limits the step.
const MAX_GRAPH_PERCENT: f64 = 30.0;
/// The faster kernels must save this share of the step beyond the graph, and no less than the graph itself does.
const MIN_PERCENT_BEYOND_GRAPH: f64 = 15.0;

/// The change to the kernels that saves most together with a CUDA graph. `is_better_alone` rules changes out.
pub fn check(facts: &mut Facts, is_better_alone: impl Fn(&Proposal) -> bool) -> Option<Proposal> {
    if !facts.has_loop || !matches!(WorkerLimit::of(facts), WorkerLimit::NotSeen) {
        return None;
    }
    let graph_action = launch_bound::how_to_capture(facts)?;
    let graph_ns = facts.saving(|replay, outlook| launch_bound::capture(facts, replay, outlook)).expected_ns;
    if facts.percent(graph_ns) > MAX_GRAPH_PERCENT {
        return None;
    }
    facts.companion = Some(launch_bound::capture);
    let proposals = FOR_KERNELS.iter().filter_map(|rule| rule(facts)).filter(|proposal| !is_better_alone(proposal));
    let best = proposals.max_by(|one, other| one.saving.expected_ns.total_cmp(&other.saving.expected_ns));
    facts.companion = None;

    let Proposal { id, finding, action, saving, line } = best?;
    let beyond_graph_ns = saving.expected_ns - graph_ns;
    (facts.percent(beyond_graph_ns) >= MIN_PERCENT_BEYOND_GRAPH && beyond_graph_ns >= graph_ns).then(|| Proposal {
        id,
        finding: format!("{finding}, while launches keep the host about as busy as the GPU"),
        action: format!(
            "{action}. Launching would then limit the step, so the saving also needs fewer launches. \
             {graph_action}"
        ),
        saving: Saving::uncertain(saving.expected_ns),
        line,
    })
}
