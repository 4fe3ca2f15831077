//! The host waits for the GPU, and then the GPU waits for the host.

use super::pageable_copy::MIN_BYTES;
use super::{Driver, Facts, Framework, Proposal, Saving, WaitCause};
use crate::python_file::Author;

/// A program that waits less often already does what is advised.
const MIN_WAITS: f64 = 0.5;
/// Two causes are named together only if removing both saves this many times more than the best one alone.
const MIN_GAIN_OF_PAIR: f64 = 2.0;
/// Pinning a small tensor before its upload takes the host about this long.
const PINNING_NS: f64 = 30_000.0;

const CAUSES: [WaitCause; 9] = [
    WaitCause::LoggedValue,
    WaitCause::Upload,
    WaitCause::GradScaler,
    WaitCause::Explicit,
    WaitCause::Download,
    WaitCause::Value,
    WaitCause::ValueInModel,
    WaitCause::ArgumentCheck,
    WaitCause::ResultSize,
];

pub fn check(facts: &Facts) -> Option<Proposal> {
    let is_frequent = |wanted: &WaitCause| facts.wait_count(|cause| cause == *wanted) >= MIN_WAITS;
    let frequent: Vec<_> =
        CAUSES.into_iter().filter(is_frequent).filter(|cause| remedy(facts, *cause).is_some()).collect();
    let mut alone: Vec<_> = frequent.iter().map(|cause| (*cause, saving_without(facts, &[*cause]))).collect();
    alone.sort_by(|(_, a), (_, b)| (b.expected_ns + b.worst_ns).total_cmp(&(a.expected_ns + a.worst_ns)));
    let &(first, mut saving) = alone.first()?;
    let mut causes = vec![first];
    // Removing one wait gains nothing if the host then stops at the next, so the best pair is tried too.
    let pairs = frequent.iter().enumerate().flat_map(|(index, a)| frequent[..index].iter().map(move |b| [*b, *a]));
    let pairs = pairs.map(|pair| (pair, saving_without(facts, &pair)));
    let best_pair = pairs.max_by(|(_, a), (_, b)| a.expected_ns.total_cmp(&b.expected_ns));
    if let Some((pair, both)) = best_pair.filter(|(_, both)| both.expected_ns > MIN_GAIN_OF_PAIR * saving.expected_ns) {
        (causes, saving) = (pair.to_vec(), both);
    }
    let waits = facts.timeline.calls.iter().zip(&facts.wait_causes).filter(|(_, cause)| **cause == Some(causes[0]));
    let place =
        facts.cost(waits.map(|(call, _)| (call.caller.line.filter(|_| call.own_ns > 0.0).or(call.before.line), 1.0)));
    let (names, actions): (Vec<_>, Vec<_>) = causes.iter().filter_map(|cause| remedy(facts, *cause)).unzip();
    Some(Proposal {
        id: "sync-in-step",
        finding: format!("the GPU goes idle after the host waits for {}", names.join(" and for ")),
        action: actions.join(". "),
        saving,
        line: place.line,
    })
}

fn saving_without(facts: &Facts, causes: &[WaitCause]) -> Saving {
    let calls = &facts.timeline.calls;
    // Only a wait on the user's own line, for something that the step does not need, can surely be removed.
    let is_optional = |index: usize| {
        let call = &calls[index];
        let innermost = facts.innermost(call.caller.stack);
        let is_users = innermost.is_some_and(|line| Author::of(facts.profile.name(line.file)) == Author::User);
        let is_small = facts.timeline.ops_of(call).iter().all(|op| op.work.job.bytes() < Some(MIN_BYTES));
        facts.framework == Framework::PyTorch
            && match facts.wait_causes[index] {
                Some(WaitCause::LoggedValue) => is_users,
                Some(WaitCause::Upload) => is_users && is_small,
                Some(WaitCause::GradScaler) => true,
                _ => false,
            }
    };
    facts.saving(|replay, outlook| {
        replay.edit_calls(|index, call, times| {
            let Some(cause) = facts.wait_causes[index].filter(|cause| causes.contains(cause)) else { return };
            // A large upload from pageable memory blocks in any case, and pinning it is another rule's advice.
            let is_large = facts
                .timeline
                .ops_of(call)
                .iter()
                .any(|op| op.work.job.is_pageable() && op.work.job.bytes() >= Some(MIN_BYTES));
            if outlook.pick(!is_large, is_optional(index)) {
                times.waits = false;
                if cause == WaitCause::Upload && !call.ops.is_empty() {
                    times.before_ns += outlook.pick(0.0, PINNING_NS);
                }
            }
        });
    })
}

/// The name of what waits, and what to do about it. `None` if the framework leaves the user no choice.
fn remedy(facts: &Facts, cause: WaitCause) -> Option<(&'static str, &'static str)> {
    use {Framework as F, WaitCause as W};
    Some(match (facts.framework, cause) {
        (_, W::Internal) | (F::OnnxRuntime | F::TensorFlow, _) => return None,
        _ if facts.driver == Some(Driver::LlmServer) => return None,
        (F::PyTorch, W::GradScaler) => (
            "GradScaler's check for infinities",
            "Give GradScaler an Adam, AdamW or SGD with fused=True, which makes that check on the GPU",
        ),
        (F::PyTorch, W::LoggedValue | W::Value) if facts.driver == Some(Driver::Trainer) => (
            "a read of the loss",
            "Set logging_nan_inf_filter=False in TrainingArguments, and keep logging_steps large",
        ),
        (F::PyTorch, W::LoggedValue | W::Value) if facts.driver == Some(Driver::Lightning) => {
            ("a read of a logged value", "Pass tensors to self.log without .item(), and without prog_bar=True")
        }
        (F::PyTorch, W::LoggedValue) => {
            (".item()", "Accumulate loss.detach() on the GPU, and call .item() or print only every few steps")
        }
        (F::PyTorch, W::Value | W::ValueInModel) => (
            ".item() or a condition on a tensor's value",
            "Keep the value on the GPU (torch.where instead of if), or pass in sizes that the host already knows",
        ),
        (_, W::ArgumentCheck) => (
            "the argument checks of torch.distributions",
            "Call torch.distributions.Distribution.set_default_validate_args(False)",
        ),
        (F::PyTorch, W::ResultSize) => (
            "nonzero or a boolean mask, whose result size depends on the data",
            "Use operations with a fixed output size, such as torch.where(mask, a, b), or sort once and split by \
             counts",
        ),
        (F::PyTorch, W::Upload) => (
            "a blocking copy to the GPU",
            "Upload with .pin_memory().to(device, non_blocking=True), and create constant tensors before the loop",
        ),
        (F::PyTorch, W::Download) => (
            "a copy to the host (.cpu(), .tolist())",
            "Collect results on the GPU, and copy them to the host once every few steps",
        ),
        (F::PyTorch, W::Explicit) => ("synchronize()", "Remove the call, and time steps with torch.cuda.Event"),
        (F::Jax, W::Value | W::LoggedValue) => (
            "float(), np.asarray() or block_until_ready()",
            "Keep results as JAX arrays, and fetch them with jax.device_get only every few steps",
        ),
        (F::Jax, _) => return None,
        (_, W::Upload) => {
            ("a blocking copy to the GPU", "Copy from pinned memory, asynchronously on the kernels' stream")
        }
        (_, W::Explicit) => (
            "a synchronization",
            "Synchronize only where the host needs a result, and queue the next step's work before that",
        ),
        (F::CuPy, W::ResultSize) => (
            "a boolean mask, whose result size depends on the data",
            "Use operations with a fixed output size, such as cupy.where, cupy.bincount or cupy.add.at",
        ),
        (F::CuPy, _) => (
            "float(), .get() or a condition on an array's value",
            "Keep the value on the GPU, and read it only every few steps",
        ),
        _ => ("a copy to the host", "Keep the result on the GPU, and read it only every few steps"),
    })
}
