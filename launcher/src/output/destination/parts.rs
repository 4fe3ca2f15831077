//! Where the parts of a recording are kept until they are collected.
//!
//! Programs often clear their own output folder, and the trace may be meant to go there. So the parts are written
//! outside that folder, but on its disk, which is the one that the user chose for its room. `FILE.PID.parts` has a hard
//! link to each, so that the recording is found beside the output if kerntap is killed.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use kerntap_trace::Folder;

use super::parent;
use crate::host::places;

/// `output` is absolute, as the program may change its directory.
pub fn create(output: &Path) -> io::Result<Folder> {
    let beside = create_beside(output)?;
    let places = places_on_the_disk_of(parent(output)).unwrap_or_default();
    match places.iter().find_map(|place| create_hidden(place, &beside).ok()) {
        Some(folder) => Ok(folder),
        // The file system has no hard links.
        None => Folder::begin(beside),
    }
}

fn create_beside(output: &Path) -> io::Result<PathBuf> {
    // A killed run with the same pid may have left its folder.
    for attempt in 0.. {
        let suffix = if attempt == 0 { String::new() } else { format!("-{attempt}") };
        let folder = output.with_added_extension(format!("{}{suffix}.parts", std::process::id()));
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => return created.map(|()| folder),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}

/// A folder of parts that lies beside the output that they were meant for.
pub struct PartsBeside {
    pub path: PathBuf,
    /// Whether the launcher that made it is still running on this machine.
    pub is_live: bool,
}

/// The folders that [`create`] has made for this output, in the order of their names.
pub fn find_beside(output: &Path) -> Vec<PartsBeside> {
    let found = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let suffix = name.as_encoded_bytes().strip_prefix(output.file_name()?.as_encoded_bytes())?;
        let middle = str::from_utf8(suffix).ok()?.strip_prefix('.')?.strip_suffix(".parts")?;
        let pid: u32 = middle.split('-').next()?.parse().ok()?;
        let path = output.with_file_name(&name);
        path.is_dir().then(|| PartsBeside { path, is_live: Path::new(&format!("/proc/{pid}")).exists() })
    };
    let mut folders: Vec<_> = fs::read_dir(parent(output)).into_iter().flatten().flatten().filter_map(found).collect();
    folders.sort_by(|one, other| one.path.cmp(&other.path));
    folders
}

/// The temporary folders outside `folder`, then the folders above it from the top down, and last `folder` itself.
fn places_on_the_disk_of(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let folder = folder.canonicalize()?;
    let disk = folder.metadata()?.dev();
    let temporary = places::list(&["/var/tmp"]).into_iter().filter_map(|place| place.canonicalize().ok());
    let temporary = temporary.filter(|place| !place.starts_with(&folder) && places::trust().check(place).is_ok());
    // Whoever can change one of these can already replace the output's folder.
    let above: Vec<PathBuf> = folder.ancestors().map(Path::to_owned).collect();
    let all = temporary.chain(above.into_iter().rev());
    Ok(all.filter(|place| place.metadata().is_ok_and(|place| place.dev() == disk)).collect())
}

/// Its name starts with a dot, so that `rm -r *` passes over it.
fn create_hidden(place: &Path, mirror: &Path) -> io::Result<Folder> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".kerntap-").suffix(".parts").permissions(Permissions::from_mode(0o700));
    let hidden = builder.tempdir_in(place)?;
    let folder = Folder::begin(hidden.path())?.mirrored_in(mirror)?;
    let _ = hidden.keep();
    Ok(folder)
}
