//! A profile in other tools' formats. Each is written as its events are read, and holds none of them back.

pub mod chrome;
mod gpus;
pub mod parquet;
pub mod sqlite;
mod tables;

use std::io;

use kerntap_analysis::{Note, NoteId, Selection};

use crate::views;

/// Rises only if a column or a key changes its meaning. New ones may appear at any time.
const SCHEMA: u32 = 1;

/// Hears of each event that is written. An error ends the export.
pub type Progress<'a> = &'a dyn Fn() -> io::Result<()>;

/// What the reader of an export should know: the recording's notes, and those on the filters.
pub fn notes(selection: &Selection) -> Vec<Note> {
    let mut notes = views::notes(selection);
    if selection.is_sampled() {
        let missing = if selection.has_only_launches() { "; copies and other calls are missing" } else { "" };
        let message = format!(
            "this recording was sampled, so GPU start times and durations are estimates, and are marked \
             `estimated`{missing}\n\
             try: recording with --mode trace, for a measured timeline"
        );
        notes.push(Note::new(NoteId::EstimatedTimeline, message));
    }
    notes
}
