//! Starts the library's own threads.

use std::io;

use super::guard;
use crate::os;

/// The standard library's default.
const STACK_BYTES: usize = 2 << 20;

const NAME_PREFIX: &str = "kerntap-";

/// It goes by the thread's name, as the first use of a thread-local variable may allocate. Async-signal-safe.
pub fn is_own_thread() -> bool {
    os::padded_thread_name().starts_with(NAME_PREFIX.as_bytes()) && os::thread_id().0 != std::process::id()
}

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    debug_assert!(name.starts_with(NAME_PREFIX));
    let _signals = os::BlockedSignals::new();
    // Without a stack size, the standard library would call `getenv`, which races with the program's `setenv`.
    let builder = std::thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES);
    // Staying inside the guard keeps the thread's own CUDA calls out of the trace.
    builder.spawn(|| guard::enter(|_| work())).map(drop)
}
