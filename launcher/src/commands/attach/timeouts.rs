//! When to stop waiting for an attached process. The library ends the recording itself, but only while the process runs.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kerntap_trace::Settings;

use crate::host::processes::Status;
use crate::output::console::say;

/// How long a process that runs may take to hand over the next piece once the recording should have ended.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
/// A process that is stopped for less, as by a sampling profiler, is waited for.
const STOPPED_TIMEOUT: Duration = Duration::from_secs(1);
const CHECK_EVERY: Duration = Duration::from_millis(100);

pub struct Timeouts {
    pid: u32,
    /// `--delay` and `--duration` together.
    length: Option<Duration>,
    /// The program starts the recording, at a time that only the library knows.
    waits_for_start: bool,
    started: Instant,
    checked: Instant,
    stopped_since: Option<Instant>,
    /// When the recording was found to be due to end, or when a piece last came after that.
    due_since: Option<Instant>,
    has_said_stopped: bool,
}

impl Timeouts {
    pub fn new(pid: u32, settings: &Settings) -> Self {
        Self {
            pid,
            length: settings.duration.map(|duration| duration.saturating_add(settings.delay)),
            waits_for_start: settings.wait_for_start,
            started: Instant::now(),
            checked: Instant::now(),
            stopped_since: None,
            due_since: None,
            has_said_stopped: false,
        }
    }

    pub fn recording_started(&mut self) {
        (self.started, self.due_since) = (Instant::now(), None);
    }

    pub fn piece_arrived(&mut self) {
        self.due_since = None;
    }

    /// Fails once there is no point in waiting. `is_loading` says that the library has not started to record.
    pub fn check(&mut self, is_asked_to_stop: bool, is_loading: bool) -> Result<()> {
        if self.checked.elapsed() < CHECK_EVERY {
            return Ok(());
        }
        let (pid, now) = (self.pid, Instant::now());
        self.checked = now;
        let is_stopped = Status::of(pid).is_ok_and(|status| status.is_stopped());
        self.stopped_since = is_stopped.then(|| self.stopped_since.unwrap_or(now));
        let stays_stopped = self.stopped_since.is_some_and(|since| now - since >= STOPPED_TIMEOUT);
        // Until the recording is known to have started, only the time for which the process is stopped counts.
        let counted_from = if self.waits_for_start || is_loading { self.stopped_since } else { Some(self.started) };
        let time_is_up = self.length.zip(counted_from).is_some_and(|(length, from)| now - from >= length);
        if is_asked_to_stop || time_is_up {
            ensure!(
                !stays_stopped,
                "it is stopped, so it cannot send its last records; it will stop recording by itself when it \
                 resumes\n\
                 try: kill -CONT {pid}, and attach again"
            );
            ensure!(
                now - *self.due_since.get_or_insert(now) < ANSWER_TIMEOUT,
                "it did not respond for {ANSWER_TIMEOUT:?}, and will stop recording by itself\n\
                 try: attaching again after it resumes, if it is frozen or its container is paused"
            );
        } else if stays_stopped && !std::mem::replace(&mut self.has_said_stopped, true) {
            say(&format!("process {pid} is stopped, and records nothing until it resumes\ntry: kill -CONT {pid}"));
        }
        Ok(())
    }
}
