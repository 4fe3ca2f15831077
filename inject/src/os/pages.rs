//! Memory straight from the kernel, so that the program's allocator neither sees it nor keeps it after it is freed.

use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// A page of zeros to share with a GPU. It is never unmapped, and a forked child does not get it.
pub fn lasting_page() -> Option<&'static [AtomicU32]> {
    // SAFETY: zero is a valid atomic.
    unsafe { lasting(super::page_bytes() / size_of::<AtomicU32>()) }
}

/// The same for so many words, which start a page.
pub fn lasting_words(count: usize) -> Option<&'static [AtomicU64]> {
    // SAFETY: zero is a valid atomic.
    unsafe { lasting(count) }
}

/// # Safety
/// Zeroed memory is a valid `T`.
unsafe fn lasting<T>(count: usize) -> Option<&'static [T]> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, zeroed and never removed.
    unsafe {
        let bytes = count * size_of::<T>();
        let page =
            Some(libc::mmap(null_mut(), bytes, access, flags, -1, 0)).filter(|page| *page != libc::MAP_FAILED)?;
        // After a fork, a write would go to a copy of the page, which the GPU does not see.
        let words = std::slice::from_raw_parts(page.cast(), count);
        (libc::madvise(page, bytes, libc::MADV_DONTFORK) == 0).then_some(words)
    }
}

pub struct Pages<const BYTES: usize>(NonNull<u8>);

// SAFETY: a value owns its mapping.
unsafe impl<const BYTES: usize> Send for Pages<BYTES> {}

impl<const BYTES: usize> Pages<BYTES> {
    pub fn new() -> Option<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping touches no existing memory.
        let start = unsafe { libc::mmap(null_mut(), BYTES, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
        NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED).map(Self)
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_ptr()
    }

    pub fn into_raw(self) -> *mut u8 {
        std::mem::ManuallyDrop::new(self).as_ptr()
    }

    /// # Safety
    /// `start` came from [`Pages::into_raw`], and nothing else uses it any more.
    pub unsafe fn from_raw(start: NonNull<u8>) -> Self {
        Self(start)
    }
}

impl<const BYTES: usize> Drop for Pages<BYTES> {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's.
        unsafe { libc::munmap(self.as_ptr().cast(), BYTES) };
    }
}
