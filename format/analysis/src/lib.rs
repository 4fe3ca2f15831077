//! Turns traces into a [`Profile`], and answers questions about a [`Selection`] of it. Prints nothing.
//!
//! Each group of modules below uses only the groups above it.
#![forbid(unsafe_code)]

// What needs no recording.
mod inductor;
mod interner;
mod kernel;
mod loop_map;
mod median;
pub mod metrics;
mod native_file;
mod ops;
mod parallel;
mod pattern;
mod python_file;
mod search;
mod shell;
pub mod units;

mod profile;

// Files to a profile. `import` turns another tool's file into the records that `load` reads.
mod import;
mod load;

// What the filters leave of a profile, with its steps and ranks.
mod selection;
mod steps;

pub mod events;

// A selection added up.
pub mod stats;

// Conclusions.
pub mod advice;
pub mod diff;

pub use kernel::{Answer, Kernel, KernelName, Verdict};
pub use kerntap_trace::{
    Allocator, CopyDirection, CounterKind, Device, Memory, MemoryCategory, Note, NoteId, ReadError, ThreadState,
};
pub use load::{Lines, RecentRecords, has_no_work, load, load_with_lines};
pub use ops::OpShape;
pub use parallel::in_parallel;
pub use profile::{
    Cause, DeviceKey, DlaCore, DlaInterval, Fault, GpuMemory, GpuOpKind, Health, Holder, KernelId, LaunchDesc, Layer,
    LayerId, Line, LineId, MemoryLevel, NameId, Process, Profile, Recency, RecordingMode, Span, Tally,
    UtilizationSample, UtilizationSeries,
};
pub use selection::{Filter, KindSummary, LayerGlob, Rank, Selection, Split, StepFilter, StepSummary};
pub use shell::command_line;
pub use steps::{Phase, SourceLine};

#[deprecated(note = "renamed to `LaunchDesc`")]
pub type Work = LaunchDesc;

#[deprecated(note = "renamed to `GpuOpKind`")]
pub type Job = GpuOpKind;
