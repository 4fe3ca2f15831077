//! The notes for a view that cannot be made from a sampled recording.

use kerntap_analysis::{Note, NoteId, Selection, command_line};

pub fn timeline_note(selection: &Selection) -> Option<Note> {
    let problem = "this view needs the full timeline, and sampling does not measure each launch's own times";
    selection.is_sampled().then(|| note(selection, problem))
}

pub fn calls_note(selection: &Selection) -> Option<Note> {
    let problem =
        "this view needs copies and other calls, and the kerntap that sampled this recording saw only launches";
    selection.has_only_launches().then(|| note(selection, problem))
}

fn note(selection: &Selection, problem: &str) -> Note {
    let command = command_line(&selection.profile.command);
    Note::new(NoteId::NeedsTrace, format!("{problem}\ntry: kerntap --mode trace {command}"))
}
