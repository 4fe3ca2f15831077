//! The buffers that CUPTI fills. A full one goes to the writer whole, and comes back to the pool.

use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crossbeam_channel::{Receiver, Sender};

use crate::os::Pages;

/// About 2,400 kernels. Small, because CUPTI holds back a whole buffer for one unfinished record.
const MAPPED_BYTES: usize = 512 << 10;
/// What CUPTI is told. The odd size tells our buffers from those of another client that had CUPTI before.
pub const USABLE_BYTES: usize = MAPPED_BYTES - 72;
/// When this many wait for the writer (16 MB), the next are used again at once.
const MAX_QUEUED: usize = 32;
/// Their records are copied, up to this much, and else counted as lost. From CUDA 13 each thread has a buffer of its own,
/// so that one flush can bring hundreds that are nearly empty.
const MAX_COPIED_BYTES: usize = 8 << 20;
const MAX_SPARE: usize = 8;

type Buffer = Pages<MAPPED_BYTES>;

enum Storage {
    Whole(Buffer),
    /// In words, as records are aligned to 8.
    Copied(Vec<u64>),
}

pub struct FullBuffer {
    storage: Storage,
    valid: usize,
}

impl FullBuffer {
    /// Takes back a buffer from CUPTI. `None` if it is another client's.
    ///
    /// # Safety
    /// The arguments are those of CUPTI's completion callback.
    pub unsafe fn completed(start: *mut u8, size: usize, valid: usize) -> Option<Self> {
        let start = NonNull::new(start).filter(|_| size == USABLE_BYTES)?;
        // SAFETY: a buffer of this size came from `lend`, and CUPTI is done with it.
        Some(Self { storage: Storage::Whole(unsafe { Buffer::from_raw(start) }), valid: valid.min(size) })
    }

    /// Where CUPTI's records start, and how many bytes they take.
    pub fn records(&self) -> (*mut u8, usize) {
        match &self.storage {
            Storage::Whole(buffer) => (buffer.as_ptr(), self.valid),
            Storage::Copied(words) => (words.as_ptr().cast_mut().cast(), self.valid),
        }
    }

    fn copy(&self) -> Self {
        let (start, valid) = self.records();
        // SAFETY: either storage is aligned, initialised, and has whole words for its valid bytes.
        let words = unsafe { std::slice::from_raw_parts(start.cast::<u64>(), valid.div_ceil(8)) };
        Self { storage: Storage::Copied(words.to_vec()), valid }
    }
}

pub struct Pool {
    spare: (Sender<Buffer>, Receiver<Buffer>),
    lent: AtomicUsize,
    queued: AtomicUsize,
    copied_bytes: AtomicUsize,
    delivered_bytes: AtomicUsize,
}

impl Pool {
    pub fn new() -> Self {
        let (lent, queued, copied_bytes, delivered_bytes) = Default::default();
        Self { spare: crossbeam_channel::bounded(MAX_SPARE), lent, queued, copied_bytes, delivered_bytes }
    }

    /// A buffer of [`USABLE_BYTES`] for CUPTI to fill. Without a pool it is a new one, and is not counted.
    pub fn lend(pool: Option<&Self>) -> Option<*mut u8> {
        let buffer = pool.and_then(|pool| pool.spare.1.try_recv().ok()).or_else(Buffer::new)?;
        if let Some(pool) = pool {
            pool.lent.fetch_add(1, AcqRel);
        }
        Some(buffer.into_raw())
    }

    pub fn count_returned(&self) {
        self.lent.fetch_sub(1, AcqRel);
    }

    /// How many buffers CUPTI holds.
    pub fn lent(&self) -> usize {
        self.lent.load(Acquire)
    }

    /// The bytes of all records that CUPTI has delivered.
    pub fn delivered_bytes(&self) -> usize {
        self.delivered_bytes.load(Acquire)
    }

    /// The recording has ended.
    pub fn free_spares(&self) {
        self.spare.1.try_iter().for_each(drop);
    }

    /// An error if it may not wait for the writer. Either way, the result is to be recycled.
    pub fn admit(&self, full: FullBuffer) -> Result<FullBuffer, FullBuffer> {
        self.delivered_bytes.fetch_add(full.valid, AcqRel);
        if self.queued.fetch_add(1, AcqRel) < MAX_QUEUED {
            return Ok(full);
        }
        let reserve = |bytes: usize| Some(bytes + full.valid).filter(|bytes| *bytes <= MAX_COPIED_BYTES);
        if self.copied_bytes.fetch_update(AcqRel, Acquire, reserve).is_err() {
            return Err(full);
        }
        let copy = full.copy();
        self.recycle(full);
        Ok(copy)
    }

    pub fn recycle(&self, full: FullBuffer) {
        match full.storage {
            Storage::Whole(buffer) => {
                self.queued.fetch_sub(1, AcqRel);
                let _ = self.spare.0.try_send(buffer);
            }
            Storage::Copied(_) => _ = self.copied_bytes.fetch_sub(full.valid, AcqRel),
        }
    }
}
