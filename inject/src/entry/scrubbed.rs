//! Notices a program being started without our variables, so that the report can name it. Async-signal-safe.

use std::ffi::c_char;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use kerntap_trace::{Folder, Marker, variables};

use crate::launcher::config;
use crate::os::{SavedErrno, c_bytes};

/// Python's `ctypes` and `uuid` run these with a clean environment. They never use a GPU.
const HARMLESS: [&[u8]; 8] = [b"ldconfig", b"gcc", b"cc", b"ld", b"objdump", b"ip", b"ifconfig", b"uname"];

/// Shell builtins that commonly come before the program in a command line.
const BUILTINS: [&[u8]; 6] = [b"cd", b"export", b"set", b"source", b".", b"ulimit"];

/// # Safety
/// `program` is null or a C string, and `environment` is null or a list of them that ends with null.
pub unsafe fn check(program: *const c_char, environment: *const *const c_char) {
    // SAFETY: the caller's promise.
    unsafe { check_program(c_bytes(program), environment) }
}

/// # Safety
/// `command` is null or a C string, and `environment` is null or a list of them that ends with null.
pub unsafe fn check_shell_command(command: *const c_char, environment: *const *const c_char) {
    // SAFETY: the caller's promise.
    unsafe { check_program(first_program(c_bytes(command)).unwrap_or_default(), environment) }
}

/// The first program that a shell command line runs, as far as that can be told without parsing it.
fn first_program(command: &[u8]) -> Option<&[u8]> {
    let mut programs = command.split(|byte| b";&|\n()".contains(byte)).filter_map(|simple_command| {
        let words = simple_command.split(u8::is_ascii_whitespace).filter(|word| !word.contains(&b'='));
        let mut unquoted =
            words.filter_map(|word| word.split(|byte| b"'\"".contains(byte)).find(|part| !part.is_empty()));
        unquoted.find(|word| !matches!(*word, b"env" | b"exec" | [b'-', ..]))
    });
    programs.find(|program| !BUILTINS.contains(program))
}

/// # Safety
/// `environment` is null or a list of C strings that ends with null.
unsafe fn check_program(program: &[u8], environment: *const *const c_char) {
    let Some(folder) = config::if_read().and_then(|config| config.link.folder()) else { return };
    let (mut has_folder, mut has_library) = (false, false);
    // SAFETY: the caller's promise.
    let entries = (0..).map_while(|index| unsafe {
        let entry = if environment.is_null() { std::ptr::null() } else { *environment.add(index) };
        (!entry.is_null()).then(|| c_bytes(entry))
    });
    for entry in entries {
        let value = |name: &str| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=");
        has_folder |= value(variables::FOLDER).is_some();
        has_library |= value(variables::PRELOAD).or_else(|| value(variables::CUDA_INJECTION)).is_some_and(|paths| {
            paths.windows(variables::LIBRARY.len()).any(|window| window == variables::LIBRARY.as_bytes())
        });
    }
    let name = program.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    if !(has_folder && has_library || name.is_empty() || HARMLESS.contains(&name)) {
        mark(folder, name);
    }
}

/// [`Folder::report`] without an allocation.
#[cold]
#[inline(never)]
fn mark(folder: &Folder, name: &[u8]) {
    let _errno = SavedErrno::new();
    let mut text = [0u8; 256];
    let name = &name[..name.len().min(text.len() - 1)];
    text[..name.len()].copy_from_slice(name);
    let mut path = [0; libc::PATH_MAX as usize];
    let mut rest = &mut path[..];
    if rest.write_all(folder.path().as_os_str().as_bytes()).is_ok()
        && write!(rest, "/{}{:08x}\0", Marker::Missed.prefix(), Marker::key(name)).is_ok()
    {
        // SAFETY: both are C strings.
        let failed = unsafe { libc::symlink(text.as_ptr().cast(), path.as_ptr().cast()) } != 0;
        // After a change of user, there is only standard error to say it on.
        if failed && std::io::Error::last_os_error().raw_os_error() == Some(libc::EACCES) {
            let rest =
                b" is not recorded because it starts as another user without kerntap's environment variables\n  try: \
                 putting kerntap in front of the command that changes the user\n";
            for text in [&b"kerntap: "[..], name, rest] {
                // SAFETY: the text has that length.
                unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
            }
        }
    }
}
