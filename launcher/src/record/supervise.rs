//! Starts the program, waits, and collects what its processes wrote.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::Result;
use kerntap_analysis::Lines;
use kerntap_trace::{Exit, Folder, Note, NoteId, Record, Settings};
use log::debug;

use super::alarm::Alarm;
use super::child::Child;
use super::progress::Progress;
use super::venue::{Local, Venue};
use super::{collect, dla, docker, gpu_memory};
use crate::host::{clock, signals};
use crate::output::console::say;
use crate::output::debug_log;
use crate::output::destination::Destination;

const POLL: Duration = Duration::from_millis(10);
/// How long after the end of the duration the first part may still appear.
const PART_WAIT: Duration = Duration::from_secs(4);

pub struct Plan<'a> {
    pub command: &'a [OsString],
    pub settings: &'a Settings,
    pub destination: &'a Destination,
    /// Which Python frame gives a launch its line, in an alarm.
    pub lines: Lines,
    /// Whether a trace is written even if no process recorded anything.
    pub keeps_empty_trace: bool,
    /// If given, the end of the duration also ends the program, and the trace gets this note.
    pub timeout_note: Option<Note>,
}

/// What became of a recording.
pub struct Outcome {
    /// Whether any process recorded something.
    pub recorded: bool,
    /// The launcher's own notes.
    pub notes: Vec<Note>,
}

/// Returns the status to end with. `show` is called once the trace is written, when the program may still be running.
pub fn supervise(plan: &Plan, show: impl FnOnce(Outcome) -> Result<()>) -> Result<ExitStatus> {
    let Plan { command, settings, destination, .. } = *plan;
    let mut venue: Box<dyn Venue> = match docker::is_client(&command[0]) {
        true => docker::prepare(command, settings, destination)?,
        false => Box::new(Local::prepare(command, settings, destination)?),
    };
    if let Some(signal) = signals::held() {
        venue.stop_recorders();
        venue.clear();
        return Ok(ExitStatus::from_raw(signal));
    }
    let (command, variables) = venue.command();
    debug!("running {command:?} with {variables:?}");
    let mut child = match Child::spawn(&command, variables) {
        Ok(child) => child,
        Err(failure) => {
            venue.stop_recorders();
            venue.clear();
            say(&failure.message);
            return Ok(ExitStatus::from_raw(i32::from(failure.status) << 8));
        }
    };
    let dla = dla::Watch::start(venue.folder());
    // It starts after the program, which could otherwise inherit a descriptor that NVML is opening.
    let memory = gpu_memory::Watch::start(settings);
    let progress = Progress::start(venue.folder(), settings);
    let alarm = Alarm::start(venue.folder(), settings, plan.lines, destination, venue.ask_for_stacks());
    let time_is_up = (settings.duration)
        .is_some_and(|duration| child.runs_until(POLL, || has_lasted(venue.folder(), duration, clock::monotonic())));
    let ended = (!time_is_up).then(|| child.wait()).transpose()?;
    drop((progress, alarm));
    debug!("recording ended, and the program's status is {ended:?}");
    // From here on, whatever goes wrong, the status is the program's.
    if let Err(error) = conclude(plan, &mut *venue, dla, memory, ended).and_then(show) {
        say(&error.to_string());
    }
    Ok(match ended {
        Some(status) => status,
        None if plan.timeout_note.is_some() => child.stop(POLL).map(|_| ExitStatus::default())?,
        None => child.wait()?,
    })
}

/// A process records before its writer has made the part. On a busy machine, a short duration can end in between.
fn has_lasted(folder: &Folder, duration: Duration, now: Duration) -> bool {
    let overdue = folder.opening().and_then(|opening| now.checked_sub(Duration::from_nanos(opening.0) + duration));
    overdue.is_some_and(|overdue| overdue >= PART_WAIT || folder.has_had_a_writer())
}

fn conclude(
    plan: &Plan,
    venue: &mut dyn Venue,
    dla: dla::Watch,
    memory: gpu_memory::Watch,
    ended: Option<ExitStatus>,
) -> Result<Outcome> {
    let removed = venue.folder().note_if_removed();
    let outlived = venue.stop_recorders();
    let folder = venue.folder();
    let mut notes = folder.notes();
    notes.extend(removed);
    if ended.is_some() && outlived > 0 {
        let message = format!(
            "{outlived} of the program's processes kept running after it exited, and were recorded only until \
                 then"
        );
        notes.push(Note::new(NoteId::StillRunning, message));
    }
    if ended.is_none() {
        notes.extend(plan.timeout_note.clone());
    }
    let parts = folder.parts().unwrap_or_default();
    parts.iter().for_each(|part| debug_log::describe_part(part));
    let recorded = !parts.is_empty();
    if !recorded && notes.is_empty() {
        notes.push(venue.why_nothing_was_recorded(ended.and_then(|status| status.code())));
    }
    let mut observed = memory.finish(gpu_memory::cuda_start(folder, plan.settings));
    observed.extend(ended.and_then(exit_of).map(Record::CommandExit));
    let command = plan.command.iter().map(|argument| argument.as_bytes().to_vec()).collect();
    if recorded || plan.keeps_empty_trace {
        observed.extend(dla.finish());
        collect::write(plan.destination, folder, command, &notes, observed)?;
    }
    venue.clear();
    if ended.is_some() {
        signals::stop_forwarding();
    }
    Ok(Outcome { recorded, notes })
}

fn exit_of(status: ExitStatus) -> Option<Exit> {
    match status.code() {
        Some(code) => Some(Exit::Status(code as u8)),
        None => status.signal().map(|signal| Exit::Signal(signal as u8)),
    }
}

#[cfg(test)]
mod tests {
    use kerntap_trace::{Marker, Nanos, SourceId};

    use super::*;

    #[test]
    fn the_duration_ends_once_there_is_a_part_to_wait_for() {
        let signs: [fn(&Folder); 2] = [
            |folder| std::fs::write(folder.part(1, SourceId::fresh()), []).unwrap(),
            |folder| folder.report(Marker::WriteFailed, "the disk is full").unwrap(),
        ];
        for leave_sign in signs {
            let place = tempfile::tempdir().unwrap();
            let folder = Folder::begin(place.path()).unwrap();
            let is_over_at = |second| has_lasted(&folder, Duration::from_secs(2), Duration::from_secs(second));
            assert!(!is_over_at(100));
            folder.propose_opening(Nanos(10_000_000_000));
            assert_eq!([11, 12, 15, 16].map(is_over_at), [false, false, false, true]);
            leave_sign(&folder);
            assert_eq!([11, 12].map(is_over_at), [false, true]);
        }
    }
}
