//! One thread's table from the hash of a stack to its call site. A miss costs microseconds and never a wrong name.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use kerntap_trace::SiteId;

use crate::os;

/// From 4 kB to 4 MB.
const FIRST_BUCKETS: usize = 1 << 6;
const MAX_BUCKETS: usize = 1 << 16;
const WAYS: usize = 4;
pub const MAX_MODELS: usize = 4096;
const PLACES: usize = MAX_MODELS + 1;

/// Says which model a cached site was named from, and how often that model had changed by then.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    /// The model's number plus one, or zero for a site outside every model.
    place: u16,
    generation: u16,
}

/// Shared by all threads. A change in one model makes only that model's cached sites stale.
pub struct Generations {
    by_place: [AtomicU32; PLACES],
    total: AtomicU32,
}

impl Default for Generations {
    fn default() -> Self {
        Self { by_place: [const { AtomicU32::new(0) }; PLACES], total: AtomicU32::new(0) }
    }
}

impl Generations {
    pub fn stamp(&self, model: usize) -> Stamp {
        Stamp { place: model as u16 + 1, generation: self.by_place[model + 1].load(Relaxed) as u16 }
    }

    pub fn advance(&self, model: usize) {
        self.by_place[model + 1].fetch_add(1, Relaxed);
        self.total.fetch_add(1, Relaxed);
    }

    /// How often a model has been added or has changed.
    #[inline]
    pub fn total(&self) -> u32 {
        self.total.load(Relaxed)
    }

    #[inline]
    fn is_current(&self, stamp: Stamp) -> bool {
        self.by_place[usize::from(stamp.place)].load(Relaxed) as u16 == stamp.generation
    }
}

#[derive(Clone, Copy, Default)]
struct Entry {
    key: u64,
    site: SiteId,
    stamp: Stamp,
}

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Bucket([Entry; WAYS]);

#[derive(Default)]
pub struct SiteCache {
    buckets: Vec<Bucket>,
    evictions: usize,
}

impl SiteCache {
    #[inline]
    fn index(&self, key: u64) -> usize {
        (key >> 32) as usize & self.buckets.len().wrapping_sub(1)
    }

    /// A key comes once in a step, by when its bucket has left the CPU's cache.
    #[inline]
    pub fn prefetch(&self, key: u64) {
        if let Some(bucket) = self.buckets.get(self.index(key)) {
            os::prefetch(bucket);
        }
    }

    #[inline]
    pub fn find(&self, key: u64, generations: &Generations) -> Option<SiteId> {
        let entry = self.buckets.get(self.index(key))?.0.iter().find(|entry| entry.key == key)?;
        generations.is_current(entry.stamp).then_some(entry.site)
    }

    pub fn insert(&mut self, key: u64, site: SiteId, stamp: Stamp) {
        if self.evictions >= self.buckets.len() / 16 && self.buckets.len() < MAX_BUCKETS {
            let larger = vec![Bucket::default(); (2 * self.buckets.len()).max(FIRST_BUCKETS)];
            let old = std::mem::replace(&mut self.buckets, larger);
            for entry in old.iter().flat_map(|bucket| bucket.0).filter(|entry| entry.key != 0) {
                self.place(entry);
            }
            self.evictions = 0;
        }
        self.place(Entry { key, site, stamp });
    }

    fn place(&mut self, entry: Entry) {
        let index = self.index(entry.key);
        let ways = &mut self.buckets[index].0;
        let free = ways.iter().position(|other| other.key == entry.key || other.key == 0);
        self.evictions += usize::from(free.is_none());
        ways[free.unwrap_or(self.evictions % WAYS)] = entry;
    }
}
