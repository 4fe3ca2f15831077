//! `kerntap run`: records a program, and prints the summary.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;

use kerntap_trace::NoteId;

use super::counters;
use crate::arguments::{Output, Recording};
use crate::output::console::say;
use crate::output::destination::Destination;
use crate::output::summary;
use crate::record::supervise::{Outcome, Plan, supervise};
use crate::record::{child, docker, sudo};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub recording: Recording,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", help_heading = "Arguments")]
    pub command: Vec<OsString>,
}

impl Arguments {
    pub fn of(command: Vec<OsString>, output: Output) -> Self {
        let mut recording = Recording::default();
        recording.output = output;
        Self { command, recording }
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    sudo::record_as_asked(&arguments.recording, &arguments.command, |destination| record(arguments, destination))
}

pub fn record(Arguments { recording, command }: &Arguments, destination: &Destination) -> Result<ExitCode> {
    let settings = &recording.settings();
    counters::check(settings, !docker::is_client(&command[0]))?;
    let keeps_empty_trace = destination.was_asked_for();
    let show = |Outcome { recorded, notes }| {
        if recorded {
            return summary::show(recording, destination, &notes);
        }
        for note in &notes {
            // What was lost with the folder may have been recorded.
            let prefix = if note.is(NoteId::FolderRemoved) { "" } else { "nothing was recorded: " };
            say(&format!("{prefix}{}", note.message));
        }
        if destination.is_written() && !recording.output.force {
            say(&format!("the trace {:?} was still written; use -f to overwrite it", destination.label()));
        }
        Ok(())
    };
    let lines = recording.lines.get();
    supervise(&Plan { command, settings, destination, lines, keeps_empty_trace, timeout_note: None }, show)
        .map(child::end_like)
}
