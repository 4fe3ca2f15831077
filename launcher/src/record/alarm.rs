//! Says that a stream is stuck, while the program is still alive. It only reads what the processes write.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kerntap_analysis::{Filter, Lines, Selection};
use kerntap_trace::{Folder, ProgressReason, ProgressTail, Settings};
use log::debug;

use super::{collect, symbols};
use crate::host::signals;
use crate::output::console;
use crate::output::destination::Destination;

const POLL: Duration = Duration::from_millis(200);
const ANSWER_POLL: Duration = Duration::from_millis(30);
/// A process that is stopped or dead never answers.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// Asks every process of the run to write its progress and its stacks.
pub type AskForStacks = Box<dyn Fn() + Send>;

pub fn ask_through(folder: &Folder) -> AskForStacks {
    let folder = folder.clone();
    Box::new(move || _ = folder.request_stacks())
}

/// Once it is dropped, it neither prints nor touches the folder. Its thread is not joined, as it may be loading a
/// long trace.
pub struct Alarm(Arc<Shutdown>);

#[derive(Default)]
struct Shutdown {
    has_ended: Mutex<bool>,
    changed: Condvar,
}

impl Shutdown {
    /// Holds off the end for as long as the guard lives. `None` if the end has come, here and in the methods below.
    fn hold(&self) -> Option<MutexGuard<'_, bool>> {
        self.has_ended.lock().ok().filter(|has_ended| !**has_ended)
    }

    fn sleep(&self, time: Duration) -> Option<()> {
        let (has_ended, _) = self.changed.wait_timeout_while(self.hold()?, time, |has_ended| !*has_ended).ok()?;
        (!*has_ended).then_some(())
    }
}

impl Alarm {
    pub fn start(
        folder: &Folder,
        settings: &Settings,
        lines: Lines,
        destination: &Destination,
        ask: AskForStacks,
    ) -> Self {
        let shutdown = Arc::<Shutdown>::default();
        if let Some(stuck_after) = settings.stuck_after {
            let report_command = collect::report_command(destination, folder.visible_path());
            let watch = Watch { folder: folder.clone(), ask, lines, report_command, shutdown: shutdown.clone() };
            let _ = signals::spawn_undisturbed(move || watch.run(stuck_after));
        }
        Self(shutdown)
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        *self.0.has_ended.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.0.changed.notify_all();
    }
}

struct Watch {
    folder: Folder,
    ask: AskForStacks,
    lines: Lines,
    report_command: String,
    shutdown: Arc<Shutdown>,
}

/// What the processes say of themselves, by pid.
#[derive(Default)]
struct Answers {
    stuck: HashSet<u32>,
    silent: HashSet<u32>,
}

impl Watch {
    fn run(&self, stuck_after: Duration) -> Option<()> {
        let first_interval = (stuck_after / 2).max(POLL);
        let mut known = BTreeSet::new();
        // The processes whose stall no alarm has covered yet, and those whose stall one has.
        let (mut unreported, mut reported) = (HashSet::new(), HashSet::new());
        let (mut last_look, mut interval) = (Instant::now(), Duration::ZERO);
        loop {
            self.shutdown.sleep(POLL)?;
            for (pid, time) in self.folder.stuck_episodes() {
                if known.insert((pid, time)) {
                    reported.remove(&pid);
                    unreported.insert(pid);
                    interval = Duration::ZERO;
                }
            }
            if unreported.is_empty() || last_look.elapsed() < interval {
                continue;
            }
            let Answers { stuck, silent } = self.collect_answers()?;
            debug!("the stuck processes are {stuck:?}, and {silent:?} did not answer");
            unreported.retain(|pid| stuck.contains(pid) || silent.contains(pid));
            reported.retain(|pid| stuck.contains(pid));
            // The ranks of a job get stuck one after another, and that is one hang.
            if !reported.is_empty() || !stuck.is_empty() && self.raise()? {
                unreported.retain(|pid| !stuck.contains(pid));
                reported = stuck;
                // A process that has only now become stuck has left its marker by now.
                known.extend(self.folder.stuck_episodes().filter(|(pid, _)| reported.contains(pid)));
            }
            (last_look, interval) = (Instant::now(), first_interval.max(interval.saturating_add(interval / 2)));
        }
    }

    fn collect_answers(&self) -> Option<Answers> {
        let tail = |(pid, part)| (pid, ProgressTail::new(part));
        let mut waiting: Vec<_> = self.folder.unfinished().into_iter().map(tail).collect();
        {
            let _running = self.shutdown.hold()?;
            (self.ask)();
        }
        let (mut answers, deadline) = (Answers::default(), Instant::now() + ANSWER_TIMEOUT);
        while !waiting.is_empty() && Instant::now() < deadline {
            self.shutdown.sleep(ANSWER_POLL)?;
            waiting.retain_mut(|(pid, tail)| {
                let reasons = tail.read();
                if reasons.last() == Some(&ProgressReason::Stuck) {
                    answers.stuck.insert(*pid);
                }
                !reasons.iter().any(|reason| matches!(reason, ProgressReason::Stuck | ProgressReason::Asked))
            });
        }
        answers.silent = waiting.into_iter().map(|(pid, _)| pid).collect();
        Some(answers)
    }

    /// Returns whether the analysis found cause for alarm.
    fn raise(&self) -> Option<bool> {
        let symbols = symbols::find_as_trace(&self.folder);
        let paths: Vec<_> = symbols.iter().map(|file| file.path()).chain([self.folder.surviving_path()]).collect();
        let profile = kerntap_analysis::load_with_lines(&paths, self.lines, |_, _| {});
        let text = match profile {
            Ok(profile) => {
                kerntap_report::stuck_alarm(&Selection::new(&profile, &Filter::default()), console::width(io::stderr()))
            }
            Err(error) => Some(format!("kerntap: a stream is stuck, but the recording cannot be read: {error}")),
        };
        let Some(text) = text else { return Some(false) };
        let _running = self.shutdown.hold()?;
        let _ = console::print(io::stderr(), |out| {
            writeln!(out, "{}\nTo see this again while the program runs: {}", text.trim_end(), self.report_command)
        });
        Some(true)
    }
}
