//! Metrics: by kernel, by launch, and those that a GPU offers.

use std::io::{self, Write};

use kerntap_analysis::events::Kind;
use kerntap_analysis::metrics::{Form, nvprof_metrics};
use kerntap_analysis::stats::{MeasuredLaunch, MetricStats, MetricValue, metrics_by_device};

use super::grid::{Cell, Column, Grid, Unit, cut, with_unit};
use super::names::UNKNOWN;
use super::numbers::{Quantity, TimeUnit, scientific};
use super::page::Page;
use super::trace;
use crate::escape::inert;

const VALUE_WIDTH: usize = 10;
const TEXT_WIDTH: usize = 40;
const KERNEL_WIDTH: usize = 20;

impl Page<'_> {
    pub(super) fn metric_summary(&self, launches: &[&MeasuredLaunch], out: &mut dyn Write) -> io::Result<()> {
        let (csv, kernels) = (self.options.csv, metrics_by_device(launches));
        let text = |title, text: fn(&MetricStats) -> usize| {
            let lengths = kernels.iter().flat_map(|(_, metrics)| metrics).map(|metric| text(metric) + 1);
            Column::plain(title, lengths.fold(TEXT_WIDTH, usize::max))
        };
        let mut columns: Vec<_> =
            ["Device", "Kernel"].iter().filter(|_| csv).map(|title| Column::plain(title, 0)).collect();
        columns.push(Column::plain("Invocations", 11));
        columns.push(text("Metric Name", |metric| metric.name.len()));
        columns.push(text("Metric Description", |metric| metric.description.len()));
        columns.extend(["Min", "Max", "Avg"].map(|title| Column::plain(title, VALUE_WIDTH)));
        let grid = Grid::new(columns, self.options);
        writeln!(out, "{}Metric result:", self.prefix)?;
        grid.titles(out)?;

        let mut last_device = None;
        for (work, metrics) in &kernels {
            let device = self.device(work.device()).unwrap_or_else(|| UNKNOWN.into());
            let kernel = self.names.work(Kind::of(work));
            if !csv {
                if last_device.replace(work.device()) != Some(work.device()) {
                    writeln!(out, "Device \"{}\"", inert(&device))?;
                }
                writeln!(out, "    Kernel: {}", inert(&kernel))?;
            }
            for metric @ &MetricStats { name, description, form, invocations, .. } in metrics {
                let place = [&device, &kernel].into_iter().filter(|_| csv).map(|text| Cell::Text(text.into()));
                let about = [Cell::bare(Some(invocations)), Cell::Text(name.into()), Cell::Text(description.into())];
                let values = [metric.min(), metric.max(), metric.mean()]
                    .map(|value| value.map_or(Cell::None, |value| suffixed(form, value, csv)));
                grid.row(place.chain(about).chain(values), out)?;
            }
        }
        Ok(())
    }

    pub(super) fn metric_trace(&self, launches: &[&MeasuredLaunch], out: &mut dyn Write) -> io::Result<()> {
        let csv = self.options.csv;
        let mut metrics: Vec<MetricValue> = Vec::new();
        for value in launches.iter().flat_map(|measured| &measured.values) {
            match metrics.iter_mut().find(|known| known.name == value.name) {
                Some(largest) if value.value > largest.value => *largest = *value,
                Some(_) => {}
                None => metrics.push(*value),
            }
        }
        let width = |metric: &MetricValue| metric.name.len().max(VALUE_WIDTH);
        let mut columns = Vec::from(trace::place_columns());
        columns.push(Column::plain("Kernel", KERNEL_WIDTH));
        if csv {
            columns.push(Column::plain("Correlation_ID", 0));
        }
        columns.extend(metrics.iter().map(|metric| {
            let unit = match metric.form {
                Form::Percent => Unit::Percent,
                Form::BytesPerSecond => Unit::Of(Quantity::Rate, metric.value.unwrap_or(0.0) as u64),
                _ => Unit::None,
            };
            Column { title: metric.name, width: width(metric), unit }
        }));
        let grid = Grid { columns, csv, unit: TimeUnit::Column };
        grid.head(out)?;
        launches.iter().try_for_each(|MeasuredLaunch { launch, values, .. }| {
            let mut cells = Vec::from(self.place_cells(Some(launch.execution.work)));
            cells.push(Cell::Text(cut(self.names.work(Kind::of(launch.execution.work)), KERNEL_WIDTH, csv).into()));
            if csv {
                cells.push(Cell::bare(launch.execution.correlation()));
            }
            cells.extend(metrics.iter().map(|metric| {
                let value = values.iter().find(|value| value.name == metric.name).and_then(|value| value.value);
                value.map_or(Cell::None, |value| cell(metric.form, value, (!csv).then(|| width(metric))))
            }));
            grid.row(cells, out)
        })
    }
}

/// For a column that has the unit in its head. With no width, as in CSV.
fn cell(form: Form, value: f64, width: Option<usize>) -> Cell<'static> {
    let fitting = |digits: String| {
        Cell::Bare(width.filter(|width| digits.len() > *width).map_or(digits, |width| scientific(value, width)))
    };
    match form {
        Form::Percent => Cell::Percent(value),
        Form::BytesPerSecond => Cell::Amount(value as u64),
        Form::Level => Cell::Text(format!("{} ({})", Form::level_name(value.floor()), value.floor()).into()),
        Form::Count | Form::Bytes | Form::Nanoseconds => fitting(format!("{:.0}", value.floor())),
        Form::Ratio | Form::PerSecond => fitting(format!("{value:.6}")),
    }
}

fn suffixed(form: Form, value: f64, csv: bool) -> Cell<'static> {
    let width = (!csv).then_some(VALUE_WIDTH);
    match form {
        Form::Percent => Cell::Bare(format!("{value:.*}%", if csv { 6 } else { 2 })),
        Form::BytesPerSecond => Cell::Bare(with_unit(Quantity::Rate, value as u64, width)),
        _ => cell(form, value, width),
    }
}

/// For `--query-metrics`. `names` are those of nvprof's that the GPU has.
pub fn write_offered_metrics(chip: &str, names: &[String], out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "Available Metrics:\n{:>32}   Description\nDevice 0 ({}):", "Name", inert(chip))?;
    let mut offered = nvprof_metrics().into_iter().filter(|metric| names.iter().any(|name| name == metric.name));
    offered.try_for_each(|metric| writeln!(out, "{:>32}:  {}\n", metric.name, metric.description))
}
