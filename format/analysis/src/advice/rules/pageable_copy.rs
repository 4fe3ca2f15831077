//! Copies go through the driver's staging buffer, and hold up the host.

use super::{Activity, Driver, Facts, Framework, GpuOp, HostCall, Proposal, WaitCause};
use crate::{CopyDirection, GpuOpKind};

/// A smaller copy takes as long from pinned memory. If it blocks, that is the matter of `sync-in-step`.
pub const MIN_BYTES: u64 = 256 << 10;

pub fn check(facts: &Facts) -> Option<Proposal> {
    let direction = |op: &GpuOp| match op.work.job {
        GpuOpKind::Copy {
            direction: direction @ (CopyDirection::HostToDevice | CopyDirection::DeviceToHost),
            bytes,
            ..
        } => Some(direction).filter(|_| op.work.job.is_pageable() && bytes >= MIN_BYTES),
        _ => None,
    };
    let is_upload = |op: &GpuOp| direction(op) == Some(CopyDirection::HostToDevice);
    let cost = Some(facts.gpu_cost(|op| direction(op).is_some())).filter(|cost| cost.ns > 0.0)?;
    let uploads = facts.gpu_cost(is_upload);
    // A batch that the launching thread makes anew has to be pinned anew, which is the staging copy by another name.
    let is_made_anew = |call: &HostCall| {
        call.before.of(Activity::OwnCode) > 0.0
            || call.before.of(Activity::DataLoader) > 0.0 && !facts.has_function(call.before.stack, &["_try_get_data"])
    };
    let prepared = facts.silence_cost(|call| if is_made_anew(call) { call.before.total_ns() } else { 0.0 });
    let pins_each_step = prepared.ns > uploads.ns / 2.0;
    // The trace does not name the link. These are the rates, in bytes per ns, of the PCIe generation that the GPU has
    // (5, 4 and 3), and of a slot that is one generation older or has half the lanes.
    let rates = match facts.device.and_then(|device| device.capability) {
        Some((9.., _)) => (50.0, 24.0),
        Some((8, _)) => (24.0, 12.0),
        _ => (12.0, 6.0),
    };
    // Uploads with no kernel between them are one batch, as an input and its labels are, and the fix covers them all.
    let has_kernel = |call: &HostCall| facts.timeline.ops_of(call).iter().any(|op| op.work.kernel().is_some());
    let mut is_in_large_batch = Vec::with_capacity(facts.timeline.calls.len());
    for calls in facts.timeline.calls.chunk_by(|_, next| !has_kernel(next)) {
        let is_large = calls.iter().flat_map(|call| facts.timeline.ops_of(call)).any(is_upload);
        is_in_large_batch.extend(calls.iter().map(|_| is_large));
    }
    let saving = facts.saving(|replay, outlook| {
        let pinned_ns = |op: &GpuOp| op.work.job.bytes().unwrap_or(0) as f64 / outlook.pick(rates.0, rates.1);
        replay.shorten_ops(|_, op| direction(op).map_or(0.0, |_| (1.0 - pinned_ns(op) / op.duration_ns()).max(0.0)));
        replay.edit_calls(|index, call, times| {
            if facts.wait_causes[index] == Some(WaitCause::Upload) && is_in_large_batch[index] {
                times.waits = outlook.pick(false, true);
            }
            if pins_each_step {
                let staged = facts.timeline.ops_of(call).iter().filter(|op| is_upload(op));
                times.before_ns += outlook.pick(0.5, 1.0) * staged.map(GpuOp::duration_ns).sum::<f64>();
            }
        });
    });
    let mostly_uploads = uploads.ns >= cost.ns / 2.0;
    let action = match (facts.framework, facts.driver) {
        (Framework::PyTorch, _) if !mostly_uploads => {
            "Create one buffer with pin_memory=True, and fill it with buffer.copy_(result), which waits for the copy"
        }
        (_, Some(Driver::Lightning)) => "Pass pin_memory=True to the DataLoader",
        (_, Some(Driver::Trainer)) => "Set dataloader_pin_memory=True in TrainingArguments",
        (Framework::PyTorch, _) => {
            "Pin the batches (the DataLoader's pin_memory=True, or .pin_memory() once), and upload them with non_blocking=True"
        }
        (Framework::Jax | Framework::TensorFlow, _) => "Keep the data on the GPU, or prefetch the next batch to it",
        (Framework::OnnxRuntime, _) => "Keep inputs and outputs on the GPU or in pinned memory, through io_binding()",
        (Framework::CuPy, _) => "Keep the host arrays in cupyx.empty_pinned(), and copy with .set() and .get(out=...)",
        (Framework::Numba, _) => "Keep the host arrays in cuda.pinned_array(), and the device arrays between launches",
        (Framework::TensorRt | Framework::Cuda, _) => {
            "Allocate the host buffers with cudaMallocHost, and synchronize before the host reads or refills one"
        }
    };
    let what = if mostly_uploads && uploads.ns < 0.8 * cost.ns {
        "from and to"
    } else if mostly_uploads {
        "from"
    } else {
        "to"
    };
    // On a Jetson the GPU shares the host's memory, and there is no link to go by.
    let is_discrete = facts.device.is_some_and(|device| !crate::ops::is_integrated(device));
    let can_pin = !matches!(facts.framework, Framework::Jax | Framework::TensorFlow | Framework::OnnxRuntime);
    Some(Proposal {
        id: "pageable-copy",
        finding: format!("copies {what} pageable memory take {}", facts.share(cost.ns)),
        action: action.into(),
        saving: saving.certain_if(is_discrete && can_pin),
        line: cost.line,
    })
}
