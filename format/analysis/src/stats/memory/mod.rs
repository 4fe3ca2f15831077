//! What fills the GPU's memory, what keeps growing, and why an allocation failed.

mod cause;
mod failures;
mod growth;
mod rows;
mod step_clock;
mod summary;
mod usage;

pub use self::cause::{Evidence as FailureEvidence, FailureCause, OutOfMemory};
pub use self::failures::FailureStats;
pub use self::growth::Leak;
pub use self::rows::{MemoryStats, category_name, memory};
pub use self::summary::{MemorySummary, has_memory, memory_by_gpu, memory_summary};
use crate::selection::Part;
use crate::{GpuMemory, Selection};

/// Each selected process with each selected GPU on which it has memory records.
fn selected_gpus<'s, 'a>(selection: &'s Selection<'a>) -> impl Iterator<Item = (&'s Part<'a>, &'a GpuMemory)> {
    let passes = |gpu: &&GpuMemory| selection.filter.device.is_none_or(|device| device == gpu.device);
    selection.parts.iter().flat_map(move |part| part.process.memory.iter().filter(passes).map(move |gpu| (part, gpu)))
}
