//! CUPTI serves one client. These are the calls with which a profiler in the program begins, and before the first of
//! them CUPTI is handed over.

use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use cudarc::cupti::sys::CUptiResult;

use super::thunk::{Arguments, thunk};
use crate::os::{copies, symbol};
use crate::recorder::guard;
use crate::session::Session;

/// The library's own calls come from inside the guard, and pass.
fn hand_over() {
    guard::enter(|_| Session::yield_to_profiler());
}

pub struct Entry {
    pub name: &'static CStr,
    /// What `dlsym` has found, and what stands in for that.
    real: &'static AtomicUsize,
    stand_in: unsafe extern "C" fn(usize, usize, usize, usize) -> c_int,
}

impl Entry {
    pub fn named(name: &[u8]) -> Option<&'static Self> {
        if !name.starts_with(b"cupti") {
            return None;
        }
        ENTRIES.iter().find(|entry| entry.name.to_bytes() == name)
    }

    /// The function of a second libcupti goes unwatched.
    pub fn wrap(&self, real: usize) -> usize {
        let claim =
            || self.real.compare_exchange(0, real, AcqRel, Acquire).map_or_else(|known| known == real, |_| true);
        if real != 0 && !symbol::is_ours(real) && claim() { self.stand_in as usize } else { real }
    }
}

macro_rules! entries {
    ($($name:ident),*) => {
        static ENTRIES: &[Entry] = &[$(Entry { name: $name::NAME, real: &$name::REAL, stand_in: $name::stand_in }),*];

        $(#[allow(non_snake_case)] mod $name {
            use super::*;

            pub const NAME: &CStr = symbol::c_name(concat!(stringify!($name), "\0"));
            pub static REAL: AtomicUsize = AtomicUsize::new(0);

            thunk!($name => route);

            extern "C" fn route(arguments: Arguments) -> usize {
                hand_over();
                let caller = symbol::library_of(arguments.return_address());
                copies::find_real(NAME, caller).unwrap_or(missing as *const () as usize)
            }

            /// None of them has more arguments.
            pub unsafe extern "C" fn stand_in(a: usize, b: usize, c: usize, d: usize) -> c_int {
                type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> c_int;
                hand_over();
                // SAFETY: the stand-in is handed out only once the real function is known.
                unsafe { std::mem::transmute::<usize, Function>(REAL.load(Acquire))(a, b, c, d) }
            }
        })*
    };
}

entries!(
    cuptiSubscribe,
    cuptiSubscribe_v2,
    cuptiActivityRegisterCallbacks,
    cuptiActivityRegisterTimestampCallback,
    cuptiFinalize
);

extern "C" fn missing() -> c_int {
    CUptiResult::CUPTI_ERROR_NOT_INITIALIZED as c_int
}
