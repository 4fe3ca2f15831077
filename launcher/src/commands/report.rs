//! `kerntap report`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use indicatif::ProgressBar;
use kerntap_analysis::Selection;
use kerntap_report::{Format, MIN_BOUND_BYTES, Request, VIEWS, View};

use crate::arguments::{Filters, LineOption, format};
use crate::output::console::{self, PATIENCE, bar, width};
use crate::output::traces;

const ROWS_ON_A_TERMINAL: usize = 40;

#[derive(clap::Args)]
pub struct Arguments {
    /// Trace files, folders of a running or killed recording, or files from nvprof, nsys (SQLite), torch.profiler or
    /// JAX
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    /// The view to show
    #[arg(long, default_value = VIEWS[0].name, value_parser = view())]
    view: &'static View,
    /// The output format
    #[arg(long, default_value = "text", value_parser = format())]
    format: Format,
    /// Show only the first N rows [default: 40 on a terminal, otherwise all]
    #[arg(long, value_name = "N")]
    top: Option<std::num::NonZeroUsize>,
    /// Shorten the lists and strings of the JSON summary until it has at most N bytes. Its key "truncated" says what was cut
    #[arg(long, value_name = "N", conflicts_with = "top", value_parser = max_bytes)]
    max_bytes: Option<usize>,
    #[command(flatten)]
    filter: Filters,
    #[command(flatten)]
    lines: LineOption,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { view, format, .. } = *arguments;
    if arguments.max_bytes.is_some() && !(format == Format::Json && view.is_summary()) {
        bail!("--max-bytes works only for the summary in JSON\ntry: --format json without --view, or --top N instead");
    }
    let traces = &arguments.traces.iter().map(|trace| traces::or_recording(trace)).collect::<Result<Vec<_>>>()?;
    let on_screen = format == Format::Text && !view.is_summary() && io::stdout().is_terminal();
    let top = arguments.top.map(Into::into).or(on_screen.then_some(ROWS_ON_A_TERMINAL));
    let source = traces::source(traces);
    let profile = traces::load(traces, arguments.lines.get())?;
    let selection = Selection::new(&profile, &arguments.filter.to_filter());
    let request = Request { view, format, top, width: width(io::stdout()), source: &source };
    if format == Format::Csv {
        let _ = io::stderr().write_all(kerntap_report::health_lines(&selection, &request).as_bytes());
    }
    // Rows that go to the terminal are their own sign of progress.
    let bar = if io::stdout().is_terminal() { ProgressBar::hidden() } else { bar("{spinner} writing {bytes}") };
    let out = Progress { inner: io::stdout().lock(), bar, started: Instant::now() };
    console::print(out, |out| match arguments.max_bytes {
        Some(max_bytes) => kerntap_report::write_bounded_json(&selection, &request, max_bytes, out),
        None => kerntap_report::write(&selection, &request, out),
    })
}

fn max_bytes(text: &str) -> Result<usize, String> {
    let bytes = text.parse().ok().filter(|bytes| *bytes >= MIN_BOUND_BYTES);
    bytes.ok_or_else(|| format!("expected a number of bytes, at least {MIN_BOUND_BYTES}"))
}

fn view() -> impl TypedValueParser<Value = &'static View> {
    let names = PossibleValuesParser::new(VIEWS.iter().map(|view| PossibleValue::new(view.name).help(view.about)));
    names.try_map(|given| VIEWS.iter().find(|view| view.name == given).ok_or("unknown"))
}

struct Progress<W> {
    inner: W,
    bar: ProgressBar,
    started: Instant,
}

impl<W: Write> Write for Progress<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A reader that shares the terminal, such as a pager, leaves a short report undisturbed.
        if self.started.elapsed() > PATIENCE && bytes.len() >= 1 << 15 {
            self.bar.inc(bytes.len() as u64);
        }
        self.inner.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
