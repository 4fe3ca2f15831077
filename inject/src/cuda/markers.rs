//! Has a stream write a number into host memory, which can then be read with no CUDA call, also after a fault.

use std::ffi::c_uint;
use std::ptr::null_mut;

use super::driver::{CuResult, Handle, ask, functions};

type Write = unsafe extern "C" fn(Handle, u64, u32, c_uint) -> CuResult;
/// A marker needs no memory barrier, but `cuStreamWriteValue32_v2` refuses the flag that leaves it out.
const DEFAULT_FLAGS: c_uint = 0;

functions! {
    MarkerWrites:
    write = "cuStreamWriteValue32_v2" as Write,
    old_write = "cuStreamWriteValue32" as Write,
    stream_context = "cuStreamGetCtx" as unsafe extern "C" fn(Handle, *mut Handle) -> CuResult,
}

impl MarkerWrites {
    pub fn are_offered(&self) -> bool {
        self.write.or(self.old_write).is_some() && self.stream_context.is_some()
    }

    /// # Safety
    /// `stream` is a live stream.
    pub unsafe fn context_of(&self, stream: Handle) -> Option<Handle> {
        // SAFETY: the stream is live, and the call only writes its answer.
        ask(self.stream_context, null_mut(), |f, out| unsafe { f(stream, out) })
    }

    /// # Safety
    /// `stream` is live and is not being captured, and its context may write the word at `address`.
    pub unsafe fn write(&self, stream: Handle, address: u64, value: u32) -> CuResult {
        // SAFETY: the caller's promise.
        self.write.or(self.old_write).map_or(-1, |f| unsafe { f(stream, address, value, DEFAULT_FLAGS) })
    }
}
