//! Before this process sends a fatal signal, the recorded processes that it would kill write out their traces. That is
//! how `multiprocessing.Pool` ends its workers, and how Python ends itself after Ctrl-C. Async-signal-safe.

use std::ffi::c_int;
use std::time::Instant;

use kerntap_trace::{Exit, FlushRequest, Folder};

use crate::launcher::config;
use crate::os::{self, SavedErrno};
use crate::recorder;
use crate::session::control;

/// `target` is as for `kill`: a process, 0 for the caller's group, -1 for all others, or a negated process group.
pub fn before_kill(target: libc::pid_t, signal: c_int) {
    if !FlushRequest::is_fatal_by_default(signal) {
        return;
    }
    if target as u32 == std::process::id() {
        return before_raise(signal);
    }
    let Some(folder) = config::if_read().and_then(|config| config.link.folder()) else { return };
    let _errno = SavedErrno::new();
    match target {
        1.. => FlushRequest::new(folder, target as u32).send_and_wait(signal),
        0 => flush_group(folder, Some(os::process_group()), signal),
        -1 => flush_group(folder, None, signal),
        _ => flush_group(folder, Some(target.unsigned_abs()), signal),
    }
}

/// The process is about to signal itself.
pub fn before_raise(signal: c_int) {
    // Python's faulthandler, like most crash handlers, raises SIGABRT again once it has restored the default action.
    let is_flushed = matches!(signal, libc::SIGINT | libc::SIGTERM | libc::SIGHUP | libc::SIGABRT);
    if is_flushed && os::has_default_action(signal) && !recorder::is_own_thread() {
        // A blocked signal may never be delivered, and the kernel drops one that a container's pid 1 sends itself.
        if !os::is_blocked(signal) && std::process::id() != 1 {
            control::announce_exit(Exit::Signal(signal as u8));
        }
        control::checkpoint();
    }
}

/// The process is about to abort. The caller may hold a lock of CUPTI's or of the allocator's, which the checkpoint
/// needs. The checkpoint then times out, and the abort goes ahead.
pub fn before_abort() {
    // A checkpoint needs the library's own threads, so one of them would wait for itself.
    if recorder::is_own_thread() {
        return;
    }
    // `abort` unblocks the signal, but a handler may jump out of it, and the program then runs on.
    if os::has_default_action(libc::SIGABRT) && std::process::id() != 1 {
        control::announce_exit(Exit::Signal(libc::SIGABRT as u8));
    }
    control::checkpoint();
}

/// Asks every member before waiting for any, so that they flush in parallel and share one timeout.
fn flush_group(folder: &Folder, group: Option<u32>, signal: c_int) {
    let each_member = |visit: &dyn Fn(FlushRequest)| {
        os::each_file_name(folder.path(), |name| {
            if let Some(request) = FlushRequest::announced_by(folder, name)
                && (group.is_none() || request.process_group() == group)
            {
                visit(request);
            }
        });
    };
    let deadline = Instant::now() + FlushRequest::TIMEOUT;
    each_member(&|request| _ = request.send(signal));
    each_member(&|request| request.wait(deadline));
}
