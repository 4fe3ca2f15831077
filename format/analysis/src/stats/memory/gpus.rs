//! The GPUs that a selection has memory records for.

use crate::selection::Part;
use crate::{GpuMemory, Selection};

/// Each selected process with each selected GPU on which it has memory records.
pub(super) fn selected_gpus<'s, 'a>(
    selection: &'s Selection<'a>,
) -> impl Iterator<Item = (&'s Part<'a>, &'a GpuMemory)> {
    let passes = |gpu: &&GpuMemory| selection.filter.device.is_none_or(|device| device == gpu.device);
    selection.parts.iter().flat_map(move |part| part.process.memory.iter().filter(passes).map(move |gpu| (part, gpu)))
}
