//! Reads what a recording has added, and makes the screen of its last seconds.

use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};
use kerntap_analysis::{Filter, Lines, Process, Profile, ReadError, RecentRecords, Selection};
use kerntap_report::live::Screen;
use kerntap_trace::{FolderTail, Nanos, Reader};

use super::recordings::Recording;
use crate::host::clock;

/// The screen covers this long, or longer if steps are slow.
const SPAN_NS: u64 = 10_000_000_000;

pub struct Feed {
    /// Empty for a finished trace.
    recordings: Vec<(Recording, FolderTail)>,
    records: RecentRecords,
    /// That of the last screen. It is made again once there are new frames, or its ages are out of date.
    profile: Option<Profile>,
    has_ended: bool,
}

impl Feed {
    pub fn following(recordings: Vec<Recording>, lines: Lines) -> Self {
        let with_tail = |recording: Recording| {
            let tail = FolderTail::new(recording.folder.clone());
            (recording, tail)
        };
        let recordings = recordings.into_iter().map(with_tail).collect();
        Self { recordings, records: RecentRecords::new(lines), profile: None, has_ended: false }
    }

    pub fn finished(trace: &Path, lines: Lines) -> Result<Self> {
        let mut feed = Self::following(Vec::new(), lines);
        let mut reader = match Reader::open(&[trace]) {
            Err(error @ ReadError::Io { .. }) if !trace.exists() => bail!(
                "{error}, and no running kerntap is going to write it\n\
                 try: kerntap top, which finds your recordings in progress, or kerntap top PID"
            ),
            reader => reader?,
        };
        while let Some(frame) = reader.next_frame()? {
            feed.records.add(frame);
        }
        Ok(feed)
    }

    pub fn read(&mut self) {
        for (_, tail) in &mut self.recordings {
            tail.read(|frame| {
                self.records.add(frame);
                self.profile = None;
            });
        }
        if !self.has_ended {
            self.profile = None;
        }
    }

    pub fn show<T>(&mut self, use_screen: impl FnOnce(&Screen) -> T) -> T {
        let profile = self.profile.take().unwrap_or_else(|| self.load());
        self.has_ended = self.recordings.iter().all(|(recording, _)| has_ended(recording, &profile.processes));
        let result = {
            let all = Selection::new(&profile, &Filter::default());
            // Steps are looked for in all that is kept. Without them, only time can narrow what is shown.
            match self.records.shortened(all.outside_steps(SPAN_NS), SPAN_NS) {
                Some(shortened) => {
                    let all = Selection::new(&shortened, &Filter::default());
                    use_screen(&Screen::new(&all, SPAN_NS, self.has_ended))
                }
                None => use_screen(&Screen::new(&all, SPAN_NS, self.has_ended)),
            }
        };
        self.profile = Some(profile);
        result
    }

    fn load(&mut self) -> Profile {
        let (boot_id, monotonic) = (clock::boot_id(), clock::monotonic().as_nanos() as u64);
        let unix = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        self.records.settle(|process| match process.boot_id == boot_id {
            true => Nanos(monotonic),
            // Only the wall clock relates one host to another.
            false => Nanos(process.start.0.saturating_add(unix.saturating_sub(process.start_unix))),
        });
        self.records.profile()
    }
}

/// A launcher that was killed leaves its folder as it was, and its program may or may not live on.
fn has_ended(recording: &Recording, processes: &[Process]) -> bool {
    let host = nix::unistd::gethostname().unwrap_or_default();
    let may_run = |process: &Process| process.is_running || !process.complete && *host != *process.host;
    !recording.folder.is_running() || !recording.has_launcher() && !processes.iter().any(may_run)
}
