//! One stream's launches and markers. All times are those of launches, as the trace has them.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use kerntap_trace::{Nanos, Place};

use crate::cuda::Handle;

/// The most launches between two markers.
pub const MAX_PERIOD: u32 = 64;
/// More markers than the driver lets a stream queue.
const QUEUED_MARKERS: usize = 4096;

pub struct Context {
    pub handle: usize,
    pub id: Option<u64>,
    /// All launches up to this time have finished.
    pub drained_at: AtomicU64,
    pub has_ended: AtomicBool,
}

/// The word that a stream's markers write, and its address on the GPU.
#[derive(Clone, Copy)]
pub struct MarkerWord {
    pub word: &'static AtomicU32,
    pub address: u64,
}

#[repr(C, align(64))]
pub struct Stream {
    handle: usize,
    last_launch: AtomicU64,
    /// Launches since the last marker or the last wait that drained the stream.
    unmarked: AtomicU32,
    /// A marker is due when there are this many. The watch lowers it for a stream whose kernels take long.
    pub period: AtomicU32,
    /// A marker should follow the last launch.
    wants_marker: AtomicBool,
    is_marking: AtomicBool,
    has_markers: AtomicBool,
    /// No other stream of the process has this number.
    pub number: u32,
    pub place: Place,
    pub context: Arc<Context>,
    drained_at: AtomicU64,
    /// The last launch before an event that was recorded with no marker.
    pub before_event: AtomicU64,
    marker: Option<MarkerWord>,
    /// The number of the last marker that was queued. They count from 1.
    queued: AtomicU32,
    /// For each recent marker, the last launch before it.
    marked: Box<[AtomicU64]>,
}

impl Stream {
    pub(super) fn new(
        handle: Handle,
        number: u32,
        place: Place,
        context: Arc<Context>,
        marker: Option<MarkerWord>,
        period: u32,
    ) -> Self {
        Self {
            handle: handle as usize,
            last_launch: AtomicU64::new(0),
            unmarked: AtomicU32::new(0),
            period: AtomicU32::new(period),
            wants_marker: AtomicBool::new(false),
            is_marking: AtomicBool::new(false),
            has_markers: AtomicBool::new(marker.is_some()),
            number,
            place,
            context,
            drained_at: AtomicU64::new(0),
            before_event: AtomicU64::new(0),
            marker,
            queued: AtomicU32::new(0),
            // SAFETY: zero is a valid `AtomicU64`. Asking for zeroed memory leaves the pages untouched until they are used.
            marked: unsafe { Box::new_zeroed_slice(QUEUED_MARKERS).assume_init() },
        }
    }

    #[inline]
    pub fn handle(&self) -> Handle {
        self.handle as Handle
    }

    #[inline]
    pub fn add_launch(&self, time: Nanos) {
        self.last_launch.store(time.0, Relaxed);
        self.unmarked.fetch_add(1, Relaxed);
    }

    pub fn last_launch(&self) -> Nanos {
        Nanos(self.last_launch.load(Relaxed))
    }

    pub fn want_marker(&self) {
        self.wants_marker.store(true, Relaxed);
    }

    #[inline]
    pub fn is_marker_due(&self) -> bool {
        self.unmarked.load(Relaxed) >= self.period.load(Relaxed) || self.wants_marker.load(Relaxed)
    }

    /// Whether a marker would tell anything new.
    pub fn has_unmarked_launches(&self) -> bool {
        self.unmarked.load(Relaxed) > 0 && self.last_launch() > self.drained_at()
    }

    pub fn has_markers(&self) -> bool {
        self.has_markers.load(Relaxed)
    }

    /// `write` queues a write of the number to the address. It returns `None` if this is no moment for that, and false if
    /// the stream cannot take markers. Nothing is done while another thread is at it, so the numbers stay in order.
    pub fn mark(&self, write: impl FnOnce(u64, u32) -> Option<bool>) {
        if self.is_marking.swap(true, Acquire) {
            return;
        }
        let is_needed = self.has_unmarked_launches();
        let (unmarked, last_launch) = (self.unmarked.load(Relaxed), self.last_launch());
        let number = self.queued.load(Relaxed).wrapping_add(1);
        let outcome = match self.marker.filter(|_| is_needed && self.has_markers()) {
            Some(marker) => {
                self.marked[number as usize % QUEUED_MARKERS].store(last_launch.0, Release);
                let outcome = write(marker.address, number);
                match outcome {
                    Some(true) => self.queued.store(number, Release),
                    Some(false) => self.has_markers.store(false, Relaxed),
                    None => {}
                }
                outcome
            }
            None => Some(false),
        };
        if outcome.is_some() {
            let _ = self.unmarked.fetch_update(Relaxed, Relaxed, |count| Some(count.saturating_sub(unmarked)));
            self.wants_marker.store(false, Relaxed);
        }
        self.is_marking.store(false, Release);
    }

    /// A wait that began at this time has found the stream empty.
    pub fn drained(&self, time: Nanos) {
        self.drained_at.fetch_max(time.0, Relaxed);
        if self.last_launch() <= time {
            self.unmarked.store(0, Relaxed);
            self.wants_marker.store(false, Relaxed);
        }
    }

    fn drained_at(&self) -> Nanos {
        Nanos(self.drained_at.load(Relaxed).max(self.context.drained_at.load(Relaxed)))
    }

    /// The number of the last marker that the GPU has reached.
    pub fn markers_reached(&self) -> u32 {
        self.marker.map_or(0, |marker| marker.word.load(Acquire))
    }

    /// Up to which launch the stream has finished, and the last launch before the next marker, if one is queued.
    pub fn position(&self) -> (Nanos, Option<Nanos>) {
        let (queued, reached) = (self.queued.load(Acquire), self.markers_reached());
        let marked = |number: u32| Nanos(self.marked[number as usize % QUEUED_MARKERS].load(Acquire));
        // The GPU may reach a marker before its thread has counted it as queued.
        let waiting = queued.wrapping_sub(reached).cast_signed().max(0) as u32;
        if waiting as usize >= QUEUED_MARKERS - 1 {
            return (self.drained_at(), Some(marked(queued)));
        }
        let finished = marked(reached).max(self.drained_at()).min(self.last_launch());
        (finished, (1..=waiting).map(|ahead| marked(reached.wrapping_add(ahead))).find(|time| *time > finished))
    }
}
