//! `kerntap diff`.

mod gates;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use kerntap_analysis::Selection;
use kerntap_analysis::diff::Comparison;
use kerntap_report::Format;
use kerntap_report::diff::{self, GateFailure, Request, View};

use self::gates::Gates;
use crate::arguments::{Filters, LineOption, choice, format};
use crate::output::console::{self, say};
use crate::output::traces;

const OVER_LIMIT: u8 = 1;
/// The same status as for any other error.
const CANNOT_CHECK: u8 = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// The run before the change: a trace, a folder with one run's traces, or another profiler's file
    before: PathBuf,
    /// The run after the change
    after: PathBuf,
    /// What to compare
    #[arg(long, default_value = "summary", value_parser = choice(&[
        ("summary", "The step time, the counts, and the layers and kernels that changed", View::Summary),
        ("kernels", "GPU time of each kernel", View::Kernels),
        ("layers", "GPU time of each layer, including its children", View::Layers),
        ("steps", "The step's compute, communication, copy and idle time", View::Steps),
        ("classes", "GPU time of each module class", View::Classes),
        ("host", "How long the GPU waits for the host, by layer and cause", View::Host),
        ("memory", "Peak GPU memory, by category", View::Memory),
        ("counts", "Launches, kernels, syncs, bytes copied and peak memory, as the gates see them", View::Counts),
    ]))]
    view: View,
    /// The output format
    #[arg(long, default_value = "text", value_parser = format())]
    format: Format,
    /// Show only the first N rows
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    #[command(flatten)]
    gates: Gates,
    #[command(flatten)]
    filter: Filters,
    #[command(flatten)]
    lines: LineOption,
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
    let mut status = 0;
    for failure in diff::check_gates(&comparison, &arguments.gates.given(), request.sources) {
        let (message, own_status) = match failure {
            GateFailure::OverLimit(message) => (message, OVER_LIMIT),
            GateFailure::Unknown(message) => (message, CANNOT_CHECK),
        };
        say(&message);
        status = status.max(own_status);
    }
    Ok(ExitCode::from(status))
}
