//! Why the host waits for the GPU, going by the call, the copy before it, the kernels around it and the stack.

use kerntap_trace::ApiClass;

use super::kernel_kind::KernelKind;
use super::timeline::{CallKind, HostCall, Timeline};
use crate::python_file::has;
use crate::{CopyDirection, GpuOpKind, LayerId, Profile};

/// The largest scalar is a complex number of two doubles.
const MAX_SCALAR_BYTES: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WaitCause {
    /// A copy to the GPU that returns only when it is done.
    Upload,
    /// A scalar read after the loss or the update. Nothing in the step can depend on it.
    LoggedValue,
    /// A scalar read anywhere else, which the program may need in order to go on.
    Value,
    /// A scalar read inside a module's forward pass.
    ValueInModel,
    /// `torch.distributions` checks its arguments, unless that is switched off.
    ArgumentCheck,
    /// `nonzero`, a boolean mask or the like.
    ResultSize,
    GradScaler,
    Download,
    /// A synchronization that belongs to no copy.
    Explicit,
    /// PyTorch's distributed wrappers wait for their own events.
    Internal,
}

/// For each call of the timeline. A copy and the synchronization that completes it have the same cause.
pub fn wait_causes(profile: &Profile, timeline: &Timeline) -> Vec<Option<WaitCause>> {
    let calls = &timeline.calls;
    let transfer = |call: &HostCall| {
        timeline.ops_of(call).iter().find_map(|op| match op.work.job {
            GpuOpKind::Copy {
                direction: to @ (CopyDirection::HostToDevice | CopyDirection::DeviceToHost),
                bytes,
                ..
            } => Some((to, bytes)),
            _ => None,
        })
    };
    let is_inside = |call: &HostCall, package: &str| {
        let mut frames = call.caller.stack.into_iter().flat_map(|stack| profile.frames(stack));
        frames.any(|line| has(profile.name(profile.line(line).file), package))
    };
    let ends_training = |layer, backward| backward || layer == LayerId::LOSS || layer == LayerId::OPTIMIZER;
    let is_training = timeline.ops.iter().any(|op| op.work.backward || op.work.layer == LayerId::OPTIMIZER);
    let mut causes = vec![None; calls.len()];
    let mut is_after_loss = false;
    for (index, call) in calls.iter().enumerate() {
        let kernels = timeline.ops_of(call).iter().filter(|op| op.work.kernel().is_some());
        if let Some(op) = kernels.rev().find(|op| op.work.launched_by != LayerId::OTHER || op.work.backward) {
            is_after_loss = is_training && ends_training(op.work.launched_by, op.work.backward);
        }
        match call.kind {
            CallKind::Plain => continue,
            CallKind::UnseenWait => {
                causes[index] = Some(WaitCause::Value);
                continue;
            }
            CallKind::Blocking => {}
        }
        let is_completed = |copy: &usize| {
            call.caller.class == Some(ApiClass::Sync)
                && !["Device", "Ctx"].iter().any(|scope| profile.name(call.caller.name).contains(scope))
                && calls[*copy].caller.stack == call.caller.stack
                && calls[*copy].caller.class == Some(ApiClass::Copy)
        };
        let copy = index.checked_sub(1).filter(is_completed).unwrap_or(index);
        let neighbours = calls[copy.saturating_sub(2)..(index + 3).min(calls.len())].iter();
        let mut neighbours = neighbours.filter(|other| other.caller.stack == call.caller.stack);
        let is_in_model = profile.layer(call.caller.layer).model.as_deref().is_some_and(|model| model != "NVTX");
        let cause = match transfer(&calls[copy]) {
            _ if is_inside(call, "/grad_scaler.py") => WaitCause::GradScaler,
            _ if checks_arguments(profile, call) => WaitCause::ArgumentCheck,
            Some((CopyDirection::HostToDevice, _)) => WaitCause::Upload,
            Some((_, bytes)) if bytes > MAX_SCALAR_BYTES => WaitCause::Download,
            Some(_) if neighbours.any(|other| selects(timeline, other)) => WaitCause::ResultSize,
            Some(_) if is_after_loss && !call.caller.backward && call.caller.layer == LayerId::OTHER => {
                WaitCause::LoggedValue
            }
            Some(_) if is_in_model && !is_after_loss => WaitCause::ValueInModel,
            Some(_) => WaitCause::Value,
            None if is_in_model
                && (is_inside(call, "/torch/nn/parallel/") || is_inside(call, "/torch/distributed/")) =>
            {
                WaitCause::Internal
            }
            None => WaitCause::Explicit,
        };
        causes[copy..=index].fill(Some(cause));
    }
    causes
}

fn checks_arguments(profile: &Profile, call: &HostCall) -> bool {
    let innermost = call.caller.stack.map(|stack| profile.line(profile.stack(stack).line));
    innermost.is_some_and(|line| has(profile.name(line.file), "/torch/distributions/distribution.py"))
}

fn selects(timeline: &Timeline, call: &HostCall) -> bool {
    timeline.ops_of(call).iter().any(|op| op.kind == KernelKind::Selection)
}
