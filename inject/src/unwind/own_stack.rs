//! The calling thread's stack, which can be read with plain loads.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::rule::{Registers, Rule};

/// A deeper stack loses its outer frames.
const MAX_FRAMES: usize = 128;
/// Without a limit on its size, the main thread's stack is said to reach down to the heap, which may grow into that range.
const MAX_STACK_BYTES: usize = 1 << 30;

/// It must stay on the thread that made it.
#[derive(Clone)]
pub struct OwnStack(Range<usize>);

impl OwnStack {
    /// Empty if the C library cannot tell.
    #[cold]
    pub fn find() -> Self {
        let (mut attributes, mut start, mut bytes) = (MaybeUninit::uninit(), std::ptr::null_mut(), 0);
        // SAFETY: the attributes are used only once the first call has initialised them.
        unsafe {
            if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
                libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut bytes);
                libc::pthread_attr_destroy(attributes.as_mut_ptr());
            }
        }
        let end = start as usize + bytes;
        Self(end - bytes.min(MAX_STACK_BYTES)..end)
    }

    /// Visits the address of each call in progress, innermost first. `visit` returns the rule for that address.
    /// Returns false if the thread runs on another stack, as a coroutine does, whose extent is not known.
    #[inline(always)]
    pub fn walk(&self, mut visit: impl FnMut(usize) -> Rule) -> bool {
        let mut frame = Registers::default();
        // SAFETY: the function writes only the first three fields.
        unsafe { read_registers(&mut frame) };
        if !self.0.contains(&frame.sp) {
            return false;
        }
        frame.pc -= 1;
        let (lowest, bytes) = (frame.sp, (self.0.end - frame.sp).saturating_sub(size_of::<usize>() - 1));
        let read = |address: usize| {
            // SAFETY: all between this function's stack pointer and the top of its stack is mapped.
            (address.wrapping_sub(lowest) < bytes).then(|| unsafe { (address as *const usize).read_unaligned() })
        };
        for _ in 0..MAX_FRAMES {
            let Some(caller) = visit(frame.pc).step(frame, read) else { break };
            frame = caller;
        }
        true
    }
}

/// Writes the return address, and the stack and frame pointers that the caller has there.
#[unsafe(naked)]
unsafe extern "C" fn read_registers(into: *mut Registers) {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        "mov rax, [rsp]",
        "mov [rdi], rax",
        "lea rax, [rsp + 8]",
        "mov [rdi + 8], rax",
        "mov [rdi + 16], rbp",
        "ret",
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("mov x1, sp", "stp x30, x1, [x0]", "str x29, [x0, #16]", "ret");
}
