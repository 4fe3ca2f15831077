//! Each thread's own ring buffer to the writer, for its calls and launches.
//!
//! Sending through the sink's channel reads a cache line that has long gone cold, and waits for it. A ring of the
//! thread's own is only written. What does not fit takes the channel after all.

use parking_lot::Mutex;
use rtrb::{Consumer, Producer, RingBuffer};

use super::event::Event;
use crate::os;

/// 460 kB, and more than a thread can launch between two visits of the writer.
const EVENTS: usize = 8192;
/// Further threads use the channel.
const MAX_RINGS: usize = 16;
/// A slot is fetched this many events before it is written. PyTorch's allocator unlocks a mutex just after each event,
/// and that waits for every earlier store.
const FETCH_AHEAD: usize = 4;

#[derive(Default)]
pub struct Rings(Mutex<Vec<Consumer<Event>>>);

impl Rings {
    /// Moves every waiting event into `events`. Only the writer calls this.
    pub fn take(&self, events: &mut Vec<Event>) {
        self.0.lock().retain_mut(|ring| {
            let has_ended = ring.is_abandoned();
            events.extend(ring.read_chunk(ring.slots()).into_iter().flatten());
            !has_ended
        });
    }

    /// The recording has ended.
    pub fn clear(&self) {
        self.0.lock().clear();
    }

    #[cold]
    fn open(&self) -> Option<Producer<Event>> {
        let mut rings = self.0.lock();
        (rings.len() < MAX_RINGS).then(|| {
            let (producer, consumer) = RingBuffer::new(EVENTS);
            rings.push(consumer);
            producer
        })
    }
}

#[derive(Default)]
pub struct ThreadRing(Option<Option<Producer<Event>>>);

impl ThreadRing {
    #[inline(always)]
    pub fn push(&mut self, rings: &Rings, event: Event, overflow: impl FnOnce(Event)) {
        let ring = self.0.get_or_insert_with(|| rings.open());
        let Some(Ok(mut chunk)) = ring.as_mut().map(|ring| ring.write_chunk_uninit(1)) else { return overflow(event) };
        let slot = chunk.as_mut_slices().0[0].write(event);
        os::prefetch_to_write(std::ptr::from_ref(slot).wrapping_add(FETCH_AHEAD));
        // SAFETY: the chunk's only slot has just been written.
        unsafe { chunk.commit_all() };
    }
}
