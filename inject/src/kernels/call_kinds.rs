//! What one thread remembers of its calls other than launches, in sample mode.

use foldhash::HashMap;
use kerntap_trace::{Job, Memory, Place, WorkId};

use super::schedule::Schedule;
use crate::key::Key;

/// A full table is emptied. This size fills the map's buckets exactly.
const MAX_KINDS: usize = 3584;
const KNOWN_PAGES: usize = 512;

#[derive(Default)]
pub struct CallKinds {
    kinds: HashMap<Key, CallKind>,
    /// Empty until the thread's first copy.
    pages: Vec<KnownPage>,
    /// The launches that are to pass before one has its start read too.
    pub until_probe: u32,
    /// So many more launches all have their start read, as one was slow.
    pub watched_launches: u32,
}

/// One function on one stream. For a copy or a memset, also its direction and the power of two of its size.
#[derive(Clone, Copy)]
pub struct CallKind {
    /// The id of its [`SampledFunction`](kerntap_trace::SampledFunction).
    pub function: u32,
    pub place: Option<Place>,
    /// Its last copy or memset.
    pub last: Option<(Job, WorkId)>,
    pub schedule: Schedule,
}

/// What the driver has said of a page of memory.
#[derive(Clone, Copy)]
pub struct KnownPage {
    /// Stands for the page, and for the time in which the answer holds.
    pub key: Key,
    pub memory: Memory,
    pub device: i32,
}

impl CallKinds {
    #[inline]
    pub fn get(&mut self, key: Key) -> Option<&mut CallKind> {
        self.kinds.get_mut(&key)
    }

    #[cold]
    pub fn insert(&mut self, key: Key, kind: CallKind) {
        if self.kinds.len() >= MAX_KINDS {
            self.kinds.clear();
        }
        self.kinds.insert(key, kind);
    }

    /// The entry that holds this page, or else the one to replace.
    #[inline]
    pub fn page(&mut self, key: Key) -> &mut KnownPage {
        if self.pages.is_empty() {
            self.pages = vec![KnownPage { key: Key::default(), memory: Memory::Unknown, device: 0 }; KNOWN_PAGES];
        }
        &mut self.pages[key.index(KNOWN_PAGES)]
    }
}
