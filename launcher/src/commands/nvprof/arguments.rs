//! nvprof's options.

use std::ffi::OsString;
use std::time::Duration;

use clap::ArgAction;
use kerntap_analysis::{Note, NoteId};
use kerntap_report::nvprof::{Apis, Layout, Options, TimeUnit};
use kerntap_trace::ApiLevel;

use super::scopes::Scopes;
use super::unsupported::Unsupported;
use crate::arguments::{Counters, Output, Recording, choice, positive_seconds};
use crate::commands::run;

const ON_OFF: &[(&str, &str, bool)] = &[("on", "", true), ("off", "", false)];

#[derive(clap::Args)]
#[command(args_override_self = true, version, hide_possible_values = true)]
pub struct Arguments {
    /// Print the time of kernels, copies, calls and NVTX ranges (the default, unless -o is given)
    #[arg(short = 's', long)]
    print_summary: bool,
    /// Print the time of kernels and copies on each GPU
    #[arg(long)]
    print_summary_per_gpu: bool,
    /// Print the time of kernels and copies
    #[arg(long)]
    print_gpu_summary: bool,
    /// Print the time of calls
    #[arg(long)]
    print_api_summary: bool,
    /// Print every kernel and copy, or with --metrics every measured launch
    #[arg(long)]
    print_gpu_trace: bool,
    /// Print every call and NVTX marker
    #[arg(long)]
    print_api_trace: bool,
    /// Print tables as CSV
    #[arg(long)]
    csv: bool,
    /// The time unit. col picks one unit per column, and auto picks one per value
    #[arg(short = 'u', long, value_name = "s|ms|us|ns|col|auto", default_value = "auto", value_parser = choice(&[
        ("s", "", TimeUnit::Fixed(3)),
        ("ms", "", TimeUnit::Fixed(2)),
        ("us", "", TimeUnit::Fixed(1)),
        ("ns", "", TimeUnit::Fixed(0)),
        ("col", "", TimeUnit::Column),
        ("auto", "", TimeUnit::Auto),
    ]))]
    normalized_time_unit: TimeUnit,
    /// Demangle the names of C++ kernels
    #[arg(long, value_name = "on|off", default_value = "on", action = ArgAction::Set, value_parser = choice(ON_OFF))]
    demangling: bool,
    /// Do not print results
    #[arg(long)]
    pub(super) quiet: bool,
    /// Print to this file, or to standard output for %1. It accepts the same % placeholders as -o
    #[arg(long, value_name = "FILE")]
    pub(super) log_file: Option<OsString>,
    /// Save the recording as one kerntap trace. %p expands to kerntap's pid, %h to the host name and %q{VAR} to an
    /// environment variable
    #[arg(short = 'o', long = "export-profile", value_name = "FILE")]
    pub(super) export: Option<OsString>,
    /// Overwrite the -o file if it exists
    #[arg(short, long)]
    force_overwrite: bool,
    /// Print the results from a kerntap trace or an nvprof file
    #[arg(short = 'i', long = "import-profile", value_name = "FILE")]
    pub(super) import: Option<OsString>,
    /// With off, record only between cudaProfilerStart and cudaProfilerStop [default: on]
    #[arg(long, value_name = "on|off", value_parser = choice(ON_OFF))]
    profile_from_start: Option<bool>,
    /// Record the application's children too, as kerntap always does
    #[arg(long)]
    profile_child_processes: bool,
    /// Which API's calls to show
    #[arg(long, value_name = "none|runtime|driver|all", default_value = "all", value_parser = choice(&[
        ("none", "", Apis::None),
        ("runtime", "", Apis::Runtime),
        ("driver", "", Apis::Driver),
        ("all", "", Apis::All),
    ]))]
    profile_api_trace: Apis,
    /// Show only GPU activity, or only API calls
    #[arg(long, value_name = "gpu,api", value_delimiter = ',', value_parser = ["gpu", "api"])]
    trace: Vec<String>,
    /// Stop the application this long after recording starts
    #[arg(short, long, value_name = "SECONDS", value_parser = positive_seconds, allow_negative_numbers = true)]
    timeout: Option<Duration>,
    #[command(flatten)]
    scopes: Scopes,
    /// List the nvprof metrics that the first GPU supports
    #[arg(long)]
    pub(super) query_metrics: bool,
    /// Record as root, keeping your virtualenv and environment variables (not an nvprof option)
    #[arg(long)]
    sudo: bool,
    #[arg(long, hide = true)]
    asked_by: Option<String>,
    #[command(flatten)]
    pub(super) unsupported: Unsupported,
    /// The application and its arguments
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

impl Arguments {
    pub(super) fn to_run(&self) -> run::Arguments {
        let mut recording = Recording::default();
        recording.output = Output { pattern: self.export.clone(), force: self.force_overwrite };
        (recording.sudo, recording.asked_by) = (self.sudo, self.asked_by.clone());
        recording.api = if self.apis() == Apis::None { ApiLevel::None } else { ApiLevel::All };
        recording.duration = self.timeout;
        recording.wait_for_start = self.profile_from_start == Some(false);
        recording.counters = Counters::of_scopes(self.scopes.measured.clone());
        run::Arguments { recording, command: self.command.clone() }
    }

    pub(super) fn layout(&self) -> Options {
        let (layout, gpu, api) = match self {
            _ if self.asks_for_a_trace() => (Layout::Trace, self.print_gpu_trace, self.print_api_trace),
            Self { print_summary_per_gpu: true, .. } => (Layout::SummaryPerGpu, true, self.print_api_summary),
            Self { print_summary: false, print_gpu_summary: gpu, print_api_summary: api, .. } if gpu != api => {
                (Layout::Summary, *gpu, *api)
            }
            _ => (Layout::Summary, true, true),
        };
        Options {
            layout,
            gpu: gpu && self.traces("gpu"),
            api: api && self.traces("api"),
            apis: self.apis(),
            csv: self.csv,
            unit: self.normalized_time_unit,
            demangle: self.demangling,
            wants_metrics: !self.scopes.measured.is_empty(),
            live: self.import.is_none(),
        }
    }

    pub(super) fn asks_for_a_summary(&self) -> bool {
        self.print_summary || self.print_summary_per_gpu || self.print_gpu_summary || self.print_api_summary
    }

    pub(super) fn asks_for_a_trace(&self) -> bool {
        self.print_gpu_trace || self.print_api_trace
    }

    pub(super) fn prints(&self) -> bool {
        self.export.is_none() || self.asks_for_a_summary() || self.asks_for_a_trace()
    }

    /// One that is given, of those that mean nothing without an application.
    pub(super) fn recording_option(&self) -> Option<&'static str> {
        let options = [
            ("-o", self.export.is_some()),
            ("--profile-from-start", self.profile_from_start.is_some()),
            ("--profile-child-processes", self.profile_child_processes),
            ("--timeout", self.timeout.is_some()),
            ("--metrics", !self.scopes.measured.is_empty()),
            ("--sudo", self.sudo),
        ];
        options.into_iter().find(|(_, is_given)| *is_given).map(|(option, _)| option)
    }

    /// Of the options that have no effect.
    pub(super) fn warnings(&self) -> Vec<Note> {
        let why =
            if self.query_metrics { "--query-metrics always queries the first GPU" } else { "no --metrics follows it" };
        let idle = self.scopes.idle.iter().map(|option| format!("--{option} has no effect because {why}"));
        self.unsupported.ignored().chain(idle).map(|message| Note::new(NoteId::IgnoredOption, message)).collect()
    }

    fn traces(&self, what: &str) -> bool {
        self.trace.is_empty() || self.trace.iter().any(|given| given == what)
    }

    fn apis(&self) -> Apis {
        if self.traces("api") { self.profile_api_trace } else { Apis::None }
    }
}
