//! Where a process's threads were when it faulted or stalled.

use crate::profile::progress::PythonThread;
use crate::python_file::Author;
use crate::{LineId, NameId, Process, Profile};

pub struct ThreadStack {
    /// The system's id for the thread.
    pub thread: Option<u32>,
    pub name: Option<NameId>,
    pub is_main: bool,
    /// Innermost first.
    pub frames: Vec<LineId>,
    /// Those of `frames` that are in the user's own code.
    pub user_frames: Vec<LineId>,
}

/// A thread that was waiting for the GPU.
pub struct BlockedThread<'a> {
    pub thread: u32,
    /// The driver's function.
    pub call: &'a str,
    pub age_ns: u64,
    pub line: Option<LineId>,
}

/// The stacks that were read since this time.
pub fn threads_since(process: &Process, time: u64) -> &[PythonThread] {
    if process.progress.stacks_time >= time { &process.progress.stacks } else { &[] }
}

/// The main thread's comes first.
pub fn stacks(profile: &Profile, process: &Process, since: u64) -> Vec<ThreadStack> {
    let is_users = |line: &LineId| Author::of(profile.name(profile.line(*line).file)) == Author::User;
    let stack = |known: &PythonThread| {
        let frames: Vec<LineId> = profile.frames(known.stack?).collect();
        Some(ThreadStack {
            thread: known.thread.map(|thread| thread.0),
            name: known.thread.and_then(|thread| process.thread_names.get(&thread).copied()),
            is_main: known.is_main,
            user_frames: frames.iter().copied().filter(is_users).collect(),
            frames,
        })
    };
    let mut stacks: Vec<_> = threads_since(process, since).iter().filter_map(stack).collect();
    stacks.sort_by_key(|stack| !stack.is_main);
    stacks
}

/// The one that has waited longest comes first.
pub fn blocked(process: &Process, since: u64, now: u64) -> Vec<BlockedThread<'_>> {
    let mut waits: Vec<_> = process.progress.waits.iter().collect();
    waits.sort_by_key(|wait| wait.start);
    let line = |thread| threads_since(process, since).iter().find(|known| known.thread == Some(thread))?.line;
    let blocked = waits.into_iter().map(|wait| BlockedThread {
        thread: wait.thread.0,
        call: &wait.name,
        age_ns: now.saturating_sub(wait.start.0),
        line: line(wait.thread),
    });
    blocked.collect()
}
