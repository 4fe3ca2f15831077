//! Whether a run has the GPU memory for a larger batch or a CUDA graph, so that no advice asks for more than there is.

use std::ops::Range;

use kerntap_trace::ApiClass;

use crate::profile::Caller;
use crate::profile::timeline::Call;
use crate::selection::Part;
use crate::stats::{self, FailureCause};
use crate::{LayerId, MemoryCategory, Phase, Profile, Selection};

/// Only the end of a run is searched. A step seldom makes more calls than this.
const LAST_CALLS: usize = 50_000;
/// The allocator counts as growing if it asks the driver for memory in this share of the last steady steps.
const MIN_GROWING_SHARE: f64 = 0.3;
const LAST_STEPS: usize = 20;
/// A leak that fills the GPU within this many steps leaves no room for anything else.
const MIN_STEPS_UNTIL_FULL: u64 = 100_000;
/// The allocator cannot use the last few percent of a GPU, because of the gaps between its blocks.
const UNUSABLE_SHARE: f64 = 0.05;

#[derive(Clone, Copy)]
pub struct MemoryRoom {
    /// A batch of twice the size would fit.
    pub for_larger_batch: bool,
    /// A graph keeps the activations of a step in a pool of its own, beside those of the steps that ran before it.
    pub for_graph: bool,
}

impl MemoryRoom {
    /// Every selected GPU must have the room, since all ranks run the same code. `part` is the one that is advised.
    pub fn of(selection: &Selection, part: &Part) -> Self {
        Self::measured(selection)
            .unwrap_or_else(|| Self { for_larger_batch: !behaves_as_if_full(selection.profile, part), for_graph: true })
    }

    fn measured(selection: &Selection) -> Option<Self> {
        let rooms = stats::memory_by_gpu(selection).into_iter().filter_map(|gpu| {
            let unusable = (UNUSABLE_SHARE * gpu.device_bytes? as f64) as u64;
            let room = gpu.headroom_bytes()?.saturating_sub(unusable);
            let bytes_of = |category: MemoryCategory| gpu.category_bytes[category as usize];
            let activations = bytes_of(MemoryCategory::Activations);
            let is_filling = gpu.steps_until_full().is_some_and(|steps| steps < MIN_STEPS_UNTIL_FULL);
            // A request that is larger than the GPU, such as cuDNN's for a workspace, says nothing about the room.
            let has_hit_limit = gpu.failures.iter().any(|failure| failure.cause != Some(FailureCause::RequestTooLarge));
            // Inputs and caches are among the other blocks, and grow with the batch too.
            let batch = activations + bytes_of(MemoryCategory::Other);
            Some(Self {
                for_larger_batch: gpu.failure_count == 0 && !is_filling && batch <= room,
                for_graph: !has_hit_limit && activations <= room,
            })
        });
        rooms.reduce(|a, b| Self {
            for_larger_batch: a.for_larger_batch && b.for_larger_batch,
            for_graph: a.for_graph && b.for_graph,
        })
    }
}

/// For a trace without memory records, which shows only how PyTorch's allocator behaves near the limit.
fn behaves_as_if_full(profile: &Profile, part: &Part) -> bool {
    let process = part.process;
    let is_named = |caller: &Caller, verbs: &[&str]| {
        let name = profile.name(caller.name);
        caller.class == Some(ApiClass::Allocation)
            && !name.contains("Host")
            && verbs.iter().any(|verb| name.contains(verb))
    };
    let frees = |call: &Call| is_named(process.caller(call), &["Free", "Unmap"]);
    let allocates = |call: &Call| is_named(process.caller(call), &["Malloc", "MemAlloc", "MemCreate"]);
    let oldest = process.calls.len().saturating_sub(LAST_CALLS);
    let steady = (0..part.steps.len()).rev().filter(|step| part.steps.phase(*step) == Phase::Steady);
    let steps: Vec<_> = steady.map(|step| part.steps.calls(step)).take_while(|calls| calls.end > oldest).collect();
    let Some(first_steady) = steps.last().map(|calls| calls.start.max(oldest)) else { return false };

    // The allocator returns memory in the middle of a pass only when an allocation has failed. In the warm-up,
    // cuDNN's autotuning does so too.
    let is_in_pass = |caller: &Caller| caller.backward || caller.layer != LayerId::OTHER;
    let has_failed = process.calls[first_steady..].iter().any(|call| frees(call) && is_in_pass(process.caller(call)));

    let recent = &steps[..steps.len().min(LAST_STEPS)];
    let grows = |calls: &&Range<usize>| {
        let calls = &process.calls[calls.start.max(oldest)..calls.end];
        calls.iter().any(allocates) && !calls.iter().any(frees)
    };
    has_failed || recent.iter().filter(grows).count() as f64 >= MIN_GROWING_SHARE * recent.len() as f64
}
