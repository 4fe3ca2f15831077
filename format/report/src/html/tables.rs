//! Every view's table.

use kerntap_analysis::{Selection, stats};
use serde_json::{Value, json};

use super::overview;
use super::texts::Texts;

use crate::render::page::show;
use crate::table::{Cell, Column, Table};
use crate::views::{self, VIEWS, summary};

/// For each table. It lets a browser sort and search at once.
const MAX_CELLS: usize = 120_000;
/// The overview has a table of the host's time if the GPU is busy for less than this share of the time.
const HOST_BOUND_BUSY_SHARE: f64 = 0.7;
const HOST_ROWS: usize = 6;

pub fn views(selection: &Selection, texts: &mut Texts) -> Vec<Value> {
    let shared = views::notes(selection);
    let mut views = Vec::new();
    for view in VIEWS.iter().filter(|view| !view.is_summary()) {
        let mut own = view.notes(selection);
        own.retain(|note| shared.iter().all(|other| other.id != note.id));
        let table = encode((view.table)(selection), texts);
        let mut entry = json!({"name": view.name, "about": view.about, "notes": overview::notes(&own)});
        // `json!` would copy the table.
        entry["table"] = table;
        views.push(entry);
    }
    for (name, table) in summary::SECTIONS.iter().filter(|(name, _)| VIEWS.iter().all(|view| view.name != *name)) {
        views.push(json!({"name": name, "about": null, "notes": [], "table": encode(table(selection), texts)}));
    }
    views
}

/// What holds the GPU back, for the overview. Null unless the GPU is known to be idle for much of the time.
pub fn host(all: &Selection, texts: &mut Texts) -> Value {
    let (shown, steps) = all.typical();
    let busy_share = match all.step_summary().and_then(|step| step.median) {
        Some(split) => Some(split.busy_share()),
        None => {
            let totals = stats::totals(all);
            totals.busy_ns.zip(totals.span_ns).map(|(busy, span)| busy as f64 / span as f64)
        }
    };
    if shown.has_only_launches() || !busy_share.is_some_and(|share| share < HOST_BOUND_BUSY_SHARE) {
        return Value::Null;
    }
    let Table { columns, rows } = views::host::on_screen(shown, steps.unwrap_or(1) as u64);
    let table = encode(Table { columns, rows: Box::new(rows.take(HOST_ROWS)) }, texts);
    let about = if steps.is_some() { "In the mean steady step" } else { "In the whole recording" };
    json!({"name": "host", "about": about, "notes": [], "table": table})
}

fn encode(Table { columns, mut rows }: Table, texts: &mut Texts) -> Value {
    let row = |cells: Vec<Cell>| cells.iter().zip(columns).map(|(value, column)| cell(value, column, texts)).collect();
    let kept: Vec<Value> = rows.by_ref().take(MAX_CELLS / columns.len()).map(row).collect();
    let columns: Vec<_> = columns.iter().map(|column| json!({"key": column.key, "title": column.title})).collect();
    let mut table = json!({"columns": columns, "isCut": rows.next().is_some()});
    table["rows"] = kept.into();
    table
}

/// `null`, `[shown, whole text]` or `[shown, null, number]`. What is shown is what a terminal shows.
fn cell(cell: &Cell, column: &Column, texts: &mut Texts) -> Value {
    if matches!(cell, Cell::Null) {
        return Value::Null;
    }
    let shown = texts.id(&show(cell, column));
    match json!(cell) {
        Value::Number(number) => json!([shown, null, number]),
        Value::String(whole) => json!([shown, texts.id(&whole)]),
        _ => json!([shown, shown]),
    }
}
