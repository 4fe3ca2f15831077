//! Folders for kerntap's own files, which no other user can change.

use std::env::var_os;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use kerntap_trace::Trust;
use nix::unistd::{getegid, geteuid};

pub fn trust() -> Trust {
    Trust::in_root().and(geteuid().as_raw(), getegid().as_raw())
}

/// `TMPDIR`, and then these, where `~` is the home.
pub fn list(usual: &[&str]) -> Vec<PathBuf> {
    let expand = |place: &&str| match place.strip_prefix('~') {
        Some(rest) => Some(Path::new(&var_os("HOME")?).join(rest.trim_start_matches('/'))),
        None => Some(place.into()),
    };
    let chosen = var_os("TMPDIR").filter(|place| !place.is_empty()).map(PathBuf::from);
    chosen.into_iter().chain(usual.iter().filter_map(expand)).collect()
}

/// What `make` gives for the first of the places that is trusted and in which it works. The error lists the reasons.
pub fn first<T>(places: &[PathBuf], mut make: impl FnMut(&Path) -> io::Result<T>) -> Result<T, String> {
    let mut reasons = Vec::new();
    for place in places {
        match place.canonicalize().and_then(|place| trust().check(&place).and_then(|()| make(&place))) {
            Ok(made) => return Ok(made),
            Err(error) => reasons.push(format!("{place:?}: {error}")),
        }
    }
    reasons.dedup();
    Err(reasons.join("; "))
}

/// For what grows with the recording, so a disk comes before memory.
pub fn on_disk<T>(make: impl FnMut(&Path) -> io::Result<T>) -> Result<T> {
    first(&list(&["/var/tmp", "/tmp", "~", "/dev/shm"]), make).map_err(|reasons| {
        anyhow!(
            "cannot find a folder to record in ({reasons})\n\
             try: TMPDIR=FOLDER, with a folder that only you can write to"
        )
    })
}

pub fn private_folder(place: &Path, suffix: &str) -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new()
        .prefix("kerntap-")
        .suffix(suffix)
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(place)
}
