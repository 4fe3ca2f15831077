//! An attached process cannot reach the run's folder, so the launcher leaves and reads the alarm's markers for it.

use std::path::PathBuf;

use kerntap_trace::{Folder, Marker, ProgressReason, ProgressTail};

use crate::host::clock;

pub struct StuckRelay<'a> {
    pid: u32,
    folder: &'a Folder,
    tail: ProgressTail,
    is_stuck: bool,
    request: Option<PathBuf>,
}

impl<'a> StuckRelay<'a> {
    pub fn new(pid: u32, folder: &'a Folder, part: PathBuf) -> Self {
        Self { pid, folder, tail: ProgressTail::new(part), is_stuck: false, request: None }
    }

    /// Leaves a marker if the process has just become stuck.
    pub fn part_has_grown(&mut self) {
        for reason in self.tail.read() {
            let was_stuck = std::mem::replace(&mut self.is_stuck, reason == ProgressReason::Stuck);
            if self.is_stuck && !was_stuck {
                let _ = self.folder.report(Marker::Stuck, &format!("{} {}", self.pid, clock::monotonic().as_nanos()));
            }
        }
    }

    /// Whether the alarm has asked for stacks since the last call.
    pub fn has_new_request(&mut self) -> bool {
        let request = self.folder.stacks_request();
        std::mem::replace(&mut self.request, request) != self.request
    }
}
