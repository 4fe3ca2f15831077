//! The head of the page: what was run, the health line, the notes and the step.

use std::collections::BTreeSet;

use kerntap_analysis::{Note, Process, RecordingMode, Selection, command_line, stats};
use serde_json::{Value, json};

use crate::escape::inert;
use crate::health::shown_processes;
use crate::render::page::Page;
use crate::views::{self, summary};

const ENDING_WIDTH: usize = 140;

pub fn describe(selection: &Selection, source: &str) -> Value {
    let (profile, totals) = (selection.profile, stats::totals(selection));
    let health = &profile.health;
    let devices: Vec<_> = stats::devices(selection).iter().map(|(_, device)| inert(&device.name)).collect();
    let ranks: BTreeSet<_> = stats::processes(selection).iter().filter_map(|(process, _)| process.rank).collect();
    let without_folders = |word: &String| match word.rsplit_once('/') {
        Some((_, name)) if word.starts_with('/') && !name.is_empty() => name.to_owned(),
        _ => word.clone(),
    };
    let title: Vec<_> = profile.command.iter().map(without_folders).collect();
    let step = selection.step_summary();
    json!({
        "title": inert(&command_line(&title)), "command": inert(&command_line(&profile.command)),
        "source": inert(source), "version": env!("CARGO_PKG_VERSION"),
        "processes": shown_processes(selection), "ranks": ranks.len(), "devices": devices,
        "complete": health.complete, "dropped": health.dropped, "untimed": health.untimed,
        "ending": ending(selection),
        "sampled": selection.is_sampled() || health.mode == Some(RecordingMode::Sample),
        "filters": filters(selection), "notes": notes(&views::notes(selection)),
        "kernels": totals.kernels, "kernelNs": totals.kernel_ns, "busyNs": totals.busy_ns, "spanNs": totals.span_ns,
        "onlyLaunches": selection.has_only_launches(),
        "estimated": totals.estimated, "step": summary::step(selection),
        "lead": step.map(|step| place(step.process, step.device)),
        "unsteadyPercent": step.and_then(|step| step.unsteady_percent),
    })
}

/// What the summary screen leads with, if the run ended badly.
fn ending(selection: &Selection) -> Option<String> {
    let mut text = Vec::new();
    let mut page = Page { out: &mut text, width: ENDING_WIDTH };
    views::ending::write(selection.profile, &stats::ending(selection), None, &mut page).ok()?;
    (!text.is_empty()).then(|| String::from_utf8_lossy(&text).trim().to_owned())
}

/// The options that narrow the page, by name.
fn filters(selection: &Selection) -> Vec<&'static str> {
    let filter = &selection.filter;
    let given = [
        ("--kernels", filter.kernels.is_some()),
        ("--layer", filter.layer.is_some()),
        ("--steps", filter.steps.is_some()),
        ("--step-kind", filter.step_kind.is_some()),
        ("--rank", filter.rank.is_some()),
        ("--pid", filter.pid.is_some()),
        ("--device", filter.device.is_some()),
    ];
    given.into_iter().filter_map(|(name, is_given)| is_given.then_some(name)).collect()
}

pub fn notes(notes: &[Note]) -> Vec<Value> {
    let note = |note: &Note| {
        let (text, remedy) = note.message.split_once("\ntry: ").unzip();
        json!({"id": note.id, "text": inert(text.unwrap_or(&note.message)), "remedy": remedy.map(inert)})
    };
    notes.iter().map(note).collect()
}

/// `rank 1 (pid 4121), GPU 0`
pub fn place(process: &Process, device: Option<u32>) -> String {
    let pid = process.pid;
    let name = process.rank.map_or(format!("process {pid}"), |rank| format!("rank {rank} (pid {pid})"));
    name + &device.map(|device| format!(", GPU {device}")).unwrap_or_default()
}
