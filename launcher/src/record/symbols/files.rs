//! Finds the file that a process had loaded, and its separate debug information. A file of another build is never used.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use kerntap_trace::Binary;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ReadCache};

/// Only the parts of the file that are asked for are read, as a binary with GPU code may have gigabytes.
pub type Contents = ReadCache<File>;
pub type Elf<'a> = ElfFile64<'a, LittleEndian, &'a Contents>;

/// The binary, and the file that its debug information was moved to.
pub fn open(binary: &Binary, pids: &BTreeSet<u32>) -> Option<(Contents, Option<Contents>)> {
    let path = Path::new(OsStr::from_bytes(&binary.path));
    let relative = path.strip_prefix("/").ok()?;
    // A process in a container has other paths. Its root is in /proc while it lives, and after that the file may be
    // in a mount of the working directory.
    let in_roots = pids.iter().map(|pid| Path::new(&format!("/proc/{pid}/root")).join(relative));
    let endings = (0..relative.iter().count()).map(|skipped| relative.iter().skip(skipped).collect::<PathBuf>());
    let mut candidates = [path.to_owned()].into_iter().chain(in_roots).chain(endings);
    let (path, contents) = candidates.find_map(|path| open_build(&path, binary).map(|contents| (path, contents)))?;
    let debug_file = open_debug_file(&path, &contents, binary);
    Some((contents, debug_file))
}

fn open_debug_file(path: &Path, contents: &Contents, binary: &Binary) -> Option<Contents> {
    let (first, rest) = binary.build_id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    let mut candidates = vec![PathBuf::from(format!("/usr/lib/debug/.build-id/{first:02x}/{rest}.debug"))];
    if let Ok(Some((name, _))) = Elf::parse(contents).ok()?.gnu_debuglink() {
        let (folder, name) = (path.parent()?, OsStr::from_bytes(name));
        candidates.extend([folder.join(name), folder.join(".debug").join(name)]);
    }
    candidates.iter().find_map(|path| open_build(path, binary))
}

fn open_build(path: &Path, binary: &Binary) -> Option<Contents> {
    // Opening a device or a pipe could have effects or block, and opening it with `O_PATH` has none.
    let place = File::options().read(true).custom_flags(libc::O_PATH).open(path).ok()?;
    let metadata = place.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() > 0)?;
    let contents = ReadCache::new(File::open(format!("/proc/self/fd/{}", place.as_raw_fd())).ok()?);
    let is_same = match Elf::parse(&contents).ok()?.build_id().ok()? {
        Some(build_id) => !build_id.is_empty() && build_id == binary.build_id,
        None => binary.stamp == Some(Binary::stamp_of(&metadata)),
    };
    is_same.then_some(contents)
}
