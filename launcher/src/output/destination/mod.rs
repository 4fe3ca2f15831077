//! The output file, which is written whole or not at all, and belongs to the user who asked for it.

mod caller;
mod claim;
mod name;
mod parts;
mod tree;
mod writer;

use std::fs::{File, Permissions};
use std::io::{self, Seek};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Result, anyhow, bail};
use kerntap_trace::{Folder, Trust};
use nix::unistd::geteuid;
use tempfile::NamedTempFile;

pub use self::caller::Caller;
use self::claim::Claim;
pub use self::name::{expand, output_path};
pub use self::parts::{PartsBeside, find_beside};
pub use self::tree::{Policy, Tree};
use self::writer::{Relay, Writer};
pub use self::writer::{create_log, recreate_log};
use crate::arguments::Output;
use crate::host::places;
use crate::output::console::say;

pub struct Destination {
    path: PathBuf,
    /// The working directory at the start, which the program may remove.
    directory: Option<PathBuf>,
    label: String,
    claim: Claim,
    was_asked_for: bool,
    writer: Writer,
    /// Where it went, which is another path if somebody else came first.
    written: OnceLock<PathBuf>,
}

impl Destination {
    /// Refuses now what could not be written later.
    pub fn new(output: &Output) -> Result<Self> {
        let path = output_path(&output.pattern.clone().unwrap_or_else(name::default_pattern))?;
        if path.file_name().is_none() || path.as_os_str().as_bytes().ends_with(b"/") {
            bail!("{path:?} is not a file name\ntry: -o with a file name at the end of the path");
        }
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            bail!("{path:?} exists, and is not a regular file\ntry: -o with another name");
        }
        if !output.force && path.symlink_metadata().is_ok() {
            bail!("{path:?} already exists\ntry: -f to overwrite it, or -o with another name");
        }
        let (writer, label, written) = (Writer::of(&path), path.display().to_string(), OnceLock::new());
        let claim = Claim::on(&path);
        let (directory, was_asked_for) = (std::env::current_dir().ok(), output.pattern.is_some());
        let destination = Self { path, directory, label, claim, was_asked_for, writer, written };
        destination.as_writer(|| destination.draft().map(drop))?;
        Ok(destination)
    }

    pub fn temporary(path: PathBuf) -> Self {
        Self {
            path,
            directory: None,
            label: "not saved (use -o to save it)".into(),
            claim: Claim::default(),
            was_asked_for: false,
            writer: Writer::Itself,
            written: OnceLock::new(),
        }
    }

    pub fn relayed(relay: Relay, label: String, was_asked_for: bool) -> Result<Self> {
        let file = places::on_disk(|place| tempfile::tempfile_in(place))?;
        let path = format!("/proc/self/fd/{}", file.as_raw_fd()).into();
        Ok(Self {
            path,
            directory: None,
            label,
            claim: Claim::default(),
            was_asked_for,
            writer: Writer::Relayed(relay, file),
            written: OnceLock::new(),
        })
    }

    /// Where it can be read, once it is written.
    pub fn path(&self) -> &Path {
        self.written.get().unwrap_or(&self.path)
    }

    pub fn is_written(&self) -> bool {
        self.written.get().is_some()
    }

    /// How the summary names it.
    pub fn label(&self) -> String {
        self.written
            .get()
            .filter(|path| **path != self.path)
            .map_or_else(|| self.label.clone(), |path| path.display().to_string())
    }

    /// A script that names the file expects it, even if nothing was recorded.
    pub fn was_asked_for(&self) -> bool {
        self.was_asked_for
    }

    /// Whether the user needs sudo to read what this process leaves behind.
    pub fn is_for_another_user(&self) -> bool {
        !matches!(self.writer, Writer::Itself)
    }

    /// The folder for the processes' parts. It stays open with `O_PATH` until this process ends, which is how
    /// `kerntap top` finds it.
    pub fn create_folder(&self) -> Result<Folder> {
        let folder = self.place_folder()?;
        let _ = File::options().read(true).custom_flags(libc::O_PATH).open(folder.path()).map(File::into_raw_fd);
        Ok(folder)
    }

    /// It is on the output's disk, unless root would then write where another user could redirect it.
    fn place_folder(&self) -> Result<Folder> {
        let beside = parent(&self.path);
        let may_be_beside = match self.writer {
            // A container's root works in the folder of the user who started it, and its other folders go with it.
            Writer::Itself if geteuid().is_root() => {
                beside.metadata().and_then(|owner| Trust::in_root().and(owner.uid(), owner.gid()).check(beside)).is_ok()
            }
            Writer::Itself | Writer::ForCaller(_) => true,
            Writer::AsCaller(_) | Writer::Relayed(..) => false,
        };
        if !may_be_beside {
            return places::on_disk(|place| Folder::begin(places::private_folder(place, ".parts")?.keep()));
        }
        self.as_writer(|| parts::create(&std::path::absolute(&self.path)?))
    }

    pub fn write(&self, contents: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
        if let Writer::Relayed(relay, file) = &self.writer {
            let mut file = file.try_clone()?;
            contents(&mut file).and_then(|()| file.rewind()).map_err(|error| {
                anyhow!("cannot assemble the trace in the temporary folder: {error}\ntry: freeing space there")
            })?;
            return relay(&mut file);
        }
        let mut draft = self.as_writer(|| {
            // The program may have removed the output's folder.
            std::fs::create_dir_all(parent(&self.current_path()))?;
            self.draft()
        })?;
        let filled = contents(draft.as_file_mut());
        self.as_writer(|| self.keep(filled.map(|()| draft)?))
    }

    /// For contents that need the file's path too. They are made with the rights of the file's owner.
    pub fn write_at(&self, contents: impl FnOnce(File, &Path) -> io::Result<()> + Send) -> Result<()> {
        self.as_writer(|| {
            let draft = self.draft()?;
            contents(draft.as_file().try_clone()?, draft.path())?;
            self.keep(draft)
        })
    }

    fn keep(&self, draft: NamedTempFile) -> io::Result<()> {
        if let Writer::ForCaller(caller) = &self.writer {
            caller.give(draft.as_file())?;
        }
        let wanted = self.current_path();
        let path = self.claim.settle(draft, &wanted)?;
        if path != wanted {
            say(&format!("another process wrote {:?} in the meantime, so this trace was saved as {path:?}", self.path));
        }
        let _ = self.written.set(path);
        Ok(())
    }

    /// A relative path leads nowhere once the working directory has been removed, even if it was made again.
    fn current_path(&self) -> PathBuf {
        match &self.directory {
            Some(directory) if std::env::current_dir().is_err() => directory.join(&self.path),
            _ => self.path.clone(),
        }
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let mut builder = tempfile::Builder::new();
        builder.prefix(".kerntap").permissions(Permissions::from_mode(0o666)).tempfile_in(parent(&self.current_path()))
    }

    fn as_writer<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> Result<T> {
        self.writer.run(work).map_err(|error| cannot_write(&self.label, &error))
    }
}

/// What tells a file from every other, by whatever path.
pub fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

fn cannot_write(label: &str, error: &io::Error) -> anyhow::Error {
    // The error of a draft ends with the draft's random name.
    let why = error.to_string();
    let why = why.split(" at path ").next().unwrap_or_default();
    if why.contains("\ntry: ") {
        return anyhow!("cannot write {label:?}: {why}");
    }
    let remedy = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "-o with a path on a disk that has free space",
        io::ErrorKind::FileTooLarge => "ulimit -f unlimited, or -o with a path on a disk that supports larger files",
        io::ErrorKind::InvalidFilename => "-o with a shorter name",
        _ => "-o with a path in an existing, writable folder",
    };
    anyhow!("cannot write {label:?}: {why}\ntry: {remedy}")
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
