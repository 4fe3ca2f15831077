//! Has a process load the library, on a new thread of its own.
//!
//! The library's bytes go through the process's memory into a memory file, so nothing of the two filesystems is shared.

use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use foldhash::HashMap;
use kerntap_trace::{Mailbox, Settings, variables};

use super::safe_point;
use crate::ptrace::borrowed::Stopped;
use crate::ptrace::memory::{self, Mapping, Memory};
use crate::ptrace::plan::{MAILBOX, Plan};
use crate::ptrace::{architecture, symbols};
use crate::record::library;

/// A whole number of pages on every system. The code has one such block, and the plan the next.
const BLOCK: u64 = 1 << 16;
/// Before glibc 2.34 the functions are spread over these.
const C_LIBRARIES: [&str; 4] = ["libc.so", "libc-2", "libpthread", "libdl"];

unsafe extern "C" {
    static kerntap_loader_start: u8;
    static kerntap_loader_end: u8;
}

fn loader_code() -> &'static [u8] {
    let (start, end) = (&raw const kerntap_loader_start, &raw const kerntap_loader_end);
    // SAFETY: the two labels enclose the code, in a section that can be read.
    unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) }
}

struct CLibrary {
    functions: HashMap<Vec<u8>, u64>,
    way_back: u64,
}

impl CLibrary {
    fn find(memory: &Memory, mappings: &[Mapping]) -> Option<Self> {
        let code = |names: &'static [&str]| {
            mappings.iter().filter(|code| code.is_code && names.iter().any(|name| code.file_name().starts_with(name)))
        };
        let way_back = code(&["[vdso]", "libc.so", "libc-2"]).find_map(|code| {
            let bytes =
                memory.bytes(code.range.start, (code.range.end - code.range.start).min(1 << 24) as usize).ok()?;
            let at = bytes.windows(architecture::WAY_BACK.len()).position(|bytes| bytes == architecture::WAY_BACK)?;
            Some(code.range.start + at as u64)
        });
        let functions = code(&C_LIBRARIES).filter_map(|code| symbols::functions(memory, mappings, code));
        Some(Self { functions: functions.flatten().collect(), way_back: way_back? })
    }

    fn function(&self, name: &str) -> Result<u64> {
        self.functions.get(name.as_bytes()).copied().with_context(|| format!("its C library has no {name}"))
    }
}

struct Caller<'a> {
    thread: Stopped,
    memory: &'a Memory,
    library: &'a CLibrary,
}

impl Caller<'_> {
    /// For functions that are one system call.
    fn call(&mut self, name: &str, arguments: &[u64]) -> Result<u64> {
        match self.thread.call(self.memory, self.library.way_back, self.library.function(name)?, arguments)? {
            error @ -4095..0 => {
                Err(anyhow!("{name} failed in it: {}", std::io::Error::from_raw_os_error(-error as i32)))
            }
            result => Ok(result as u64),
        }
    }

    fn map(&mut self, bytes: u64) -> Result<u64> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        self.call("mmap", &[0, bytes, access as u64, flags as u64, u64::MAX, 0])
    }

    /// Returns the descriptor of a memory file that holds the library.
    fn hand_over_library(&mut self) -> Result<u64> {
        let (name, bytes) = (format!("{}\0", Mailbox::MEMORY_FILE), library::BYTES.len() as u64);
        let start = self.map(bytes + BLOCK)?;
        self.memory.write(start, &[library::BYTES, name.as_bytes()].concat())?;
        let descriptor =
            self.call("syscall", &[libc::SYS_memfd_create as u64, start + bytes, libc::MFD_CLOEXEC.into()]);
        // Through `syscall`, as the C library's own `write` could act on a request to cancel the thread.
        let filled = descriptor.and_then(|descriptor| {
            let written = self.call("syscall", &[libc::SYS_write as u64, descriptor, start, bytes]);
            if written.as_ref().is_ok_and(|written| *written == bytes) {
                return Ok(descriptor);
            }
            self.call("syscall", &[libc::SYS_close as u64, descriptor])?;
            Err(written.err().unwrap_or(anyhow!("kerntap's library could not be copied into its memory")))
        });
        self.call("munmap", &[start, bytes + BLOCK])?;
        filled
    }
}

/// Returns the address of the mailbox.
pub fn start(pid: u32, memory: &Memory, settings: &Settings) -> Result<u64> {
    let mappings = memory::mappings(pid)?;
    let Some(library) = CLibrary::find(memory, &mappings) else {
        bail!("it does not use glibc, which kerntap needs\ntry: a build of the program that links glibc dynamically");
    };
    let mut plan = vec![0; MAILBOX + size_of::<Mailbox>()];
    let mut set = |at: usize, bytes: &[u8]| plan[at..][..bytes.len()].copy_from_slice(bytes);
    macro_rules! functions {
        ($($name:ident),*) => { $(set(offset_of!(Plan, $name), &library.function(stringify!($name))?.to_ne_bytes());)* };
    }
    functions!(pthread_self, pthread_detach, dlopen, dlsym, dlerror, close, snprintf);
    set(offset_of!(Plan, entry), Mailbox::ENTRY.as_bytes());
    set(offset_of!(Plan, format), b"%s");
    set(MAILBOX + offset_of!(Mailbox, protocol), &Mailbox::PROTOCOL.to_ne_bytes());
    set(MAILBOX + offset_of!(Mailbox, settings), settings.encode().as_bytes());
    let cupti = std::env::var_os(variables::CUPTI).unwrap_or_default();
    ensure!(cupti.len() < 1024, "{} is too long\ntry: a shorter path", variables::CUPTI);
    set(MAILBOX + offset_of!(Mailbox, cupti), cupti.as_bytes());
    let create = library.function("pthread_create")?;

    let mut caller = Caller { thread: safe_point::stop_a_thread(pid, memory)?, memory, library: &library };
    let is_loaded = mappings.iter().any(|mapping| mapping.path.contains(variables::LIBRARY));
    let descriptor = if is_loaded { u64::MAX } else { caller.hand_over_library()? };
    // The loader knows a library by the text of its path, so this is one that the program will not use for another.
    let (path, flags) = match is_loaded {
        true => (variables::LIBRARY.to_owned(), libc::RTLD_NOW | libc::RTLD_NOLOAD),
        false => (format!("/proc/thread-self/fd/../fd/{descriptor}"), libc::RTLD_NOW),
    };
    set(offset_of!(Plan, path), path.as_bytes());
    set(offset_of!(Plan, flags), &(flags as u64).to_ne_bytes());
    set(offset_of!(Plan, descriptor), &descriptor.to_ne_bytes());

    let code = caller.map(2 * BLOCK)?;
    let (data, thread) = (code + BLOCK, code + BLOCK + offset_of!(Plan, thread) as u64);
    memory.write(code, loader_code())?;
    memory.write(data, &plan)?;
    caller.call("mprotect", &[code, BLOCK, (libc::PROT_READ | libc::PROT_EXEC) as u64])?;
    caller.thread.call(memory, library.way_back, create, &[thread, 0, code, data])?;
    ensure!(memory.word(thread)? != 0, "it could not start a thread\ntry: raising its thread and memory limits");
    Ok(data + MAILBOX as u64)
}
