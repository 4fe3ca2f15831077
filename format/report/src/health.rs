//! What every output says of the recording itself: one line, the notes, and both as JSON.

use std::io;

use kerntap_analysis::stats::{self, Totals};
use kerntap_analysis::{Health, Note, RecordingMode, Selection, command_line};
use serde_json::{Value, json};

use crate::escape::inert;
use crate::render::page::Page;
use crate::render::units;
use crate::render::width::cut;

const MAX_COMMAND_CHARS: usize = 60;

/// Helpers without GPU work, such as a compiler's workers, count only if no process has any.
pub fn shown_processes(selection: &Selection) -> usize {
    match selection.profile.processes.iter().filter(|process| process.has_gpu_work()).count() {
        0 => selection.profile.health.processes,
        working => working,
    }
}

pub fn heading(selection: &Selection, totals: &Totals, source: &str) -> String {
    let health = &selection.profile.health;
    let mut names: Vec<&str> = stats::devices(selection).iter().map(|(_, device)| device.name.as_str()).collect();
    names.sort_unstable();
    let devices = names.chunk_by(|a, b| a == b).map(|same| match same.len() {
        1 => same[0].to_owned(),
        count => format!("{count} × {}", same[0]),
    });
    let mut kernels = vec![units::counted(totals.kernels, "kernel", "kernels")];
    if totals.estimated {
        kernels.push(match health.mode {
            Some(RecordingMode::Sample) => "times estimated from samples".to_owned(),
            _ => "graph kernel times mostly estimated".to_owned(),
        });
    }
    if health.dropped > 0 {
        kernels.push(units::counted(health.dropped, "event lost", "events lost"));
    }
    if !health.complete {
        kernels.push("incomplete".to_owned());
    }
    if health.untimed > 0 {
        kernels.push(format!("{} without times", units::count(health.untimed)));
    }
    if health.complete && health.dropped == 0 && health.untimed == 0 && totals.kernels > 0 {
        kernels.push("none lost".to_owned());
    }

    let command = cut(&command_line(&selection.profile.command), MAX_COMMAND_CHARS);
    let parts = [command, units::counted(shown_processes(selection) as u64, "process", "processes")].into_iter();
    let parts = parts.chain(devices).chain([kernels.join(", "), source.to_owned()]).filter(|part| !part.is_empty());
    inert(&parts.collect::<Vec<_>>().join(" · "))
}

pub fn note_lines(notes: &[Note]) -> String {
    let lines = notes.iter().map(|note| inert(&note.message).replace("\\ntry: ", "\n  try: "));
    lines.map(|line| format!("note: {line}\n")).collect()
}

/// After a blank line, if there are any.
pub fn write_notes(notes: &[Note], page: &mut Page) -> io::Result<()> {
    let notes = note_lines(notes);
    notes.lines().take(1).map(|_| "").chain(notes.lines()).try_for_each(|line| page.line(line, 6))
}

/// `notes` stand in place of the health's own, which they should include.
pub fn json(health: &Health, notes: &[Note]) -> Value {
    let notes: Vec<_> = notes.iter().map(|note| json!({"id": note.id, "message": note.message})).collect();
    json!({
        "mode": health.mode.map(RecordingMode::as_str), "processes": health.processes, "complete": health.complete,
        "dropped": health.dropped, "notes": notes,
    })
}
