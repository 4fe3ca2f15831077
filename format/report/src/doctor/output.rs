//! Doctor's two tables. Their text is not laid out by `Page`, as it has no heading and nothing in it may be cut.

use std::io::{self, Write};

use super::check::Check;
use crate::escape::inert;
use crate::render::{Format, csv, json};
use crate::table::{Cell, Table, table};

/// A name that `--metrics` accepts.
pub struct MetricName {
    pub name: String,
    /// `set`, `nvprof` or `perfworks`.
    pub kind: &'static str,
    pub description: String,
}

pub fn write_checks(checks: &[Check], format: Format, out: &mut dyn Write) -> io::Result<()> {
    let table = table!(for check in checks;
        id "" => Cell::Whole(check.id),
        status "" => Cell::Whole(check.status.as_str()),
        message "" => Cell::Whole(&check.message),
        remedies "" => Cell::List(check.remedies.iter().map(|remedy| Cell::Whole(remedy)).collect()),
        path "" => Cell::text(check.path.as_deref()),
    );
    match format {
        Format::Text => write_check_lines(checks, out),
        Format::Csv => csv::write(table, None, out),
        Format::Json => {
            // This table's JSON has no literal `<` at all, whereas a view's only has no `</`.
            let mut json = Vec::new();
            write_json("doctor", table, &mut json)?;
            out.write_all(String::from_utf8_lossy(&json).replace('<', "\\u003c").as_bytes())
        }
    }
}

pub fn write_metric_names(metrics: &[MetricName], format: Format, out: &mut dyn Write) -> io::Result<()> {
    let table = table!(for metric in metrics;
        name "" => Cell::Whole(&metric.name),
        kind "" => Cell::Whole(metric.kind),
        description "" => Cell::Whole(&metric.description),
    );
    match format {
        Format::Text => metrics.iter().try_for_each(|MetricName { name, kind, description }| {
            writeln!(out, "{kind:<9}  {name:<48}  {}", inert(description))
        }),
        Format::Csv => csv::write(table, None, out),
        Format::Json => write_json("metric-names", table, out),
    }
}

/// A line for each check, and one under it for each remedy. Nothing is wrapped, so that commands can be copied.
fn write_check_lines(checks: &[Check], out: &mut dyn Write) -> io::Result<()> {
    let width = checks.iter().map(|check| check.id.len()).max().unwrap_or(0);
    for check in checks {
        writeln!(out, "{:width$}  {:7}  {}", check.id, check.status.as_str(), inert(&check.message))?;
        for remedy in &check.remedies {
            writeln!(out, "{:width$}  {:7}  try: {}", "", "", inert(remedy))?;
        }
    }
    Ok(())
}

fn write_json(view: &str, table: Table, out: &mut dyn Write) -> io::Result<()> {
    json::open(view, out)?;
    json::rows("rows", table, None, out)?;
    writeln!(out, "}}")
}
