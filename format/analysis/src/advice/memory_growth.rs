//! Memory leaks. This advice saves no time, so it is not judged by a replay as the rules are.

use crate::stats::{Leak, MemorySummary};
use crate::units::{bytes, count};
use crate::{Allocator, LineId, Selection};

pub const ID: &str = "memory-growth";

/// A leak that needs more steps than this to fill the GPU comes after all other advice.
const MAX_URGENT_STEPS: u64 = 2_000_000;
/// One that needs more than this, such as a list of losses, is no advice at all.
const MAX_NOTABLE_STEPS: u64 = 20_000_000;
/// In a run without steps, growth is worth mentioning from this share of the peak.
const MIN_SHARE_OF_PEAK: f64 = 0.1;

pub struct Finding {
    pub finding: String,
    pub action: String,
    pub line: Option<LineId>,
    pub is_urgent: bool,
}

/// About the GPU that will be full first.
pub fn check(selection: &Selection, gpus: &[MemorySummary]) -> Option<Finding> {
    let passes = |leak: &&Leak| selection.filter.passes_layer(selection.profile, leak.holder.layer);
    let leaking = gpus.iter().filter(|gpu| gpu.leaks.iter().any(|leak| passes(&leak)));
    let gpu = leaking.min_by_key(|gpu| (gpu.out_of_memory.is_none(), gpu.steps_until_full().unwrap_or(u64::MAX)))?;
    let leaks: Vec<Leak> = gpu.leaks.iter().filter(passes).copied().collect();
    let sum = |bytes: fn(&Leak) -> Option<u64>| leaks.iter().filter_map(bytes).reduce(u64::saturating_add);
    let (step_bytes, total_bytes) = (sum(|leak| leak.step_bytes), sum(|leak| Some(leak.total_bytes))?);
    let steps_left = gpu.steps_until_full().filter(|_| gpu.out_of_memory.is_none());
    let is_negligible = match step_bytes {
        Some(step_bytes) => gpu
            .device_bytes
            .is_some_and(|capacity| steps_left.unwrap_or(capacity / step_bytes.max(1)) > MAX_NOTABLE_STEPS),
        None => (total_bytes as f64) < MIN_SHARE_OF_PEAK * gpu.peak_bytes as f64,
    };
    if is_negligible {
        return None;
    }

    let (largest, line) = (leaks[0], leaks[0].holder.line);
    let whose =
        if gpus.len() > 1 { format!(" of {} on GPU {}", gpu.process.label(), gpu.device) } else { String::new() };
    let mut finding = match step_bytes {
        Some(step_bytes) => format!("GPU memory{whose} grows by {} per step", bytes(step_bytes)),
        None => format!("GPU memory{whose} grew steadily, by {} in all", bytes(total_bytes)),
    };
    if let Some(size) = largest.holder.block_bytes {
        finding += &format!(", in blocks of {} bytes", count(size));
    }
    if let Some(steps) = steps_left {
        finding += &format!(", and the GPU will be full in about {} more steps", count(two_digits(steps)));
    }
    if leaks.len() > 1 {
        let own = bytes(largest.step_bytes.unwrap_or(largest.total_bytes));
        finding += &format!(". It grows in {} places, and the largest accounts for {own}", leaks.len());
    }
    let is_urgent = step_bytes.is_some() && steps_left.is_none_or(|steps| steps <= MAX_URGENT_STEPS);
    Some(Finding { finding, action: remedy(selection, &leaks).to_owned(), line, is_urgent })
}

fn remedy(selection: &Selection, leaks: &[Leak]) -> &'static str {
    let in_modules = leaks.iter().filter(|leak| selection.profile.layer(leak.holder.layer).model.is_some()).count();
    match (leaks[0].holder.allocator, leaks[0].holder.line) {
        // When several layers keep their outputs, it is usually an autograd graph that holds them.
        (Allocator::PyTorch, _) if in_modules > 1 => {
            "Look for a loss or an output that is kept across steps with its autograd graph, and store its .item() \
             or .detach() instead. If it is a cache, limit its size"
        }
        (Allocator::PyTorch, _) => {
            "Drop the references to the tensors that are created there, or keep .item() or .detach().cpu() instead"
        }
        (Allocator::Driver, Some(_)) => "Release what is allocated there, or allocate it once before the loop",
        (Allocator::Driver, None) => "Free each block (cudaFree), or allocate it once before the loop and reuse it",
    }
}

/// Rounds down to two significant digits.
fn two_digits(number: u64) -> u64 {
    let unit = 10u64.pow(number.checked_ilog10().unwrap_or(0).saturating_sub(1));
    number / unit * unit
}
