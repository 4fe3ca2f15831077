//! A gate holds a stream while two events and a launch are queued, so that the three then run back to back.
//!
//! If the launch waits for the GPU, a closed gate would deadlock. A watchdog opens any gate that stays closed, and does
//! nothing else: no I/O, no lock and no CUDA call.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};
use std::time::Duration;

use crate::cuda::{Events, Handle};
use crate::os;

/// A gate is closed for at most twice this.
const WATCH_EVERY: Duration = Duration::from_millis(20);
/// A new thread may need the loader's lock, which the launching thread holds if it is in a library's constructor.
const START_TIMEOUT: Duration = Duration::from_millis(100);

/// A word on a page of our own, which outlives a context. It only ever rises, and is never unmapped.
#[derive(Clone, Copy)]
pub struct Word(&'static AtomicU32);

impl Word {
    pub fn new() -> Option<Self> {
        os::lasting_page()?.first().map(Self)
    }

    /// In the calling thread's context.
    pub fn share(self, events: &Events) -> Option<Gate> {
        if !events.can_hold() {
            return None;
        }
        // SAFETY: the word starts a page that stays mapped.
        unsafe { events.share(self.0.as_ptr().cast(), os::page_bytes()) }.map(|address| Gate { word: self, address })
    }
}

#[derive(Clone, Copy)]
pub struct Gate {
    word: Word,
    address: u64,
}

/// The one gate that may be closed at a time.
#[derive(Default)]
pub struct Watchdog {
    word: AtomicPtr<AtomicU32>,
    /// A serial number over the value that opens it, or zero.
    ticket: AtomicU64,
    serial: AtomicU32,
    /// 1 once the watchdog runs.
    running: os::Futex,
}

/// Opens the gate when it is dropped, if not before.
pub struct Closed<'a> {
    watchdog: &'a Watchdog,
    word: Word,
    value: u32,
}

impl Watchdog {
    /// `None` if the driver refuses.
    ///
    /// # Safety
    /// `stream` is one that the program launches on, in the gate's context. No other gate is closed.
    pub unsafe fn close(&self, gate: Gate, events: &Events, stream: Handle) -> Option<Closed<'_>> {
        let (value, serial) = (gate.word.0.load(SeqCst).wrapping_add(1), self.serial.fetch_add(2, SeqCst) | 1);
        self.word.store(std::ptr::from_ref(gate.word.0).cast_mut(), SeqCst);
        self.ticket.store(u64::from(serial) << 32 | u64::from(value), SeqCst);
        let closed = Closed { watchdog: self, word: gate.word, value };
        // SAFETY: the caller's promise.
        unsafe { events.hold(stream, gate.address, value) }.then_some(closed)
    }

    /// No gate may be closed until this is true.
    pub fn is_running(&self) -> bool {
        self.running.get() > 0
    }

    pub fn wait_until_running(&self) {
        self.running.wait_for(1, os::later(os::now(), START_TIMEOUT));
    }

    /// The watchdog thread. It runs until `may_end` promises that no gate will be closed again.
    pub fn run(&self, may_end: impl Fn() -> bool) {
        self.running.raise_to(1);
        let mut seen = 0;
        while !may_end() {
            std::thread::sleep(WATCH_EVERY);
            let (ticket, word) = (self.ticket.load(SeqCst), self.word.load(SeqCst));
            if std::mem::replace(&mut seen, ticket) == ticket && ticket != 0 && self.ticket.load(SeqCst) == ticket {
                // SAFETY: with a ticket, the pointer is to a word, and those live for ever.
                raise(unsafe { &*word }, ticket as u32);
            }
        }
    }
}

fn raise(word: &AtomicU32, value: u32) -> bool {
    word.compare_exchange(value.wrapping_sub(1), value, SeqCst, SeqCst).is_ok()
}

impl Closed<'_> {
    /// False if the watchdog has opened it already.
    pub fn open(self) -> bool {
        raise(self.word.0, self.value)
    }
}

impl Drop for Closed<'_> {
    fn drop(&mut self) {
        raise(self.word.0, self.value);
        self.watchdog.ticket.store(0, SeqCst);
    }
}
