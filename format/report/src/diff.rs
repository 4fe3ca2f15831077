//! Shows a comparison of two recordings.

use std::io::{self, Write};

use kerntap_analysis::diff::{Basis, Change, Comparison, Figure, MemoryChange, MemoryComparison, Side, Verdict};
use kerntap_analysis::{Note, RecordingMode, stats};
use serde_json::json;

use crate::escape::inert;
use crate::render::page::Page;
use crate::render::{Format, csv, json, units};
use crate::table::{Cell, Table, table};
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

/// The columns that name a row, and then those of its change.
macro_rules! changes {
    (for ($item:pat, $change:ident) in $rows:expr; $($key:ident $title:literal => $cell:expr,)*) => {
        table! {
            for ($item, $change) in $rows;
            $($key $title => $cell,)*
            before_ns "Before" => nanos($change.times()[0]),
            after_ns "After" => nanos($change.times()[1]),
            change_ns "Change" => $change.change_ns().map_or(Cell::Null, |ns| Cell::Shift(ns.round() as i64)),
            change_percent "By" => $change.change_percent().filter(|_| $change.after.is_some()).map_or(Cell::Null, Cell::Growth),
            noise_ns "Noise" => nanos($change.before.and($change.after).and($change.change_ns()).map(|_| $change.noise_ns)),
            verdict "Verdict" => Cell::Whole($change.verdict().as_str()),
        }
    };
}

fn nanos(time: Option<f64>) -> Cell<'static> {
    Cell::nanos(time.map(|ns| ns.round() as u64))
}

fn kernels<'a>(comparison: &'a Comparison, only_changes: bool) -> Table<'a> {
    let calls = |figure: Option<Figure>| Cell::Mean(figure.map_or(0.0, |figure| figure.calls));
    changes! {
        for (name, change) in keep(comparison.kernels(), only_changes);
        name "Kernel" => Cell::Kernel(name),
        mangled "" => Cell::Text(name.mangled.as_str().into()),
        before_calls "" => calls(change.before),
        after_calls "" => calls(change.after),
    }
}

/// On the screen, a layer counts without its children, so that one change is one row.
fn layers<'a>(comparison: &'a Comparison, on_screen: bool) -> Table<'a> {
    let itself = if on_screen { " itself" } else { "" };
    changes! {
        for (layer, change) in keep(comparison.layers(!on_screen), on_screen);
        model "" => Cell::text(layer.model.as_deref()),
        layer "Layer" => match layer.model.as_ref().filter(|_| layer.path.is_empty()) {
            Some(model) => Cell::Shown(&layer.path, format!("{model}{itself}").into()),
            None => Cell::Text(layer.path.as_str().into()),
        },
        class "Class" => Cell::text(layer.class.as_deref()),
    }
}

fn classes<'a>(comparison: &'a Comparison) -> Table<'a> {
    changes! {
        for (class, change) in comparison.classes();
        class "Class" => views::classes::name(class),
    }
}

fn host<'a>(comparison: &'a Comparison, only_changes: bool) -> Table<'a> {
    changes! {
        for ((layer, cause), change) in keep(comparison.host(), only_changes);
        model "" => Cell::text(layer.model.as_deref()),
        layer "The GPU waits for the host in" => Cell::Shown(&layer.path, layer.label().into()),
        cause "Cause" => Cell::Whole(cause.as_str()),
    }
}

fn steps<'a>(comparison: &Comparison, on_screen: bool) -> Table<'a> {
    let mut parts = comparison.parts();
    parts.retain(|(_, change)| !on_screen || change.times() != [Some(0.0); 2]);
    changes! {
        for (name, change) in parts;
        part "Part" => Cell::Whole(name),
    }
}

fn memory<'a>(MemoryComparison { peak, parts }: MemoryComparison) -> Table<'a> {
    let bytes = |bytes: Option<u64>| bytes.map_or(Cell::Unknown("unknown"), Cell::Bytes);
    table! {
        for change in [peak].into_iter().chain(parts);
        part "Memory" => Cell::Whole(change.part),
        before_bytes "Before" => bytes(change.bytes[0]),
        after_bytes "After" => bytes(change.bytes[1]),
        change_bytes "Change" => change.change_bytes().map_or(Cell::Null, Cell::ByteShift),
        change_percent "By" => change.change_percent().map_or(Cell::Null, Cell::Growth),
    }
}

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

fn keep<T>(mut rows: Vec<(T, Change)>, only_changes: bool) -> Vec<(T, Change)> {
    rows.retain(|(_, change)| !only_changes || change.verdict().is_change());
    rows
}

fn table_of<'a>(comparison: &'a Comparison, view: View) -> Table<'a> {
    match view {
        View::Summary | View::Kernels => kernels(comparison, false),
        View::Layers => layers(comparison, false),
        View::Steps => steps(comparison, false),
        View::Classes => classes(comparison),
        View::Host => host(comparison, false),
        View::Memory => memory(comparison.memory()),
    }
}

/// Both recordings' own, and the comparison's.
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

/// What CSV has no place for.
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
        Basis::SelectedInStep => ("Filtered GPU time in a step", format!("medians of {first} and {second} steps")),
        Basis::Busy => ("GPU busy", "whole recordings".to_owned()),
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
        let top = request.top.or(Some(SCREEN_ROWS));
        page.table(steps(comparison, true), None)?;
        // A wait that only moved from one layer to another explains nothing.
        if comparison.parts().iter().any(|(part, change)| *part == "idle" && change.verdict().is_change()) {
            page.table(host(comparison, true), top)?;
        }
        let has_layers = comparison.sides.iter().all(|side| side.selection.profile.has_layers());
        let shows_layers = has_layers && page.table(layers(comparison, true), top)?;
        if !page.table(kernels(comparison, true), top)? && !shows_layers {
            page.paragraph("No kernel or layer changed by more than the noise.")?;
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
    };
    json::open(view, out)?;
    let health = comparison.health();
    json::member("health", &health::json(&health, &notes(comparison, request.view)), out)?;
    let peak = comparison.memory().peak;
    let whole = changes! {
        for ((), change) in [((), comparison.whole())];
        basis "" => Cell::Whole(match comparison.basis() {
            Basis::Step => "step",
            Basis::SelectedInStep => "selected",
            Basis::Busy => "busy",
        }),
        before_steps "" => Cell::Count(comparison.sides[0].steps() as u64),
        after_steps "" => Cell::Count(comparison.sides[1].steps() as u64),
        estimated "" => Cell::Bool(health.mode == Some(RecordingMode::Sample)),
        before_peak_bytes "" => peak.bytes[0].map_or(Cell::Null, Cell::Bytes),
        after_peak_bytes "" => peak.bytes[1].map_or(Cell::Null, Cell::Bytes),
        change_peak_bytes "" => peak.change_bytes().map_or(Cell::Null, Cell::ByteShift),
    };
    let keys = whole.columns.iter().map(|column| column.key.to_owned());
    let totals: serde_json::Map<_, _> = keys.zip(whole.rows.flatten().map(|cell| json!(cell))).collect();
    json::member("totals", &totals, out)?;
    json::rows("rows", table_of(comparison, request.view), request.top, out)?;
    if request.view == View::Summary {
        json::rows("layers", layers(comparison, false), None, out)?;
        json::rows("steps", steps(comparison, false), None, out)?;
        json::rows("classes", classes(comparison), None, out)?;
        json::rows("host", host(comparison, false), None, out)?;
        json::rows("memory", memory(comparison.memory()), None, out)?;
    }
    writeln!(out, "}}")
}
