//! A recording, joined up and on one clock.

mod cause;
pub(crate) mod collectives;
pub(crate) mod counters;
mod dla;
pub(crate) mod folded_ranges;
mod health;
mod ids;
mod launch_desc;
pub(crate) mod layers;
pub(crate) mod memory;
mod process;
pub(crate) mod progress;
pub(crate) mod ranges;
mod stacks;
mod tally;
mod thread_sample;
pub(crate) mod timeline;
pub(crate) mod utilization;

use std::sync::OnceLock;

use foldhash::HashMap;
use kerntap_trace::Exit;

pub use self::cause::Cause;
pub use self::dla::{DlaCore, DlaInterval};
pub use self::health::{Health, RecordingMode};
pub use self::ids::{KernelId, LineId, NameId};
pub use self::launch_desc::{GpuOpKind, LaunchDesc};
pub use self::layers::{Layer, LayerId};
pub use self::memory::{GpuMemory, Holder, MemoryLevel};
pub(crate) use self::process::{Caller, FoldedReplays, Sample};
pub use self::process::{DeviceKey, Extra, Process, Recency};
pub use self::progress::Fault;
pub(crate) use self::stacks::{StackId, StackNode};
pub(crate) use self::tally::ErrorBars;
pub use self::tally::Tally;
pub(crate) use self::thread_sample::ThreadSample;
pub use self::timeline::Span;
pub use self::utilization::{UtilizationSample, UtilizationSeries};
use crate::kernel::{Kernel, KernelName, distinguish};
use crate::ops::OpShape;
use crate::python_file::Author;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    pub file: NameId,
    pub function: NameId,
    pub number: u32,
}

/// A kernel as the trace has it. The rest is worked out when it is first asked for.
pub(crate) struct KernelEntry {
    pub mangled: NameId,
    pub code: Vec<(u32, Vec<u16>)>,
    pub can_assert: Option<bool>,
    pub kernel: OnceLock<Kernel>,
}

pub struct Profile {
    /// What was run, argument by argument.
    pub command: Vec<String>,
    pub health: Health,
    /// By rank, and then by start.
    pub processes: Vec<Process>,
    /// Empty unless it was recorded on a Jetson that has a DLA.
    pub dla: Vec<DlaCore>,
    /// How the command that the launcher started has ended.
    pub(crate) command_exit: Option<Exit>,
    pub(crate) names: Vec<String>,
    pub(crate) kernels: Vec<KernelEntry>,
    /// In the order of `kernels`. They are worked out together, as each short name depends on the others.
    pub(crate) kernel_names: OnceLock<Vec<KernelName>>,
    pub(crate) layers: Vec<Layer>,
    pub(crate) lines: Vec<Line>,
    pub(crate) stacks: Vec<StackNode>,
    /// By their descriptions.
    pub(crate) shapes: HashMap<NameId, OpShape>,
}

impl Profile {
    /// Bytes that are not UTF-8 read `\xNN`.
    pub fn name(&self, id: NameId) -> &str {
        &self.names[id.0 as usize]
    }

    pub fn kernel(&self, id: KernelId) -> &Kernel {
        let entry = &self.kernels[id.0 as usize];
        entry.kernel.get_or_init(|| Kernel::new(self.kernel_names()[id.0 as usize].clone(), &entry.code))
    }

    /// Whether its machine code can raise a device-side assert, if that code was seen.
    pub(crate) fn can_assert(&self, id: KernelId) -> Option<bool> {
        self.kernels[id.0 as usize].can_assert
    }

    fn kernel_names(&self) -> &[KernelName] {
        self.kernel_names.get_or_init(|| {
            let mut names: Vec<_> =
                self.kernels.iter().map(|entry| KernelName::new(self.name(entry.mangled))).collect();
            distinguish(&mut names);
            names
        })
    }

    pub fn layer(&self, id: LayerId) -> &Layer {
        &self.layers[id.index()]
    }

    /// The layer, and then those above it.
    pub fn lineage(&self, id: LayerId) -> impl Iterator<Item = LayerId> {
        std::iter::successors(Some(id), |id| self.layer(*id).parent)
    }

    pub fn line(&self, id: LineId) -> &Line {
        &self.lines[id.0 as usize]
    }

    pub(crate) fn shape(&self, work: &LaunchDesc) -> Option<&OpShape> {
        self.shapes.get(&work.op?.0)
    }

    /// The start of the recording, in nanoseconds since 1970.
    pub fn origin_unix_ns(&self) -> Option<u64> {
        self.processes.iter().filter_map(|process| process.start_unix_ns).min()
    }

    pub fn runs_pytorch_from_python(&self) -> bool {
        let has_its_frame = || self.lines.iter().any(|line| Author::of(self.name(line.file)) == Author::PyTorch);
        // Plain tensor operations leave no Python frame of PyTorch's.
        let has_its_kernel = || self.kernel_names().iter().any(|name| name.full.contains("at::native"));
        self.processes.iter().any(|process| process.has_python) && (has_its_frame() || has_its_kernel())
    }

    pub fn has_shapes(&self) -> bool {
        !self.shapes.is_empty()
    }

    /// Whether any work has a module or a range as its layer.
    pub fn has_layers(&self) -> bool {
        let mut works = self.processes.iter().flat_map(|process| &process.works);
        works.any(|work| self.layer(work.launched_by).model.is_some())
    }
}
