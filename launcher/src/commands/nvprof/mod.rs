//! `kerntap nvprof`: nvprof's command line, over the same recording as `kerntap run`.

mod arguments;
mod log;
mod scopes;
mod unsupported;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};

use anyhow::{Result, bail, ensure};
use kerntap_analysis::{Filter, Lines, Profile, Selection};
use kerntap_report::nvprof;
use kerntap_trace::{Note, NoteId};

pub use self::arguments::Arguments;
use self::log::{Log, Stream};
use crate::commands::counters;
use crate::commands::run;
use crate::host::{places, signals};
use crate::output::console::say;
use crate::output::destination::{self, Destination};
use crate::output::traces;
use crate::record::docker;
use crate::record::supervise::{Plan, supervise};
use crate::record::{child, sudo};

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    arguments.check()?;
    match &arguments.import {
        Some(pattern) => import(arguments, pattern)?,
        None if arguments.query_metrics => query_metrics(arguments)?,
        None => return profile(arguments).map(child::end_like),
    }
    Ok(ExitCode::SUCCESS)
}

fn import(arguments: &Arguments, pattern: &OsStr) -> Result<()> {
    let is_literal = Path::new(pattern).exists();
    let path = PathBuf::from(if is_literal { pattern.to_owned() } else { destination::expand("-i", pattern)? });
    let profile = traces::load(std::slice::from_ref(&path), Lines::User)?;
    let log = Log::open(arguments, Some(&path), Stream::Error)?;
    log.write(|out| {
        nvprof::write_warnings(&profile.health.notes, out)?;
        nvprof::write(&Selection::new(&profile, &Filter::default()), arguments.layout(), out)
    })
}

fn query_metrics(arguments: &Arguments) -> Result<()> {
    let (chip, names) = counters::nvprof_metrics_on_this_gpu()?;
    Log::open(arguments, None, Stream::Output)?.write(|out| nvprof::write_offered_metrics(&chip, &names, out))
}

/// Under sudo, the kerntap that was called first prints, so that root opens no file of the user's.
fn profile(arguments: &Arguments) -> Result<ExitStatus> {
    let run = arguments.to_run();
    let (mut scratch, mut log) = (None, None);
    let (destination, delegated) = sudo::delegate(&run.recording, &run.command, || {
        let destination = match arguments.export {
            Some(_) => Destination::new(&run.recording.output)?,
            None => Destination::temporary(scratch.insert(Scratch::new()?).trace()),
        };
        log = Some(Log::open(arguments, Some(destination.path()), Stream::Error)?);
        Ok(destination)
    })?;
    let status = delegated.map_or_else(|| record(&run, &destination), Ok)?;
    signals::stop_forwarding();
    // From here on, whatever goes wrong, the status is the program's.
    if let Some(log) = log
        && destination.is_written()
        && !arguments.quiet
    {
        let shown = traces::load(&[destination.path().to_owned()], Lines::User);
        let shown = shown.and_then(|profile| show(arguments, &profile, destination.path(), &log));
        shown.unwrap_or_else(|error| say(&error.to_string()));
    }
    Ok(status)
}

/// As under nvprof, the end of the duration is the end of the program.
fn record(run::Arguments { recording, command }: &run::Arguments, destination: &Destination) -> Result<ExitStatus> {
    let settings = &recording.settings();
    counters::check(settings, !docker::is_client(&command[0]))?;
    let timeout_note = Some(Note::new(NoteId::Timeout, "Execution timeout, stopping the application..."));
    supervise(
        &Plan { command, settings, destination, lines: Lines::default(), keeps_empty_trace: true, timeout_note },
        |_| Ok(()),
    )
}

fn show(arguments: &Arguments, profile: &Profile, trace: &Path, log: &Log) -> Result<()> {
    log.write(|out| {
        nvprof::write_processes(profile, out)?;
        nvprof::write_warnings(&profile.health.notes, out)?;
        if arguments.prints() {
            nvprof::write(&Selection::new(profile, &Filter::default()), arguments.layout(), out)?;
        }
        if arguments.export.is_some() {
            nvprof::write_result_file(profile, &std::path::absolute(trace)?, out)?;
        }
        Ok(())
    })
}

/// Holds a trace that is not to be kept.
struct Scratch(PathBuf);

impl Scratch {
    fn new() -> Result<Self> {
        places::on_disk(|place| places::private_folder(place, ".nvprof")).map(|folder| Self(folder.keep()))
    }

    fn trace(&self) -> PathBuf {
        self.0.join("nvprof.ktap")
    }
}

impl Drop for Scratch {
    /// Parts that could not be collected stay.
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.trace());
        let _ = std::fs::remove_dir(&self.0);
    }
}

impl Arguments {
    /// Refuses what cannot work.
    fn check(&self) -> Result<()> {
        self.unsupported.refuse()?;
        ensure!(
            !(self.asks_for_a_summary() && self.asks_for_a_trace()),
            "a summary and a trace cannot be printed together\ntry: -o FILE, and then -i FILE for each"
        );
        let has_command = !self.command.is_empty();
        match (has_command, self.import.is_some(), self.query_metrics) {
            (false, false, false) => bail!("no application was given\ntry: kerntap nvprof ./app, or -i FILE"),
            (true, false, false) => Ok(()),
            (false, true, false) | (false, false, true) => match self.recording_option() {
                Some(option) => bail!(
                    "{option} applies only when running an application, and none was given\n\
                     try: the same command without it"
                ),
                None => Ok(()),
            },
            _ => bail!("an application, -i and --query-metrics cannot be combined\ntry: passing only one of them"),
        }
    }
}
