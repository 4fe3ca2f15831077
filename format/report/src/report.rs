//! One view of one recording, whole: its health, its totals and its rows.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};

use kerntap_analysis::{Selection, in_parallel, stats};
use serde_json::json;

use crate::health;
use crate::render::page::Page;
use crate::render::{Format, bounded, csv, json};
use crate::table::Cell;
use crate::views::{View, ending, screen, summary};

pub struct Request<'a> {
    pub view: &'static View,
    pub format: Format,
    /// The most rows to show.
    pub top: Option<usize>,
    /// The terminal's, if the report goes to one.
    pub width: Option<usize>,
    /// How the trace is named on screen.
    pub source: &'a str,
}

pub fn write(selection: &Selection, request: &Request, out: &mut dyn Write) -> io::Result<()> {
    match request.format {
        Format::Text => write_text(selection, request, &mut Page { out, width: request.width.unwrap_or(usize::MAX) }),
        Format::Csv => csv::write((request.view.table)(selection), request.top, out),
        Format::Json => write_json(selection, request, out),
    }
}

/// Writes the view's JSON in at most `max_bytes`, which should be [`MIN_BOUND_BYTES`](crate::MIN_BOUND_BYTES) or more.
/// The whole of it is built in memory first, so this is meant for the summary.
pub fn write_bounded_json(
    selection: &Selection,
    request: &Request,
    max_bytes: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut whole = Vec::new();
    write_json(selection, request, &mut whole)?;
    out.write_all(&bounded::fit(&serde_json::from_slice(&whole)?, max_bytes)?)
}

/// The health line and the notes, without a table.
pub fn health_lines(selection: &Selection, request: &Request) -> String {
    let heading = health::heading(selection, &stats::totals(selection), request.source);
    format!("kerntap: {heading}\n{}", health::note_lines(&request.view.notes(selection)))
}

fn write_text(selection: &Selection, request: &Request, page: &mut Page) -> io::Result<()> {
    let totals = if request.view.is_summary() {
        in_parallel(|| selection.step_summary(), || stats::totals(selection)).1
    } else {
        stats::totals(selection)
    };
    page.line(&format!("kerntap: {}", health::heading(selection, &totals, request.source)), 2)?;
    if request.view.is_summary() {
        screen::write(selection, &totals, request.top, page)?;
    } else if !request.view.write_text(selection, request.top, page)? {
        page.paragraph(&format!("The {} view has no rows.", request.view.name))?;
    }
    health::write_notes(&request.view.notes(selection), page)
}

fn write_json(selection: &Selection, request: &Request, out: &mut dyn Write) -> io::Result<()> {
    if !request.view.is_summary() {
        write_view_json(selection, request, out)?;
        return writeln!(out, "}}");
    }
    // Each part takes passes over the whole trace, so two threads share them. Each takes the next that is left.
    let (next, parts) = (AtomicUsize::new(0), 1 + summary::SECTIONS.len());
    let render = |part: usize| {
        let mut text = Vec::new();
        let written = match part {
            0 => write_view_json(selection, request, &mut text),
            1 => write_summary_members(selection, &mut text),
            _ => {
                let (key, table) = summary::SECTIONS[part - 1];
                json::rows(key, table(selection), None, &mut text)
            }
        };
        (part, written.map(|()| text))
    };
    let render_next = || {
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(taken.take_while(|part| *part < parts).map(render))
    };
    let (mut texts, others) = in_parallel(render_next, render_next);
    texts.extend(others);
    texts.sort_by_key(|(part, _)| *part);
    texts.into_iter().try_for_each(|(_, text)| out.write_all(&text?))?;
    writeln!(out, "}}")
}

fn write_summary_members(selection: &Selection, out: &mut dyn Write) -> io::Result<()> {
    json::member("ending", &ending::json(selection.profile, &stats::ending(selection)), out)?;
    json::member("step", &summary::step(selection), out)?;
    json::member("memory", &summary::memory(selection), out)?;
    // The kinds of step need the same passes as the step, for which the other thread would only wait.
    let (key, table) = summary::SECTIONS[0];
    json::rows(key, table(selection), None, out)
}

/// Opens the object, and writes what every view has.
fn write_view_json(selection: &Selection, request: &Request, out: &mut dyn Write) -> io::Result<()> {
    let (view, totals) = (request.view, stats::totals(selection));
    json::open(view.name, out)?;
    json::member("command", &selection.profile.command, out)?;
    json::member("health", &health::json(&selection.profile.health, &view.notes(selection)), out)?;
    let totals = json!({
        "kernels": totals.kernels, "kernel_ns": totals.kernel_ns, "busy_ns": totals.busy_ns, "span_ns": totals.span_ns,
        "estimated": totals.estimated, "error_percent": Cell::error(totals.error_percent),
    });
    json::member("totals", &totals, out)?;
    json::rows("rows", (view.table)(selection), request.top, out)?;
    (view.more_json)(selection, out)
}
