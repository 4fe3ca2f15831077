//! Runs the command once in sample mode, until it has done enough steady steps, and then ends it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use indicatif::ProgressBar;
use kerntap_analysis::{Filter, Profile, Selection, stats};
use kerntap_trace::{ModeChoice, Settings};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::changes::Change;
use super::hook::{Events, Hook};
use super::log;
use super::measurement::Measurement;
use super::noise::MIN_STEADY_STEPS;
use super::process_tree::ProcessTree;
use crate::host::places;
use crate::host::signals::interrupt;
use crate::output::console::{bar, say};
use crate::output::destination::Destination;
use crate::record::start_hint;
use crate::record::venue::{Local, Venue};

const POLL: Duration = Duration::from_millis(50);
/// The recording is read this often at most, and for at most a tenth of the time, so that the program keeps its cores.
const READ_EVERY: Duration = Duration::from_millis(400);
const READ_ONE_PART_IN: u32 = 10;
/// However long the steps are, a run lasts for this many steady ones.
const WANTED_STEADY_STEPS: usize = 5;
/// The first run settles what a step is. Fewer than this may be only the micro-batches of one.
const FIRST_RUN_STEPS: usize = 16;
/// To get the steps that it or its change asks for, a run goes on for at most this many times the steady time.
const MAX_STRETCH: u32 = 4;

pub struct Runner {
    pub(super) command: Vec<OsString>,
    pub(super) filter: Filter,
    steady_time: Duration,
    pub(super) timeout: Duration,
    pub(super) runs: usize,
    hook: Hook,
    scratch: TempDir,
}

pub(super) struct Run {
    pub end: End,
    /// `None` if the run had too few steady steps.
    pub measurement: Option<Measurement>,
    /// `None` if nothing was recorded.
    pub profile: Option<Profile>,
    pub events: Events,
    log: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    /// kerntap ended it, because it had seen enough.
    Stopped,
    Exited(ExitStatus),
    TimedOut,
    Interrupted,
}

impl Runner {
    pub fn new(command: Vec<OsString>, filter: Filter, steady_time: Duration, timeout: Duration) -> Result<Self> {
        let (hook, scratch) = places::on_disk(|place| {
            let scratch = places::private_folder(place, "-try")?;
            Ok((Hook::unpack_in(scratch.path())?, scratch))
        })?;
        Ok(Self { command, filter, steady_time, timeout, runs: 0, hook, scratch })
    }

    /// Every run but the first measures the counterpart of the `reference`'s steps. `label` names it on the progress line.
    pub(super) fn run(&mut self, changes: &[&Change], label: &str, reference: Option<&Measurement>) -> Result<Run> {
        self.runs += 1;
        let name = Vec::from_iter(changes.iter().map(|change| change.name)).join("+");
        let stem = format!("{}-{}", self.runs, if name.is_empty() { "unchanged" } else { &name });
        let [trace, log, events] =
            ["ktap", "log", "events"].map(|end| self.scratch.path().join(format!("{stem}.{end}")));
        let settings = Settings { mode: ModeChoice::Sample, ..Settings::default() };
        let mut venue = Local::prepare(&self.command, &settings, &Destination::temporary(trace))?;
        let (command, mut variables) = venue.command();
        variables.extend(self.hook.variables(changes, &events));
        let mut tree = ProcessTree::spawn(&command, variables, File::create(&log)?).map_err(|error| {
            anyhow!("cannot run {:?}: {error}\ntry: {}", command[0], start_hint::for_command(&command))
        })?;

        let progress = Progress::start(format!("run {}: {label}", self.runs));
        let parts = venue.folder().path().to_owned();
        // A change that has not been applied by the time that the steps are steady will not be.
        let is_pointless = || {
            let events = Events::read(&events);
            !changes.is_empty() && changes.iter().all(|change| events.why_not_applied(change).is_some())
        };
        let wanted_steps = changes.iter().map(|change| change.min_steps).max().unwrap_or_default();
        let wanted_steps = if reference.is_some() { wanted_steps } else { FIRST_RUN_STEPS };
        let is_enough = |steps: usize, time: Duration| {
            is_pointless() || time / if steps < wanted_steps { MAX_STRETCH } else { 1 } >= self.steady_time
        };
        let (end, when_stopped) = self.watch(&mut tree, &progress, || self.read(&parts, reference).1, is_enough);
        progress.show("ending the program");
        // What the program does on its way out, such as saving a checkpoint, is no part of the measurement.
        venue.stop_recorders();
        let survivors = tree.end();
        let (profile, measurement) = self.read(&parts, reference);
        venue.clear();
        ensure!(
            survivors.is_empty(),
            "the program's processes {survivors:?} could not be ended, and would disturb the next run\n\
             try: ending them yourself; if they run as root, run kerntap as root too"
        );
        // With its last few steps, the recording may be cut into longer ones, of which there are too few.
        let measurement = measurement.filter(|whole| whole.steady_count() >= MIN_STEADY_STEPS).or(when_stopped);
        Ok(Run { end, measurement, profile, events: Events::read(&events), log })
    }

    fn read(&self, parts: &Path, reference: Option<&Measurement>) -> (Option<Profile>, Option<Measurement>) {
        let profile = kerntap_analysis::load(&[parts], |_, _| ()).ok();
        let measurement = profile.as_ref().and_then(|profile| match reference {
            Some(reference) => reference.counterpart(profile, &self.filter),
            None => Measurement::of_main_kind(profile, &self.filter),
        });
        (profile, measurement)
    }

    /// Also returns the measurement that was enough, if there was one.
    fn watch(
        &self,
        tree: &mut ProcessTree,
        progress: &Progress,
        measure: impl Fn() -> Option<Measurement>,
        is_enough: impl Fn(usize, Duration) -> bool,
    ) -> (End, Option<Measurement>) {
        let started = Instant::now();
        let mut next_read = started + READ_EVERY;
        loop {
            if interrupt::has_come() {
                return (End::Interrupted, None);
            } else if let Some(status) = tree.status() {
                return (End::Exited(status), None);
            } else if started.elapsed() > self.timeout {
                return (End::TimedOut, None);
            } else if Instant::now() < next_read {
                std::thread::sleep(POLL);
                continue;
            }
            let reading = Instant::now();
            if let Some(measurement) = measure()
                && let Some(step) = measurement.step_time(usize::MAX, 1)
            {
                // A pause within one step, such as a recompilation, does not count towards the time.
                let count = measurement.steady_count();
                let measured = Duration::from_secs_f64(count as f64 * step.ns / 1e9);
                if count >= WANTED_STEADY_STEPS && is_enough(count, measured) {
                    return (End::Stopped, Some(measurement));
                }
                let (measured, wanted) = (measured.as_secs_f64(), self.steady_time.as_secs_f64());
                progress.show(&format!("{count} steady steps, {measured:.0} of {wanted} s"));
            }
            next_read = Instant::now() + READ_EVERY.max(reading.elapsed() * READ_ONE_PART_IN);
        }
    }

    /// Why the run cannot be trusted, if it crashed. Its log is then kept.
    pub(super) fn crash_of(&mut self, run: &Run) -> Option<String> {
        let End::Exited(status) = run.end else { return None };
        let signal = |number| Signal::try_from(number).map_or(format!("signal {number}"), |signal| signal.to_string());
        let ending = match (status.code(), status.signal()) {
            (Some(0), _) => return None,
            (_, Some(number)) => format!("was killed by {}", signal(number)),
            (code, None) => format!("exited with status {}", code?),
        };
        let ran_out = |profile: &Profile| {
            let selection = Selection::new(profile, &Filter::default());
            stats::memory_summary(&selection).is_some_and(|memory| memory.out_of_memory.is_some())
        };
        let ending = if run.profile.as_ref().is_some_and(ran_out) { "ran out of GPU memory" } else { &ending };
        let error = log::last_error(&run.log).map(|error| format!(" ({error})")).unwrap_or_default();
        Some(format!("{ending}{error}; {}", self.keep_log(run)))
    }

    /// Keeps the logs after kerntap has ended, and says where this run's is.
    pub(super) fn keep_log(&mut self, run: &Run) -> String {
        self.scratch.disable_cleanup(true);
        format!("its output is in {}", run.log.display())
    }
}

/// One line that changes on a terminal. Elsewhere, each run is announced once.
struct Progress(ProgressBar);

impl Progress {
    fn start(title: String) -> Self {
        if !io::stderr().is_terminal() {
            say(&title);
        }
        let line = bar("{spinner} {prefix} · {elapsed} · {wide_msg}").with_prefix(title);
        line.set_message("waiting for steady steps");
        line.enable_steady_tick(READ_EVERY);
        Self(line)
    }

    fn show(&self, state: &str) {
        self.0.set_message(state.to_owned());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
