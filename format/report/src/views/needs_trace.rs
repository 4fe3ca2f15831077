//! The notes for a view that cannot be made from a sampled recording.

use kerntap_analysis::{Note, NoteId, Selection, command_line};

pub fn timeline_note(selection: &Selection) -> Option<Note> {
    let problem = "this view needs the full timeline, and sample mode does not time every launch";
    selection.is_sampled().then(|| note(selection, problem))
}

pub fn calls_note(selection: &Selection) -> Option<Note> {
    let problem = "this view needs copies and other CUDA calls, and the kerntap version that sampled this run \
        recorded only launches";
    selection.has_only_launches().then(|| note(selection, problem))
}

fn note(selection: &Selection, problem: &str) -> Note {
    let command = command_line(&selection.profile.command);
    Note::new(NoteId::NeedsTrace, format!("{problem}\ntry: kerntap --mode trace {command}"))
}
