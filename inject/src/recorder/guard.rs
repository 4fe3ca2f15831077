//! The guard that every C entry point goes through. It refuses re-entry, catches panics and keeps `errno`.

use std::cell::Cell;
use std::ffi::c_void;

use std::ptr::null_mut;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::thread::Thread;
use crate::os;

struct ReentryGuard {
    inside: Cell<bool>,
    thread: Cell<*mut Thread>,
    /// The thread is in [`unrecorded`].
    is_working: Cell<bool>,
}

thread_local! {
    // No Rust destructor: the main thread's would run before the program's exit handlers, which may still launch.
    static GUARD: ReentryGuard = const { ReentryGuard { inside: Cell::new(false), thread: Cell::new(null_mut()), is_working: Cell::new(false) } };
}

/// Runs `work` with this thread's state. `None` if the thread is inside the library already, or `work` panicked.
#[inline(always)]
pub fn enter<T>(work: impl FnOnce(&mut Thread) -> T) -> Option<T> {
    // SAFETY: the guard has no destructor, so it lives as long as this thread. Working outside `with` lets `work` be inlined.
    let guard = unsafe { &*GUARD.with(std::ptr::from_ref) };
    if guard.inside.replace(true) {
        return None;
    }
    let result = os::shielded(|| {
        if guard.thread.get().is_null() {
            guard.thread.set(new_thread());
        }
        // SAFETY: the pointer is this thread's own box, and `inside` rules out a second borrow.
        work(unsafe { &mut *guard.thread.get() })
    });
    guard.inside.set(false);
    result
}

/// For work that is too long for [`enter`], as it surrounds a call of the program's. The CUDA calls that it makes are not
/// recorded. `None` if the thread is inside the library already, or `work` panicked.
pub fn unrecorded<T>(work: impl FnOnce() -> T) -> Option<T> {
    GUARD.with(|guard| {
        if guard.inside.get() || guard.is_working.replace(true) {
            return None;
        }
        let result = os::shielded(work);
        guard.is_working.set(false);
        result
    })
}

/// Whether a CUDA call that comes now is the library's own.
#[inline]
pub fn is_unrecorded() -> bool {
    GUARD.with(|guard| guard.is_working.get())
}

#[cold]
fn new_thread() -> *mut Thread {
    let thread = Box::into_raw(Box::<Thread>::default());
    if let Some(key) = exit_key() {
        // SAFETY: the key exists.
        unsafe { libc::pthread_setspecific(key, thread.cast()) };
    }
    thread
}

/// The key whose destructor frees a thread's state. It takes no lock, which a fork could inherit held.
fn exit_key() -> Option<libc::pthread_key_t> {
    const UNSET: u32 = u32::MAX;
    static KEY: AtomicU32 = AtomicU32::new(UNSET);

    unsafe extern "C" fn free(thread: *mut c_void) {
        GUARD.with(|guard| guard.thread.set(null_mut()));
        // SAFETY: the value is the box from `new_thread`, and its only other pointer was just cleared.
        drop(unsafe { Box::from_raw(thread.cast::<Thread>()) });
    }

    let mut key = KEY.load(Acquire);
    if key == UNSET {
        // SAFETY: `key` is valid for writing.
        if unsafe { libc::pthread_key_create(&mut key, Some(free)) } != 0 {
            return None;
        }
        let _ = KEY.compare_exchange(UNSET, key, AcqRel, Acquire);
    }
    Some(key)
}
