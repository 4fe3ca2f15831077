//! The two functions of libc10 to which PyTorch's allocator reports every block and every failure. They are always passed
//! on, so that torch.profiler's memory view keeps working.

use std::ffi::CStr;

use crate::memory::TensorReport;
use crate::os::symbol::{Cached, c_name};
use crate::os::{self, copies};
use crate::session::allocations;

/// `c10::Device`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Device {
    kind: i8,
    index: i8,
}

impl Device {
    const CUDA: i8 = 1;

    fn report(self, bytes: i64, allocated: u64, reserved: u64) -> Option<TensorReport> {
        let device = u32::try_from(self.index).ok().filter(|_| self.kind == Self::CUDA)?;
        Some(TensorReport { device, bytes, allocated, reserved })
    }
}

/// Each function has two names, as the totals were signed before PyTorch 2.0.
macro_rules! stand_ins {
    ($($($export:ident)|+, $arguments:tt => $body:expr;)*) => {
        $($(stand_ins!(@export $export $arguments $body);)+)*

        /// For a process that has bound these symbols before the library was loaded.
        pub fn stand_ins() -> Vec<(&'static CStr, usize)> {
            vec![$($(($export::NAME, $export::stand_in as *const () as usize),)+)*]
        }
    };
    (@export $export:ident ($($argument:ident: $type:ty),*) $body:expr) => {
        #[allow(non_snake_case)]
        mod $export {
            use super::*;

            pub const NAME: &CStr = c_name(concat!(stringify!($export), "\0"));

            /// The address of an export would be looked up by its name, and may be libc10's function.
            #[inline(always)]
            pub(super) unsafe extern "C-unwind" fn stand_in($($argument: $type),*) {
                static REAL: Cached = Cached::new();
                $body;
                let real = REAL.get(|| find(NAME));
                // SAFETY: the address is libc10's function of this name, or one that ignores its arguments.
                unsafe { std::mem::transmute::<usize, unsafe extern "C-unwind" fn($($type),*)>(real)($($argument),*) }
            }

            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $export($($argument: $type),*) {
                // SAFETY: the arguments are the allocator's own.
                unsafe { stand_in($($argument),*) }
            }
        }
    };
}

#[cold]
fn find(name: &CStr) -> usize {
    extern "C" fn ignore() {}
    let found = copies::find_real(name, Some(c"libc10.so".to_owned()));
    os::clear_dlerror();
    found.unwrap_or(ignore as *const () as usize)
}

stand_ins! {
    _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE | _ZN3c1027reportMemoryUsageToProfilerEPvlllNS_6DeviceE,
        (address: u64, bytes: i64, allocated: u64, reserved: u64, device: Device)
        => if let Some(report) = device.report(bytes, allocated, reserved) {
            allocations::tensor_changed(address, report);
        };
    _ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE | _ZN3c1027reportOutOfMemoryToProfilerElllNS_6DeviceE,
        (bytes: i64, allocated: u64, reserved: u64, device: Device)
        => if let Some(report) = device.report(bytes, allocated, reserved) {
            allocations::tensor_failed(report);
        };
}
