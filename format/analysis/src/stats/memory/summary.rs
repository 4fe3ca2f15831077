//! The figures of one process on one GPU: its peak, the rest of what the GPU holds, its growth and its failures.

use kerntap_trace::MemoryTotals;

use super::cause::{Evidence, FailureStats, OutOfMemory};
use super::failures::{fatal_attempts, fatal_failure, is_usual_step, step_of};
use super::gpus::selected_gpus;
use super::growth::{Growth, Leak};
use super::rows::snapshot_rows;
use super::step_clock::StepClock;
use super::usage::Usage;
use crate::ops::is_integrated;
use crate::selection::Part;
use crate::{Allocator, GpuMemory, Process, Profile, Selection};

/// The most failures of one GPU that are listed. They are the latest ones.
const MAX_LISTED_FAILURES: usize = 1000;

pub struct MemorySummary<'a> {
    pub process: &'a Process,
    pub device: u32,
    /// Whose peak `peak_bytes` is: PyTorch's if its allocator was seen, and otherwise the driver's.
    pub allocator: Allocator,
    pub peak_bytes: u64,
    /// How `peak_bytes` divides, in the order of [`MemoryCategory::ALL`](crate::MemoryCategory::ALL).
    pub category_bytes: [u64; 5],
    /// When the peak was last reached.
    pub peak_time: Option<u64>,
    /// The most that PyTorch's cache held, tensors included.
    pub reserved_bytes: Option<u64>,
    /// The peak of other libraries beside PyTorch. Without PyTorch it is zero, as `peak_bytes` has them.
    pub other_bytes: u64,
    /// The GPU's capacity.
    pub device_bytes: Option<u64>,
    /// The GPU has no memory of its own, as on a Jetson.
    pub is_shared_with_host: bool,
    /// The most that NVML reported for the whole GPU.
    pub used_bytes: Option<u64>,
    pub context_bytes: Option<u64>,
    pub other_process_bytes: Option<u64>,
    /// For each step. `None` if it cannot be told.
    pub growth_bytes: Option<u64>,
    /// The fastest first.
    pub leaks: Vec<Leak>,
    /// By time.
    pub failures: Vec<FailureStats<'a>>,
    /// It includes those that `failures` leaves out.
    pub failure_count: u64,
    pub out_of_memory: Option<OutOfMemory<'a>>,
}

/// Whether any selected process has memory records for a selected GPU.
pub fn has_memory(selection: &Selection) -> bool {
    selected_gpus(selection).next().is_some()
}

/// One for each selected process and GPU that has memory records, in the order of the processes.
pub fn memory_by_gpu<'a>(selection: &Selection<'a>) -> Vec<MemorySummary<'a>> {
    selected_gpus(selection).map(|(part, gpu)| MemorySummary::of(selection.profile, part, gpu)).collect()
}

/// The first to die out of memory, or else the fullest.
pub fn memory_summary<'a>(selection: &Selection<'a>) -> Option<MemorySummary<'a>> {
    let urgency = |(part, gpu): &(&Part, &GpuMemory)| {
        let death = fatal_failure(part).filter(|(failed, _)| failed.device == gpu.device);
        let held = all_totals(gpu).map(|totals| totals.tensor_bytes + totals.driver_bytes).max();
        (death.map(|(_, failure)| std::cmp::Reverse(failure.time)), held)
    };
    let gpus: Vec<_> = selected_gpus(selection).collect();
    let (part, gpu) = gpus.into_iter().rev().max_by_key(urgency)?;
    Some(MemorySummary::of(selection.profile, part, gpu))
}

fn all_totals(gpu: &GpuMemory) -> impl Iterator<Item = MemoryTotals> {
    let peaks = gpu.peaks.iter().map(|snapshot| snapshot.totals);
    peaks.chain(gpu.failures.iter().map(|failure| failure.totals)).chain(gpu.levels.iter().map(|level| level.totals()))
}

impl<'a> MemorySummary<'a> {
    fn of(profile: &Profile, part: &Part<'a>, gpu: &GpuMemory) -> Self {
        // A process that was killed early may have levels and no snapshot.
        let peak_of = |allocator, bytes: fn(MemoryTotals) -> u64| match gpu.peak(allocator) {
            Some(snapshot) => snapshot.bytes(),
            None => all_totals(gpu).map(bytes).max().unwrap_or(0),
        };
        let tensors = peak_of(Allocator::PyTorch, |totals| totals.tensor_bytes);
        let driver = peak_of(Allocator::Driver, |totals| totals.driver_bytes);
        let has_pytorch =
            tensors > 0 || gpu.failures.iter().any(|failure| failure.holder.allocator == Allocator::PyTorch);
        let (allocator, peak_bytes, other_bytes) =
            if has_pytorch { (Allocator::PyTorch, tensors, driver) } else { (Allocator::Driver, driver, 0) };
        let process = part.process;
        let device = process.device(gpu.device);
        let Usage { used_bytes, context_bytes, other_process_bytes } = Usage::of(profile, process, gpu);
        let Growth { leaks, step_bytes } = Growth::of(part, gpu);
        let mut category_bytes = [0, 0, 0, 0, if gpu.peak(allocator).is_some() { 0 } else { peak_bytes }];
        for row in snapshot_rows(part, gpu, &gpu.peaks).iter().filter(|row| row.holder.allocator == allocator) {
            category_bytes[row.category as usize] += row.bytes;
        }
        let mut summary = Self {
            process,
            device: gpu.device,
            allocator,
            peak_bytes,
            category_bytes,
            peak_time: gpu.peak(allocator).map(|snapshot| snapshot.time),
            reserved_bytes: all_totals(gpu).filter_map(|totals| totals.reserved_bytes).max().filter(|_| has_pytorch),
            other_bytes,
            device_bytes: device.and_then(|device| device.memory_bytes),
            is_shared_with_host: device.is_some_and(is_integrated),
            used_bytes,
            context_bytes,
            other_process_bytes,
            growth_bytes: step_bytes,
            leaks,
            failures: Vec::new(),
            failure_count: failure_count(process, gpu),
            out_of_memory: None,
        };
        summary.add_failures(profile, part, gpu);
        summary
    }

    fn add_failures(&mut self, profile: &Profile, part: &Part<'a>, gpu: &GpuMemory) {
        let Some(last) = gpu.failures.last() else { return };
        let has_died = fatal_failure(part).is_some_and(|(failed, _)| failed.device == gpu.device);
        let clock = StepClock::of_all_kinds(part);
        for failure in &gpu.failures[gpu.failures.len().saturating_sub(MAX_LISTED_FAILURES)..] {
            let is_last = std::ptr::eq(failure, last);
            let is_fatal = is_last && has_died;
            let holders = if is_last { snapshot_rows(part, gpu, &gpu.at_failure) } else { Vec::new() };
            let leaking = holders.iter().filter(|row| self.leaks.iter().any(|leak| leak.covers(row.holder)));
            let leaked = self.leaked_bytes().min(leaking.map(|row| row.bytes).sum());
            let evidence = Evidence::of(failure, self.device_bytes, &holders, leaked);
            let is_usual = leaked > 0 && is_usual_step(gpu, &clock, failure, self.growth_bytes.unwrap_or(0));
            let stats = FailureStats {
                process: part.process,
                device: gpu.device,
                holder: failure.holder,
                time: failure.time,
                requested_bytes: failure.requested_bytes,
                step: step_of(part, gpu, &clock, failure),
                is_fatal,
                cause: evidence.cause(profile, failure, self.device_bytes, is_last, is_usual),
            };
            if is_fatal {
                let attempts = fatal_attempts(part, gpu);
                self.out_of_memory = Some(OutOfMemory { failure: stats.clone(), attempts, holders, evidence });
            }
            self.failures.push(stats);
        }
    }

    /// Whether the row is a part of `peak_bytes`.
    pub fn includes(&self, row: &super::MemoryStats) -> bool {
        std::ptr::eq(row.process, self.process) && row.device == self.device && row.holder.allocator == self.allocator
    }

    /// What all leaks had gained by the end.
    pub fn leaked_bytes(&self) -> u64 {
        self.leaks.iter().map(|leak| leak.total_bytes).fold(0, u64::saturating_add)
    }

    /// How many failures the program survived.
    pub fn caught_failures(&self) -> u64 {
        self.failure_count.saturating_sub(self.out_of_memory.as_ref().map_or(0, |death| death.attempts))
    }

    /// What was left at the peak, counting PyTorch's cached blocks as free.
    pub fn headroom_bytes(&self) -> Option<u64> {
        let outside = self.context_bytes.unwrap_or(0) + self.other_process_bytes.unwrap_or(0);
        Some(self.device_bytes?.saturating_sub(self.peak_bytes + self.other_bytes + outside))
    }

    /// How many more steps fit at this growth.
    pub fn steps_until_full(&self) -> Option<u64> {
        self.headroom_bytes()?.checked_div(self.growth_bytes?)
    }
}

/// Failures are numbered through the process, so the numbers count a GPU's own only if no other GPU has any.
fn failure_count(process: &Process, gpu: &GpuMemory) -> u64 {
    let is_alone = process.memory.iter().all(|other| other.device == gpu.device || other.failures.is_empty());
    let numbered = gpu.failures.iter().map(|failure| failure.number).max().filter(|_| is_alone);
    numbered.unwrap_or(0).max(gpu.failures.len() as u64)
}
