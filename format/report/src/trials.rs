//! The results of `kerntap try`: a table of the changes, and the edits to paste.

use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::escape::inert;
use crate::render::page::Page;
use crate::render::{Format, csv, json, units};
use crate::table::{Cell, Table, table};

pub struct Trials {
    pub command: String,
    pub step_kind: String,
    /// The file and line that run the compared steps.
    pub step_place: Option<(String, u32)>,
    pub baseline: Option<Figures>,
    /// How often the command was started.
    pub runs: usize,
    pub is_complete: bool,
    /// The fastest first.
    pub rows: Vec<Row>,
}

pub struct Row {
    pub change: String,
    pub status: Status,
    pub figures: Option<Figures>,
    /// The smallest difference that would have counted.
    pub noise_percent: Option<f64>,
    pub changes_numerics: bool,
    pub edits: Vec<Edit>,
    pub reason: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Figures {
    pub step_ns: u64,
    pub error_percent: f64,
    pub peak_bytes: Option<u64>,
    pub runs: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Faster,
    Same,
    Slower,
    Failed,
    NotApplicable,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    pub file: Option<String>,
    pub line: Option<u32>,
    place: String,
    instruction: String,
    code: String,
}

impl Status {
    fn as_str(self) -> &'static str {
        match self {
            Self::Faster => "faster",
            Self::Same => "same",
            Self::Slower => "slower",
            Self::Failed => "failed",
            Self::NotApplicable => "not-applicable",
        }
    }
}

impl Edit {
    fn location(&self) -> Option<String> {
        Some(location(self.file.as_ref()?, self.line?))
    }

    fn heading(&self) -> String {
        format!("{}{}:", self.location().map(|at| format!("{at}: ")).unwrap_or_default(), self.instruction)
    }
}

/// A file under the working directory is shown relative to it.
fn location(file: &str, line: u32) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    format!("{}:{line}", Path::new(file).strip_prefix(here).unwrap_or(file.as_ref()).display())
}

impl Trials {
    fn recommended(&self) -> Option<&Row> {
        self.rows.first().filter(|row| row.status == Status::Faster)
    }

    fn change_percent(&self, row: &Row) -> Option<f64> {
        Some(100.0 * (row.figures?.step_ns as f64 / self.baseline?.step_ns as f64 - 1.0))
    }
}

pub fn write(trials: &Trials, format: Format, width: Option<usize>, out: &mut dyn Write) -> io::Result<()> {
    match format {
        Format::Text => write_text(trials, &mut Page { out, width: width.unwrap_or(usize::MAX) }),
        Format::Csv => csv::write(rows(trials), None, out),
        Format::Json => write_json(trials, out),
    }
}

fn rows(trials: &Trials) -> Table<'_> {
    let edit = |row: &Row| {
        let edits = Vec::from_iter(row.edits.iter().map(|edit| format!("{} {}", edit.heading(), edit.code)));
        Some(edits.join("\n")).filter(|text| !text.is_empty())
    };
    let edit_at = |row: &Row| {
        let more = if row.edits.len() > 1 { format!(" and {} more", row.edits.len() - 1) } else { String::new() };
        Some(row.edits.first()?.location()? + &more)
    };
    table! {
        for row in &trials.rows;
        change "Change" => Cell::Whole(&row.change),
        status "Result" => Cell::Whole(row.status.as_str()),
        step_ns "Step" => Cell::nanos(row.figures.map(|figures| figures.step_ns)),
        baseline_ns "" => Cell::nanos(trials.baseline.map(|figures| figures.step_ns)),
        error_percent "Uncertainty" => Cell::error(row.figures.map(|figures| figures.error_percent)),
        change_percent "Difference" => trials.change_percent(row).map_or(Cell::Null, Cell::Growth),
        noise_percent "" => Cell::error(row.noise_percent),
        peak_bytes "Peak memory" => row.figures.and_then(|figures| figures.peak_bytes).map_or(Cell::Null, Cell::Bytes),
        changes_numerics "Alters numerics" => Cell::Bool(row.changes_numerics),
        runs "" => row.figures.map_or(Cell::Null, |figures| Cell::Count(figures.runs as u64)),
        edit_at "Edit" => Cell::text(edit_at(row)),
        edit "" => Cell::text(edit(row)),
        reason "" => Cell::text(row.reason.as_deref()),
    }
}

fn write_json(trials: &Trials, out: &mut dyn Write) -> io::Result<()> {
    let baseline = trials.baseline.map(|Figures { step_ns, error_percent, peak_bytes, runs }| {
        json!({"step_ns": step_ns, "error_percent": Cell::Error(error_percent), "peak_bytes": peak_bytes, "runs": runs})
    });
    let (file, line) = trials.step_place.clone().unzip();
    let edits = serde_json::Map::from_iter(trials.rows.iter().map(|row| (row.change.clone(), json!(row.edits))));
    json::open("try", out)?;
    json::member("complete", &trials.is_complete, out)?;
    json::member("runs", &trials.runs, out)?;
    json::member("step", &json!({"kind": trials.step_kind, "file": file, "line": line}), out)?;
    json::member("baseline", &baseline, out)?;
    json::member("recommended", &trials.recommended().map(|row| &row.change), out)?;
    json::rows("rows", rows(trials), None, out)?;
    json::member("edits", &edits, out)?;
    writeln!(out, "}}")
}

fn write_text(trials: &Trials, page: &mut Page) -> io::Result<()> {
    let runs = units::counted(trials.runs as u64, "run", "runs");
    let stopped = if trials.is_complete { "" } else { " · stopped early" };
    page.line(&format!("kerntap try: {} · {runs}{stopped}", inert(&trials.command)), 2)?;
    if let Some(Figures { step_ns, error_percent, peak_bytes, .. }) = trials.baseline {
        let at = trials.step_place.as_ref().map(|(file, line)| format!(" ({})", location(file, *line)));
        let step = inert(&format!("{} step{}", trials.step_kind, at.unwrap_or_default()));
        let peak = peak_bytes.map(|bytes| format!(", and memory peaks at {}", units::bytes(bytes))).unwrap_or_default();
        page.paragraph(&format!(
            "Unchanged, the {step} takes {} {}{peak}.",
            units::time(step_ns),
            units::error(error_percent)
        ))?;
    }
    if !page.table(rows(trials), None)? && trials.is_complete {
        return page.paragraph(
            "The advice suggests none of the changes that try can make. --changes all measures them anyway.",
        );
    }
    let reasons = Vec::from_iter(trials.rows.iter().filter_map(|row| Some((&row.change, row.reason.as_ref()?))));
    if !reasons.is_empty() {
        page.line("", 0)?;
    }
    for (change, reason) in reasons {
        page.line(&format!("{change}: {}", inert(reason)), 2)?;
    }
    write_edits(trials, page)
}

fn write_edits(trials: &Trials, page: &mut Page) -> io::Result<()> {
    let Some((best, before, after)) = trials.recommended().and_then(|row| Some((row, trials.baseline?, row.figures?)))
    else {
        return page.paragraph(if trials.is_complete {
            "No change made the step faster."
        } else {
            "No change was faster so far."
        });
    };
    let (before, after) = (units::time(before.step_ns), units::time(after.step_ns));
    page.paragraph(&format!("Recommended: {}, which takes the step from {before} to {after}.", best.change))?;
    if best.changes_numerics {
        page.line("It alters numerics, and kerntap has measured only time, so check your loss or accuracy.", 2)?;
    }
    write_code(best, page)?;
    let is_part_of_best = |row: &Row| best.change.split('+').any(|part| row.change.split('+').any(|own| own == part));
    for row in trials.rows.iter().filter(|row| row.status == Status::Faster && !is_part_of_best(row)) {
        page.paragraph(&format!("Instead, {} is faster too:", row.change))?;
        write_code(row, page)?;
    }
    Ok(())
}

/// Code is never wrapped, so that it can be copied.
fn write_code(row: &Row, page: &mut Page) -> io::Result<()> {
    for edit in &row.edits {
        page.line(&format!("  {}", inert(&edit.heading())), 2)?;
        edit.code.lines().try_for_each(|line| writeln!(page.out, "      {}", inert(line)))?;
    }
    Ok(())
}
