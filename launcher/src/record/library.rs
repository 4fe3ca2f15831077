//! Puts the embedded library where the loader can find it.
//!
//! It stays there after the run: a daemon that outlives the launcher still starts children with it in `LD_PRELOAD`.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use kerntap_trace::variables;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

use crate::host::places;

pub static BYTES: &[u8] = include_bytes!(env!("KERNTAP_LIBRARY"));

/// What glibc may put in place of `$PLATFORM`.
const PLATFORMS: [&str; 4] = ["x86_64", "haswell", "xeon_phi", "aarch64"];

pub struct Library {
    folder: PathBuf,
}

impl Library {
    /// One that is already unpacked, as a container sees it.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(variables::LIBRARY)
    }

    /// The same file by a path that only glibc can follow. musl, whose programs would die of loading it, takes the
    /// word literally, finds nothing and goes on.
    pub fn preload_path(&self) -> PathBuf {
        self.folder.join("$PLATFORM").join(variables::LIBRARY)
    }
}

pub fn unpack() -> Result<Library> {
    let places = places::list(&["/tmp", "/var/tmp", "/dev/shm", "/var/cache", "~", "/dev", "."]);
    let direct = |place: &Path| check_preloadable(place).and_then(|()| unpack_in(place));
    let by_link = |_| {
        let library = places::first(&places, unpack_in)?;
        places::first(&places, |place| check_preloadable(place).and_then(|()| link_in(place, &library)))
    };
    places::first(&places, direct).or_else(by_link).map_err(|reasons| {
        anyhow!(
            "cannot unpack kerntap's library ({reasons})\n\
             try: TMPDIR=FOLDER, with a folder that you own and that is not mounted noexec"
        )
    })
}

fn check_preloadable(place: &Path) -> io::Result<()> {
    match place.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte)) {
        true => Err(io::Error::other("LD_PRELOAD does not support a path with a space, a colon or a dollar sign")),
        false => Ok(()),
    }
}

/// Another name for the library, in a place that may be `noexec`.
fn link_in(place: &Path, library: &Library) -> io::Result<Library> {
    let links = place.join(format!(".kerntap-{}-links", geteuid()));
    make_own_folder(&links)?;
    let link = links.join(format!("{:08x}", crc32fast::hash(library.folder.as_os_str().as_bytes())));
    symlink(&library.folder, &link).or_else(unless_exists)?;
    Ok(Library::at(link))
}

/// The place must be trusted.
pub fn unpack_in(place: &Path) -> io::Result<Library> {
    if statvfs(place)?.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    let version = concat!(env!("CARGO_PKG_VERSION"), "-", env!("KERNTAP_LIBRARY_ID"));
    let library = Library { folder: place.join(format!(".kerntap-{}-{version}", geteuid())) };
    make_own_folder(&library.folder)?;
    for platform in PLATFORMS {
        symlink(".", library.folder.join(platform)).or_else(unless_exists)?;
    }
    if !is_complete(&library.path()) {
        write_library(&library)?;
    }
    Ok(library)
}

/// Comparing the bytes would take longer than all the rest of the start. The folder is named for them, only this user
/// can change it, and the file gets its name once it is whole on the disk.
fn is_complete(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() == BYTES.len() as u64)
}

/// Of launchers that start together, the first to finish wins. Replacing its file would make a program that has
/// preloaded it load a second copy when CUDA starts.
fn write_library(library: &Library) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(&library.folder)?;
    file.write_all(BYTES)?;
    file.as_file().set_permissions(Permissions::from_mode(0o755))?;
    file.as_file().sync_all()?;
    if let Err(refused) = file.persist_noclobber(library.path())
        && !is_complete(&library.path())
    {
        // The existing file is damaged, or this file system can only rename by replacing.
        refused.file.persist(library.path())?;
    }
    Ok(())
}

/// Others may read it, as the program may change its user.
fn make_own_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o755).create(folder).or_else(unless_exists)?;
    let metadata = folder.symlink_metadata()?;
    if !metadata.is_dir() || metadata.uid() != geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other(format!("{folder:?} is not a folder that only this user can write to")));
    }
    fs::set_permissions(folder, Permissions::from_mode(0o755))
}

fn unless_exists(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
}
