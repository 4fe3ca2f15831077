//! The queue that every collector sends its events to. Sending never blocks: what does not fit is counted.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crossbeam_channel::{Receiver, Sender};
use kerntap_trace::{Job, Nanos, Place, Record, Text, TextId, Work, WorkId};
use parking_lot::Mutex;

use super::event::Event;
use super::ids::Ids;
use super::ring::{Rings, ThreadRing};
use super::status::Status;
use crate::key::Key;
use crate::launcher::Config;
use crate::os;

/// 12 MB. A thread launches at most 250,000 kernels a second, so the disk may stall for most of a second.
const CHANNEL_EVENTS: usize = 192 * 1024;
/// The most that definitions may take on the heap while they wait in the channel.
const QUEUED_DEFINITION_BYTES: usize = 8 << 20;
/// A longer text is cut.
pub const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_NOTICES: usize = 1 << 14;

pub struct Sink {
    pub config: &'static Config,
    /// Tells this process from a vfork child, which shares its memory.
    pub pid: u32,
    pub status: Status,
    pub started: Nanos,
    pub ids: Ids,
    events: Sender<Event>,
    pub inbox: Receiver<Event>,
    pub rings: Rings,
    queued_bytes: AtomicUsize,
    dropped: AtomicU64,
    /// Rare records that a full channel must not lose.
    notices: Mutex<Vec<Record>>,
}

impl Sink {
    /// Reuses the channel and the id table of an earlier recording, whose sink is never freed.
    pub fn new(config: &'static Config, status: Status, earlier: Option<&Self>) -> Self {
        let channel = earlier.map(|earlier| (earlier.events.clone(), earlier.inbox.clone()));
        let (events, inbox) = channel.unwrap_or_else(|| crossbeam_channel::bounded(CHANNEL_EVENTS));
        inbox.try_iter().take(inbox.len()).for_each(drop);
        Self {
            config,
            pid: std::process::id(),
            status,
            started: os::now(),
            ids: earlier.map_or_else(Ids::new, |earlier| earlier.ids.emptied()),
            events,
            inbox,
            rings: Rings::default(),
            queued_bytes: AtomicUsize::new(0),
            dropped: AtomicU64::new(0),
            notices: Mutex::default(),
        }
    }

    /// Sends through the calling thread's own ring, or through the channel if that has no room.
    #[inline(always)]
    pub fn send_through(&self, ring: &mut ThreadRing, event: Event) {
        ring.push(&self.rings, event, |event| self.overflow(event));
    }

    #[cold]
    fn overflow(&self, event: Event) {
        self.send(event);
    }

    #[inline]
    pub fn send(&self, event: Event) {
        if self.try_send(event).is_err() {
            self.count_dropped(1);
        }
    }

    #[inline]
    pub fn try_send(&self, event: Event) -> Result<(), Event> {
        self.events.try_send(event).map_err(|error| error.into_inner())
    }

    pub fn count_dropped(&self, events: u64) {
        self.dropped.fetch_add(events, Relaxed);
    }

    pub fn notify(&self, record: Record) {
        let mut notices = self.notices.lock();
        if notices.len() < MAX_NOTICES { notices.push(record) } else { self.count_dropped(1) }
    }

    /// The id of a text. `None` if it could not be defined; the event that needed it is then counted as dropped.
    #[inline]
    pub fn intern(&self, text: &[u8]) -> Option<TextId> {
        self.intern_by_key(Key::of(text), text)
    }

    #[inline]
    pub fn intern_by_key(&self, key: Key, text: &[u8]) -> Option<TextId> {
        self.ids.find(key).map(TextId).or_else(|| self.define_text(key, text))
    }

    #[cold]
    fn define_text(&self, key: Key, text: &[u8]) -> Option<TextId> {
        let (id, bytes) = (TextId(self.ids.fresh()), text[..text.len().min(MAX_TEXT_BYTES)].to_vec());
        self.define(Record::Text(Text { id, bytes }), text.len().min(MAX_TEXT_BYTES))?;
        self.ids.publish(key, id.0);
        Some(id)
    }

    /// The id of some work. `None` if it could not be defined.
    pub fn define_launch(&self, job: Job, place: Option<Place>) -> Option<WorkId> {
        let key = Key::of(("work", job, place));
        self.ids.find(key).map(WorkId).or_else(|| {
            let id = WorkId::new(self.ids.fresh(), matches!(job, Job::Kernel { .. } | Job::Graph { .. }));
            self.define(Record::Work(Work { id, job, place }), 0)?;
            self.ids.publish(key, id.0);
            Some(id)
        })
    }

    /// Sends a record that has `bytes` on the heap. `None` if it was dropped, and must not be referred to.
    pub fn define(&self, record: Record, bytes: usize) -> Option<()> {
        let bytes = bytes + size_of::<Record>();
        let fits = self.queued_bytes.fetch_add(bytes, Relaxed) + bytes <= QUEUED_DEFINITION_BYTES;
        if fits && self.try_send(Event::Definition(Box::new(record), bytes)).is_ok() {
            return Some(());
        }
        self.release(bytes);
        self.count_dropped(1);
        None
    }

    pub fn release(&self, bytes: usize) {
        self.queued_bytes.fetch_sub(bytes, Relaxed);
    }

    /// For the writer: the notices and the losses since it last asked.
    pub fn take_notices(&self) -> Vec<Record> {
        let mut notices = std::mem::take(&mut *self.notices.lock());
        notices.extend(Some(self.dropped.swap(0, Relaxed)).filter(|dropped| *dropped > 0).map(Record::Dropped));
        notices
    }
}
