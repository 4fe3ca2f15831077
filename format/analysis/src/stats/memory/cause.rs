//! Why an allocation failed, as far as what was held at the time shows it.

use super::rows::MemoryStats;
use crate::profile::memory::{Failure, held_bytes};
use crate::{Allocator, Holder, LayerId, MemoryCategory, Process, Profile};

/// PyTorch rounds a request up to a segment of at most this much more, and the driver keeps a little for itself.
const ROUNDING_BYTES: u64 = 32 << 20;
/// A leak is the cause if it has this share of what the process holds.
const MIN_LEAK_SHARE: f64 = 0.3;
/// A smaller leak is the cause if it is all that sets the failed step apart from the earlier ones, which fitted.
const MIN_TIPPING_LEAK_SHARE: f64 = 0.05;
/// Any full heap has gaps that add up to a small request. They come first as the cause only above this share of it.
const MIN_FRAGMENTED_SHARE: f64 = 0.1;
/// The largest holder is the cause only if it has this share of the memory.
const MIN_DOMINANT_SHARE: f64 = 1.0 / 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureCause {
    Leak,
    Fragmentation,
    /// The one request is larger than the GPU.
    RequestTooLarge,
    OtherProcesses,
    OtherLibraries,
    /// Another library's request failed while PyTorch's cache had the memory free.
    PyTorchCache,
    /// Parameters, gradients and optimizer state.
    Model,
    /// Activations.
    Batch,
    /// The GPU had room, and nothing stands out in what the process held within its limit.
    ProcessLimit,
}

impl FailureCause {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Leak => "leak",
            Self::Fragmentation => "fragmentation",
            Self::RequestTooLarge => "request-too-large",
            Self::OtherProcesses => "other-processes",
            Self::OtherLibraries => "other-libraries",
            Self::PyTorchCache => "pytorch-cache",
            Self::Model => "model",
            Self::Batch => "batch",
            Self::ProcessLimit => "process-limit",
        }
    }
}

#[derive(Clone)]
pub struct FailureStats<'a> {
    pub process: &'a Process,
    pub device: u32,
    pub holder: Holder,
    pub time: u64,
    pub requested_bytes: u64,
    /// As the steps view numbers it. `None` outside the steps.
    pub step: Option<usize>,
    pub is_fatal: bool,
    /// `None` if the evidence does not show one.
    pub cause: Option<FailureCause>,
}

/// The failure that a process died of.
pub struct OutOfMemory<'a> {
    pub failure: FailureStats<'a>,
    /// How many allocations failed in a row, ending with this one.
    pub attempts: u64,
    /// What was alive then, largest first.
    pub holders: Vec<MemoryStats<'a>>,
    pub evidence: Evidence,
}

/// Where the GPU's memory was when an allocation failed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    pub tensor_bytes: u64,
    /// The free blocks in PyTorch's cache.
    pub cached_bytes: u64,
    pub driver_bytes: u64,
    pub free_bytes: Option<u64>,
    /// What neither this process's allocations nor the free memory account for: other processes, and all contexts.
    pub outside_bytes: Option<u64>,
    /// The driver had enough free, so PyTorch refused because of a limit on the process.
    pub is_limited: bool,
    /// These three are known only for a GPU's last failure.
    pub leaked_bytes: u64,
    pub model_bytes: u64,
    pub activation_bytes: u64,
}

impl Evidence {
    pub(super) fn of(failure: &Failure, capacity: Option<u64>, holders: &[MemoryStats], leaked_bytes: u64) -> Self {
        let Failure { totals, free_bytes, requested_bytes, .. } = *failure;
        let bytes_of = |categories: &[MemoryCategory]| {
            holders.iter().filter(|row| categories.contains(&row.category)).map(|row| row.bytes).sum()
        };
        let had_room = free_bytes.is_some_and(|free| free >= requested_bytes.saturating_add(ROUNDING_BYTES));
        Self {
            tensor_bytes: totals.tensor_bytes,
            cached_bytes: totals.reserved_bytes.unwrap_or(0).saturating_sub(totals.tensor_bytes),
            driver_bytes: totals.driver_bytes,
            free_bytes,
            outside_bytes: capacity.zip(free_bytes).and_then(|(all, free)| all.checked_sub(free + held_bytes(totals))),
            is_limited: had_room && failure.holder.allocator == Allocator::PyTorch,
            leaked_bytes: leaked_bytes.min(totals.tensor_bytes + totals.driver_bytes),
            model_bytes: bytes_of(&MemoryCategory::ALL[..3]),
            activation_bytes: bytes_of(&[MemoryCategory::Activations]),
        }
    }

    /// `has_holders` says whether the categories and the leaks at that time are known. `is_usual_step` says that the
    /// program needed no more than in its earlier steps, apart from what it leaks.
    pub(super) fn cause(
        &self,
        profile: &Profile,
        failure: &Failure,
        capacity: Option<u64>,
        has_holders: bool,
        is_usual_step: bool,
    ) -> Option<FailureCause> {
        let (requested, is_pytorch) = (failure.requested_bytes, failure.holder.allocator == Allocator::PyTorch);
        if capacity.is_some_and(|capacity| requested > capacity) {
            return Some(FailureCause::RequestTooLarge);
        }
        // A limit counts only PyTorch's own memory, so under one nothing else competes for it.
        let unless_limited = |bytes: u64| if self.is_limited { 0 } else { bytes };
        let (driver, outside) = (unless_limited(self.driver_bytes), unless_limited(self.outside_bytes.unwrap_or(0)));
        let held = self.tensor_bytes + self.cached_bytes + driver;
        let min_leak_share = if is_usual_step { MIN_TIPPING_LEAK_SHARE } else { MIN_LEAK_SHARE };
        if self.leaked_bytes > 0 && self.leaked_bytes as f64 >= min_leak_share * held as f64 {
            return Some(FailureCause::Leak);
        }

        let in_use = held + outside;
        let gaps_would_do =
            self.cached_bytes > 0 && self.cached_bytes + unless_limited(self.free_bytes.unwrap_or(0)) >= requested;
        let gaps = if is_pytorch { FailureCause::Fragmentation } else { FailureCause::PyTorchCache };
        if gaps_would_do && self.cached_bytes as f64 >= MIN_FRAGMENTED_SHARE * in_use as f64 {
            return Some(gaps);
        }

        // The request counts with what it was for.
        let (mut model, mut batch) = (self.model_bytes, self.activation_bytes);
        let mut rest = self.tensor_bytes.saturating_sub(model + batch);
        if is_pytorch && builds_model(profile, failure) {
            // Tensors are recognized as parameters only once their model has run.
            model = (model + std::mem::take(&mut rest)).saturating_add(requested);
        } else if is_pytorch && failure.holder.layer == LayerId::OPTIMIZER {
            model = model.saturating_add(requested);
        } else if is_pytorch && failure.holder.layer != LayerId::OTHER {
            batch = batch.saturating_add(requested);
        } else {
            rest = rest.saturating_add(requested);
        }
        let libraries = (self.tensor_bytes > 0 || is_pytorch).then_some(FailureCause::OtherLibraries);
        let shares = [
            (outside, Some(FailureCause::OtherProcesses)),
            (driver, libraries),
            (model, Some(FailureCause::Model).filter(|_| has_holders)),
            (batch, Some(FailureCause::Batch).filter(|_| has_holders)),
            (rest, None),
        ];
        let needed = in_use.saturating_add(requested);
        let largest = shares.into_iter().max_by_key(|(bytes, _)| *bytes);
        let dominant = largest.filter(|(bytes, _)| *bytes as f64 >= MIN_DOMINANT_SHARE * needed as f64);
        // However large the request is, others are to blame if it would have fitted without them.
        let is_crowded_out = capacity.is_some_and(|capacity| {
            outside as f64 >= MIN_DOMINANT_SHARE * capacity as f64 && needed - outside <= capacity
        });
        dominant
            .and_then(|(_, cause)| cause)
            .or(is_crowded_out.then_some(FailureCause::OtherProcesses))
            .or((gaps_would_do && has_holders).then_some(gaps))
            .or(self.is_limited.then_some(FailureCause::ProcessLimit))
    }
}

/// Whether the allocation was for a module that was being constructed or moved to the GPU.
fn builds_model(profile: &Profile, failure: &Failure) -> bool {
    let mut frames = failure.stack.into_iter().flat_map(|stack| profile.frames(stack)).map(|id| profile.line(id));
    frames.any(|line| {
        profile.name(line.file).contains("torch/nn/modules/")
            && ["_apply", "__init__"].contains(&profile.name(line.function))
    })
}
