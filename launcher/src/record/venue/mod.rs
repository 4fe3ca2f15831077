//! Where the program runs: on this machine, or in a container.

pub mod environment;
mod local;

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use kerntap_trace::{Folder, Note};

pub use self::local::Local;
use super::alarm::{self, AskForStacks};

const POLL: Duration = Duration::from_millis(10);
/// How long processes that still record get to finish their parts. They need a tick, and up to a second for the GPU.
const STOP_WAIT: Duration = Duration::from_secs(4);

pub trait Venue {
    /// The command to start, and the variables to give it.
    fn command(&self) -> (Vec<OsString>, Vec<(&'static str, OsString)>);

    /// Where the parts arrive.
    fn folder(&self) -> &Folder;

    fn ask_for_stacks(&self) -> AskForStacks {
        alarm::ask_through(self.folder())
    }

    /// Has the processes that are still recording finish their parts. Returns how many there were.
    fn stop_recorders(&mut self) -> usize;

    /// For when no process has given a reason. `status` is the command's, if it has exited.
    fn why_nothing_was_recorded(&self, status: Option<i32>) -> Note;

    fn clear(&self) {
        self.folder().remove();
    }
}

/// `is_written` tells, from a part's pid and path, whether its process is alive.
pub fn stop_recorders(folder: &Folder, is_written: impl Fn(u32, &Path) -> bool) -> usize {
    let recording = || folder.unfinished().iter().filter(|(pid, part)| is_written(*pid, part)).count();
    let (at_first, deadline) = (recording(), Instant::now() + STOP_WAIT);
    let _ = folder.request_stop();
    while recording() > 0 && Instant::now() < deadline {
        std::thread::sleep(POLL);
    }
    at_first
}
