//! Follows parts while their processes write them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;

use crate::decoder::undecoded;
use crate::{Folder, Frame, ProgressReason, Reader, Record};

const PROGRESS_KIND: u16 = 31;
const END_KIND: u16 = 11;

/// Follows one part, and decodes only its [`Progress`](crate::Progress) records.
pub struct ProgressTail {
    part: PathBuf,
    /// The end of the last whole frame that was read.
    position: u64,
}

impl ProgressTail {
    /// Passes over what the part holds already.
    pub fn new(part: PathBuf) -> Self {
        Self { position: part.metadata().map_or(0, |file| file.len()), part }
    }

    /// The reasons of the records that were written since the last call. A part that cannot be read has none.
    pub fn read(&mut self) -> Vec<ProgressReason> {
        let mut reasons = Vec::new();
        let reader = Folder::open_part(&self.part).and_then(|file| Reader::resume(&self.part, file, self.position));
        let Ok(mut reader) = reader else { return reasons };
        while let Ok(Some(frame)) = reader.next_frame() {
            self.position = reader.progress().0;
            for (kind, payload) in undecoded(&frame.contents).filter(|(kind, _)| *kind == PROGRESS_KIND) {
                if let Ok(Some(Record::Progress(progress))) = Record::decode(kind, payload) {
                    reasons.push(progress.reason);
                }
            }
        }
        reasons
    }
}

/// Follows all the parts in a run's folder, including those that appear later.
pub struct FolderTail {
    folder: Folder,
    /// By the part's name without its extension, which changes when the part is finished.
    parts: BTreeMap<OsString, PartTail>,
}

#[derive(Default)]
struct PartTail {
    /// It stays open until the process has ended, so that the last frames can be read after the folder is removed.
    file: Option<File>,
    /// The end of the last whole frame that was read.
    position: u64,
}

impl FolderTail {
    pub fn new(folder: Folder) -> Self {
        Self { folder, parts: BTreeMap::new() }
    }

    /// Passes on the frames that were written since the last call. A part that cannot be read has none.
    pub fn read(&mut self, mut each: impl FnMut(Frame)) {
        for path in self.folder.parts().unwrap_or_default() {
            let part = self.parts.entry(path.file_stem().unwrap_or_default().to_owned()).or_default();
            if part.file.is_none() && path.metadata().is_ok_and(|file| file.len() > part.position) {
                part.file = Folder::open_part(&path).ok();
            }
        }
        for (name, part) in &mut self.parts {
            let Some(file) = &part.file else { continue };
            let reader = file.try_clone().and_then(|file| Reader::resume(name.as_ref(), file, part.position));
            let Ok(mut reader) = reader else { continue };
            let mut has_ended = false;
            while let Ok(Some(frame)) = reader.next_frame() {
                part.position = reader.progress().0;
                has_ended = undecoded(&frame.contents).last().is_some_and(|(kind, _)| kind == END_KIND);
                each(frame);
            }
            if has_ended {
                part.file = None;
            }
        }
    }
}
