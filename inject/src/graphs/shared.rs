//! What all of a process's graphs share: the driver's calls, the budgets, each context's slots, and the measurements
//! that are under way. None of these locks is held across a call of CUDA.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use kerntap_trace::{GraphTimes, Record};
use parking_lot::Mutex;

use super::budget::Budgets;
use super::captured::CapturedNodes;
use super::instrument::Instruments;
use super::refusal::Refusal;
use super::timestamps::{SLOTS, Timestamps};
use crate::cuda::{Driver, Events, GraphCalls, Handle, MemoryQueries};
use crate::os;
use crate::sink::Sink;

const MAX_CONTEXTS: usize = 64;

/// A context, told apart from a later one at the same address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ContextKey {
    pub handle: usize,
    pub id: u64,
    pub device: u32,
}

impl ContextKey {
    pub fn current(driver: &Driver) -> Option<Self> {
        let handle = driver.context()?;
        // SAFETY: it is this thread's context.
        let id = unsafe { driver.context_id(handle) }?;
        Some(Self { handle: handle as usize, id, device: driver.device_of_context()? })
    }

    pub fn handle(self) -> Handle {
        self.handle as Handle
    }
}

/// Counts nodes against a limit.
#[derive(Default)]
pub struct Quota<const LIMIT: usize>(AtomicUsize);

impl<const LIMIT: usize> Quota<LIMIT> {
    pub fn take(&self, count: usize) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |used| Some(used + count).filter(|used| *used <= LIMIT)).is_ok()
    }

    pub fn give_back(&self, count: usize) {
        self.0.fetch_sub(count, Relaxed);
    }
}

/// The most timestamps in the clones that are instantiated at one time, as those take GPU memory.
pub const MAX_INSTANTIATED: usize = 1 << 14;

/// `None` while a thread is loading a context's timestamps.
pub type Loading = Result<Option<Arc<Timestamps>>, Refusal>;

pub struct Shared {
    pub calls: GraphCalls,
    pub events: Events,
    pub memory: MemoryQueries,
    pub budgets: Budgets,
    pub captured: Mutex<CapturedNodes>,
    /// The nodes of the graphs that are followed, each of which also has a copy in the driver's host memory.
    pub followed: Quota<{ 1 << 17 }>,
    pub instantiated: Quota<MAX_INSTANTIATED>,
    contexts: Mutex<Vec<(ContextKey, Loading)>>,
    /// The host's slots of contexts that have ended.
    spare_words: Mutex<Vec<&'static [AtomicU64]>>,
    /// At most one for each clone.
    pending: Mutex<Vec<(Arc<Instruments>, GraphTimes)>>,
}

impl Shared {
    pub fn new() -> Self {
        Self {
            calls: GraphCalls::find(),
            events: Events::find(),
            memory: MemoryQueries::find(),
            budgets: Budgets::default(),
            captured: Mutex::default(),
            followed: Quota::default(),
            instantiated: Quota::default(),
            contexts: Mutex::default(),
            spare_words: Mutex::default(),
            pending: Mutex::default(),
        }
    }

    /// Loads them the first time. `context` is the calling thread's.
    pub fn timestamps(&self, context: ContextKey) -> Loading {
        let mut contexts = self.contexts.lock();
        if let Some((_, known)) = contexts.iter().find(|(known, _)| *known == context) {
            return known.clone();
        }
        if contexts.len() >= MAX_CONTEXTS {
            return Err(Refusal::TooLarge);
        }
        contexts.push((context, Ok(None)));
        drop(contexts);
        let spare = self.spare_words.lock().pop();
        let words = spare.or_else(|| os::lasting_words(SLOTS));
        let loaded = words.and_then(|words| Timestamps::load(&self.calls, &self.events, words));
        let loaded = loaded.map(|loaded| Some(Arc::new(loaded))).ok_or(Refusal::NoTimestampKernel);
        if let Some((_, entry)) = self.contexts.lock().iter_mut().find(|(known, _)| *known == context) {
            entry.clone_from(&loaded);
        }
        loaded
    }

    pub fn add_pending(&self, instruments: Arc<Instruments>, times: GraphTimes) {
        self.pending.lock().push((instruments, times));
    }

    /// Sends the measurements that have arrived, and returns whether none is left. It makes no CUDA call.
    pub fn collect(&self, sink: &Sink) -> bool {
        let mut pending = self.pending.lock();
        pending.retain_mut(|(instruments, times)| {
            let has_arrived = instruments.read(times);
            if has_arrived {
                let bytes = size_of_val(&times.elapsed_ns[..]);
                sink.define(Record::GraphTimes(std::mem::take(times)), bytes);
            }
            !has_arrived
        });
        pending.is_empty()
    }

    /// The context has ended, and its kernel, its slots and its pinning of the host's with it.
    pub fn forget_context(&self, sink: &Sink, context: ContextKey) {
        self.collect(sink);
        let ended: Vec<_> = self.contexts.lock().extract_if(.., |(known, _)| *known == context).collect();
        for timestamps in ended.into_iter().filter_map(|(_, timestamps)| timestamps.ok()?) {
            self.pending.lock().retain(|(instruments, _)| !Arc::ptr_eq(&instruments.slots.owner, &timestamps));
            self.spare_words.lock().push(timestamps.on_host);
        }
    }

    pub fn contexts(&self) -> Vec<ContextKey> {
        self.contexts.lock().iter().map(|(context, _)| *context).collect()
    }
}
