//! The GPU waits for its input.

use super::{Activity, Driver, Facts, Framework, HostCall, Proposal};
use crate::advice::loader_workers::time_on_workers;
use crate::{CopyDirection, GpuOpKind};

/// A batch from a worker has to be received and mapped from shared memory: a fixed cost, and a rate in bytes per ns.
const HANDOVER_NS: f64 = 1e6;
const HANDOVER_RATE: f64 = 2.0;
/// If workers already hide all but this share of a step, more of them may only compete for the cores.
const MIN_PERCENT_WITH_WORKERS: f64 = 30.0;

pub fn check(facts: &Facts) -> Option<Proposal> {
    let loading = |call: &HostCall| call.before.of(Activity::DataLoader);
    let cost = Some(facts.silence_cost(loading)).filter(|cost| cost.ns > 0.0)?;
    let has_workers = facts.silence_cost(|call| time_on_workers(facts, call)).ns > cost.ns / 2.0;
    let uploads = facts.timeline.ops.iter().map(|op| match op.work.job {
        GpuOpKind::Copy { direction: CopyDirection::HostToDevice, bytes, .. } => bytes as f64,
        _ => 0.0,
    });
    let handover_ns = HANDOVER_NS + uploads.sum::<f64>() / facts.steps / HANDOVER_RATE;
    // The trace shows neither the number of workers nor that of free cores, so the worst case only halves the wait.
    let worst = if has_workers { 0.5 } else { 0.6 - handover_ns / cost.ns };
    let saving = facts.saving(|replay, outlook| {
        let expected = if has_workers { 1.0 - handover_ns / cost.ns } else { 1.0 - HANDOVER_NS / cost.ns };
        replay.shorten_activity(Activity::DataLoader, outlook.pick(expected, worst.min(expected)).max(0.0));
    });
    if has_workers && facts.percent(saving.expected_ns) < MIN_PERCENT_WITH_WORKERS / 2.0 {
        return None;
    }
    let in_dataloader =
        |call: &HostCall| loading(call) > 0.0 && facts.has_file(call.before.stack, &["/torch/utils/data/"]);
    let is_dataloader = facts.timeline.calls.iter().any(in_dataloader);
    let action = match (facts.driver, has_workers) {
        (Some(Driver::Trainer), _) => {
            "Raise dataloader_num_workers in TrainingArguments, and set dataloader_persistent_workers=True"
        }
        _ if !is_dataloader && facts.framework == Framework::PyTorch && !facts.memory_room.for_larger_batch => {
            "Prepare batches ahead of the step, in a DataLoader with num_workers=4 or more"
        }
        _ if !is_dataloader && facts.framework == Framework::PyTorch => {
            "Prepare batches ahead of the step, in a DataLoader with num_workers=4 or more, or keep the data on the GPU"
        }
        _ if !is_dataloader => "Prepare batches ahead of the step, in other processes or threads",
        (_, true) => "Raise the DataLoader's num_workers, with persistent_workers=True and pin_memory=True",
        (_, false) => "Give the DataLoader num_workers=4 or more, with persistent_workers=True and pin_memory=True",
    };
    let who = if has_workers {
        "waiting for the data loader's workers"
    } else if is_dataloader {
        "loading data in the main process"
    } else {
        "loading data"
    };
    Some(Proposal {
        id: "data-loader",
        finding: format!("{who} takes {}", facts.share(cost.ns)),
        action: action.into(),
        saving: saving.certain_if(!has_workers || facts.percent(saving.expected_ns) >= MIN_PERCENT_WITH_WORKERS),
        line: cost.line,
    })
}
