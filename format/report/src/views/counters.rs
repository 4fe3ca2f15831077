//! What the views of hardware counters have in common.

use kerntap_analysis::stats::Subject;
use kerntap_analysis::{CounterKind, Note, NoteId, Profile, Selection, command_line};

use super::cells;
use crate::table::Cell;

pub fn name(profile: &Profile, subject: Subject) -> Cell<'_> {
    subject.kernel().map_or(Cell::Null, |id| cells::kernel(profile, id))
}

pub fn mangled(profile: &Profile, subject: Subject) -> Cell<'_> {
    subject.kernel().map_or(Cell::Null, |id| cells::mangled(profile, id))
}

pub fn model(profile: &Profile, subject: Subject) -> Cell<'_> {
    subject.layer().map_or(Cell::Null, |id| cells::model(profile, id))
}

pub fn layer(profile: &Profile, subject: Subject) -> Cell<'_> {
    subject.layer().map_or(Cell::Null, |id| cells::layer(profile, id))
}

/// For a view of counters that has no rows: how to record them, or that the filters have left none.
pub fn missing(selection: &Selection, kinds: &[CounterKind], id: NoteId, what: &str, option: &str) -> Option<Note> {
    let processes = selection.profile.processes.iter();
    let mut asked =
        processes.filter(|process| process.counter_kind().is_some_and(|kind| kinds.contains(&kind))).peekable();
    let was_asked = asked.peek().is_some();
    if asked.any(|process| process.has_counters()) {
        let message = format!("nothing that matches the filters has {what}\ntry: the same view without the filters");
        return Some(Note::new(NoteId::NothingSelected, message));
    }
    // If they were asked for, a note of the recording says why they are missing.
    let command = command_line(&selection.profile.command);
    (!was_asked).then(|| Note::new(id, format!("this trace has no {what}\ntry: kerntap {option} {command}")))
}
