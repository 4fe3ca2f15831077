//! Shows a comparison of two recordings.

mod counts;
mod gates;
mod tables;

use std::io::{self, Write};

use kerntap_analysis::diff::{Basis, Comparison, MemoryChange, Side, Verdict};
use kerntap_analysis::{Note, stats};
use serde_json::json;

pub use self::gates::{Gate, GateFailure, check_gates};
use self::tables::{classes, host, kernels, layers, memory, steps};
use crate::escape::inert;
use crate::render::page::Page;
use crate::render::{Format, csv, json, units};
use crate::table::Table;
use crate::{health, views};

const SCREEN_ROWS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Summary,
    Kernels,
    Layers,
    Steps,
    Classes,
    Host,
    Memory,
    Counts,
}

pub struct Request<'a> {
    pub view: View,
    pub format: Format,
    pub top: Option<usize>,
    pub width: Option<usize>,
    /// How the two traces are named.
    pub sources: [&'a str; 2],
}

const SIDES: [&str; 2] = ["before", "after"];

/// One sentence about the peak of GPU memory, unless neither side has one.
fn peak_sentence(peak: MemoryChange) -> Option<String> {
    let [before, after] = peak.bytes.map(|bytes| bytes.map_or("unknown".to_owned(), units::bytes));
    let outcome = match (peak.bytes, peak.change_bytes()) {
        ([None, None], _) => return None,
        (_, None) => "only one side has memory records".to_owned(),
        (_, Some(0)) => "the same".to_owned(),
        (_, Some(change)) => {
            let share = peak.change_percent().map(|percent| format!(" ({})", units::growth(percent)));
            units::byte_shift(change) + &share.unwrap_or_default()
        }
    };
    Some(format!("Peak memory {before} → {after}: {outcome}"))
}

fn table_of<'a>(comparison: &'a Comparison, view: View) -> Table<'a> {
    match view {
        View::Summary | View::Kernels => kernels(comparison, false),
        View::Layers => layers(comparison, false),
        View::Steps => steps(comparison, false),
        View::Classes => classes(comparison),
        View::Host => host(comparison, false),
        View::Memory => memory(comparison.memory()),
        View::Counts => counts::table(&comparison.counts()),
    }
}

/// The notes of both recordings, and those about comparing them.
fn notes(comparison: &Comparison, view: View) -> Vec<Note> {
    let of_side = |(name, side): (&str, &Side)| {
        let own = if view == View::Host { views::host::note(side.selection) } else { None };
        let notes = views::notes(side.selection).into_iter().chain(own);
        notes.map(|note| Note::new(&note.id, format!("{name}: {}", note.message))).collect::<Vec<_>>()
    };
    SIDES.into_iter().zip(&comparison.sides).flat_map(of_side).chain(comparison.notes.iter().cloned()).collect()
}

fn heading_lines(comparison: &Comparison, request: &Request) -> Vec<String> {
    let heading = |index: usize| {
        let selection = comparison.sides[index].selection;
        let heading = health::heading(selection, &stats::totals(selection), request.sources[index]);
        format!("{:<7} {heading}", format!("{}:", SIDES[index]))
    };
    vec![heading(0), heading(1)]
}

/// The headings and notes, which CSV has no place for.
pub fn health_lines(comparison: &Comparison, request: &Request) -> String {
    format!(
        "{}\n{}",
        heading_lines(comparison, request).join("\n"),
        health::note_lines(&notes(comparison, request.view))
    )
}

/// One sentence about the whole.
pub fn conclusion(comparison: &Comparison) -> String {
    let (whole, [first, second]) =
        (comparison.whole(), comparison.sides.each_ref().map(|side| units::count(side.steps() as u64)));
    let (what, how) = match comparison.basis() {
        Basis::Step => ("Step", format!("medians of {first} and {second} steps")),
        Basis::SelectedInStep => ("Selected GPU time per step", format!("medians of {first} and {second} steps")),
        Basis::Busy => ("GPU busy time", "whole runs".to_owned()),
    };
    let ([Some(before), Some(after)], Some(percent)) = (whole.times(), whole.change_percent()) else {
        return "There are no times to compare.".to_owned();
    };
    let verdict = match whole.verdict() {
        Verdict::Same => "within the noise",
        other => other.as_str(),
    };
    format!(
        "{what} {} → {}: {}, {verdict} ({how})",
        units::time(before as u64),
        units::time(after as u64),
        units::growth(percent)
    )
}

pub fn write(comparison: &Comparison, request: &Request, out: &mut dyn Write) -> io::Result<()> {
    match request.format {
        Format::Text => write_text(comparison, request, &mut Page { out, width: request.width.unwrap_or(usize::MAX) }),
        Format::Csv => csv::write(table_of(comparison, request.view), request.top, out),
        Format::Json => write_json(comparison, request, out),
    }
}

fn write_text(comparison: &Comparison, request: &Request, page: &mut Page) -> io::Result<()> {
    heading_lines(comparison, request).iter().try_for_each(|line| page.line(line, 8))?;
    page.paragraph(&inert(&conclusion(comparison)))?;
    if request.view == View::Summary {
        if let Some(sentence) = peak_sentence(comparison.memory().peak) {
            page.line(&sentence, 0)?;
        }
        if let Some(line) = counts::line(&comparison.counts()) {
            page.line(&line, 2)?;
        }
        let top = request.top.or(Some(SCREEN_ROWS));
        page.table(steps(comparison, true), None)?;
        // A wait that only moved from one layer to another explains nothing.
        let idle_changed =
            comparison.parts().iter().any(|(part, change)| *part == "idle" && change.verdict().is_change());
        let is_unexplained = idle_changed && !page.table(host(comparison, true), top)?;
        let has_layers = comparison.sides.iter().all(|side| side.selection.profile.has_layers());
        let shows_layers = has_layers && page.table(layers(comparison, true), top)?;
        if !page.table(kernels(comparison, true), top)? && !shows_layers {
            page.paragraph("No kernel or layer changed by more than the noise.")?;
            if is_unexplained {
                page.line(
                    "The idle time changed, but no single layer accounts for it. A busier host can cause this, so \
                     record both runs again.",
                    0,
                )?;
            }
        }
    } else {
        page.table(table_of(comparison, request.view), request.top)?;
    }
    health::write_notes(&notes(comparison, request.view), page)
}

fn write_json(comparison: &Comparison, request: &Request, out: &mut dyn Write) -> io::Result<()> {
    let view = match request.view {
        View::Summary => "summary",
        View::Kernels => "kernels",
        View::Layers => "layers",
        View::Steps => "steps",
        View::Classes => "classes",
        View::Host => "host",
        View::Memory => "memory",
        View::Counts => "counts",
    };
    json::open(view, out)?;
    let health = comparison.health();
    json::member("health", &health::json(&health, &notes(comparison, request.view)), out)?;
    let (whole, counts) = (tables::whole(comparison), comparison.counts());
    let keys = whole.columns.iter().map(|column| column.key.to_owned());
    let mut totals: serde_json::Map<_, _> = keys.zip(whole.rows.flatten().map(|cell| json!(cell))).collect();
    totals.extend(counts::totals(&counts));
    json::member("totals", &totals, out)?;
    json::rows("rows", table_of(comparison, request.view), request.top, out)?;
    if request.view == View::Summary {
        json::rows("layers", layers(comparison, false), None, out)?;
        json::rows("steps", steps(comparison, false), None, out)?;
        json::rows("classes", classes(comparison), None, out)?;
        json::rows("host", host(comparison, false), None, out)?;
        json::rows("memory", memory(comparison.memory()), None, out)?;
        json::rows("counts", counts::table(&counts), None, out)?;
    }
    writeln!(out, "}}")
}
