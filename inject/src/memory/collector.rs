//! The collector's state, and how an event is sent.

use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicU32, AtomicU64};

use kerntap_ledger::Change;
use kerntap_trace::Nanos;
use parking_lot::Mutex;

use super::parameters::{SETTLED_ALLOCATIONS, SearchSchedule};
use crate::cuda::MemoryQueries;
use crate::os;
use crate::recorder::{Recorder, Thread};
use crate::sink::{AllocationSite, Event, MemoryEvent, PackedChange};

/// PyTorch numbers its devices with a signed byte.
pub(super) const MAX_DEVICES: usize = 128;
pub(super) const NOT_REPORTED: u64 = u64::MAX;

#[repr(C, align(64))]
pub struct Memory {
    serial: AtomicU32,
    /// The size of PyTorch's cache on each GPU, as it was last sent.
    pub(super) reserved: [AtomicU64; MAX_DEVICES],
    pub(super) queries: MemoryQueries,
    /// When the size of the pool for stream-ordered allocations is next asked for.
    pub(super) pool_query_due: AtomicU64,
    /// It is only ever tried, so no thread waits for another's search.
    searches: Mutex<SearchSchedule>,
}

impl Memory {
    pub fn new() -> Self {
        Self {
            serial: AtomicU32::new(0),
            reserved: [const { AtomicU64::new(NOT_REPORTED) }; MAX_DEVICES],
            queries: MemoryQueries::find(),
            pool_query_due: AtomicU64::new(0),
            searches: Mutex::default(),
        }
    }

    /// The number that the next event will have.
    pub fn next_serial(&self) -> u32 {
        self.serial.load(Acquire)
    }

    #[inline(always)]
    pub(super) fn send(
        &self,
        recorder: &'static Recorder,
        thread: &mut Thread,
        change: Change,
        by: AllocationSite,
        time: Nanos,
    ) {
        let (id, serial) = (thread.id(recorder), self.serial.fetch_add(1, AcqRel));
        let event = MemoryEvent { change: PackedChange::new(change), by, serial, thread: id, time };
        recorder.sink.send_through(&mut thread.ring, Event::Memory(event));
    }

    /// Call after a tensor's allocation has been sent.
    #[inline]
    pub(super) fn search_if_due(&self, recorder: &'static Recorder, thread: &mut Thread) {
        if thread.stack_walk.allocations.since_new_site.is_multiple_of(SETTLED_ALLOCATIONS) {
            self.search(recorder, thread, false);
        }
    }

    /// A graph's replays allocate nothing, so this is the last chance to find the gradients that it has captured.
    pub fn capture_ended(&self, recorder: &'static Recorder, thread: &mut Thread) {
        self.search(recorder, thread, true);
    }

    /// Tells the ledger which blocks are parameters and gradients. With `is_last_chance`, as after a failure, the
    /// search does not wait for the step to come round again.
    #[cold]
    pub(super) fn search(&self, recorder: &'static Recorder, thread: &mut Thread, is_last_chance: bool) {
        let since_new_site =
            if is_last_chance { SETTLED_ALLOCATIONS } else { thread.stack_walk.allocations.since_new_site };
        if let Some(mut schedule) = self.searches.try_lock()
            && schedule.is_due(recorder, since_new_site)
        {
            let (changes, time) = (schedule.search(recorder), os::now());
            for change in changes {
                self.send(recorder, thread, change, AllocationSite::default(), time);
            }
        }
    }
}
