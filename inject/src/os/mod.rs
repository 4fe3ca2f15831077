//! Thin, safe forms of what the library needs from libc and the kernel.

mod batched;
pub mod copies;
mod directory;
mod errno;
mod futex;
pub mod imports;
mod memory;
mod pages;
mod panic;
pub mod perf;
mod snapshot;
pub mod symbol;
pub mod task;
mod time;

pub use batched::Batched;
pub use directory::each_file_name;
pub use errno::SavedErrno;
pub use futex::Futex;
pub use memory::{Copied, Direct, Memory};
pub use pages::{Pages, lasting_page, lasting_words};
pub use panic::{on_panic, shielded};
pub use snapshot::{Remembering, Snapshot};
pub use time::{later, now, unix_time, until};

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use kerntap_trace::ThreadId;

/// Like `OnceLock::get_or_init`, but no thread waits while another runs `make`, which may therefore call the loader or
/// CUDA. Several threads may run it, and the first result is kept.
#[inline]
pub fn get_or_race<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let value = make();
        cell.get_or_init(|| value)
    })
}

#[inline]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch has no effect but on the cache, whatever the address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Takes the cache line from the other cores, so that a later store to it does not wait.
#[inline]
pub fn prefetch_to_write<T>(address: *const T) {
    // SAFETY: a prefetch has no effect but on the cache, whatever the address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

pub fn page_bytes() -> usize {
    // SAFETY: the call only reads a constant.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub fn thread_id() -> ThreadId {
    // SAFETY: gettid takes no arguments and cannot fail.
    ThreadId(unsafe { libc::syscall(libc::SYS_gettid) } as u32)
}

/// Whether the thread is alive and belongs to this process.
pub fn has_thread(thread: ThreadId) -> bool {
    // SAFETY: signal 0 is only checked, and is not sent.
    unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), thread.0, 0) == 0 }
}

pub fn thread_name() -> Vec<u8> {
    padded_thread_name().into_iter().take_while(|byte| *byte != 0).collect()
}

/// The calling thread's name, followed by zeros. Async-signal-safe.
pub fn padded_thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name
}

/// The bytes of a C string, or none for a null pointer.
///
/// # Safety
/// `text` is null, or a C string that lives for `'a`.
pub unsafe fn c_bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// The paths of the shared libraries in this process, in the order of loading.
pub fn loaded_libraries() -> Vec<PathBuf> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _size: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, and `paths` is the vector below.
        let (name, paths) = unsafe { (c_bytes((*info).dlpi_name), &mut *paths.cast::<Vec<PathBuf>>()) };
        paths.push(OsStr::from_bytes(name).into());
        0
    }
    let mut paths = Vec::new();
    // SAFETY: `paths` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}

/// Blocks every signal until dropped. A thread started meanwhile, CUPTI's too, never takes one of the program's.
pub struct BlockedSignals(libc::sigset_t);

impl BlockedSignals {
    pub fn new() -> Self {
        let (mut all, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: both sets are valid for writing, and zeros are a valid set.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
            Self(before.assume_init())
        }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: the set is initialised.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
    }
}

pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a plain function of this library, which is never unloaded.
    unsafe { libc::atexit(handler) };
}

/// Like [`at_exit`], with the status as the handler's first argument.
pub fn on_exit(handler: extern "C" fn(c_int, *mut c_void)) {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    // SAFETY: the handler is a plain function of this library, which is never unloaded.
    unsafe { on_exit(handler, std::ptr::null_mut()) };
}

/// Runs `handler` in the child of every later fork. It must be async-signal-safe.
pub fn after_fork(handler: extern "C" fn()) {
    // SAFETY: the handler is a plain function of this library, which is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

/// Keeps a failed lookup of the library's own out of the program's next `dlerror`.
pub fn clear_dlerror() {
    // SAFETY: the call has no arguments, and its result is not read.
    unsafe { libc::dlerror() };
}

pub fn is_root() -> bool {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

pub fn process_group() -> u32 {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::getpgrp() as u32 }
}

/// Whether the signal has its default action. Async-signal-safe.
pub fn has_default_action(signal: c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: `sigaction` only writes its answer, and zeros are a valid one.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr()) == 0
            && action.assume_init().sa_sigaction == libc::SIG_DFL
    }
}

/// Whether the calling thread blocks the signal. Async-signal-safe.
pub fn is_blocked(signal: c_int) -> bool {
    let mut blocked = MaybeUninit::zeroed();
    // SAFETY: without a new set, the call only writes the current one, and zeros are a valid set.
    unsafe {
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), blocked.as_mut_ptr());
        libc::sigismember(blocked.as_ptr(), signal) == 1
    }
}

/// Whether the effective user may write to the path. If not, `errno` says why.
pub fn is_writable(path: &CStr) -> bool {
    // SAFETY: `path` is a C string.
    unsafe { libc::faccessat(libc::AT_FDCWD, path.as_ptr(), libc::W_OK, libc::AT_EACCESS) == 0 }
}
