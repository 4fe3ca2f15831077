//! Gradients are reduced in 32 bits, and nothing hides the time that this takes.

use super::exposed_communication::exposed_transfer;
use super::{Facts, Framework, GpuOp, Proposal, Saving};
use crate::profile::collectives::CollectiveOp::{self, AllReduce, ReduceScatter};

/// The time of a smaller collective hardly depends on its size.
const MIN_BYTES: u64 = 1 << 20;
const MIN_PERCENT: f64 = 10.0;

pub fn check(facts: &Facts) -> Option<Proposal> {
    // NCCL has the type in the name of the kernel: `f32`, and `float` in older releases.
    let reduces = |op: &GpuOp, wanted: CollectiveOp| {
        let call = facts.part.process.collective(op.work).filter(|call| call.op == Some(wanted));
        op.work.backward
            && call.is_some_and(|call| call.bytes >= Some(MIN_BYTES))
            && facts.kernel_name(op).split(['_', '(']).any(|word| matches!(word, "f32" | "float"))
    };
    let [whole, sharded] = [AllReduce, ReduceScatter].map(|wanted| exposed_transfer(facts, |op| reduces(op, wanted)));
    let exposed_ns = whole.ns + sharded.ns;
    if facts.percent(exposed_ns) < MIN_PERCENT {
        return None;
    }
    let action = match facts.framework {
        Framework::PyTorch if sharded.ns > whole.ns => {
            "Set reduce_dtype=torch.bfloat16 in FSDP's mixed precision policy"
        }
        Framework::PyTorch => "Register DDP's bf16_compress_hook with register_comm_hook",
        _ => "Convert the gradients to bfloat16 before they are reduced",
    };
    Some(Proposal {
        id: "fp32-gradients",
        finding: format!(
            "reducing gradients in fp32 takes {}, and is not overlapped with compute",
            facts.share(exposed_ns)
        ),
        action: format!("{action}. The sums are then rounded to 16 bits, so check the loss"),
        saving: Saving::uncertain(exposed_ns / 2.0),
        line: if sharded.ns > whole.ns { sharded.line } else { whole.line },
    })
}
