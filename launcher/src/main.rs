//! The `kerntap` command.
//!
//! Each group of modules below uses only the groups above it.

// The lowest level.
mod host;

// What is asked for, and the means to borrow a thread of another process.
mod arguments;
mod ptrace;

// What is printed, read and written.
mod output;

// Recording a program.
mod record;

// Running a program several times with changes, and comparing the runs.
mod trial;

// The subcommands.
mod commands;

use std::process::ExitCode;

use commands::command_line::{self, Command, OTHER_FAILED, RUN_FAILED};
use commands::{attach, demo, diff, doctor, export, manual, nvprof, report, run, top, try_changes, workload};
use output::console::say;
use record::docker;

fn main() -> ExitCode {
    output::debug_log::start();
    let succeeded = |()| ExitCode::SUCCESS;
    let (result, failed) = match command_line::parse() {
        Command::Run(arguments) => (run::run(&arguments), RUN_FAILED),
        Command::Attach(arguments) => (attach::run(&arguments), OTHER_FAILED),
        Command::Top(arguments) => (top::run(&arguments).map(succeeded), OTHER_FAILED),
        Command::Report(arguments) => (report::run(&arguments).map(succeeded), OTHER_FAILED),
        Command::Export(arguments) => (export::run(&arguments).map(succeeded), OTHER_FAILED),
        Command::Diff(arguments) => (diff::run(&arguments), OTHER_FAILED),
        Command::Try(arguments) => (try_changes::run(&arguments).map(succeeded), OTHER_FAILED),
        Command::Nvprof(arguments) if arguments.command.is_empty() => (nvprof::run(&arguments), OTHER_FAILED),
        Command::Nvprof(arguments) => (nvprof::run(&arguments), RUN_FAILED),
        Command::Doctor(arguments) => (doctor::run(&arguments).map(succeeded), OTHER_FAILED),
        Command::Completions { shell } => (manual::completions(shell).map(succeeded), OTHER_FAILED),
        Command::Manpage => (manual::page().map(succeeded), OTHER_FAILED),
        Command::Demo(arguments) => (demo::run(arguments), OTHER_FAILED),
        Command::DemoWorkload => (workload::run().map(succeeded), OTHER_FAILED),
        Command::DockerCourier => (docker::run_courier().map(succeeded), OTHER_FAILED),
    };
    result.unwrap_or_else(|error| {
        say(&error.to_string());
        ExitCode::from(failed)
    })
}
