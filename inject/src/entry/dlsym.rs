//! The runtime and the math libraries find the driver's functions by `dlsym`, so exporting ours is not enough.

use std::ffi::{CStr, c_char, c_void};

use super::entry_points::Hook;
use super::profilers;
use super::thunk::{Arguments, thunk};
use crate::os::{self, SavedErrno, c_bytes, copies, symbol};

thunk!(dlsym => route);

extern "C" fn route(arguments: Arguments) -> usize {
    // SAFETY: these are `dlsym`'s two arguments.
    let (handle, name) = unsafe { (arguments.get(0) as *mut c_void, arguments.get(1) as *const c_char) };
    // SAFETY: the name is a C string.
    let name = unsafe { c_bytes(name) };
    if name == copies::NVTX_ENTRY.to_bytes() && handle != libc::RTLD_DEFAULT && handle != libc::RTLD_NEXT {
        return find_nvtx_entry as *const () as usize;
    }
    let (hook, entry) = (Hook::named(name), profilers::Entry::named(name));
    if hook.is_none() && entry.is_none() {
        return symbol::next_dlsym() as usize;
    }
    let _errno = SavedErrno::new();
    let exists = || {
        hook.is_some_and(|hook| symbol::in_driver(hook.name) != 0)
            || entry.is_some_and(|entry| copies::find_real(entry.name, None).is_some())
    };
    if handle != libc::RTLD_DEFAULT && handle != libc::RTLD_NEXT {
        in_library as *const () as usize
    } else if exists() {
        // The answer depends on who asks. If it is our export, that leads to the real one.
        symbol::next_dlsym() as usize
    } else {
        absent as *const () as usize
    }
}

/// A program that probes for the driver must not find our export and take it for one.
unsafe extern "C" fn absent(_: *mut c_void, name: *const c_char) -> usize {
    // SAFETY: the name is a C string.
    symbol::next(unsafe { CStr::from_ptr(name) })
}

unsafe extern "C" fn in_library(handle: *mut c_void, name: *const c_char) -> usize {
    // SAFETY: the arguments are the program's own, for the same function.
    unsafe {
        let found = symbol::next_dlsym()(handle, name);
        // The main program's handle searches the global order.
        if found != 0 && symbol::is_ours(found) && symbol::next(CStr::from_ptr(name)) == 0 {
            return 0;
        }
        let as_hook = Hook::named(c_bytes(name)).map(|hook| hook.wrap(found, hook.is_per_thread()));
        as_hook.or_else(|| Some(profilers::Entry::named(c_bytes(name))?.wrap(found))).unwrap_or(found)
    }
}

/// Stands in for `dlsym` when NVTX looks up its entry point, so that ranges reach the copy that records.
unsafe extern "C" fn find_nvtx_entry(handle: *mut c_void, name: *const c_char) -> usize {
    // SAFETY: the arguments are the program's own, for the same function.
    let found = unsafe { symbol::next_dlsym()(handle, name) };
    if found == 0 {
        return 0;
    }
    let _errno = SavedErrno::new();
    let entry =
        if copies::is_in_any_copy(found) { symbol::in_library(copies::SONAME, copies::NVTX_ENTRY) } else { found };
    os::clear_dlerror();
    entry
}
