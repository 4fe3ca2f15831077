//! An estimate of what kerntap adds to a step.

use kerntap_trace::ApiClass;

use super::{Part, Selection, Split};

/// What kerntap costs, from docs/performance.md: on the host for a recorded call, which matters only while the GPU waits
/// for the host, and on the GPU for a kernel and for a graph's node.
const CALL_COST_NS: u64 = 3500;
const KERNEL_COST_NS: u64 = 100;
const GRAPH_NODE_COST_NS: u64 = 1200;
const SAMPLED_LAUNCH_COST_NS: u64 = 800;
const SAMPLED_WORK_PER_COST: u64 = 400;
/// Work that starts this soon after its launch had no queue before it.
const AWAITED_WITHIN_NS: u64 = 20_000;

pub fn overhead_ns(steady: &Selection, steps: u64, split: Split) -> u64 {
    let (mut on_host, mut on_gpu) = (0, 0);
    for part @ Part { process, .. } in &steady.parts {
        // The nodes of a graph share one launch.
        let mut last_call = None;
        for (op, call) in part.ops().filter_map(|op| Some((op, process.call(op)?))) {
            let awaited = process.call_span(call).filter(|call| op.start < call.end + AWAITED_WITHIN_NS);
            if process.sampled_thread(op).is_some() {
                let is_new_call = last_call.replace(op.call) != Some(op.call);
                on_host += if is_new_call && awaited.is_some() { SAMPLED_LAUNCH_COST_NS } else { 0 };
                on_gpu += process.span(op).map_or(0, |span| span.duration() / SAMPLED_WORK_PER_COST);
                continue;
            }
            if process.caller(call).class == Some(ApiClass::GraphLaunch) {
                on_gpu += if process.work(op).estimated { 0 } else { GRAPH_NODE_COST_NS };
                continue;
            }
            on_host += awaited.map_or(0, |call| CALL_COST_NS.min(call.duration()));
            on_gpu += KERNEL_COST_NS;
        }
    }
    (on_host / steps).min(split.idle_ns) + (on_gpu / steps).min(split.wall_ns / 2)
}
