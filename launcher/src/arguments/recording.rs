//! The options of a recording, whether the program is started or attached to.

use std::ffi::OsString;
use std::time::Duration;

use clap::Args;
use kerntap_trace::{ApiLevel, Graphs, ModeChoice, Settings};

use super::values::{choice, positive_seconds, seconds, timeout};
use super::{Counters, Filters, LineOption};

const STUCK_AFTER: Duration = Duration::from_secs(120);

#[derive(Args, Default)]
pub struct Output {
    /// Where to write the trace. %p is kerntap's pid, %h the host, %q{VAR} a variable and %% a percent sign
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    pub pattern: Option<OsString>,
    /// Replace FILE if it exists
    #[arg(short, long)]
    pub force: bool,
}

#[derive(Args, Default)]
pub struct Recording {
    #[command(flatten)]
    pub output: Output,
    /// Print no summary
    #[arg(short, long)]
    pub quiet: bool,
    /// Record as root, and keep your virtualenv, variables and descriptors. The trace is yours
    #[arg(long)]
    pub sudo: bool,
    /// The socket of the kerntap that started this one through sudo
    #[arg(long, hide = true)]
    pub asked_by: Option<String>,
    /// How GPU time is measured
    #[arg(long, default_value = "auto", value_parser = choice(&[
        ("auto", "Trace if CUPTI can be had, and else sample", ModeChoice::Auto),
        ("trace", "Every kernel and copy, with CUPTI", ModeChoice::Trace),
        ("sample", "Count every launch and time a few; needs no CUPTI and no root", ModeChoice::Sample),
    ]))]
    pub mode: ModeChoice,
    /// How the replays of a CUDA graph are seen
    #[arg(long, default_value = "nodes", value_parser = choice(&[
        ("nodes", "Every kernel of every replay; with --mode sample, the same as `sample`", Graphs::Nodes),
        ("sample", "The kernels of a few replays, and the rest timed whole", Graphs::Sample),
        ("whole", "Each replay as one item, at the lowest cost", Graphs::Whole),
    ]))]
    pub graphs: Graphs,
    /// The CUDA calls to record
    #[arg(long, default_value = "key", value_parser = choice(&[
        ("key", "Launches, copies, synchronization, allocation and loading", ApiLevel::Key),
        ("all", "Every one, at a higher cost", ApiLevel::All),
        ("none", "Only the driver's launches, which tie kernels to threads", ApiLevel::None),
    ]))]
    pub api: ApiLevel,
    /// Start recording this long after the first use of CUDA, or after attaching
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    delay: Option<Duration>,
    /// Stop recording and report after this long. The program runs on
    #[arg(long, value_name = "SECONDS", value_parser = positive_seconds, allow_negative_numbers = true)]
    pub duration: Option<Duration>,
    /// When recording starts
    #[arg(long = "profile-from-start", value_name = "on|off", default_value = "on", action = clap::ArgAction::Set)]
    #[arg(value_parser = choice(&[
        ("on", "With the first use of CUDA", false),
        ("off", "Only between cudaProfilerStart and cudaProfilerStop", true),
    ]))]
    pub wait_for_start: bool,
    /// Read no stacks: leave out lines, native ones too, and nn.Module layers
    #[arg(long)]
    no_python: bool,
    /// Do not record allocations of GPU memory
    #[arg(long)]
    no_memory: bool,
    /// Put a progress marker after every launch, to name the one kernel that faults or hangs. Slows the step
    #[arg(long)]
    pinpoint: bool,
    /// Report a stream that has had work and made no progress for this long [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = timeout, allow_negative_numbers = true)]
    stuck_after: Option<Duration>,
    /// Learn the shapes of PyTorch's ops over the first steps, for the ops view
    #[arg(long, conflicts_with = "no_python")]
    shapes: bool,
    #[command(flatten)]
    pub counters: Counters,
    #[command(flatten)]
    pub filter: Filters,
    #[command(flatten)]
    pub lines: LineOption,
}

impl Recording {
    pub fn settings(&self) -> Settings {
        let Self { mode, graphs, api, duration, wait_for_start, no_python, no_memory, pinpoint, shapes, .. } = *self;
        let delay = self.delay.unwrap_or_default();
        let counters = self.counters.request(&self.filter.to_filter());
        Settings {
            mode,
            graphs,
            api,
            delay,
            duration,
            wait_for_start,
            no_python,
            no_memory,
            pinpoint,
            stuck_after: Some(self.stuck_after.unwrap_or(STUCK_AFTER)),
            shapes,
            contained: false,
            counters,
        }
    }

    /// Why the options cannot work together, if they cannot.
    pub fn conflict(&self) -> Option<&'static str> {
        match self.mode {
            _ if self.wait_for_start && self.delay.is_some() => {
                Some("--delay and --profile-from-start off each say when recording starts: give only one")
            }
            ModeChoice::Sample if self.api != ApiLevel::Key => {
                Some("--api is for traces: --mode sample sees only launches")
            }
            ModeChoice::Sample if self.counters.kind().is_some() => {
                Some("counters need CUPTI, which --mode sample does without: give only one")
            }
            _ => self.counters.conflict(),
        }
    }
}
