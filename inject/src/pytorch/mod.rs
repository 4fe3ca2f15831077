//! Learns which PyTorch op a thread is in, from a `RecordFunction` callback. No Python runs for it.

mod describe;
mod layout;
mod roles;
mod stack;
mod tensor;
mod torch;

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use self::layout::Layout;
use self::roles::Roles;
use self::stack::Stack;
pub use self::tensor::{TensorImpl, TensorReader};
use self::torch::{Callback, RecordFunction, Torch};
use crate::os;

/// A callback carries no data of ours, so what it needs is global.
static PYTORCH: OnceLock<(Torch, Layout, Roles)> = OnceLock::new();
/// Counts the switches, so it is odd while on. A thread's stack is good for one period only.
static PERIOD: AtomicU64 = AtomicU64::new(0);
/// PyTorch's number for our callback, or zero.
static HANDLE: AtomicU64 = AtomicU64::new(0);
/// Not a mutex, as a forked child must be able to release it.
static SWITCHING: AtomicBool = AtomicBool::new(false);
/// Another thread's switch waits for PyTorch's lock. After this long, this one is skipped.
const SWITCH_TIMEOUT: Duration = Duration::from_millis(100);

/// Whether any version of PyTorch is loaded. Before 1.5 it had no `libtorch_cpu.so`.
pub fn is_pytorch_loaded() -> bool {
    let libraries = os::loaded_libraries();
    libraries.iter().any(|path| path.ends_with("libtorch_cpu.so") || path.ends_with("libtorch.so"))
}

pub struct Observer(&'static Torch);

impl Observer {
    /// Checks the PyTorch that the program has loaded. It runs no op, and leaves the observer off.
    pub fn find() -> Result<Self, String> {
        if let Some((torch, ..)) = PYTORCH.get() {
            return Ok(Self(torch));
        }
        let torch = Torch::find()?;
        let layout = Layout::probe(&torch)?;
        let (torch, ..) = PYTORCH.get_or_init(|| {
            os::after_fork(after_fork);
            (torch, layout, Roles::new())
        });
        Ok(Self(torch))
    }

    /// Applies to the ops that begin from now on, in every thread. While off, PyTorch holds no callback of ours.
    #[inline]
    pub fn switch(&self, on: bool) {
        if period().is_some() != on {
            self.change(on);
        }
    }

    #[cold]
    fn change(&self, on: bool) {
        let deadline = os::later(os::now(), SWITCH_TIMEOUT);
        while SWITCHING.swap(true, Acquire) {
            if os::now() >= deadline {
                return;
            }
            std::thread::yield_now();
        }
        if period().is_some() != on {
            match (on, HANDLE.load(Relaxed)) {
                (true, 0) => HANDLE.store(self.0.add(Callback::new(start as *const c_void, end)), Relaxed),
                // A forked child has its parent's callback.
                (true, _) => {}
                (false, _) => self.0.remove(HANDLE.swap(0, Relaxed)),
            }
            PERIOD.fetch_add(1, Release);
        }
        SWITCHING.store(false, Release);
    }
}

/// Counts a launch. Gives the description of this thread's op, and how many launches that call made before this one.
#[inline]
pub fn with_current_op<T>(f: impl FnOnce(&[u8], u32) -> T) -> Option<T> {
    Stack::with(period()?, |stack| stack.launch().map(|(description, earlier)| f(description, earlier)))?
}

#[inline]
fn period() -> Option<u64> {
    Some(PERIOD.load(Acquire)).filter(|period| period % 2 == 1)
}

/// The child's callback stays but does nothing. Removing it takes a lock that the parent's threads may have held.
extern "C" fn after_fork() {
    PERIOD.store(PERIOD.load(Relaxed).next_multiple_of(2), Relaxed);
    SWITCHING.store(false, Relaxed);
}

/// Returns an empty `unique_ptr`, which C++ does through a hidden first argument.
#[cfg(target_arch = "x86_64")]
unsafe extern "C" fn start(result: *mut usize, call: *const RecordFunction) -> *mut usize {
    // SAFETY: PyTorch passes room for the result, and the call that is starting.
    unsafe {
        result.write(0);
        begin(call);
    }
    result
}

/// Returns an empty `unique_ptr`, which C++ does through x8.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn start() {
    std::arch::naked_asm!("hint #34", "str xzr, [x8]", "b {begin}", begin = sym begin);
}

/// # Safety
/// `call` is the argument of a start callback in progress. Its inputs are gone afterwards.
unsafe extern "C" fn begin(call: *const RecordFunction) {
    let (Some(period), Some((torch, layout, roles))) = (period(), PYTORCH.get()) else { return };
    os::shielded(|| {
        // SAFETY: the caller's promise.
        let name = unsafe { torch.name(call) };
        let role = roles.of(name)?;
        Stack::with(period, |stack| {
            // SAFETY: the caller's promise.
            stack.begin(call.addr(), name, role, |text| unsafe { describe::call(torch, layout, call, text) });
        })
    });
}

extern "C" fn end(call: *const RecordFunction, _context: *mut c_void) {
    if let Some(period) = period() {
        os::shielded(|| Stack::with(period, |stack| stack.end(call.addr())));
    }
}
