//! What the summary screen leads with when a process died for lack of GPU memory.

use std::io;

use kerntap_analysis::advice::advice;
use kerntap_analysis::stats::{FailureCause, MemorySummary, OutOfMemory};
use kerntap_analysis::{Allocator, LayerId, Profile, Selection};

use super::{cells, memory, memory_summary};
use crate::escape::inert;
use crate::render::page::Page;
use crate::render::units::{bytes, count};

const HOLDER_ROWS: usize = 6;

/// Returns false, and writes nothing, if the process did not die in this way.
pub fn write(selection: &Selection, memory: &MemorySummary, top: Option<usize>, page: &mut Page) -> io::Result<bool> {
    let Some(death) = &memory.out_of_memory else { return Ok(false) };
    let (profile, evidence) = (selection.profile, &death.evidence);
    page.paragraph(&inert(&request(profile, memory, death)))?;
    page.line(&format!("  {}", state(memory, death)), 2)?;

    let held = if memory.allocator == Allocator::PyTorch { evidence.tensor_bytes } else { evidence.driver_bytes };
    let holders = memory::holders(profile, memory::fold(profile, &death.holders, memory.allocator), held);
    page.table(holders, top.or(Some(HOLDER_ROWS)))?;
    page.paragraph(&inert(&cause(profile, memory, death)))?;
    page.line(&format!("  {}.", inert(&remedy(selection, memory, death))), 2)?;
    Ok(true)
}

fn request(profile: &Profile, memory: &MemorySummary, death: &OutOfMemory) -> String {
    let (failure, holder) = (&death.failure, death.failure.holder);
    let mut text = "Out of memory".to_owned();
    text.extend(failure.step.map(|step| format!(" in step {step}")));
    text.extend(memory_summary::whose(profile, memory).map(|whose| format!(" ({whose})")));
    let layer = (holder.layer != LayerId::OTHER).then(|| profile.layer(holder.layer).label());
    let asker = match (layer, cells::place(profile, holder.line)) {
        (Some(layer), Some(place)) => format!("{layer} at {place}"),
        (Some(layer), None) => layer.to_owned(),
        (None, place) => place.unwrap_or_else(|| "the program".to_owned()),
    };
    text += &format!(": {asker} asked for {}", bytes(failure.requested_bytes));
    if death.attempts > 1 {
        text += &format!(", in the last of {} attempts", count(death.attempts));
    }
    text + "."
}

/// Where the memory was.
fn state(memory: &MemorySummary, death: &OutOfMemory) -> String {
    let evidence = &death.evidence;
    let parts = [
        ("tensors", evidence.tensor_bytes),
        ("cached", evidence.cached_bytes),
        (if memory.allocator == Allocator::PyTorch { "other libraries" } else { "allocations" }, evidence.driver_bytes),
        (
            if memory.is_shared_with_host { "the host and the context" } else { "context and other processes" },
            evidence.outside_bytes.unwrap_or(0),
        ),
    ];
    let parts = parts.into_iter().filter(|(_, size)| *size > 0).chain(evidence.free_bytes.map(|free| ("free", free)));
    let parts: Vec<_> = parts.map(|(name, size)| format!("{name} {}", bytes(size))).collect();
    let mut text = if parts.is_empty() {
        "The process held no memory.".to_owned()
    } else {
        format!("At that moment: {}.", parts.join(" · "))
    };
    if evidence.is_limited {
        let limit = (evidence.tensor_bytes + evidence.cached_bytes).saturating_add(death.failure.requested_bytes);
        text += &format!(
            " The GPU had enough free memory, so the process is limited to less than {} \
             (set_per_process_memory_fraction).",
            bytes(limit)
        );
    }
    text
}

fn cause(profile: &Profile, memory: &MemorySummary, death: &OutOfMemory) -> String {
    let evidence = &death.evidence;
    let Some(cause) = death.failure.cause else {
        return "The cause is not known: nothing that was recorded accounts for most of the memory.".to_owned();
    };
    let (cached, outside) = (bytes(evidence.cached_bytes), bytes(evidence.outside_bytes.unwrap_or(0)));
    let why = match cause {
        FailureCause::Leak => format!("a leak: {}", leak(profile, memory, evidence.leaked_bytes)),
        FailureCause::Fragmentation => {
            format!("fragmentation: {cached} of PyTorch's cache was free, but in blocks that were too small")
        }
        FailureCause::RequestTooLarge => {
            format!("this single request, which is larger than the GPU's {}", bytes(memory.device_bytes.unwrap_or(0)))
        }
        FailureCause::OtherProcesses if memory.is_shared_with_host => {
            format!("the rest of the system, which shares the GPU's memory and held {outside}")
        }
        FailureCause::OtherProcesses => {
            format!("other processes, which together with the CUDA contexts held {outside}")
        }
        FailureCause::OtherLibraries => {
            format!("other libraries, which held {} outside PyTorch's allocator", bytes(evidence.driver_bytes))
        }
        FailureCause::PyTorchCache => format!("PyTorch's cache, which kept {cached} that another library needed"),
        FailureCause::Model if evidence.model_bytes == 0 => "the model, which does not fit".to_owned(),
        FailureCause::Model => {
            format!("the model: its parameters, gradients and optimizer state held {}", bytes(evidence.model_bytes))
        }
        FailureCause::Batch => format!(
            "the batch: its activations needed at least {}",
            bytes(evidence.activation_bytes.saturating_add(death.failure.requested_bytes))
        ),
        FailureCause::ProcessLimit => "the process's memory limit".to_owned(),
    };
    format!("The cause is {why}.")
}

fn leak(profile: &Profile, memory: &MemorySummary, leaked_bytes: u64) -> String {
    let largest = memory.leaks.first().map(|leak| leak.holder);
    let place = largest.and_then(|holder| cells::place(profile, holder.line)).map(|place| format!(" at {place}"));
    let size = largest.and_then(|holder| holder.block_bytes).map(|size| format!(" in blocks of {} bytes", count(size)));
    let source = place.or(size).unwrap_or_default();
    let source = if memory.leaks.len() > 1 && !source.is_empty() { format!(", mostly{source},") } else { source };
    match memory.growth_bytes {
        Some(growth) => format!("memory grew{source} by {} per step, to {}", bytes(growth), bytes(leaked_bytes)),
        None => format!("memory grew steadily{source} to {}", bytes(leaked_bytes)),
    }
}

fn remedy(selection: &Selection, memory: &MemorySummary, death: &OutOfMemory) -> String {
    let remedy = match death.failure.cause {
        Some(FailureCause::Leak) => match advice(selection).into_iter().find(|advice| !advice.saves_time()) {
            Some(advice) => return advice.action,
            None => "Release what is allocated there",
        },
        Some(FailureCause::Fragmentation) => "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
        Some(FailureCause::RequestTooLarge) => {
            "Check the sizes of its inputs, for example for an unintended broadcast, or do the work in chunks"
        }
        Some(FailureCause::OtherProcesses) if memory.is_shared_with_host => {
            "Free host memory: close other programs, or use fewer data loader workers"
        }
        Some(FailureCause::OtherProcesses) => {
            "Stop them (nvidia-smi lists them), or choose a free GPU with CUDA_VISIBLE_DEVICES"
        }
        Some(FailureCause::OtherLibraries) => {
            "Limit their pools: XLA_PYTHON_CLIENT_PREALLOCATE=false for JAX, TF_FORCE_GPU_ALLOW_GROWTH=true for \
             TensorFlow, or free_all_blocks() for CuPy"
        }
        Some(FailureCause::PyTorchCache) => "Call torch.cuda.empty_cache() before that library allocates",
        Some(FailureCause::Model) => {
            "Keep the weights in bf16 or quantize them, use an optimizer with less state, or shard the model (FSDP)"
        }
        Some(FailureCause::Batch) => {
            "Use a smaller batch or shorter sequences. In training, accumulate gradients, checkpoint activations or use \
             autocast; otherwise run under torch.no_grad()"
        }
        Some(FailureCause::ProcessLimit) => "Raise the fraction, or free the largest allocations sooner",
        None => "Free the largest allocations sooner, or make them smaller",
    };
    remedy.to_owned()
}
