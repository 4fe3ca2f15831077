//! Hashes the calling thread's Python stack, in two passes.
//!
//! The first reads only the code and the position of each frame, which fix the stack's lines. Steps repeat, so these
//! lines have mostly been seen before, and a [`Plan`] says which few frames can still make a difference: one for each
//! module, and those whose code may have been freed and replaced. The second pass reads only those.

use foldhash::HashMap;

use crate::os::Direct;
use crate::python::{Frame, Layout, Outline, Python, SelfSlot};

/// A program that keeps making new stacks gets an empty table at this size, and its stacks are resolved again.
const MAX_PLANS: usize = 57_344;

/// The outcome of one walk.
#[derive(Clone, Copy)]
pub struct Stack {
    pub thread_state: Option<usize>,
    /// Zero if there are no frames.
    pub hash: u64,
    pub has_module: bool,
}

/// What the second pass reads, for one set of lines.
pub struct Plan {
    /// A hash of every frame's function and position.
    pub lines: u64,
    pub reads: Box<[FrameRead]>,
}

pub struct FrameRead {
    /// The plan holds only while the frame runs this function. It is a [`Python::identity`] or, for an installed
    /// package's function, a [`Frame::function`].
    pub function: u64,
    /// The innermost frame has index zero.
    pub index: u16,
    /// Where the frame has its module.
    pub module: Option<SelfSlot>,
}

/// Each thread has its own.
#[derive(Default)]
pub struct Walker {
    outline: Outline,
    plans: HashMap<u64, Plan>,
}

impl Walker {
    /// A stack without a valid plan gets a hash that no cache has. It has one copy, which the callers share in the
    /// instruction cache.
    #[inline(never)]
    pub fn walk(&mut self, python: &Python) -> Stack {
        let thread_state = python.this_thread();
        python.with_layout(
            #[inline(always)]
            |layout| self.walk_frames(python, layout, thread_state),
        )
    }

    #[inline(always)]
    fn walk_frames(&mut self, python: &Python, layout: &Layout, thread_state: Option<usize>) -> Stack {
        // SAFETY: only this thread's frames are read, with the code objects and first arguments that they keep alive.
        // A frame's slot is read only once its function is known to be the one that has this slot.
        let memory = unsafe { Direct::new() };
        let empty = Stack { thread_state, hash: 0, has_module: false };
        let Some(thread) = thread_state else { return empty };
        let Some(outline) = layout.outline(memory, thread, &mut self.outline) else { return empty };
        let unknown = Stack { hash: outline, ..empty };
        let Some(plan) = self.plans.get(&outline) else { return unknown };
        let mut stack = Stack { hash: plan.lines, ..empty };
        for read in &plan.reads {
            let Some(frame) = layout.frame_of(memory, &self.outline, read.index.into()) else { return unknown };
            if frame.function() != read.function && python.identity(memory, &frame) != read.function {
                return unknown;
            }
            if let Some(slot) = read.module {
                let module = python.first_argument(memory, &frame, slot);
                let class = module.and_then(|module| python.class_of(memory, module)).unwrap_or(0);
                stack.hash = mix_words(stack.hash, module.unwrap_or(0) as u64, (class as u64).rotate_left(28));
                stack.has_module = true;
            }
        }
        stack
    }

    /// Sets the plan for the stack that the thread has now, and walks that by it.
    pub fn learn(&mut self, python: &Python, plan: Plan) -> Stack {
        // SAFETY: only this thread's frames are read.
        let memory = unsafe { Direct::new() };
        if let Some(outline) = python
            .this_thread()
            .and_then(|thread| python.with_layout(|layout| layout.outline(memory, thread, &mut self.outline)))
        {
            if self.plans.len() >= MAX_PLANS {
                self.plans.clear();
            }
            self.plans.insert(outline, plan);
        }
        self.walk(python)
    }
}

#[inline]
pub fn mix(hash: u64, function: u64, frame: &Frame) -> u64 {
    mix_words(hash, function, frame.position as u64)
}

#[inline]
fn mix_words(hash: u64, first: u64, second: u64) -> u64 {
    (hash.rotate_left(23) ^ first).wrapping_add(second).wrapping_mul(0xd6e8_feb8_6659_fd93)
}
