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
    /// Where to write the trace. %p expands to kerntap's pid, %h to the host name, %q{VAR} to an environment variable
    /// and %% to a percent sign
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    pub pattern: Option<OsString>,
    /// Overwrite FILE if it exists
    #[arg(short, long)]
    pub force: bool,
}

#[derive(Args, Default)]
pub struct Recording {
    #[command(flatten)]
    pub output: Output,
    /// Do not print the summary
    #[arg(short, long)]
    pub quiet: bool,
    /// Record as root, keeping your virtualenv, environment variables and file descriptors. You own the trace file
    #[arg(long)]
    pub sudo: bool,
    /// The socket of the kerntap that started this one through sudo
    #[arg(long, hide = true)]
    pub asked_by: Option<String>,
    /// How GPU time is measured
    #[arg(long, default_value = "auto", value_parser = choice(&[
        ("auto", "Trace if CUPTI is available, and sample otherwise", ModeChoice::Auto),
        ("trace", "Time every kernel and copy with CUPTI", ModeChoice::Trace),
        ("sample", "Count every launch and copy, and time a few; needs no CUPTI or root", ModeChoice::Sample),
    ]))]
    pub mode: ModeChoice,
    /// How CUDA graph replays are recorded
    #[arg(long, default_value = "nodes", value_parser = choice(&[
        ("nodes", "Time every kernel of every replay; with --mode sample, this is the same as `sample`", Graphs::Nodes),
        ("sample", "Time the kernels of a few replays, and time the other replays as a whole", Graphs::Sample),
        ("whole", "Time each replay as one item, which has the lowest overhead", Graphs::Whole),
    ]))]
    pub graphs: Graphs,
    /// Which CUDA API calls to record when tracing
    #[arg(long, default_value = "key", value_parser = choice(&[
        ("key", "Launches, copies, synchronizations, allocations and module loads", ApiLevel::Key),
        ("all", "Every call, with more overhead", ApiLevel::All),
        ("none", "Only the driver's launch calls, which are needed to match kernels to threads", ApiLevel::None),
    ]))]
    pub api: ApiLevel,
    /// Start recording this long after the first use of CUDA, or after attaching
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    delay: Option<Duration>,
    /// Stop recording and print the report after this long. The program keeps running
    #[arg(long, value_name = "SECONDS", value_parser = positive_seconds, allow_negative_numbers = true)]
    pub duration: Option<Duration>,
    /// When recording starts
    #[arg(long = "profile-from-start", value_name = "on|off", default_value = "on", action = clap::ArgAction::Set)]
    #[arg(value_parser = choice(&[
        ("on", "Record from the first use of CUDA", false),
        ("off", "Record only between cudaProfilerStart and cudaProfilerStop", true),
    ]))]
    pub wait_for_start: bool,
    /// Do not collect stacks. The trace then has no source lines, Python or native, and no nn.Module layers
    #[arg(long)]
    no_python: bool,
    /// Do not record GPU memory allocations
    #[arg(long)]
    no_memory: bool,
    /// Add a progress marker after every launch, to identify the exact kernel that faults or hangs. This slows the step
    /// down
    #[arg(long)]
    pinpoint: bool,
    /// Report a stream as stuck when it has pending work but makes no progress for this long [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = timeout, allow_negative_numbers = true)]
    stuck_after: Option<Duration>,
    /// Record the input shapes of PyTorch ops during the first steps, for the ops view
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
                Some("--delay and --profile-from-start off both set when recording starts: use only one of them")
            }
            ModeChoice::Sample if self.api != ApiLevel::Key => Some(
                "--api applies only to tracing: --mode sample always records launches, copies, \
                     synchronizations, allocations and module loads",
            ),
            ModeChoice::Sample if self.counters.kind().is_some() => {
                Some("hardware counters need CUPTI, which --mode sample does not use: remove one of the two options")
            }
            _ => self.counters.conflict(),
        }
    }
}
