//! The kernel that stores the GPU's clock, and the slots that it stores it in.
//!
//! Each context has an array of slots in GPU memory, and a copy of it in pinned host memory. A clone's slots are copied
//! after each of its launches, so they are read with no CUDA call.

use std::ffi::CString;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

use crate::cuda::{Events, GraphCalls, Handle, OwnKernel};

/// The length of the array in timestamp.ptx. It takes a megabyte on the GPU, and another on the host.
pub const SLOTS: usize = 1 << 17;
const SLOT_BYTES: usize = size_of::<u64>();

/// The kernel and the slots of one context.
pub struct Timestamps {
    pub kernel: OwnKernel,
    on_device: u64,
    pub on_host: &'static [AtomicU64],
    /// In order.
    taken: Mutex<Vec<Range<usize>>>,
}

impl Timestamps {
    /// In the calling thread's context. `on_host` is [`SLOTS`] words on pages of their own.
    pub fn load(calls: &GraphCalls, events: &Events, on_host: &'static [AtomicU64]) -> Option<Self> {
        let (kernel, on_device, bytes) =
            calls.load(&CString::new(include_str!("timestamp.ptx")).ok()?, c"kerntap_timestamp", c"kerntap_slots")?;
        if bytes != size_of_val(on_host) {
            return None;
        }
        // SAFETY: the words fill whole pages, and are never unmapped.
        unsafe { events.share(on_host.as_ptr().cast_mut().cast(), size_of_val(on_host)) }?;
        Some(Self { kernel, on_device, on_host, taken: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>, count: usize) -> Option<Slots> {
        let mut taken = self.taken.lock();
        let starts = [0].into_iter().chain(taken.iter().map(|range| range.end));
        let ends = taken.iter().map(|range| range.start).chain([SLOTS]);
        let (place, (start, _)) = starts.zip(ends).enumerate().find(|(_, (start, end))| end - start >= count)?;
        taken.insert(place, start..start + count);
        Some(Slots { owner: self.clone(), range: start..start + count })
    }
}

/// Consecutive slots. They are given back when this is dropped, so it must outlive every launch that writes them.
pub struct Slots {
    pub owner: Arc<Timestamps>,
    range: Range<usize>,
}

impl Slots {
    pub fn count(&self) -> usize {
        self.range.len()
    }

    pub fn address(&self, slot: usize) -> u64 {
        self.owner.on_device + ((self.range.start + slot) * SLOT_BYTES) as u64
    }

    fn on_host(&self) -> &[AtomicU64] {
        &self.owner.on_host[self.range.clone()]
    }

    /// Queues a copy of the slots to the host.
    ///
    /// # Safety
    /// `stream` is a live stream of the slots' context, and is not being captured.
    pub unsafe fn download(&self, calls: &GraphCalls, stream: Handle) -> Option<()> {
        let words = self.on_host();
        for word in words {
            word.store(0, Release);
        }
        // SAFETY: the stream is live, both ranges are these slots, and the host's was pinned in `Timestamps::load`.
        unsafe { calls.download(words.as_ptr().cast_mut().cast(), self.address(0), size_of_val(words), stream) }
    }

    /// `None` until the whole copy has arrived.
    pub fn read(&self) -> Option<Vec<u64>> {
        self.on_host().iter().map(|word| Some(word.load(Acquire)).filter(|time| *time != 0)).collect()
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.owner.taken.lock().retain(|range| *range != self.range);
    }
}
