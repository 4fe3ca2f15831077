//! Many collectives that are too small to fill a link, so that each costs its latency.

use super::exposed_communication::exposed_transfer;
use super::{Facts, Framework, GpuOp, Proposal, Saving};

/// A collective of this size takes about as long as an empty one, on NVLink and on InfiniBand.
const MAX_BYTES: u64 = 256 << 10;
const MIN_CALLS: f64 = 16.0;
const MIN_PERCENT: f64 = 5.0;
/// The merged collectives still take some time.
const SAVED: f64 = 0.75;

pub fn check(facts: &Facts) -> Option<Proposal> {
    let process = facts.part.process;
    // Inside a forward pass, as in tensor parallelism, the next layer needs each result, so they cannot be merged.
    let can_merge = |op: &GpuOp| {
        let layer = facts.profile.layer(op.work.launched_by);
        let is_small = process.collective(op.work).and_then(|call| call.bytes).is_some_and(|bytes| bytes <= MAX_BYTES);
        is_small && layer.model.is_none()
    };
    let (calls, exposed) = (facts.gpu_cost(can_merge).count, exposed_transfer(facts, can_merge));
    if calls < MIN_CALLS || facts.percent(exposed.ns) < MIN_PERCENT {
        return None;
    }
    let action = match facts.framework {
        Framework::PyTorch => {
            "Concatenate the tensors and send them in one call, as DistributedDataParallel does with gradients"
        }
        _ => "Send them in one buffer, or put the calls between ncclGroupStart and ncclGroupEnd",
    };
    Some(Proposal {
        id: "small-collectives",
        finding: format!("{calls:.0} collectives of at most {} KiB take {}", MAX_BYTES >> 10, facts.share(exposed.ns)),
        action: action.into(),
        saving: Saving::uncertain(SAVED * exposed.ns),
        line: exposed.line,
    })
}
