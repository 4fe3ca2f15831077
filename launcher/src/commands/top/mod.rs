//! `kerntap top`: the last seconds of a recording, refreshed as it grows.

mod attachment;
mod feed;
mod recordings;
mod terminal;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use kerntap_report::live::Screen;

use self::attachment::Attachment;
use self::feed::Feed;
use self::recordings::Recording;
use self::terminal::{Outcome, Terminal};
use crate::arguments::LineOption;
use crate::host::signals::interrupt;
use crate::output::{console, destination, traces};

const REFRESH: Duration = Duration::from_secs(1);
/// A refresh is followed by a pause this many times as long, so that a large job leaves the host its processors.
const PAUSE_RATIO: u32 = 4;
/// How long `--once` records a process that it has attached to.
const ATTACHED_FOR: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Arguments {
    /// A pid (kerntap attaches to it unless it is already being recorded), a trace that is finished or still being
    /// recorded, or a run's folder. The default is your only recording in progress
    #[arg(value_name = "PID|TRACE")]
    target: Option<PathBuf>,
    /// Print one screen as plain text and exit. This is the default when there is no terminal
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    lines: LineOption,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let lines = arguments.lines.get();
    let pid = |target: &Path| target.to_str()?.parse::<u32>().ok();
    let mut attachment = None;
    let mut feed = match arguments.target.as_deref().map(|target| (target, pid(target))) {
        None => Feed::following(vec![recordings::only_one()?], lines),
        Some((_, Some(pid))) => {
            let mut found = recordings::of_process(pid);
            if found.is_empty() {
                found.push(attachment.insert(Attachment::start(pid)?).recording());
            }
            Feed::following(found, lines)
        }
        Some((trace, None)) => open(trace, arguments)?,
    };
    if !arguments.once && io::stdout().is_terminal() && io::stdin().is_terminal() {
        interact(&mut feed, attachment.as_ref())?;
        return attachment.map_or(Ok(()), Attachment::detach);
    }
    if let Some(attachment) = &attachment {
        let deadline = Instant::now() + ATTACHED_FOR;
        while Instant::now() < deadline && !attachment.has_ended() && !interrupt::has_come() {
            std::thread::sleep(POLL);
        }
    }
    feed.read();
    let width = console::width(io::stdout()).filter(|width| *width > 0);
    let text = feed.show(|screen| screen.plain(width).join("\n"));
    console::print(io::stdout(), |out| writeln!(out, "{text}"))?;
    attachment.map_or(Ok(()), Attachment::detach)
}

/// A recording in progress comes before the trace that it will replace.
fn open(trace: &Path, arguments: &Arguments) -> Result<Feed> {
    let lines = arguments.lines.get();
    let live = destination::find_beside(trace).into_iter().filter(|folder| folder.is_live);
    let live: Vec<_> = live.map(|folder| Recording::in_folder(&folder.path)).collect();
    if !live.is_empty() {
        return Ok(Feed::following(live, lines));
    }
    let trace = traces::or_recording(trace)?;
    let recording = Recording::in_folder(&trace);
    if trace.is_dir() && recording.folder.is_running() {
        return Ok(Feed::following(vec![recording], lines));
    }
    Feed::finished(&trace, lines)
}

fn interact(feed: &mut Feed, attachment: Option<&Attachment>) -> Result<()> {
    // Catching up with a long recording takes a while, in which Ctrl-C still works as usual.
    feed.read();
    interrupt::catch();
    let mut terminal = Terminal::open()?;
    let mut started = Instant::now();
    loop {
        let outcome = feed.show(|screen: &Screen| {
            let deadline =
                Instant::now() + REFRESH.saturating_sub(started.elapsed()).max(started.elapsed() * PAUSE_RATIO);
            terminal.show_until(screen, deadline)
        });
        if outcome? == Outcome::Quit {
            return Ok(());
        }
        started = Instant::now();
        match attachment {
            Some(attachment) => attachment.freeing_what_is_read(|| feed.read()),
            None => feed.read(),
        }
    }
}
