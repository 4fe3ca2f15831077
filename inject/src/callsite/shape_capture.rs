//! `--shapes`. Watching PyTorch's ops costs microseconds for each, so the capture stops after twice as many launches
//! as it took to see the last new call site or shape. In a loop, that is about two steps.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use kerntap_trace::{Note, NoteId, OpSite, Record, SiteId};
use parking_lot::Mutex;

use crate::key::Key;
use crate::pytorch::Observer;
use crate::sink::Sink;
use crate::{os, pytorch};

/// Launches beyond the rule above, so that a very short step is seen whole.
const MARGIN: u32 = 8;
/// Sizes that change in every step would never stop being new, so they count only for this many times as long as new
/// code does. A backward pass, which has little code of its own, lies well within that.
const SIZES_COUNT_FOR: u32 = 4;
const MAX_LAUNCHES: u32 = 50_000;
/// How often new code, such as an evaluation, starts the capture again.
const MAX_ROUNDS: u32 = 32;
/// PyTorch's callback is added and removed under the round's lock. A launch that cannot get it is not counted.
const ROUND_TIMEOUT: Duration = Duration::from_millis(20);
/// 128 kB. Call sites share a bit only if their ids are a multiple of a million apart.
const SITE_WORDS: usize = 1 << 14;

#[derive(Default)]
pub struct ShapeCapture {
    observer: OnceLock<Option<Observer>>,
    capturing: AtomicBool,
    round: Mutex<Round>,
    /// A bit for each call site that has launched work.
    launched: OnceLock<Box<[AtomicU64]>>,
}

#[derive(Default)]
struct Round {
    number: u32,
    launches: u32,
    /// Where in the round code was last new, and where anything was.
    new_code: u32,
    last_new: u32,
}

impl ShapeCapture {
    /// Call once PyTorch is known to be loaded.
    pub fn find(&self, sink: &Sink) {
        if self.observer.get().is_some() {
            return;
        }
        // This calls the loader, so no other thread may be waiting for it in the `OnceLock`.
        let found = Observer::find();
        let failure = found.as_ref().err().cloned();
        if self.observer.set(found.ok()).is_ok()
            && let Some(why) = failure
        {
            let message =
                format!("no shapes were recorded because {why}\ntry: a recent PyTorch 2; PyTorch 1.x is not supported");
            sink.notify(Record::Note(Note::new(NoteId::UnknownPytorch, message)));
        }
    }

    #[inline]
    pub fn is_capturing(&self) -> bool {
        self.capturing.load(Relaxed)
    }

    /// Takes the observer out of PyTorch, if the recording ends during a capture.
    pub fn stop(&self) {
        if let Some(Some(observer)) = self.observer.get()
            && self.capturing.swap(false, Relaxed)
        {
            observer.switch(false);
        }
    }

    /// The site to record for a launch. `is_new` says that its stack has not been seen before.
    /// This may call the loader, so hold no lock.
    #[inline]
    pub fn refine(&self, sink: &Sink, site: SiteId, is_new: bool) -> SiteId {
        // The stack may be known from an earlier call that launched nothing, as when an op allocates or loads code.
        let is_new = self.mark_launched(site) || is_new;
        if is_new && self.observer.get().is_none() && pytorch::is_pytorch_loaded() {
            self.find(sink);
        }
        match self.observer.get() {
            Some(Some(observer)) if is_new || self.capturing.load(Relaxed) => {
                self.capture(sink, observer, site, is_new)
            }
            _ => site,
        }
    }

    /// Returns whether this is the call site's first launch.
    #[inline]
    fn mark_launched(&self, site: SiteId) -> bool {
        let words = os::get_or_race(&self.launched, || (0..SITE_WORDS).map(|_| AtomicU64::new(0)).collect());
        let (word, bit) = (&words[site.0 as usize / 64 % SITE_WORDS], 1 << (site.0 % 64));
        word.load(Relaxed) & bit == 0 && word.fetch_or(bit, Relaxed) & bit == 0
    }

    #[cold]
    fn capture(&self, sink: &Sink, observer: &Observer, site: SiteId, is_new: bool) -> SiteId {
        let mut has_new_sizes = false;
        let in_op = pytorch::with_current_op(|description, earlier_launches| {
            let (op, first) = (sink.intern(description)?, earlier_launches == 0);
            let key = Key::of(("op", site, op, first));
            sink.ids.find(key).map(SiteId).or_else(|| {
                let id = SiteId(sink.ids.fresh());
                sink.define(Record::OpSite(OpSite { id, site, op, first }), 0)?;
                sink.ids.publish(key, id.0);
                has_new_sizes = true;
                Some(id)
            })
        });
        let site = in_op.flatten().unwrap_or(site);
        let Some(mut round) = self.round.try_lock_for(ROUND_TIMEOUT) else { return site };
        let was_capturing = self.capturing.load(Relaxed);
        if !was_capturing {
            *round = Round { number: round.number.saturating_add(1), ..Round::default() };
        }
        round.launches += 1;
        if is_new {
            round.new_code = round.launches;
        }
        if is_new || has_new_sizes && round.launches <= SIZES_COUNT_FOR * round.new_code + MARGIN {
            round.last_new = round.launches;
        }
        let captures = round.number <= MAX_ROUNDS && round.launches < MAX_LAUNCHES.min(2 * round.last_new + MARGIN);
        if captures != was_capturing {
            self.capturing.store(captures, Relaxed);
            observer.switch(captures);
        }
        site
    }
}
