//! An output that is a folder of files, which is written whole or not at all.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use tempfile::TempDir;

use super::{Writer, cannot_write, parent};

/// How the name of a draft begins. One that a killed export left may be deleted with the folder that it is in.
const DRAFT: &str = ".kerntap";

/// What becomes of a folder that exists.
#[derive(Clone, Copy)]
pub struct Policy {
    /// It keeps its files, and the new ones join them.
    pub append: bool,
    pub force: bool,
    /// Nothing else is ever deleted.
    pub is_export: fn(&Path) -> bool,
}

pub struct Tree {
    path: PathBuf,
    policy: Policy,
    writer: Writer,
}

impl Tree {
    /// Refuses now what could not be written later.
    pub fn new(path: &Path, policy: Policy) -> Result<Self> {
        // A link to a folder stays, and `.` gets a name.
        let path = path
            .canonicalize()
            .ok()
            .filter(|_| path.is_symlink() || path.file_name().is_none())
            .unwrap_or_else(|| path.components().collect());
        if path.symlink_metadata().is_ok() && !path.is_dir() {
            bail!("{path:?} exists, and is not a folder\ntry: -o with another name");
        }
        let writer = match Writer::of(&path) {
            // The folders inside may be the caller's, and lead anywhere.
            Writer::ForCaller(caller) if policy.append && path.is_dir() => Writer::AsCaller(caller),
            writer => writer,
        };
        let tree = Self { path, policy, writer };
        if tree.path.is_dir() && !policy.append && !policy.force {
            let can_be_replaced = tree.first_foreign_file().is_ok_and(|file| file.is_none());
            let remedy = if can_be_replaced { "-f to overwrite it, or " } else { "" };
            bail!("{:?} already exists\ntry: {remedy}-o with another name", tree.path);
        }
        tree.check_contents()?;
        tree.as_writer(|| tree.draft().map(drop))?;
        Ok(tree)
    }

    /// `contents` fills an empty folder.
    pub fn write(&self, contents: impl FnOnce(&Path) -> io::Result<()> + Send) -> Result<()> {
        let draft = self.as_writer(|| {
            let draft = self.draft()?;
            contents(draft.path())?;
            Ok(draft)
        })?;
        // The folder may have changed in all that time.
        let checked = self.check_contents();
        self.as_writer(|| {
            let draft = draft;
            match (&checked, self.policy.append) {
                (Err(_), _) => Ok(()),
                (Ok(()), true) => self.merge(draft.path()),
                (Ok(()), false) => self.replace(draft.path()),
            }
        })?;
        checked
    }

    fn check_contents(&self) -> Result<()> {
        if self.policy.append || !self.policy.force || !self.path.is_dir() {
            return Ok(());
        }
        match self.first_foreign_file()? {
            Some(file) => bail!(
                "-f does not overwrite {:?} because {file:?} in it is not an export of this kind\n\
                 try: -o with another name",
                self.path
            ),
            None => Ok(()),
        }
    }

    /// A file in the folder that no export of this kind has written.
    fn first_foreign_file(&self) -> Result<Option<PathBuf>> {
        let is_ours = |file: &PathBuf| {
            let path = self.path.join(file);
            let is_in_draft = file.iter().next().is_some_and(|top| top.to_string_lossy().starts_with(DRAFT))
                && file.iter().count() > 1;
            is_in_draft || path.symlink_metadata().is_ok_and(|it| it.is_file()) && (self.policy.is_export)(&path)
        };
        Ok(self.as_writer(|| files(&self.path))?.into_iter().find(|file| !is_ours(file)))
    }

    /// On the file system that the output is on.
    fn draft(&self) -> io::Result<TempDir> {
        let place = if self.policy.append && self.path.is_dir() { &self.path } else { parent(&self.path) };
        tempfile::Builder::new().prefix(DRAFT).permissions(Permissions::from_mode(0o777)).tempdir_in(place)
    }

    /// From the inside out, so that the caller can change nothing that is still to be given.
    fn give(&self, draft: &Path) -> io::Result<()> {
        let Writer::ForCaller(caller) = &self.writer else { return Ok(()) };
        let files = files(draft)?;
        let paths = BTreeSet::from_iter(files.iter().flat_map(|file| file.ancestors()).chain([Path::new("")]));
        paths.iter().rev().try_for_each(|path| caller.give(&File::open(draft.join(path))?))
    }

    fn replace(&self, draft: &Path) -> io::Result<()> {
        self.give(draft)?;
        if !self.policy.force || !self.path.is_dir() {
            return fs::rename(draft, &self.path);
        }
        // A folder cannot be renamed over another, and network file systems cannot exchange two.
        let former = self.draft()?;
        fs::rename(&self.path, former.path())?;
        let renamed = fs::rename(draft, &self.path);
        if renamed.is_err() {
            fs::rename(former.keep(), &self.path)?;
        }
        renamed
    }

    /// Other nodes may be doing the same, each with files of its own.
    fn merge(&self, draft: &Path) -> io::Result<()> {
        // The first to come brings the folder. Renaming fails if another was quicker.
        if !self.path.exists() && self.give(draft).and_then(|()| fs::rename(draft, &self.path)).is_ok() {
            return Ok(());
        }
        let files = files(draft)?;
        for path in files.iter().map(|file| self.path.join(file)).filter(|path| path.symlink_metadata().is_ok()) {
            if !self.policy.force || !(self.policy.is_export)(&path) {
                let why = format!(
                    "it already contains {path:?}, from an export of the same trace\n\
                     try: -f to overwrite those files"
                );
                return Err(io::Error::new(io::ErrorKind::AlreadyExists, why));
            }
        }
        files
            .iter()
            .filter_map(|file| file.parent())
            .try_for_each(|folder| fs::create_dir_all(self.path.join(folder)))?;
        for (done, file) in files.iter().enumerate() {
            if let Err(error) = fs::rename(draft.join(file), self.path.join(file)) {
                files[..done].iter().for_each(|file| _ = fs::remove_file(self.path.join(file)));
                return Err(error);
            }
        }
        Ok(())
    }

    fn as_writer<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> Result<T> {
        self.writer.run(work).map_err(|error| cannot_write(&self.path.display().to_string(), &error))
    }
}

/// All that is under a folder and is not one, by its path from there. Links are not followed.
fn files(top: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut found, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(top.join(&folder))? {
            let entry = entry?;
            if entry.file_type()?.is_dir() { &mut folders } else { &mut found }.push(folder.join(entry.file_name()));
        }
    }
    found.sort_unstable();
    Ok(found)
}
