//! The Python stacks of a process that faulted or stalled. Threads with equal stacks are shown together.

use std::io;

use kerntap_analysis::stats::ThreadStack;
use kerntap_analysis::{LineId, Process, Profile};
use serde_json::{Value, json};

use super::cells;
use crate::escape::inert;
use crate::render::page::Page;

const SHORT_FRAMES: usize = 5;
const SHORT_STACKS: usize = 8;

/// The threads that have each list of frames, in the order of their first.
fn fold(stacks: &[ThreadStack], frames: impl Fn(&ThreadStack) -> Vec<LineId>) -> Vec<(Vec<&ThreadStack>, Vec<LineId>)> {
    let mut groups: Vec<(Vec<&ThreadStack>, Vec<LineId>)> = Vec::new();
    for stack in stacks {
        let frames = frames(stack);
        match groups.iter_mut().find(|(_, known)| *known == frames) {
            Some((threads, _)) => threads.push(stack),
            None => groups.push((vec![stack], frames)),
        }
    }
    groups
}

fn label(profile: &Profile, threads: &[&ThreadStack]) -> String {
    match threads {
        [main] if main.is_main => "main thread".to_owned(),
        [one] => {
            let name = one.name.map(|name| format!(" ({})", inert(profile.name(name)))).unwrap_or_default();
            one.thread.map_or("a thread".to_owned(), |id| format!("thread {id}{name}"))
        }
        [main, others @ ..] if main.is_main => format!("main thread and {} more", others.len()),
        _ => format!("{} threads", threads.len()),
    }
}

fn function(profile: &Profile, line: LineId) -> &str {
    profile.name(profile.line(line).function)
}

/// One line for each stack, with its innermost frame and the user's own.
pub fn write_short(profile: &Profile, process: &Process, stacks: &[ThreadStack], page: &mut Page) -> io::Result<()> {
    if stacks.is_empty() {
        return Ok(());
    }
    page.paragraph(&format!("Python threads of {}, innermost frame first:", process.label()))?;
    let groups = fold(stacks, |stack| {
        let innermost = stack.frames.first().filter(|frame| stack.user_frames.first() != Some(frame));
        innermost.into_iter().chain(&stack.user_frames).copied().collect()
    });
    for (threads, frames) in groups.iter().take(SHORT_STACKS) {
        let frame = |line: &LineId| {
            format!("{} {}", cells::place(profile, Some(*line)).unwrap_or_default(), function(profile, *line))
        };
        let more = (frames.len() > SHORT_FRAMES).then(|| "…".to_owned());
        let shown = Vec::from_iter(frames.iter().take(SHORT_FRAMES).map(frame).chain(more)).join(" ← ");
        page.line(&format!("  {}: {}", label(profile, threads), inert(&shown)), 4)?;
    }
    if groups.len() > SHORT_STACKS {
        page.line(&format!("  … and {} more stacks", groups.len() - SHORT_STACKS), 4)?;
    }
    Ok(())
}

pub fn write_full(profile: &Profile, process: &Process, stacks: &[ThreadStack], page: &mut Page) -> io::Result<()> {
    for (threads, frames) in fold(stacks, |stack| stack.frames.clone()) {
        page.paragraph(&format!("Stack of {}, {}, innermost frame first:", process.label(), label(profile, &threads)))?;
        for id in frames {
            let line = profile.line(id);
            let frame = format!("  {}:{} {}", profile.name(line.file), line.number, function(profile, id));
            page.line(&inert(&frame), 4)?;
        }
    }
    Ok(())
}

pub fn json(profile: &Profile, process: &Process, stacks: &[ThreadStack]) -> Vec<Value> {
    let frame = |line: &LineId| {
        let line = Some(*line);
        json!({"file": cells::file(profile, line), "line": cells::line(profile, line), "function": cells::function(profile, line)})
    };
    let thread = |stack: &ThreadStack| {
        json!({
            "rank": process.rank, "pid": process.pid, "thread": stack.thread, "main": stack.is_main,
            "name": stack.name.map(|name| profile.name(name)), "frames": Value::from_iter(stack.frames.iter().map(frame)),
        })
    };
    stacks.iter().map(thread).collect()
}
