//! A table, as right-aligned text or as CSV.

use std::borrow::Cow;
use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::numbers::{Quantity, TimeUnit};
use super::options::Options;
use crate::escape::{formula_guard, inert};

pub enum Cell<'a> {
    /// It does not apply, or is not known.
    None,
    Text(Cow<'a, str>),
    /// Not quoted in CSV.
    Bare(String),
    Percent(f64),
    /// Of the column's quantity.
    Amount(u64),
}

impl<'a> Cell<'a> {
    pub fn text(text: Option<impl Into<Cow<'a, str>>>) -> Self {
        text.map_or(Self::None, |text| Self::Text(text.into()))
    }

    pub fn bare(number: Option<impl ToString>) -> Self {
        number.map_or(Self::None, |number| Self::Bare(number.to_string()))
    }

    pub fn amount(value: Option<impl Into<u64>>) -> Self {
        value.map_or(Self::None, |value| Self::Amount(value.into()))
    }
}

#[derive(Clone, Copy)]
pub enum Unit {
    None,
    Percent,
    /// With the largest value, which chooses the unit.
    Of(Quantity, u64),
}

pub struct Column<'a> {
    pub title: &'a str,
    /// What is wider pushes the rest of its row along.
    pub width: usize,
    pub unit: Unit,
}

impl<'a> Column<'a> {
    pub fn plain(title: &'a str, width: usize) -> Self {
        Self { title, width, unit: Unit::None }
    }

    pub fn of(title: &'a str, width: usize, quantity: Quantity, values: impl Iterator<Item = u64>) -> Self {
        Self { title, width, unit: Unit::Of(quantity, values.max().unwrap_or(0)) }
    }
}

pub struct Grid<'a> {
    pub columns: Vec<Column<'a>>,
    pub csv: bool,
    pub unit: TimeUnit,
}

impl<'a> Grid<'a> {
    pub fn new(columns: Vec<Column<'a>>, options: Options) -> Self {
        Self { columns, csv: options.csv, unit: options.unit }
    }

    fn has_units_row(&self) -> bool {
        self.csv || self.unit != TimeUnit::Auto
    }

    fn power(&self, quantity: Quantity, largest: u64) -> usize {
        match self.unit {
            TimeUnit::Fixed(power) if quantity == Quantity::Time => power,
            _ => quantity.power(largest),
        }
    }

    pub fn titles(&self, out: &mut dyn Write) -> io::Result<()> {
        self.row(self.columns.iter().map(|column| Cell::Text(column.title.into())), out)
    }

    /// The titles, and the units if the values do not carry them.
    pub fn head(&self, out: &mut dyn Write) -> io::Result<()> {
        self.titles(out)?;
        let unit = |column: &Column| match column.unit {
            Unit::None => "",
            Unit::Percent => "%",
            Unit::Of(quantity, largest) => quantity.unit(self.power(quantity, largest)),
        };
        if !self.has_units_row() {
            return Ok(());
        }
        writeln!(out, "{}", self.line(self.columns.iter().map(|column| Cell::Bare(unit(column).into()))).trim_end())
    }

    pub fn row<'c>(&self, cells: impl IntoIterator<Item = Cell<'c>>, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}", self.line(cells))
    }

    fn line<'c>(&self, cells: impl IntoIterator<Item = Cell<'c>>) -> String {
        let mut line = String::new();
        for (index, (column, cell)) in self.columns.iter().zip(cells).enumerate() {
            let text = self.show(column, cell);
            if index > 0 {
                line += if self.csv { "," } else { "  " };
            }
            if !self.csv {
                line.extend(std::iter::repeat_n(' ', column.width.saturating_sub(text.width())));
            }
            line += &text;
        }
        line
    }

    fn show(&self, column: &Column, cell: Cell) -> String {
        match (cell, column.unit) {
            (Cell::None, _) => if self.csv { "" } else { "-" }.to_owned(),
            (Cell::Text(text), _) if self.csv => quoted(&text),
            (Cell::Text(text), _) => inert(&text),
            (Cell::Bare(text), _) => text,
            (Cell::Percent(share), _) if self.csv => format!("{share:.6}"),
            (Cell::Percent(share), _) => format!("{share:.2}{}", if self.has_units_row() { "" } else { "%" }),
            (Cell::Amount(value), Unit::Of(quantity, largest)) if self.has_units_row() => {
                let room = (!self.csv).then_some((column.width, column.width));
                quantity.digits(value, self.power(quantity, largest), room)
            }
            (Cell::Amount(value), Unit::Of(quantity, _)) => with_unit(quantity, value, Some(column.width)),
            (Cell::Amount(value), _) => value.to_string(),
        }
    }
}

/// In its own unit. With no width, as in CSV.
pub fn with_unit(quantity: Quantity, value: u64, width: Option<usize>) -> String {
    let power = quantity.power(value);
    let unit = quantity.unit(power);
    quantity.digits(value, power, width.map(|width| (width - unit.len(), width))) + unit
}

fn quoted(text: &str) -> String {
    format!("\"{}{}\"", formula_guard(text), inert(text).replace('"', "\"\""))
}

/// For the few columns whose text nvprof cuts.
pub fn cut(text: String, width: usize, csv: bool) -> String {
    if csv { text } else { text.chars().take(width).collect() }
}
