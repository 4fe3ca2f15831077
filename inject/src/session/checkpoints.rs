//! How the program's threads, the control thread and the writer agree that the trace is on disk.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU16};

use kerntap_trace::Exit;

use crate::os::Futex;

/// The number of the checkpoint that ends the recording.
pub const FINAL: u32 = u32::MAX;

/// The upper byte of [`Checkpoints::exit`].
const EXIT_STATUS: u8 = 1;
const EXIT_SIGNAL: u8 = 2;

/// A checkpoint puts all that has happened on disk. Each is numbered, and passes through three stages.
#[derive(Default)]
pub struct Checkpoints {
    pub(super) requested: Futex,
    /// CUPTI's records are in the channel. [`FINAL`] when the control thread has ended.
    pub flushed: Futex,
    /// [`FINAL`] when the writer has ended.
    pub written: Futex,
    /// One once the writer has created its file, or has failed to.
    pub file_created: Futex,
    /// No more will be requested.
    pub(super) last: AtomicBool,
    /// The next checkpoint is delaying a signal.
    pub(super) delays_signal: AtomicBool,
    /// How the process is about to end, until the writer takes it. Zero if that is not known.
    exit: AtomicU16,
}

impl Checkpoints {
    pub fn request_last(&self) -> u32 {
        self.last.store(true, Release);
        self.requested.increment()
    }

    /// Requests a checkpoint that hardly waits for running kernels, and returns its number.
    pub fn request_before_signal(&self) -> u32 {
        self.delays_signal.store(true, Release);
        self.requested.increment()
    }

    /// The next checkpoint writes this, so the process must be certain to end. Async-signal-safe.
    pub(super) fn set_exit(&self, exit: Exit) {
        let bytes = match exit {
            Exit::Status(status) => [EXIT_STATUS, status],
            Exit::Signal(signal) => [EXIT_SIGNAL, signal],
        };
        self.exit.store(u16::from_be_bytes(bytes), Release);
    }

    pub fn take_exit(&self) -> Option<Exit> {
        match self.exit.swap(0, Acquire).to_be_bytes() {
            [EXIT_STATUS, status] => Some(Exit::Status(status)),
            [EXIT_SIGNAL, signal] => Some(Exit::Signal(signal)),
            _ => None,
        }
    }

    pub fn have_ended(&self) -> bool {
        self.flushed.get() == FINAL && self.written.get() == FINAL
    }

    /// The threads are not running, so nobody need wait for them.
    pub fn give_up(&self) {
        self.flushed.raise_to(FINAL);
        self.written.raise_to(FINAL);
    }
}
