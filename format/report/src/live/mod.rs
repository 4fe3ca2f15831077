//! The screen of `kerntap top`, as lines of text that fit a terminal.

mod figures;

use std::io;

use kerntap_analysis::stats::{self, EndCause};
use kerntap_analysis::{Selection, command_line};

use self::figures::Figures;
use crate::escape::inert;
use crate::render::page::Page;
use crate::render::width::cut;
use crate::table::{Cell, Table, table};
use crate::views::{ending, host, screen};

/// The most rows of each table in plain text, and in a tall terminal.
const PLAIN_ROWS: usize = 6;
const MAX_ROWS: usize = 20;
/// The blank line and the titles above a table's rows.
const TABLE_HEAD: usize = 2;
/// What the chosen process's own lines take, above its tables.
const FIGURE_LINES: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Emphasis {
    Plain,
    Heading,
    Chosen,
    Alarm,
}

pub type Line = (Emphasis, String);

pub struct Screen<'a> {
    all: &'a Selection<'a>,
    processes: Vec<Figures<'a>>,
    has_ended: bool,
}

impl<'a> Screen<'a> {
    /// It shows the last `span_ns` of each process that is in a loop, and all that is selected of the others.
    pub fn new(all: &'a Selection<'a>, span_ns: u64, has_ended: bool) -> Self {
        let latest = all.latest_steps(span_ns);
        // No filter has left a process out, so both lists are in the profile's order.
        let processes = all.profile.processes.iter().zip(all.by_process().zip(latest.by_process()));
        let processes =
            processes.filter(|(process, _)| process.recency.idle_ns.is_some() || !process.memory.is_empty());
        let figures = processes.map(|(process, (whole, latest))| Figures::new(process, &whole, latest, has_ended));
        Self { all, processes: figures.collect(), has_ended }
    }

    /// How many processes there are to choose from.
    pub fn processes(&self) -> usize {
        self.processes.len()
    }

    /// With the tables of every process.
    pub fn plain(&self, width: Option<usize>) -> Vec<String> {
        let width = width.unwrap_or(usize::MAX);
        let mut lines = [vec![self.title()], self.alarm(width), self.overview(None, usize::MAX, width)].concat();
        for figures in &self.processes {
            lines.extend(figures.lines());
            lines.extend(tables(figures, PLAIN_ROWS, width).concat());
        }
        lines.into_iter().map(|(_, text)| cut(&text, width)).collect()
    }

    /// With the tables of the chosen process, which get the lines that the rest leaves over.
    pub fn fitted(&self, chosen: usize, width: usize, height: usize) -> Vec<Line> {
        let mut lines = vec![self.title()];
        lines.extend(self.alarm(width).into_iter().take((height / 2).max(2)));
        let room = height.saturating_sub(lines.len() + FIGURE_LINES + TABLE_HEAD);
        lines.extend(self.overview(Some(chosen), room.min(height / 3), width));
        if let Some(figures) = self.processes.get(chosen) {
            lines.extend(figures.lines());
            let tables = tables(figures, MAX_ROWS, width);
            let lengths = share_lines(&tables, height.saturating_sub(lines.len()));
            lines.extend(tables.into_iter().zip(lengths).flat_map(|(table, length)| table.into_iter().take(length)));
        }
        if lines.len() > height {
            lines.retain(|(_, text)| !text.is_empty());
        }
        lines.into_iter().take(height).map(|(emphasis, text)| (emphasis, cut(&text, width))).collect()
    }

    fn title(&self) -> Line {
        let profile = self.all.profile;
        let mut parts = vec![if self.has_ended { "The recording has ended" } else { "Recording" }.to_owned()];
        parts.extend(profile.health.mode.map(|mode| format!("{} mode", mode.as_str())));
        if self.processes.is_empty() {
            parts.push(if self.has_ended { "no GPU work was recorded" } else { "no GPU work so far" }.to_owned());
        }
        parts.extend((!profile.command.is_empty()).then(|| cut(&inert(&command_line(&profile.command)), 100)));
        (Emphasis::Heading, parts.join(" · "))
    }

    /// A fault, a stalled stream or a bad exit, in the words of the report.
    fn alarm(&self, width: usize) -> Vec<Line> {
        let ending = stats::ending(self.all);
        let is_grave = matches!(ending.cause, Some(EndCause::GpuFault | EndCause::GpuStuck));
        let is_stalled = !ending.standstills.is_empty() && self.processes.iter().any(Figures::is_quiet);
        if !is_grave && !is_stalled && !ending.is_failure() {
            return Vec::new();
        }
        let mut lines = written(width, |page| ending::write(self.all.profile, &ending, None, page).map(drop));
        if is_grave && let Some((emphasis, _)) = lines.get_mut(1) {
            *emphasis = Emphasis::Alarm;
        }
        lines
    }

    /// One row for each process, if there are several. With too few `rows`, it scrolls to the chosen one.
    fn overview(&self, chosen: Option<usize>, rows: usize, width: usize) -> Vec<Line> {
        if self.processes.len() < 2 || rows == 0 {
            return Vec::new();
        }
        let first = chosen.map_or(0, |chosen| (chosen + 1).saturating_sub(rows));
        let table = table! {
            for figures in self.processes.iter().skip(first).take(rows);
            process "Process" => Cell::Text(figures.process.label().into()),
            step "Step" => Cell::text(figures.step_time()),
            trend "Trend" => Cell::text(figures.sparkline(8)),
            busy "GPU busy" => Cell::text(figures.busy()),
            now "Memory" => figures.memory_now().map_or(Cell::Null, Cell::Bytes),
            peak "Peak" => figures.memory.as_ref().map_or(Cell::Null, |memory| Cell::Bytes(memory.peak_bytes)),
            growth "Per step" => figures.growth_bytes().map_or(Cell::Null, |bytes| Cell::ByteShift(bytes.cast_signed())),
            state "State" => Cell::text(figures.state()),
        };
        let mut lines = table_lines(table, rows, width);
        if let Some((emphasis, _)) = chosen.and_then(|chosen| lines.get_mut(TABLE_HEAD + chosen - first)) {
            *emphasis = Emphasis::Chosen;
        }
        lines
    }
}

fn tables(figures: &Figures, rows: usize, width: usize) -> Vec<Vec<Line>> {
    if figures.is_quiet() || !figures.process.has_gpu_work() {
        return Vec::new();
    }
    let (shown, steps) = figures.selection.typical();
    let steps = steps.unwrap_or(1) as u64;
    let remark = |text: &str| vec![(Emphasis::Plain, String::new()), (Emphasis::Plain, text.to_owned())];
    let host = match () {
        () if shown.has_only_launches() => remark("Host time by line is unknown because only launches were recorded."),
        () if !stats::has_host_times(shown) => {
            remark("Host time by line is unknown because no CUDA calls were recorded.")
        }
        () => table_lines(host::on_screen(shown, steps), rows, width),
    };
    let [layers, kernels] = screen::layers_and_kernels(shown, steps, |table| table_lines(table, rows, width));
    vec![layers, kernels, host]
}

/// How many lines each table gets. They take turns, and one that cannot show a row gets none.
fn share_lines(tables: &[Vec<Line>], mut room: usize) -> Vec<usize> {
    let mut lengths = vec![0; tables.len()];
    for _ in 0..MAX_ROWS {
        for (table, length) in tables.iter().zip(&mut lengths) {
            let wanted = (table.len() - *length).min(if *length == 0 { TABLE_HEAD + 1 } else { 1 });
            if wanted <= room {
                (*length, room) = (*length + wanted, room - wanted);
            }
        }
    }
    lengths
}

fn table_lines(table: Table, rows: usize, width: usize) -> Vec<Line> {
    let mut lines = written(width, |page| page.table(table, Some(rows)).map(drop));
    lines.truncate(rows.saturating_add(TABLE_HEAD));
    if let Some((emphasis, _)) = lines.get_mut(1) {
        *emphasis = Emphasis::Heading;
    }
    lines
}

fn written(width: usize, write: impl FnOnce(&mut Page) -> io::Result<()>) -> Vec<Line> {
    let mut text = Vec::new();
    // Writing to memory cannot fail.
    let _ = write(&mut Page { out: &mut text, width });
    String::from_utf8_lossy(&text).lines().map(|line| (Emphasis::Plain, line.to_owned())).collect()
}
