//! The allocator: the system's, with transparent huge pages for the arrays of a long trace.
//!
//! Most distributions give huge pages only on request. Without them, loading ten million kernels takes 100,000 page faults.

use std::alloc::{GlobalAlloc, Layout, System};

/// A block's last huge page may be mostly unused, which is little beside a block of this size.
const MIN_BYTES: usize = 8 << 20;
/// With larger pages, a huge one can have 512 MB.
const PAGE_BYTES: usize = 4096;

struct HugePages;

#[global_allocator]
static ALLOCATOR: HugePages = HugePages;

/// # Safety
///
/// `block` is null or a live block from `malloc`.
#[inline]
unsafe fn advise(block: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: `sysconf` has no preconditions.
    if size >= MIN_BYTES
        && !block.is_null()
        && unsafe { libc::sysconf(libc::_SC_PAGESIZE) } == PAGE_BYTES as libc::c_long
    {
        // The advice covers the block's whole mapping. Advice for a part would split it, and `realloc` would then copy.
        let offset = block.addr() % PAGE_BYTES;
        // SAFETY: the block is from `malloc`, and this advice changes neither the contents nor the protection of a page.
        unsafe {
            let length = offset + libc::malloc_usable_size(block.cast());
            libc::madvise(block.wrapping_sub(offset).cast(), length, libc::MADV_HUGEPAGE);
        }
    }
    block
}

// SAFETY: every block comes from `System` and goes back to it, with the caller's own layout.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the contract of `alloc`, and `System` allocates with `malloc`.
        unsafe { advise(System.alloc(layout), layout.size()) }
    }

    /// A zeroed table may be sparse, so it keeps small pages.
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the contract of `alloc_zeroed`.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the contract of `realloc`, and `System` allocates with `malloc`.
        unsafe { advise(System.realloc(block, layout, size), size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System` with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}
