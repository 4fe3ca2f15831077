//! Redirects a loaded library's calls of other libraries, by rewriting its global offset table.

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Release;

use object::NativeEndian;
use object::elf::{Rela64, Sym64};

use super::{c_bytes, page_bytes};

#[cfg(target_arch = "x86_64")]
const ADDRESS_RELOCATIONS: [u32; 2] = [7, 6];
#[cfg(target_arch = "aarch64")]
const ADDRESS_RELOCATIONS: [u32; 2] = [1026, 1025];

struct Request<'a> {
    library: &'a [u8],
    functions: &'a [(&'a CStr, usize)],
}

/// In each library whose file name starts with `library`, calls of these functions go to the given addresses from now on.
///
/// # Safety
/// Each address is a function with the signature of the one that it replaces, and is never unloaded.
pub unsafe fn redirect(library: &[u8], functions: &[(&CStr, usize)]) {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _size: usize, request: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry and keeps its library loaded, and `request` is the one below.
        unsafe {
            let (info, request) = (&*info, &*request.cast::<Request>());
            let file = c_bytes(info.dlpi_name).rsplit(|byte| *byte == b'/').next();
            if file.is_some_and(|file| file.starts_with(request.library)) {
                redirect_in(info, request.functions);
            }
        }
        0
    }
    let mut request = Request { library, functions };
    // SAFETY: `request` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut request).cast()) };
}

/// # Safety
/// `info` describes a library that stays loaded, and `functions` is as for [`redirect`].
unsafe fn redirect_in(info: &libc::dl_phdr_info, functions: &[(&CStr, usize)]) -> Option<()> {
    // The tags of the dynamic section: symbols, their names, and the start and size of the two tables of relocations.
    const SYMBOLS: usize = 6;
    const NAMES: usize = 5;
    const TABLES: [(usize, usize); 2] = [(23, 2), (7, 8)];
    let base = info.dlpi_addr as usize;
    // SAFETY: the loader has mapped the headers, the dynamic section and the tables that it names, and has checked them.
    unsafe {
        let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
        let segment = |kind| {
            let header = headers.iter().find(|header| header.p_type == kind)?;
            Some(base + header.p_vaddr as usize..base + (header.p_vaddr + header.p_memsz) as usize)
        };
        let dynamic = segment(libc::PT_DYNAMIC)?;
        let entries = std::slice::from_raw_parts(dynamic.start as *const [usize; 2], dynamic.len() / 16);
        let value = |tag| Some(entries.iter().take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag)?[1]);
        // glibc adds the base to these entries where the section is writable.
        let address = |tag| value(tag).map(|value| if value < base { base + value } else { value });
        let (symbols, names) = (address(SYMBOLS)? as *const Sym64<NativeEndian>, address(NAMES)?);
        // The loader makes the whole pages of this range read-only.
        let page_of = |address: usize| address & !(page_bytes() - 1);
        let read_only = segment(libc::PT_GNU_RELRO).map_or(0..0, |range| page_of(range.start)..page_of(range.end));
        for (start, bytes) in TABLES.into_iter().filter_map(|(start, bytes)| address(start).zip(value(bytes))) {
            let count = bytes / size_of::<Rela64<NativeEndian>>();
            for relocation in std::slice::from_raw_parts(start as *const Rela64<NativeEndian>, count) {
                let info = relocation.r_info.get(NativeEndian);
                if !ADDRESS_RELOCATIONS.contains(&(info as u32)) {
                    continue;
                }
                let name = (*symbols.add((info >> 32) as usize)).st_name.get(NativeEndian) as usize;
                let name = CStr::from_ptr((names + name) as *const _);
                let Some((_, function)) = functions.iter().find(|(known, _)| *known == name) else { continue };
                let slot = base + relocation.r_offset.get(NativeEndian) as usize;
                let protect = |access| libc::mprotect(page_of(slot) as *mut c_void, page_bytes(), access) == 0;
                if !read_only.contains(&slot) || protect(libc::PROT_READ | libc::PROT_WRITE) {
                    AtomicUsize::from_ptr(slot as *mut usize).store(*function, Release);
                }
                if read_only.contains(&slot) {
                    protect(libc::PROT_READ);
                }
            }
        }
    }
    Some(())
}
