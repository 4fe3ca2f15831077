//! `kerntap attach`: loads the library into running processes, and fetches what it records.

mod loader;
mod safe_point;
mod session;
mod stuck;
pub mod targets;
mod timeouts;

use std::ffi::OsString;
use std::fmt::Display;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use kerntap_trace::{Folder, Graphs, ModeChoice, Note, NoteId, Settings};

use self::session::Outcome;
use crate::arguments::Recording;
use crate::host::signals::interrupt;
use crate::output::console::say;
use crate::output::destination::Destination;
use crate::output::summary;
use crate::record::alarm::{self, Alarm};
use crate::record::{collect, dla, docker, gpu_memory, sudo};

#[derive(clap::Args)]
pub struct Arguments {
    /// The process to record, or a parent of the processes that use the GPU
    #[arg(value_name = "PID", value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    #[arg(required_unless_present = "container")]
    process: Option<u32>,
    /// Record the processes that use the GPU in this Docker container
    #[arg(long, value_name = "NAME", conflicts_with = "process")]
    container: Option<OsString>,
    #[command(flatten)]
    recording: Recording,
}

impl Arguments {
    pub fn conflict(&self) -> Option<&'static str> {
        match self.recording {
            Recording { mode: ModeChoice::Sample, .. } => Some(
                "sampling must be set up before CUDA is initialized: run kerntap --mode sample COMMAND, or attach \
                 without --mode sample",
            ),
            Recording { graphs: Graphs::Sample | Graphs::Whole, .. } => Some(
                "--graphs must be set before any graph is created, or the program would crash: run kerntap --graphs \
                 CHOICE COMMAND, or attach without it",
            ),
            _ if self.recording.counters.kind().is_some() => Some(
                "hardware counters must be set up before CUDA is initialized: run kerntap OPTIONS COMMAND, or attach \
                 without counters",
            ),
            _ => self.recording.conflict(),
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    sudo::record_as_asked(&arguments.recording, &[], |destination| {
        record(arguments, destination).map(|()| ExitCode::SUCCESS)
    })
}

fn record(arguments: &Arguments, destination: &Destination) -> Result<()> {
    let options = &arguments.recording;
    let (name, pid, container) = match &arguments.container {
        Some(name) => docker::find_container(name).map(|(id, pid)| (name.display().to_string(), pid, Some(id)))?,
        None => arguments.process.map(|pid| (pid.to_string(), pid, None)).context("no process was given")?,
    };
    let (command, targets) = targets::find(pid, container.as_deref()).map_err(|why| refusal(&name, &why))?;
    let folder = destination.create_folder()?;
    let dla = dla::Watch::start(&folder);
    let memory = gpu_memory::Watch::start(&options.settings());
    let alarm =
        Alarm::start(&folder, &options.settings(), options.lines.get(), destination, alarm::ask_through(&folder));
    interrupt::catch();

    let announce = |target: u32| {
        let until = options.settings().duration.map_or("until Ctrl-C".to_owned(), |time| format!("for {time:?}"));
        if !options.quiet {
            say(&format!("recording process {target} {until}"));
        }
    };
    let outcomes = record_all(&targets, &options.settings(), &folder, announce);
    drop(alarm);

    let removed = folder.note_if_removed();
    if !folder.parts().is_ok_and(|parts| !parts.is_empty()) {
        folder.remove();
        if let Some(note) = removed {
            bail!(note.message);
        }
        return Err(why_not_recorded(&name, pid, &targets, &outcomes));
    }
    let note =
        |(target, why)| Note::new(NoteId::AttachFailed, format!("process {target} was only partly recorded: {why}"));
    let notes: Vec<Note> = failures(&targets, &outcomes).map(note).chain(removed).collect();
    let observed = [dla.finish(), memory.finish(None)].concat();
    collect::write(destination, &folder, command, &notes, observed)?;
    folder.remove();
    interrupt::release();
    summary::show(options, destination, &notes)
}

/// Records until the duration is over, the processes have ended, or a signal has come.
pub fn record_all(
    targets: &[u32],
    settings: &Settings,
    folder: &Folder,
    has_started: impl Fn(u32) + Sync,
) -> Vec<Result<Outcome>> {
    // Each has a thread, so that none waits for its heartbeat while another is being loaded.
    std::thread::scope(|scope| {
        let has_started = &has_started;
        let record =
            |&target: &u32| scope.spawn(move || session::record(target, settings, folder, || has_started(target)));
        let threads: Vec<_> = targets.iter().map(record).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|_| Err(anyhow!("an internal error in kerntap"))))
            .collect()
    })
}

pub fn refusal(name: &str, why: &dyn Display) -> anyhow::Error {
    anyhow!("cannot attach to {name}: {why}")
}

pub fn why_not_recorded(name: &str, pid: u32, targets: &[u32], outcomes: &[Result<Outcome>]) -> anyhow::Error {
    match failures(targets, outcomes).next() {
        Some((target, why)) if target == pid => refusal(name, why),
        Some((target, why)) => refusal(name, &format!("in its child {target}: {why}")),
        None if outcomes.iter().any(|outcome| matches!(outcome, Ok(Outcome::Ended))) => refusal(name, &"it has exited"),
        None => refusal(name, &targets::WITHOUT_CUDA),
    }
}

fn failures<'a>(targets: &'a [u32], outcomes: &'a [Result<Outcome>]) -> impl Iterator<Item = (u32, &'a anyhow::Error)> {
    targets.iter().zip(outcomes).filter_map(|(target, outcome)| Some((*target, outcome.as_ref().err()?)))
}
