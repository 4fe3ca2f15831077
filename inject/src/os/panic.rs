//! Catches a panic before it can unwind into the program.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use super::errno::SavedErrno;

static HANDLER: OnceLock<fn(&str)> = OnceLock::new();

/// Sets the function that gets the message of every caught panic.
pub fn on_panic(handler: fn(&str)) {
    let _ = HANDLER.set(handler);
    // The default hook would print into the program's standard error. This library has its own copy of it.
    std::panic::set_hook(Box::new(|_| {}));
}

/// Runs `work`, keeps `errno`, and returns `None` if it panicked.
///
/// For entry points that keep no state for the thread, and must work when the library itself caused the call.
#[inline]
pub fn shielded<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _errno = SavedErrno::new();
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| report(&*panic)).ok()
}

#[cold]
fn report(panic: &(dyn std::any::Any + Send)) {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    if let Some(handler) = HANDLER.get() {
        handler(text.unwrap_or("an unknown error"));
    }
}
