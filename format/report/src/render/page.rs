//! Lays out paragraphs and tables within a terminal's width.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::units;
use super::width::{align_left, align_right, cut};
use crate::escape::inert;
use crate::table::{Cell, Column, Table};

/// Column widths come from this many rows, so that a long table can be streamed.
const MEASURED_ROWS: usize = 2000;
const MAX_CELL_WIDTH: usize = 120;
/// A text is not cut below this to make a table fit.
const MIN_CELL_WIDTH: usize = 16;
const GUTTER: &str = "  ";

pub struct Page<'a> {
    pub out: &'a mut dyn Write,
    pub width: usize,
}

struct Placed {
    index: usize,
    width: usize,
    is_text: bool,
    may_be_cut: bool,
}

impl Page<'_> {
    /// Breaks the line between words. What follows a break is indented by `hang`.
    pub fn line(&mut self, text: &str, hang: usize) -> io::Result<()> {
        let mut used = 0;
        for (index, word) in text.split(' ').enumerate() {
            let length = word.width();
            if used > hang && used + 1 + length > self.width && length > 0 {
                write!(self.out, "\n{:hang$}{word}", "")?;
                used = hang + length;
            } else {
                write!(self.out, "{}{word}", if index > 0 { " " } else { "" })?;
                used += length + usize::from(index > 0);
            }
        }
        writeln!(self.out)
    }

    /// After a blank line.
    pub fn paragraph(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out)?;
        self.line(text, 2)
    }

    /// Writes a blank line and the table, without the columns in which nothing is known. False if it has no rows.
    pub fn table(&mut self, table: Table, top: Option<usize>) -> io::Result<bool> {
        let Table { columns, mut rows } = table;
        let top = top.unwrap_or(usize::MAX);
        let first: Vec<_> = rows.by_ref().take(top.min(MEASURED_ROWS)).collect();
        if first.is_empty() {
            return Ok(false);
        }
        let (layout, is_cut) = self.lay_out(columns, &first);
        let line = |text: &dyn Fn(usize) -> String| {
            let padded = layout.iter().map(|&Placed { index, width, is_text, .. }| match is_text {
                true => align_left(&cut_cell(&text(index), if is_cut { width } else { MAX_CELL_WIDTH }), width),
                false => align_right(&text(index), width),
            });
            padded.collect::<Vec<_>>().join(GUTTER).trim_end().to_owned()
        };
        writeln!(self.out, "\n{}", line(&|index| columns[index].title.to_owned()))?;
        for row in first.into_iter().chain(rows.by_ref()).take(top) {
            writeln!(self.out, "{}", line(&|index| show(&row[index], &columns[index])))?;
        }
        match rows.size_hint() {
            (more @ 1.., _) => writeln!(self.out, "… and {} more", units::count(more as u64))?,
            _ if rows.next().is_some() => writeln!(self.out, "… and more")?,
            _ => {}
        }
        Ok(true)
    }

    /// Also says whether texts had to be narrowed.
    fn lay_out(&self, columns: &[Column], rows: &[Vec<Cell>]) -> (Vec<Placed>, bool) {
        let place = |(index, column): (usize, &Column)| {
            let cells = || rows.iter().map(|row| &row[index]);
            let is_blank = rows.len() < MEASURED_ROWS && cells().all(|cell| matches!(cell, Cell::Null | Cell::NoTime));
            let width = cells().map(|cell| show(cell, column).width()).fold(column.title.width(), usize::max);
            let may_be_cut = cells().any(|cell| {
                matches!(cell, Cell::Text(_) | Cell::Shown(..) | Cell::File(_) | Cell::Kernel(_) | Cell::List(_))
            });
            (!column.title.is_empty() && !is_blank).then_some(Placed {
                index,
                width: width.min(MAX_CELL_WIDTH),
                is_text: may_be_cut || cells().any(|cell| matches!(cell, Cell::Whole(_))),
                may_be_cut,
            })
        };
        let mut layout: Vec<_> = columns.iter().enumerate().filter_map(place).collect();
        let needed: usize = layout.iter().map(|column| column.width + GUTTER.len()).sum();
        let excess = needed.saturating_sub(GUTTER.len()).saturating_sub(self.width);
        for _ in 0..excess {
            let texts = layout.iter_mut().filter(|column| column.may_be_cut && column.width > MIN_CELL_WIDTH);
            if let Some(widest) = texts.max_by_key(|column| column.width) {
                widest.width -= 1;
            }
        }
        (layout, excess > 0)
    }
}

pub fn show(cell: &Cell, column: &Column) -> String {
    match cell {
        Cell::Null | Cell::NoTime => "-".to_owned(),
        Cell::Unknown(why) => (*why).to_owned(),
        Cell::Metric(value, form) => units::metric(*value, *form),
        Cell::Whole(text) => inert(text),
        Cell::Bool(value) => if *value { "yes" } else { "no" }.to_owned(),
        Cell::Count(count) => units::count(*count),
        Cell::Id(id) => id.to_string(),
        Cell::Nanos(time) if column.key == "start_ns" => units::instant(*time),
        Cell::Nanos(time) => units::time(*time),
        Cell::Shift(time) => units::shift(*time),
        Cell::ByteShift(bytes) => units::byte_shift(*bytes),
        Cell::Growth(percent) => units::growth(*percent),
        Cell::Bytes(bytes) => units::bytes(*bytes),
        Cell::Percent(percent) => units::percent(*percent),
        Cell::Error(percent) => units::error(*percent),
        Cell::Text(text) => inert(text),
        Cell::Mean(mean) if mean.fract() == 0.0 || *mean >= 100.0 => units::count(mean.round() as u64),
        Cell::Mean(mean) => format!("{mean:.2}"),
        Cell::Rate(rate) => units::scaled(*rate, &["", "k", "M", "G", "T", "P"]),
        Cell::Shown(_, shown) => inert(shown),
        Cell::File(path) => inert(path.rmatch_indices('/').nth(1).map_or(path, |(slash, _)| &path[slash + 1..])),
        Cell::Kernel(name) => inert(&name.short),
        Cell::List(cells) => format!("[{}]", cells.iter().map(|cell| show(cell, column)).collect::<Vec<_>>().join(",")),
    }
}

/// Keeps the label in brackets that tells a kernel from others with the same short name.
fn cut_cell(text: &str, width: usize) -> String {
    let (name, label) = text.split_at(text.rfind(" [").filter(|_| text.ends_with(']')).unwrap_or(text.len()));
    match width.checked_sub(label.width()) {
        Some(room @ 4..) => cut(name, room) + label,
        _ => cut(text, width),
    }
}
