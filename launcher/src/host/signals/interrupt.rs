//! Without a program to pass them on to, signals are noted, so that the work at hand can end in good order.

use std::ffi::c_int;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::signal::{SaFlags, SigHandler, Signal, raise};

use super::{ENDING, set, set_with};

static SIGNAL: AtomicI32 = AtomicI32::new(0);

extern "C" fn remember(signal: c_int) {
    SIGNAL.store(signal, Relaxed);
}

pub fn has_come() -> bool {
    SIGNAL.load(Relaxed) != 0
}

/// Ends this process by the signal that was noted, if there was one.
pub fn die_if_come() {
    if has_come() {
        super::die_of(SIGNAL.load(Relaxed));
    }
}

/// Makes the work at hand end as it would after Ctrl-C.
pub fn simulate() {
    remember(Signal::SIGINT as c_int);
}

/// Until [`release`], however many come.
pub fn catch() {
    for signal in ENDING {
        let former = set_with(SaFlags::empty(), signal, SigHandler::Handler(remember));
        // Under nohup, logging out must not end the work.
        if signal == Signal::SIGHUP && matches!(former, Some(SigHandler::SigIgn)) {
            set(signal, SigHandler::SigIgn);
        }
    }
}

pub fn release() {
    ENDING.into_iter().for_each(|signal| set(signal, SigHandler::SigDfl));
}

/// A signal that arrives during the work takes effect after it. A second of the same kind ends the process at once.
pub fn deferring<T>(work: impl FnOnce() -> T) -> T {
    set(Signal::SIGXFSZ, SigHandler::SigIgn);
    for signal in ENDING {
        if matches!(set_with(SaFlags::SA_RESETHAND, signal, SigHandler::Handler(remember)), Some(SigHandler::SigIgn)) {
            set(signal, SigHandler::SigIgn);
        }
    }
    let result = work();
    let _ = Signal::try_from(SIGNAL.load(Relaxed)).and_then(raise);
    result
}
