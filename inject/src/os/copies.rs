//! A process can hold two copies of this library, for instance when the file is replaced after it was preloaded. Only
//! the copy that was loaded first records. A later one has no configuration, and passes its entry points on.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;

use super::{SavedErrno, loaded_libraries, symbol};

/// The loader resolves this name to the first copy, whatever its path.
pub const SONAME: &CStr = c"libkerntap.so";
/// An export that no other library has.
pub const ATTACH: &CStr = c"kerntap_attach";
pub const NVTX_ENTRY: &CStr = c"InitializeInjectionNvtx2";

/// The address of an export in the first copy, or `None` if this is the first copy.
pub fn in_first_copy(name: &CStr) -> Option<usize> {
    Some(symbol::in_library(SONAME, name)).filter(|found| *found != 0 && !symbol::is_ours(*found))
}

/// Whether an address lies in this copy of the library or in another.
pub fn is_in_any_copy(address: usize) -> bool {
    symbol::is_ours(address) || symbol::library_of(address).is_some_and(|path| symbol::in_library(&path, ATTACH) != 0)
}

/// The function that one of ours stands in for: the next in the global order, else the one that `library` or its
/// dependencies have, else any.
pub fn find_real(name: &CStr, library: Option<CString>) -> Option<usize> {
    let _errno = SavedErrno::new();
    let loaded = || loaded_libraries().into_iter().filter_map(|path| CString::new(path.as_os_str().as_bytes()).ok());
    // Two copies of this library that took each other for the real one would call each other for ever.
    let is_real = |found: &usize| *found != 0 && !is_in_any_copy(*found);
    let others = || library.into_iter().chain(loaded()).map(|path| symbol::in_library(&path, name)).find(is_real);
    Some(symbol::next(name)).filter(is_real).or_else(others)
}
