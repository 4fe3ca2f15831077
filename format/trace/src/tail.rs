//! Follows the [`Progress`](crate::Progress) records of a part while its process writes it.

use std::path::PathBuf;

use crate::decoder::undecoded;
use crate::{Folder, ProgressReason, Reader, Record};

/// Only records of this kind are decoded.
const PROGRESS_KIND: u16 = 31;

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
