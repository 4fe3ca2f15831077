//! `kerntap diff`.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use kerntap_analysis::Selection;
use kerntap_analysis::diff::Comparison;
use kerntap_report::Format;
use kerntap_report::diff::{self, Request, View};

use crate::arguments::{Filters, LineOption, choice, format};
use crate::output::console::{self, say};
use crate::output::traces;

#[derive(clap::Args)]
pub struct Arguments {
    /// A trace, or a folder with the traces of one run
    before: PathBuf,
    /// The same, after the change
    after: PathBuf,
    /// What to compare
    #[arg(long, default_value = "summary", value_parser = choice(&[
        ("summary", "The step, and the layers and kernels that changed", View::Summary),
        ("kernels", "Every kernel", View::Kernels),
        ("layers", "Every layer, with its children", View::Layers),
        ("steps", "The step's compute, communication, copies and idle time", View::Steps),
        ("classes", "Every module class", View::Classes),
        ("host", "How long the GPU waits for the host, by layer and cause", View::Host),
        ("memory", "The peak of GPU memory, and its categories", View::Memory),
    ]))]
    view: View,
    /// How to show it
    #[arg(long, default_value = "text", value_parser = format())]
    format: Format,
    /// Show only the first N rows
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// Exit with 1 if the median steady step, or without steps the GPU's busy time, grew by more than this
    #[arg(long, value_name = "PERCENT", value_parser = percent, allow_negative_numbers = true)]
    fail_over: Option<f64>,
    #[command(flatten)]
    filter: Filters,
    #[command(flatten)]
    lines: LineOption,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number: &f64| number.is_finite() && *number >= 0.0).ok_or("expected a percentage, such as 5")
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let paths = [&arguments.before, &arguments.after].map(std::slice::from_ref);
    let lines = arguments.lines.get();
    let (profiles, sources) =
        ([traces::load(paths[0], lines)?, traces::load(paths[1], lines)?], paths.map(traces::source));
    let [before, after] = profiles.each_ref().map(|profile| Selection::new(profile, &arguments.filter.to_filter()));
    let comparison = Comparison::new(&before, &after);
    let Arguments { view, format, top, .. } = *arguments;
    let (top, width) = (top.map(Into::into), console::width(io::stdout()));
    let request = Request { view, format, top, width, sources: [&sources[0], &sources[1]] };
    if format == Format::Csv {
        let _ = io::stderr().write_all(diff::health_lines(&comparison, &request).as_bytes());
    }
    console::print(io::stdout().lock(), |out| diff::write(&comparison, &request, out))?;
    let Some(limit) = arguments.fail_over else { return Ok(ExitCode::SUCCESS) };
    // A check that passes because nothing was recorded would hide every regression.
    let whole = comparison.whole();
    let growth = whole.change_percent().filter(|_| whole.times()[1] != Some(0.0));
    let growth = growth.ok_or(anyhow!(
        "--fail-over needs GPU times in both recordings\ntry: kerntap report on each, with the same filters"
    ))?;
    if growth > limit {
        say(&format!("over the limit of {limit}%: {}", diff::conclusion(&comparison)));
    }
    Ok(ExitCode::from(u8::from(growth > limit)))
}
