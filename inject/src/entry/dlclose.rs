//! Another library may take an unloaded one's addresses, so what is known of native stacks ends at `dlclose`.

use std::ffi::{c_int, c_void};

use crate::os::symbol::{self, Cached};
use crate::unwind;

#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    static REAL: Cached = Cached::new();
    // SAFETY: the next definition has this signature, and zero is `None`.
    let real = unsafe {
        std::mem::transmute::<usize, Option<unsafe extern "C" fn(*mut c_void) -> c_int>>(
            REAL.get(|| symbol::next(c"dlclose")),
        )
    };
    // SAFETY: the program's argument is passed on.
    let result = real.map_or(-1, |real| unsafe { real(handle) });
    // It is counted afterwards, as the library's destructors may still make CUDA calls.
    unwind::count_unload();
    result
}
