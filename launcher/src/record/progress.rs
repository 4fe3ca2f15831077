//! Says how many passes the metrics take, and on a terminal shows how many launches are measured.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use kerntap_trace::{Folder, Settings};

use crate::host::signals;
use crate::output::console::{bar, say};

const POLL: Duration = Duration::from_millis(50);
/// The line is taken away when measuring pauses, as the terminal is the program's.
const LINGER: Duration = Duration::from_secs(3);
/// How often a log gets a line.
const LOG_EVERY: Duration = Duration::from_secs(10);

/// It ends when it is dropped.
pub struct Progress(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Progress {
    pub fn start(folder: &Folder, settings: &Settings) -> Self {
        let Some(request) = settings.counters.as_ref().filter(|request| request.kind.chooses_launches()) else {
            return Self(None);
        };
        let (folder, repeat, (end, ended)) = (folder.clone(), request.repeat, mpsc::channel());
        Self(signals::spawn_undisturbed(move || follow(&folder, repeat, &ended)).ok().map(|thread| (end, thread)))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((end, thread)) = self.0.take() {
            drop(end);
            let _ = thread.join();
        }
    }
}

fn follow(folder: &Folder, repeat: u32, ended: &mpsc::Receiver<()>) {
    let line = bar("{msg}");
    let (mut has_said_passes, mut shown, mut changed, mut logged) = (false, 0, Instant::now(), Instant::now());
    loop {
        let goes_on = ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout);
        let (passes, measured) = folder.progress().unwrap_or_default();
        if passes > 0 && !std::mem::replace(&mut has_said_passes, true) {
            let passes = if passes == 1 { "1 pass".to_owned() } else { format!("{passes} passes") };
            let times = if repeat == 1 { "once".to_owned() } else { format!("{repeat} times") };
            line.suspend(|| {
                say(&format!("these metrics take {passes}; each distinct kernel, shape and layer is measured {times}"))
            });
        }
        let text = format!("{measured} launches measured so far; Ctrl-C stops early and keeps them");
        if !goes_on {
            return line.finish_and_clear();
        } else if measured != shown {
            (shown, changed) = (measured, Instant::now());
            line.set_message(format!("kerntap: {text}"));
            if line.is_hidden() && logged.elapsed() > LOG_EVERY {
                logged = changed;
                say(&text);
            }
        } else if changed.elapsed() > LINGER && !line.message().is_empty() {
            line.set_message("");
        }
    }
}
