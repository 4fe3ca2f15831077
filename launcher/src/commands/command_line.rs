//! The subcommands, and reading the command line.

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

use crate::arguments::Output;
use crate::commands::{attach, diff, doctor, export, nvprof, report, run, top, try_changes};
use crate::host::invocation;

/// As with `env`, kerntap itself failed and the program was not started.
pub const RUN_FAILED: u8 = 125;
pub const OTHER_FAILED: u8 = 2;

const EXAMPLES: &str = "\
Examples:
  kerntap python train.py                  Profile a program, print a summary and save a trace
  kerntap report TRACE.ktap --view layers  Show the GPU time of each layer in that trace
  kerntap try python train.py              Measure the suggested changes, with no edit
  kerntap doctor                           Check the driver, CUPTI and permissions

Run kerntap run --help to see the recording options.";

/// A CUDA profiler. Put it in front of a command to see why the program is slow and what to change
#[derive(Parser)]
#[command(
    name = "kerntap",
    version,
    override_usage = "kerntap [run] [OPTIONS] [--] COMMAND [ARGS]...\n       kerntap <SUBCOMMAND>"
)]
#[command(subcommand_help_heading = "Subcommands", after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

// Building every subcommand's options would start each program half a millisecond later.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run a program, record it and all its children, and print a summary (the default)
    Run(run::Arguments),
    /// Record a process that is already running, and its children that use the GPU
    Attach(attach::Arguments),
    /// Show step time, GPU busy time, memory, layers and kernels live, for a running process or a recording in progress
    Top(top::Arguments),
    /// Print the summary or another view of a recorded trace
    Report(report::Arguments),
    /// Export a trace as an HTML page, or in another tool's format
    Export(export::Arguments),
    /// Compare two runs, and optionally fail if time, launches, syncs, copies or memory grew
    Diff(diff::Arguments),
    /// Run a PyTorch program once for each suggested change, with no edit, and measure which ones help
    ///
    /// Each run is ended with SIGINT once it has been measured. Whatever the program writes, it writes in each run, so it
    /// can overwrite your checkpoints with those of a barely trained model.
    Try(try_changes::Arguments),
    /// Profile with nvprof's options and output formats. A link to kerntap named nvprof does the same
    Nvprof(nvprof::Arguments),
    /// Check what works on this machine, and show how to fix what does not
    Doctor(doctor::Arguments),
    /// Profile a small built-in workload, or show a recording of it if there is no GPU
    Demo(Output),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Manpage,
    #[command(hide = true)]
    DemoWorkload,
    /// Runs inside a container for `kerntap docker exec`
    #[command(hide = true)]
    DockerCourier,
}

/// Exits if the arguments are wrong, or only ask for help.
pub fn parse() -> Command {
    let words = invocation::read(Command::has_subcommand).iter().cloned();
    let words: Vec<OsString> = ["kerntap".into()].into_iter().chain(words).collect();
    let is_run = words.get(1).is_some_and(|word| word == "run" || word == "nvprof");
    Arguments::try_parse_from(words).map(|arguments| arguments.command).and_then(checked).unwrap_or_else(|error| {
        let _ = error.print();
        let failed = if is_run { RUN_FAILED } else { OTHER_FAILED };
        std::process::exit(if error.use_stderr() { failed.into() } else { 0 })
    })
}

fn checked(command: Command) -> Result<Command, clap::Error> {
    let conflict = match &command {
        Command::Run(run) => run.recording.conflict(),
        Command::Attach(attach) => attach.conflict(),
        _ => None,
    };
    conflict.map_or(Ok(command), |why| Err(Arguments::command().error(ErrorKind::ArgumentConflict, why)))
}
