//! The summary's lines about GPU memory, and its `memory` in JSON.

use std::io;

use kerntap_analysis::stats::{self, FailureCause, FailureStats, MemorySummary};
use kerntap_analysis::{Allocator, Profile, Selection};
use serde_json::{Value, json};

use super::cells;
use crate::escape::inert;
use crate::render::page::Page;
use crate::render::units::{bytes, counted};

/// The parts are shown as the sum that `nvidia-smi` gives only if they come this close to it. A reading can miss a
/// brief peak.
const MAX_UNEXPLAINED_SHARE: f64 = 0.05;

pub fn allocator_name(allocator: Allocator) -> &'static str {
    match allocator {
        Allocator::PyTorch => "pytorch",
        Allocator::Driver => "driver",
    }
}

/// Of the GPU that ran out of memory, or else the fullest. The failures are those of all selected GPUs.
pub fn json(selection: &Selection) -> Option<Value> {
    let (memory, gpus) = (stats::memory_summary(selection)?, stats::memory_by_gpu(selection));
    let mut failures: Vec<_> = gpus.iter().flat_map(|gpu| &gpu.failures).collect();
    failures.sort_by_key(|failure| failure.time);
    let failures: Vec<_> = failures.into_iter().map(|failure| failure_json(selection.profile, failure)).collect();
    Some(json!({
        "rank": memory.process.rank, "pid": memory.process.pid, "device": memory.device,
        "allocator": allocator_name(memory.allocator), "peak_bytes": memory.peak_bytes,
        "reserved_bytes": memory.reserved_bytes, "other_bytes": memory.other_bytes,
        "context_bytes": memory.context_bytes, "other_process_bytes": memory.other_process_bytes,
        "used_bytes": memory.used_bytes, "device_bytes": memory.device_bytes,
        "shared_with_host": memory.is_shared_with_host, "growth_bytes": memory.growth_bytes,
        "leaked_bytes": (memory.growth_bytes.is_some() || !memory.leaks.is_empty()).then(|| memory.leaked_bytes()),
        "failure_count": gpus.iter().map(|gpu| gpu.failure_count).fold(0, u64::saturating_add), "failures": failures,
    }))
}

fn failure_json(profile: &Profile, failure: &FailureStats) -> Value {
    let holder = failure.holder;
    json!({
        "rank": failure.process.rank, "pid": failure.process.pid, "device": failure.device, "time_ns": failure.time,
        "requested_bytes": failure.requested_bytes, "step": failure.step,
        "model": cells::model(profile, holder.layer), "layer": cells::layer(profile, holder.layer),
        "file": cells::file(profile, holder.line), "line": cells::line(profile, holder.line),
        "allocator": allocator_name(holder.allocator), "fatal": failure.is_fatal,
        "cause": failure.cause.map(FailureCause::as_str),
    })
}

/// `rank 3 on GPU 0`, if the recording has memory records of more than one process or GPU.
pub fn whose(profile: &Profile, memory: &MemorySummary) -> Option<String> {
    let gpus: usize = profile.processes.iter().map(|process| process.memory.len()).sum();
    (gpus > 1).then(|| format!("{} on GPU {}", memory.process.label(), memory.device))
}

pub fn lines(selection: &Selection, memory: &MemorySummary, page: &mut Page) -> io::Result<()> {
    let mut line = format!("Memory peak {}", bytes(memory.peak_bytes));
    line.extend(memory.device_bytes.map(|capacity| format!(" of {}", bytes(capacity))));
    if memory.is_shared_with_host {
        line += " (shared with the host)";
    }
    match memory.growth_bytes {
        Some(0) => line += ", not growing",
        Some(growth) => line += &format!(", growing by {} per step", bytes(growth)),
        None if memory.leaks.is_empty() => {}
        None => line += &format!(", after growing steadily by {}", bytes(memory.leaked_bytes())),
    }
    line.extend(whose(selection.profile, memory).map(|whose| format!(" · {whose}")));
    page.line(&line, 2)?;
    for remark in [breakdown(memory), caught_failures(selection)].into_iter().flatten() {
        page.line(&format!("  {remark}"), 2)?;
    }
    Ok(())
}

/// Why `nvidia-smi` shows more than the peak. `None` if nothing else is known.
fn breakdown(memory: &MemorySummary) -> Option<String> {
    let parts = [
        (if memory.allocator == Allocator::PyTorch { "tensors" } else { "allocations" }, Some(memory.peak_bytes)),
        ("cached", memory.reserved_bytes.map(|reserved| reserved.saturating_sub(memory.peak_bytes))),
        ("other libraries", Some(memory.other_bytes)),
        (if memory.process.is_attached { "context and earlier allocations" } else { "context" }, memory.context_bytes),
        ("other processes", memory.other_process_bytes),
    ];
    let known: Vec<_> =
        parts.into_iter().filter_map(|(name, size)| Some((name, size.filter(|size| *size > 0)?))).collect();
    let sum: u64 = known.iter().map(|(_, size)| size).sum();
    let mut shown: Vec<_> = known.iter().map(|(name, size)| format!("{name} {}", bytes(*size))).collect();
    let used = match memory.used_bytes {
        Some(used) if memory.context_bytes.is_none() && used > sum => {
            let rest = if memory.other_process_bytes.is_some() { "unexplained" } else { "context and other processes" };
            shown.push(format!("{rest} {}", bytes(used - sum)));
            Some(used)
        }
        used => used.filter(|used| used.abs_diff(sum) as f64 <= MAX_UNEXPLAINED_SHARE * sum as f64),
    };
    let lead = used.map_or("Held".to_owned(), |used| format!("nvidia-smi shows {}", bytes(used)));
    (shown.len() > 1).then(|| format!("{lead}: {}", shown.join(" · ")))
}

/// Of all selected GPUs.
fn caught_failures(selection: &Selection) -> Option<String> {
    let gpus = stats::memory_by_gpu(selection);
    let count = gpus.iter().map(MemorySummary::caught_failures).fold(0, u64::saturating_add);
    let caught = gpus.iter().flat_map(|gpu| gpu.failures.iter().take(gpu.caught_failures() as usize));
    let first = caught.filter(|failure| !failure.is_fatal).min_by_key(|failure| failure.time)?;
    let place = cells::place(selection.profile, first.holder.line).map(|place| format!(" at {}", inert(&place)));
    Some(format!(
        "The program caught {}; {} asked for {}{}.",
        counted(count, "failed allocation", "failed allocations"),
        if count == 1 { "it" } else { "the first" },
        bytes(first.requested_bytes),
        place.unwrap_or_default()
    ))
}
