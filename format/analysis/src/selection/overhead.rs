//! An estimate of what kerntap adds to a step.

use kerntap_trace::ApiClass;

use super::{Part, Selection, Split};
use crate::Process;
use crate::loop_map::LoopMap;
use crate::profile::timeline::Call;

/// What kerntap costs, from docs/performance.md: on the host for a recorded call, and on the GPU for a kernel and for a
/// graph's node.
const CALL_COST_NS: u64 = 3500;
const KERNEL_COST_NS: u64 = 100;
const GRAPH_NODE_COST_NS: u64 = 1200;
const SAMPLED_LAUNCH_COST_NS: u64 = 800;
const SAMPLED_WORK_PER_COST: u64 = 400;
/// Work that starts this soon after its launch had no queue before it.
const AWAITED_WITHIN_NS: u64 = 20_000;
/// A call that takes longer may be waiting for the GPU, as in a copy or a launch into a full queue.
const MAX_UNBLOCKED_CALL_NS: u64 = 50_000;
/// A longer time between two calls may hide a wait that no recorded call shows.
const MAX_UNBLOCKED_SILENCE_NS: u64 = 1_000_000;
/// The estimate is rough, so the first operations of a long run stand for the rest.
const MAX_OPS: usize = 1 << 20;

pub fn overhead_ns(steady: &Selection, steps: u64, split: Split) -> u64 {
    let (mut on_host, mut on_gpu) = (0.0, 0.0);
    for part in &steady.parts {
        let ops: f64 = part.tallies().iter().map(|tally| tally.count as f64).sum();
        let ((host_ns, gpu_ns), scale) = (host_and_gpu_cost(part), (ops / MAX_OPS as f64).max(1.0));
        (on_host, on_gpu) = (on_host + scale * host_ns as f64, on_gpu + scale * gpu_ns as f64);
    }
    (on_host as u64 / steps).min(split.idle_ns) + (on_gpu as u64 / steps).min(split.wall_ns / 2)
}

fn host_and_gpu_cost(part @ Part { process, .. }: &Part) -> (u64, u64) {
    let (mut on_host, mut on_gpu) = (0, 0);
    // What the host has lost since it last waited for the GPU. It delays the step once the GPU waits for the host.
    let mut behind_ns = 0;
    let (mut last_call, mut newest_call) = (None, 0);
    let mut busy_until = LoopMap::<_, u64>::default();
    for (op, call) in part.ops().take(MAX_OPS).filter_map(|op| Some((op, process.call(op)?))) {
        // The nodes of a graph share one launch.
        let is_new_call = last_call.replace(op.call) != Some(op.call);
        let span = process.call_span(call);
        let busy_until = busy_until.or_default(process.work(op).device());
        let was_idle = op.start >= *busy_until;
        *busy_until = process.span(op).map_or(0, |span| span.end).max(*busy_until);
        if op.call as usize > newest_call {
            if behind_ns > 0 && may_have_waited(process, &process.calls[newest_call..=op.call as usize]) {
                behind_ns = 0;
            }
            newest_call = op.call as usize;
        }
        if process.sampled_thread(op).is_some() {
            behind_ns += if is_new_call { SAMPLED_LAUNCH_COST_NS } else { 0 };
            on_gpu += process.span(op).map_or(0, |span| span.duration() / SAMPLED_WORK_PER_COST);
        } else if process.caller(call).class == Some(ApiClass::GraphLaunch) {
            on_gpu += if process.work(op).estimated { 0 } else { GRAPH_NODE_COST_NS };
            continue;
        } else {
            behind_ns += span.map_or(0, |call| CALL_COST_NS.min(call.duration()));
            on_gpu += KERNEL_COST_NS;
        }
        // A blocking copy always starts before its call ends, however long it was queued.
        let submitted = span.map(|call| call.end.min(call.start + MAX_UNBLOCKED_CALL_NS));
        if was_idle && submitted.is_some_and(|submitted| op.start < submitted + AWAITED_WITHIN_NS) {
            on_host += std::mem::take(&mut behind_ns);
        }
    }
    (on_host, on_gpu)
}

/// Whether the host may have waited for the GPU between the start of the first call and that of the last.
fn may_have_waited(process: &Process, calls: &[Call]) -> bool {
    calls.iter().zip(&calls[1..]).any(|(call, next)| {
        process.caller(call).class == Some(ApiClass::Sync)
            || process.call_span(call).is_some_and(|span| span.duration() > MAX_UNBLOCKED_CALL_NS)
            || next.start.saturating_sub(call.start) > MAX_UNBLOCKED_SILENCE_NS
    })
}
