//! JSON, streamed, with one row on each line.

use std::io::{self, Write};

use serde::{Serialize, Serializer};

use crate::table::{Cell, Column, Table};

/// Rises only if a key changes its meaning. New keys may appear at any time.
const SCHEMA: u32 = 1;

/// Begins the object. Members follow, and then a closing brace.
pub fn open(view: &str, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "{{\"schema\": {SCHEMA}, \"view\": \"{view}\"")
}

pub fn member(key: &str, value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    write!(out, ",\n \"{key}\": ")?;
    encode(value, out)
}

pub fn rows(key: &str, table: Table, top: Option<usize>, out: &mut dyn Write) -> io::Result<()> {
    write!(out, ",\n \"{key}\": [")?;
    for (index, cells) in table.rows.take(top.unwrap_or(usize::MAX)).enumerate() {
        out.write_all(if index == 0 { b"\n  " } else { b",\n  " })?;
        encode(&Row(table.columns, &cells), out)?;
    }
    write!(out, "]")
}

pub fn encode(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    let mut line = Vec::with_capacity(512);
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut line, Inert))?;
    out.write_all(&line)
}

/// Also escapes what JSON allows but a terminal or a `<script>` element would act on.
struct Inert;

impl serde_json::ser::Formatter for Inert {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        if text.bytes().all(|byte| byte < 0x7f) && !text.contains("</") {
            return out.write_all(text.as_bytes());
        }
        let mut before = ' ';
        text.chars().try_for_each(|c| match (std::mem::replace(&mut before, c), c) {
            ('<', '/') => write!(out, "\\/"),
            (_, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}') => write!(out, "\\u{:04x}", u32::from(c)),
            _ => write!(out, "{c}"),
        })
    }
}

struct Row<'a>(&'a [Column<'a>], &'a [Cell<'a>]);

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|column| column.key).zip(self.1))
    }
}

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null | Self::Unknown(_) => serializer.serialize_none(),
            Self::NoTime => serializer.serialize_u64(0),
            Self::Bool(value) => serializer.serialize_bool(*value),
            Self::Count(n) | Self::Id(n) | Self::Nanos(n) | Self::Bytes(n) => serializer.serialize_u64(*n),
            Self::Shift(n) | Self::ByteShift(n) => serializer.serialize_i64(*n),
            Self::Percent(percent) | Self::Error(percent) | Self::Growth(percent) => {
                serializer.serialize_f64((percent * 100.0).round() / 100.0)
            }
            Self::Text(text) => serializer.serialize_str(text),
            Self::Mean(value) | Self::Metric(value, _) => serializer.serialize_f64(*value),
            Self::Rate(rate) => serializer.serialize_f64(rate.round()),
            Self::Shown(text, _) | Self::File(text) | Self::Whole(text) => serializer.serialize_str(text),
            Self::Kernel(name) => serializer.serialize_str(&name.full),
            Self::List(cells) => serializer.collect_seq(cells),
        }
    }
}
