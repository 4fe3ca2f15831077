//! The optimizer goes over the parameters once for each of its operations.

use foldhash::{HashMap, HashSet};

use super::{Activity, Driver, Facts, GpuOp, KernelKind, Proposal};
use crate::LayerId;
use crate::kernel::Role;

/// With fewer kinds of kernel, as in plain SGD, there is little to fuse.
const MIN_KERNEL_KINDS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Optimizer {
    Adam,
    Sgd,
    /// One without a fused kernel for CUDA, or one that the trace does not name.
    Other,
}

pub fn check(facts: &Facts) -> Option<Proposal> {
    let is_its = |op: &GpuOp| op.work.layer == LayerId::OPTIMIZER && op.class.is_some();
    let ops = || facts.timeline.ops.iter().filter(|op| is_its(op));
    let kinds: HashSet<_> = ops().filter_map(|op| op.work.kernel()).collect();
    let is_fused = ops().any(|op| op.role() == Some(Role::FusedOptimizer) || op.kind == KernelKind::Compiled);
    if kinds.len() < MIN_KERNEL_KINDS || is_fused {
        return None;
    }
    let optimizer = identify(facts);
    // A fused Adam moves about a third of the bytes, and a fused SGD about half.
    let (expected, worst) = if optimizer == Optimizer::Adam { (0.6, 0.45) } else { (0.4, 0.2) };
    let calls = &facts.timeline.calls;
    let saving = facts.saving(|replay, outlook| {
        let is_elementwise = |op: &GpuOp| is_its(op) && op.role() == Some(Role::Other);
        replay.shorten_ops(|_, op| if is_elementwise(op) { outlook.pick(expected, worst) } else { 0.0 });
        // The time before the first launch goes to collecting the parameters, which a fused optimizer does too.
        replay.edit_calls(|index, call, times| {
            let launches = |index: usize| matches!(facts.timeline.ops_of(&calls[index]), [op] if is_elementwise(op));
            if index > 0 && launches(index) && launches(index - 1) {
                let share = outlook.pick(0.8, 0.5);
                times.before_ns -= share * call.before.of(Activity::Dispatch);
                times.own_ns -= share * call.own_ns;
            }
        });
    });
    let action = match (optimizer, facts.driver) {
        (Optimizer::Adam, Some(Driver::Trainer)) => "Set optim=\"adamw_torch_fused\" in TrainingArguments",
        (Optimizer::Adam | Optimizer::Sgd, _) => "Pass fused=True to the optimizer",
        (Optimizer::Other, _) => {
            "Wrap the optimizer's step in torch.compile, or switch to an optimizer with a fused kernel"
        }
    };
    let cost = facts.gpu_cost(is_its);
    Some(Proposal {
        id: "unfused-optimizer",
        finding: format!("the optimizer launches {:.0} kernels where a few would do", cost.count),
        action: action.into(),
        saving: saving.certain_if(optimizer != Optimizer::Other),
        line: cost.line,
    })
}

/// By the file that launches its kernels, or in torch.profiler's files by the range around them.
fn identify(facts: &Facts) -> Optimizer {
    let calls = facts.timeline.calls.iter().filter(|call| call.caller.layer == LayerId::OPTIMIZER);
    let mut launches: HashMap<_, usize> = HashMap::default();
    for call in calls {
        *launches.entry(call.caller.stack).or_default() += call.ops.len();
    }
    let all: usize = launches.values().sum();
    let labels = &facts.part.process.ranges.labels;
    let is_among = |files: &[&str], classes: &[&str]| {
        let mut named =
            labels.iter().filter_map(|label| facts.profile.name(label.name).strip_prefix("Optimizer.step#"));
        // zero_grad() and an average of the weights launch from other files of torch.optim.
        let own = launches.iter().filter(|(stack, _)| facts.has_file(**stack, files)).map(|(_, count)| count);
        4 * own.sum::<usize>() > 3 * all || named.any(|name| classes.contains(&name.trim_end_matches(".step")))
    };
    if is_among(&["/torch/optim/adam.py", "/torch/optim/adamw.py"], &["Adam", "AdamW"]) {
        Optimizer::Adam
    } else if is_among(&["/torch/optim/sgd.py"], &["SGD"]) {
        Optimizer::Sgd
    } else {
        Optimizer::Other
    }
}
