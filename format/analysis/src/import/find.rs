//! Finds the files to read among the paths that the user gave.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use kerntap_trace::{Folder, Note, NoteId, ReadError, Reader};

use super::{Foreign, Form, form, size};

/// JAX writes its trace three folders down, in `plugins/profile/DATE/`, and a job may add a folder or two for its ranks.
const MAX_DEPTH: usize = 5;
/// A file with such a name was meant to be a trace, whatever it holds now.
const TRACE_ENDINGS: [&str; 8] = [".json", ".json.gz", ".sqlite", ".sqlite3", ".nvvp", ".nvprof", ".nsys-rep", ".ktap"];

#[derive(Default)]
pub struct Inputs {
    /// kerntap's own traces.
    pub own: Vec<PathBuf>,
    pub foreign: Vec<Foreign>,
    /// The traces in folders that cannot be read.
    pub left_out: Vec<ReadError>,
    pub notes: Vec<Note>,
    seen: HashSet<PathBuf>,
    by_size: HashMap<u64, Vec<PathBuf>>,
}

impl Inputs {
    pub fn find(paths: &[impl AsRef<Path>]) -> Result<Self, ReadError> {
        let mut inputs = Self::default();
        for path in paths.iter().map(AsRef::as_ref) {
            if path.is_dir() {
                inputs.add_tree(path)?;
            } else if form(path).is_some() {
                inputs.add_foreign(vec![path.to_owned()]);
            } else {
                inputs.own.push(path.to_owned());
            }
        }
        Ok(inputs)
    }

    fn add_tree(&mut self, root: &Path) -> Result<(), ReadError> {
        let before = (self.own.len(), self.left_out.len());
        let (mut files, mut folders) = (Vec::new(), Vec::new());
        self.add_folder(root, 0, &mut files, &mut folders)?;
        if folders.is_empty() && files.is_empty() {
            let nothing = ReadError::NotATrace { path: root.to_owned(), why: "it is a folder with no trace in it" };
            return Err(self.left_out.drain(before.1..).next().unwrap_or(nothing));
        }
        if let [first, .., last] = &folders[..] {
            let message = format!(
                "{root:?} has traces in {} folders, from {first:?} to {last:?}, and they are read as one job\n\
                 try: one of those folders, if they hold different runs",
                folders.len()
            );
            self.notes.push(Note::new(NoteId::SeveralFolders, message));
        }
        if self.own.len() > before.0 {
            files.retain(|file| !matches!(form(file), Some(Form::Json { is_trace: false })));
        }
        self.add_foreign(files);
        Ok(())
    }

    /// Goes into the folders below only if this one has no trace. `folders` gets those that have one.
    fn add_folder(
        &mut self,
        folder: &Path,
        depth: usize,
        files: &mut Vec<PathBuf>,
        folders: &mut Vec<PathBuf>,
    ) -> Result<(), ReadError> {
        let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut entries: Vec<PathBuf> = entries.map_err(|error| ReadError::Io { path: folder.to_owned(), error })?;
        // JAX's copy for Perfetto comes after the file that names its host, so that it is the one to be passed over.
        entries.sort_by_cached_key(|entry| (entry.ends_with("perfetto_trace.json.gz"), entry.clone()));
        let (below, entries): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.is_dir());
        if self.add_recordings(folder, &entries)? {
            folders.push(folder.to_owned());
            return Ok(());
        }
        let forms: Vec<_> = entries.iter().map(|file| form(file)).collect();
        let is_trace = |form: &Option<Form>| !matches!(form, None | Some(Form::Json { is_trace: false }));
        let traces: Vec<_> = entries.iter().zip(&forms).filter(|(_, form)| is_trace(form)).map(|pair| pair.0).collect();
        for (file, form) in entries.iter().zip(&forms) {
            let is_like_a_trace = || traces.iter().any(|trace| is_named_alike(trace, file));
            match form {
                // The file that it was converted to stands for it.
                Some(Form::Convertible { converted, .. }) if converted != file && entries.contains(converted) => {}
                Some(Form::Json { is_trace: false }) if traces.is_empty() && depth > 0 => {}
                Some(_) => files.push(file.clone()),
                None if is_ktap(file) => {}
                None if has_trace_name(file) || is_like_a_trace() => self.left_out.push(unreadable(file)),
                None => {}
            }
        }
        if !traces.is_empty() {
            folders.push(folder.to_owned());
            return Ok(());
        }
        let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        for inner in below.iter().filter(|inner| depth < MAX_DEPTH && !is_hidden(inner)) {
            // A link may lead back up, or to a folder that was read already.
            if self.is_new(inner)
                && let Err(error) = self.add_folder(inner, depth + 1, files, folders)
            {
                self.left_out.push(error);
            }
        }
        Ok(())
    }

    /// Whether the folder holds recordings of kerntap's.
    fn add_recordings(&mut self, folder: &Path, entries: &[PathBuf]) -> Result<bool, ReadError> {
        let parts = Folder::new(folder).parts().map_err(|error| ReadError::Io { path: folder.to_owned(), error })?;
        for file in entries.iter().filter(|file| is_ktap(file) && parts.binary_search(file).is_err()) {
            let error = io::Error::other("it is a symbolic link\ntry: naming it on the command line");
            let is_link = file.is_symlink() && file.exists();
            self.left_out.push(if is_link { ReadError::Io { path: file.clone(), error } } else { unreadable(file) });
        }
        let (notes, before) = (Folder::new(folder).notes(), self.own.len());
        for part in parts {
            match Reader::open(&[&part]).and_then(|mut reader| reader.next_frame()) {
                Ok(_) => self.own.push(part),
                Err(error @ ReadError::Newer { .. }) => return Err(error),
                Err(ReadError::NotATrace { .. }) => self.left_out.push(unreadable(&part)),
                Err(error) => self.left_out.push(error),
            }
        }
        let has_recording = self.own.len() > before || !notes.is_empty();
        self.notes.extend(notes);
        Ok(has_recording)
    }

    /// Each file counts once, even if it is named twice or has a copy.
    fn add_foreign(&mut self, mut files: Vec<PathBuf>) {
        files.retain(|file| self.is_new(file));
        // Copies of JSON are recognized by their events, once they are read.
        files.retain(|file| {
            if !matches!(form(file), Some(Form::Database)) {
                return true;
            }
            let alike = self.by_size.entry(size(file)).or_default();
            let is_new = !alike.iter().any(|other| have_same_bytes(file, other).unwrap_or(false));
            if is_new {
                alike.push(file.clone());
            }
            is_new
        });
        if !files.is_empty() {
            self.foreign.push(Foreign { files });
        }
    }

    fn is_new(&mut self, path: &Path) -> bool {
        self.seen.insert(path.canonicalize().unwrap_or_else(|_| path.to_owned()))
    }
}

pub(super) fn has_trace_name(file: &Path) -> bool {
    TRACE_ENDINGS.iter().any(|ending| file.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes()))
}

fn is_ktap(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "ktap")
}

/// Whether two names differ only in their numbers, as those of two ranks' files do.
pub(super) fn is_named_alike(one: &Path, other: &Path) -> bool {
    fn letters(path: &Path) -> impl Iterator<Item = &u8> {
        path.as_os_str().as_encoded_bytes().iter().filter(|byte| !byte.is_ascii_digit())
    }
    letters(one).eq(letters(other))
}

/// Why a file that should be a trace is none.
fn unreadable(file: &Path) -> ReadError {
    let why = |why| {
        io::Error::other(format!(
            "{why}\ntry: checking that the process that wrote it has exited, and that the disk was not full"
        ))
    };
    let error = match file.metadata() {
        Err(error) => error,
        // Opening a pipe would wait for a writer.
        Ok(metadata) if !metadata.is_file() => io::Error::other("it is not a regular file"),
        Ok(metadata) if metadata.len() == 0 => why("it is empty"),
        Ok(_) => File::open(file).err().unwrap_or_else(|| why("it contains no trace")),
    };
    ReadError::Io { path: file.to_owned(), error }
}

fn have_same_bytes(one: &Path, other: &Path) -> io::Result<bool> {
    let (mut one, mut other) = (BufReader::new(File::open(one)?), BufReader::new(File::open(other)?));
    loop {
        let (left, right) = (one.fill_buf()?, other.fill_buf()?);
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty() && right.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}
