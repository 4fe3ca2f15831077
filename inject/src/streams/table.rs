//! The streams of the process, and the host memory that their markers write.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use kerntap_trace::ThreadId;
use parking_lot::Mutex;

use super::stream::{Context, MarkerWord, Stream};
use crate::cuda::{Driver, Events, Handle, MarkerWrites, PER_THREAD_STREAM};
use crate::os;

/// Further streams are not followed. A page holds a word for each.
const MAX_STREAMS: usize = 1024;
/// A context's page is never unmapped. Further contexts have no markers.
const MAX_PAGES: u32 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
struct StreamKey {
    context: usize,
    handle: usize,
    /// For a thread's own default stream.
    thread: Option<ThreadId>,
}

impl StreamKey {
    fn new(handle: Handle, context: Handle, thread: ThreadId) -> Self {
        Self {
            context: context as usize,
            handle: handle as usize,
            thread: (handle == PER_THREAD_STREAM).then_some(thread),
        }
    }
}

/// The words of a context's page that no stream has yet, and their address on the GPU.
type FreeWords = (&'static [AtomicU32], u64);

#[derive(Default)]
struct Table {
    streams: Vec<(StreamKey, Arc<Stream>)>,
    contexts: Vec<(Arc<Context>, Option<FreeWords>)>,
}

#[derive(Default)]
pub struct StreamTable {
    table: Mutex<Table>,
    /// Rises when a context ends, or a second one is seen. Threads then look their streams up again.
    generation: AtomicU32,
    has_several_contexts: AtomicBool,
    added: AtomicU32,
    pages: AtomicU32,
    events: OnceLock<Events>,
    writes: OnceLock<MarkerWrites>,
}

impl StreamTable {
    #[inline]
    pub fn generation(&self) -> u32 {
        self.generation.load(Acquire)
    }

    /// Until this is true, a default stream is taken to be that of the one context.
    #[inline]
    pub fn has_several_contexts(&self) -> bool {
        self.has_several_contexts.load(Relaxed)
    }

    pub fn expect_several_contexts(&self) {
        if !self.has_several_contexts.swap(true, Relaxed) {
            self.generation.fetch_add(1, AcqRel);
        }
    }

    pub fn writes(&self) -> &MarkerWrites {
        os::get_or_race(&self.writes, MarkerWrites::find)
    }

    pub fn all(&self) -> Vec<Arc<Stream>> {
        self.table.lock().streams.iter().map(|(_, stream)| stream.clone()).collect()
    }

    /// How many streams have ever been added.
    pub fn added(&self) -> u32 {
        self.added.load(Acquire)
    }

    pub fn find(&self, handle: Handle, context: Handle, thread: ThreadId) -> Option<Arc<Stream>> {
        let (key, table) = (StreamKey::new(handle, context, thread), self.table.lock());
        table.streams.iter().find(|(known, _)| *known == key).map(|(_, stream)| stream.clone())
    }

    pub fn known_context(&self, handle: Handle) -> Option<Arc<Context>> {
        let table = self.table.lock();
        table.contexts.iter().map(|(context, _)| context).find(|context| context.handle == handle as usize).cloned()
    }

    /// `period` is the most launches between two markers, or `None` for no markers.
    ///
    /// # Safety
    /// `handle` is a stream that the driver has just accepted on this thread.
    pub unsafe fn add(
        &self,
        driver: &Driver,
        handle: Handle,
        thread: ThreadId,
        period: Option<u32>,
    ) -> Option<Arc<Stream>> {
        // SAFETY: the stream is live, and so is its context.
        let (owner, id, place) = unsafe {
            let owner = self.writes().context_of(handle).or_else(|| driver.context())?;
            (owner, driver.context_id(owner), driver.place(handle)?)
        };
        // Without the hooks, a context's end shows only by its new id.
        if self.known_context(owner).is_some_and(|context| context.id != id) {
            self.contexts_ended(|context, _| context.handle == owner as usize);
        }
        let is_new = self.known_context(owner).is_none();
        let page = if is_new && period.is_some() && driver.context() == Some(owner) { self.share_page() } else { None };

        let table = &mut *self.table.lock();
        let key = StreamKey::new(handle, owner, thread);
        if let Some((_, stream)) = table.streams.iter().find(|(known, _)| *known == key) {
            return Some(stream.clone());
        }
        if table.streams.len() >= MAX_STREAMS {
            return None;
        }
        let index = table.contexts.iter().position(|(context, _)| context.handle == key.context).unwrap_or_else(|| {
            let (drained_at, has_ended) = (AtomicU64::new(0), AtomicBool::new(false));
            table.contexts.push((Arc::new(Context { handle: key.context, id, drained_at, has_ended }), page));
            table.contexts.len() - 1
        });
        if table.contexts.len() > 1 {
            self.expect_several_contexts();
        }
        let (context, page) = &mut table.contexts[index];
        let marker = page.as_mut().and_then(|(words, address)| {
            let marker = MarkerWord { word: words.split_off_first()?, address: *address };
            *address += size_of::<AtomicU32>() as u64;
            Some(marker)
        });
        let number = self.added.fetch_add(1, AcqRel).wrapping_add(1);
        let stream = Arc::new(Stream::new(handle, number, place, context.clone(), marker, period.unwrap_or(u32::MAX)));
        table.streams.push((key, stream.clone()));
        Some(stream)
    }

    /// A page of our own, which stays readable when its context ends, and its address in the thread's context.
    fn share_page(&self) -> Option<FreeWords> {
        if !self.writes().are_offered() || self.pages.fetch_add(1, Relaxed) >= MAX_PAGES {
            return None;
        }
        let (words, events) = (os::lasting_page()?, os::get_or_race(&self.events, Events::find));
        // SAFETY: the words are a whole page that stays mapped.
        let address =
            events.relaxed(|| unsafe { events.share(words.as_ptr().cast_mut().cast(), size_of_val(words)) })?;
        Some((words, address))
    }

    /// No marker is written to the pages of these contexts again. `has_ended` also gets a context's device.
    pub fn contexts_ended(&self, has_ended: impl Fn(&Context, u32) -> bool) {
        let table = &mut *self.table.lock();
        for (_, stream) in table.streams.extract_if(.., |(_, stream)| has_ended(&stream.context, stream.place.device)) {
            stream.context.has_ended.store(true, Relaxed);
        }
        table.contexts.retain(|(context, _)| !context.has_ended.load(Relaxed));
        self.generation.fetch_add(1, AcqRel);
    }
}
