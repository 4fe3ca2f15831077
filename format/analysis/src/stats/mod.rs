//! The figures that the views show. Each list comes with its largest first, unless it says otherwise.

mod api;
mod classes;
mod collectives;
mod copies;
mod credit;
mod ending;
mod flame;
mod fold;
mod gaps;
mod host;
mod kernels;
mod layers;
mod line_entries;
mod lines;
mod measured;
mod memory;
mod metrics;
mod ops;
mod ranges;
mod roofs;
mod stalls;
mod steps;
mod tensor;
mod totals;
mod utilization;

pub use api::{ApiStats, api};
pub use classes::{ClassStats, classes};
pub use collectives::{CollectiveStats, collectives};
pub use copies::{CopyStats, copies};
pub use credit::{Credit, Credits, Subject};
pub use ending::{
    BlockedThread, Collective, Deviation, EndCause, Ending, GraphKernel, Meeting, Mismatch, RankState, RankStatus,
    Standstill, SuspectEvidence, SuspectState, ThreadStack, Unfinished, ending, standstills,
};
pub use flame::{FlameLeaf, flame};
pub use fold::{LayerGroup, fold_layers};
pub use gaps::{GapStats, gaps};
pub(crate) use host::each_idle_stretch;
pub use host::{HostByLayer, HostSite, HostStats, NativeActivity, has_host_times, host, host_while_idle};
pub use kernels::{KernelStats, kernels};
pub use layers::{FoldedLayer, LayerStats, Load, folded_layers, layers};
pub use line_entries::line_entries;
pub use lines::{LineStats, lines};
pub use measured::{MeasuredLaunch, MetricValue, measured_launches};
pub use memory::{
    FailureCause, FailureEvidence, FailureStats, Leak, MemoryStats, MemorySummary, OutOfMemory, category_name,
    has_memory, memory, memory_by_gpu, memory_summary,
};
pub use metrics::{KernelMetrics, MetricStats, metrics, metrics_by_device};
pub use ops::{OpStats, Roof, ops};
pub use ranges::{RangeStats, ranges};
pub use roofs::{Roofs, roofs};
pub use stalls::{Stall, StallMix, stalls};
pub use steps::{StepTimes, steps};
pub use tensor::{TensorStats, tensor};
pub use totals::{Totals, devices, processes, totals};
pub use utilization::{Bound, Usage, utilization};
