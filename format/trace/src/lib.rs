//! The trace format (docs/trace-format.md), and what the launcher and the injected library tell each other.
#![forbid(unsafe_code)]

mod api;
mod columns;
mod communication;
mod compiled;
mod counters;
mod cupti_kinds;
mod decoder;
mod encoding;
mod exit;
mod finding;
mod flush;
mod folder;
mod frame;
mod graphs;
mod kinds;
mod machine;
mod machine_code;
mod mailbox;
mod memory;
mod native;
mod note_id;
mod origin;
mod payloads;
mod progress;
mod reader;
mod record;
mod rows;
mod sampled_calls;
mod scan;
mod settings;
mod tail;
mod trust;
mod units;
mod wrappers;
mod writer;

pub use api::{ApiClass, api_name};
pub use communication::is_communication_kernel;
pub use compiled::{CompiledCall, CompiledGraph, CompiledInput, CompiledSite, ModuleTree, SourceOutline, TreeModule};
pub use counters::{
    CounterKind, CounterRequest, CountersAsked, Disturbance, Measurement, MetricPlan, OfferedMetric, Scope, Stalls,
    Utilization, WantedMetric,
};
pub use decoder::Frame;
pub use exit::Exit;
pub use finding::Finding;
pub use flush::FlushRequest;
pub use folder::{Folder, Marker};
pub use graphs::{GraphLayout, GraphState, GraphTimes, LayoutNode};
pub use kinds::{BatchRow, Record};
pub use machine::{Capability, Machine};
pub use machine_code::{CHECKED_ARCHITECTURES, INDIRECT_CALLS, MachineCode, TENSOR_INSTRUCTIONS, TensorInstruction};
pub use mailbox::{Mailbox, Stage};
pub use memory::{
    Allocator, DeviceUsage, HeldBlocks, MemoryCategory, MemoryFailure, MemoryFloor, MemoryHolder, MemoryLevel,
    MemorySnapshot, MemoryTotals, SnapshotReason, UsageReading,
};
pub use native::{Binary, NativeBinary, NativeSite, NativeSymbols, SourceFrame, ThreadSample, ThreadState};
pub use note_id::NoteId;
pub use origin::{AutogradThread, Layer, OpSite, Origin, Site, StackFrame};
pub use payloads::{PayloadField, PayloadSchema, RangePayload, SchemaEntry};
pub use progress::{BlockingCall, GpuFault, KernelAsserts, Progress, ProgressReason, StreamProgress, ThreadStack};
pub use reader::{ReadError, Reader};
pub use record::{
    CopyDirection, Device, Dla, DlaInterval, Job, Memory, Mode, Note, Place, Process, Run, Text, ThreadName, Window,
    Work,
};
pub use rows::{Activity, Call, GraphNode, Launch, Launched, RangeEvent, RangeKind, Sample, Timing};
pub use sampled_calls::{CallEffect, SampledCall, SampledFunction, UnlistedCalls};
pub use settings::{ApiLevel, Graphs, ModeChoice, Settings, variables};
pub use tail::{FolderTail, ProgressTail};
pub use trust::Trust;
pub use units::{Correlation, HolderId, LayerId, Nanos, SiteId, SourceId, TextId, ThreadId, WorkId};
pub use wrappers::MODULE_WRAPPERS;
pub use writer::Writer;
