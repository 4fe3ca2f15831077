//! Ends this process without running the exit handlers of the libraries that it has loaded.

use std::ffi::{c_int, c_void};

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// When the process exits, the handlers that have been registered so far and the libraries' destructors do not run.
pub fn skip_handlers() {
    extern "C" fn exit_now(status: c_int, _: *mut c_void) {
        // SAFETY: Rust has flushed standard output before it calls `exit`.
        unsafe { libc::_exit(status) }
    }
    // SAFETY: the handler is a plain function that ignores its argument.
    unsafe { on_exit(exit_now, std::ptr::null_mut()) };
}
