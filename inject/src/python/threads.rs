//! The main interpreter's list of thread states. Threads come and go while it is read, so every read is a copy.

use kerntap_trace::ThreadId;

use super::interpreter::Python;
use super::layout::{self, ThreadList};
use crate::os::{Copied, Memory};

/// A longer list loses its oldest threads. The limit also ends a cycle through freed memory.
const MAX_THREADS: usize = 4096;

pub struct PythonThread {
    /// The address of its `PyThreadState`.
    pub state: usize,
    /// The kernel's id, which Python keeps from 3.11 on.
    pub id: Option<ThreadId>,
    pub is_main: bool,
}

impl Python {
    /// Oldest first, so the main thread leads. It is empty before the interpreter starts and after it has ended.
    pub fn threads(&self, memory: Copied) -> Vec<PythonThread> {
        let Some(interpreter) = self.main_interpreter() else { return Vec::new() };
        let head = match self.layout.thread_list {
            ThreadList::At(offset) => Some(offset),
            ThreadList::Published => self.runtime.and_then(|runtime| memory.word(runtime + layout::PUBLISHED_THREADS)),
        };
        let mut next = head.and_then(|offset| memory.word(interpreter.wrapping_add(offset)));
        let mut threads = Vec::new();
        while let Some(state) = next
            && threads.len() < MAX_THREADS
            && memory.word(state.wrapping_add(layout::THREAD_INTERPRETER)) == Some(interpreter)
        {
            next = memory.word(state + layout::THREAD_NEXT);
            let id = self.layout.thread_native_id.and_then(|offset| memory.pointer(state + offset));
            // New states are put at the head, so the list ends with the thread that started the interpreter.
            threads.push(PythonThread { state, id: id.map(|id| ThreadId(id as u32)), is_main: next == Some(0) });
        }
        threads.reverse();
        threads
    }
}
