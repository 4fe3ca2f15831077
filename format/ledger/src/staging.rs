//! Holds the driver's allocations back until it is known whether PyTorch's caching allocator made them.
//!
//! A segment of the cache is allocated just before the tensor that needs it, by the same thread and from the same stack.
//! So are the failures after which the allocator empties its cache and tries again.

use std::collections::VecDeque;

use foldhash::HashMap;
use kerntap_trace::{Nanos, ThreadId};

use crate::change::Requester;
use crate::pool::Place;

/// An expandable segment that fills a GPU takes some thousand handles.
const MAX_STAGED: usize = 1 << 16;

#[derive(Clone, Copy)]
pub enum DriverChange {
    Allocated { device: u32, place: Place },
    Freed { address: u64 },
    Failed { device: u32, bytes: u64, free_bytes: Option<u64> },
}

#[derive(Clone, Copy)]
pub struct Staged {
    /// `None` once it has turned out to be PyTorch's.
    pub change: Option<DriverChange>,
    pub by: Requester,
    pub time: Nanos,
    is_open: bool,
}

#[derive(Default)]
pub struct Staging {
    queue: VecDeque<Staged>,
    /// How many open changes each thread has in the queue.
    open: HashMap<ThreadId, usize>,
}

impl Staging {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn push(&mut self, change: DriverChange, by: &Requester, time: Nanos) {
        *self.open.entry(by.thread).or_default() += 1;
        self.queue.push_back(Staged { change: Some(change), by: *by, time, is_open: true });
    }

    /// The thread's open changes, newest first.
    fn open_of(&mut self, thread: ThreadId) -> impl Iterator<Item = &mut Staged> {
        let count = self.open.get(&thread).copied().unwrap_or(0);
        self.queue.iter_mut().rev().filter(move |staged| staged.is_open && staged.by.thread == thread).take(count)
    }

    /// PyTorch's cache has grown by so many bytes. Takes out the segments that account for that.
    pub fn claim_segments(&mut self, thread: ThreadId, on_device: u32, mut bytes: u64) -> Vec<Place> {
        let mut segments = Vec::new();
        for staged in self.open_of(thread) {
            if let Some(DriverChange::Allocated { device, place }) = staged.change
                && device == on_device
            {
                let Some(rest) = bytes.checked_sub(place.bytes) else { break };
                (bytes, staged.change) = (rest, None);
                segments.push(place);
            }
        }
        segments
    }

    /// The thread has allocated a tensor, or failed to. What the allocator tried in vain on the way is dropped, and the
    /// thread's other changes are another library's.
    pub fn close(&mut self, by: &Requester) {
        let (mut is_allocators, mut has_failed, mut given_back) = (true, false, Vec::new());
        for staged in self.open_of(by.thread) {
            staged.is_open = false;
            match staged.change {
                Some(DriverChange::Freed { address }) => given_back.push(address),
                Some(_) if !is_allocators || staged.by.site != by.site => is_allocators = false,
                Some(DriverChange::Failed { .. }) => (has_failed, staged.change) = (true, None),
                Some(DriverChange::Allocated { place, .. }) if has_failed && given_back.contains(&place.address) => {
                    staged.change = None;
                }
                Some(DriverChange::Allocated { .. }) => is_allocators = false,
                None => {}
            }
        }
        self.open.remove(&by.thread);
    }

    /// The oldest change, if it is closed or was made before `cutoff`.
    pub fn pop(&mut self, cutoff: Nanos) -> Option<Staged> {
        let is_full = self.queue.len() > MAX_STAGED;
        let staged = self.queue.pop_front_if(|staged| !staged.is_open || staged.time < cutoff || is_full)?;
        if staged.is_open
            && let Some(count) = self.open.get_mut(&staged.by.thread)
        {
            *count -= 1;
            if *count == 0 {
                self.open.remove(&staged.by.thread);
            }
        }
        Some(staged)
    }
}
