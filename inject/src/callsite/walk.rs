//! Hashes the calling thread's Python stack.

use super::functions::{Functions, Known};
use crate::os::Direct;
use crate::python::{Frame, Python};

/// The outcome of one walk.
#[derive(Clone, Copy)]
pub struct Stack {
    pub thread_state: Option<usize>,
    pub hash: u64,
    pub has_module: bool,
}

/// It has one copy, which the callers share in the instruction cache.
#[inline(never)]
pub fn walk(python: &Python, functions: &Functions) -> Stack {
    hash_frames::<true>(python, functions)
}

/// The hash has every frame's position, but no module except the innermost.
#[inline]
pub fn walk_to_innermost_module(python: &Python, functions: &Functions) -> Stack {
    hash_frames::<false>(python, functions)
}

#[inline(always)]
fn hash_frames<const ALL_MODULES: bool>(python: &Python, functions: &Functions) -> Stack {
    // SAFETY: only this thread's frames are read, with the code objects and first arguments that they keep alive.
    let memory = unsafe { Direct::new() };
    let mut stack = Stack { thread_state: python.this_thread(), hash: 0, has_module: false };
    let Some(thread_state) = stack.thread_state else { return stack };
    python.each_frame(
        memory,
        thread_state,
        #[inline(always)]
        |frame| {
            let wants_module = ALL_MODULES || !stack.has_module;
            if !wants_module && frame.is_numbered {
                stack.hash = mix(stack.hash, frame.function(), &frame);
                return;
            }
            let (mut function, mut known) = (frame.function(), functions.get(frame.function()));
            if !frame.is_numbered && known.is_none() {
                function = python.identity(memory, &frame);
                known = functions.get(function);
            }
            if wants_module
                && let Some(Known::Method(slot)) = known
                && let Some(module) = python.first_argument(memory, &frame, slot)
            {
                stack.hash ^= module as u64 ^ (python.class_of(memory, module).unwrap_or(0) as u64).rotate_left(28);
                stack.has_module = true;
            }
            stack.hash = mix(stack.hash, function, &frame);
        },
    );
    stack
}

#[inline]
pub fn mix(hash: u64, function: u64, frame: &Frame) -> u64 {
    (hash.rotate_left(23) ^ function).wrapping_add(frame.position as u64).wrapping_mul(0xd6e8_feb8_6659_fd93)
}
