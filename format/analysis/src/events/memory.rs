//! A process's GPU memory over time.

use super::ProcessEvents;
use crate::{GpuMemory, MemoryLevel, Span};

/// What a process held on one GPU from this time until the next sample.
#[derive(Clone, Copy)]
pub struct MemorySample {
    pub time: u64,
    /// PyTorch's tensors, in the order of [`MemoryCategory::ALL`](crate::MemoryCategory::ALL).
    pub tensors: [u64; 5],
    /// The free blocks in PyTorch's cache. `None` if PyTorch has not said.
    pub cached_bytes: Option<u64>,
    /// What was allocated from the driver outside that cache. `None` in an imported file, which does not have it.
    pub driver_bytes: Option<u64>,
}

impl<'a> ProcessEvents<'a> {
    /// Each selected GPU that has memory records, with its samples by time. A filter on steps leaves the samples from
    /// the first of those steps to the last.
    pub fn memory(self) -> impl Iterator<Item = (u32, Vec<MemorySample>)> {
        let window = match self.part.has_step_filter() {
            true => self.selected_steps_span(),
            false => Some(Span { start: 0, end: u64::MAX }),
        };
        let is_selected = move |gpu: &&GpuMemory| self.part.device.is_none_or(|device| device == gpu.device);
        self.process.memory.iter().filter(is_selected).filter_map(move |gpu| {
            let Span { start, end } = window?;
            // The last level before the window still holds at its start.
            let first = gpu.levels.partition_point(|level| level.time < start).saturating_sub(1);
            let sample = |level: &MemoryLevel| MemorySample {
                time: level.time.max(start),
                tensors: level.tensors,
                cached_bytes: level.reserved_bytes.map(|bytes| bytes.saturating_sub(level.totals().tensor_bytes)),
                driver_bytes: (!self.process.is_imported).then_some(level.driver_bytes),
            };
            let samples = Vec::from_iter(gpu.levels[first..].iter().take_while(|level| level.time <= end).map(sample));
            (!samples.is_empty()).then_some((gpu.device, samples))
        })
    }

    fn selected_steps_span(self) -> Option<Span> {
        let spans = self.steps().flat_map(|step| [Some(step.host), step.gpu]).flatten();
        spans.reduce(|all, one| Span { start: all.start.min(one.start), end: all.end.max(one.end) })
    }
}
