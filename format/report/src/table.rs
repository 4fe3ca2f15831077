//! A view's result: named columns, and rows of typed cells that are made as they are read.

use std::borrow::Cow;

use kerntap_analysis::metrics::Form;
use kerntap_analysis::{KernelName, Selection};

pub type MakeTable = for<'a> fn(&'a Selection) -> Table<'a>;

pub enum Cell<'a> {
    /// Not known. Never the same as zero.
    Null,
    /// Not known, and on screen why.
    Unknown(&'static str),
    Bool(bool),
    /// An amount, shown with separators.
    Count(u64),
    /// A number that names something.
    Id(u64),
    Nanos(u64),
    /// A time of zero, because nothing of the kind ran. A column that has nothing else is left off the screen.
    NoTime,
    /// A difference of times, in nanoseconds.
    Shift(i64),
    /// A difference, in percent.
    Growth(f64),
    Bytes(u64),
    /// A difference of sizes, in bytes.
    ByteShift(i64),
    Percent(f64),
    /// How far an estimate may be out either way, in percent.
    Error(f64),
    Text(Cow<'a, str>),
    /// A count that need not be whole.
    Mean(f64),
    /// Something a second.
    Rate(f64),
    Metric(f64, Form),
    /// A text that is never cut to fit the screen.
    Whole(&'a str),
    /// A text, and what stands for it on screen.
    Shown(&'a str, Cow<'a, str>),
    /// A path, of which the screen shows the end.
    File(&'a str),
    /// Short on screen, and full elsewhere.
    Kernel(&'a KernelName),
    List(Vec<Cell<'a>>),
}

impl<'a> Cell<'a> {
    pub fn nanos(time: Option<u64>) -> Self {
        time.map_or(Self::Null, Self::Nanos)
    }

    pub fn id(id: Option<impl Into<u64>>) -> Self {
        id.map_or(Self::Null, |id| Self::Id(id.into()))
    }

    pub fn index(index: Option<usize>) -> Self {
        Self::id(index.map(|index| index as u64))
    }

    pub fn text(text: Option<impl Into<Cow<'a, str>>>) -> Self {
        text.map_or(Self::Null, |text| Self::Text(text.into()))
    }

    pub fn error(percent: Option<f64>) -> Self {
        percent.map_or(Self::Null, Self::Error)
    }

    /// As a row of a tree.
    pub fn indented(self, depth: usize) -> Self {
        match self {
            Self::Shown(text, shown) => Self::Shown(text, ("  ".repeat(depth) + &shown).into()),
            other => other,
        }
    }

    pub fn share(part: Option<u64>, whole: Option<u64>) -> Self {
        let percent = |(part, whole): (u64, u64)| Self::Percent(100.0 * part as f64 / whole as f64);
        part.zip(whole.filter(|whole| *whole > 0)).map_or(Self::Null, percent)
    }
}

pub struct Column<'a> {
    /// In CSV and JSON. Scripts rely on it.
    pub key: &'static str,
    /// On screen. Empty for a column that is not shown there.
    pub title: &'a str,
}

pub struct Table<'a> {
    pub columns: &'a [Column<'a>],
    pub rows: Box<dyn Iterator<Item = Vec<Cell<'a>>> + 'a>,
}

/// `table!(for item in items; key "Title" => cell, ...)`
macro_rules! table {
    (for $item:pat in $items:expr; $($key:ident $title:literal => $cell:expr,)+) => {
        $crate::table::Table {
            columns: &[$($crate::table::Column { key: stringify!($key), title: $title }),+],
            rows: Box::new(IntoIterator::into_iter($items).map(move |$item| vec![$($cell),+])),
        }
    };
}

pub(crate) use table;
