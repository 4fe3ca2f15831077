//! Makes a trace with sound frames out of a [script](crate::script) of records, which need not be sound.
//!
//! A line is a kind and then its fields, or one row's columns, as docs/trace-format.md has them. A list starts with its
//! length, an option with 0 or 1, and an enum with its variant. `+5` and `-5` are differences. `source N` starts a frame.

use std::sync::LazyLock;

use foldhash::HashMap;

use crate::frames::{file_header, frame};
use crate::script::{Token, lines, tokens};

/// Read here so that a script can name every kind, the newest too.
const KINDS: &str = include_str!("../../../format/trace/src/kinds.rs");
const END: u64 = 11;
/// The Parquet export writes several files for each, which would take most of the time.
const MAX_SOURCES: u64 = 16;

#[derive(Default)]
struct Trace {
    file: Vec<u8>,
    source: u64,
    sequences: HashMap<u64, u32>,
    records: Vec<u8>,
    /// Each kind's rows. As in a real frame, they follow the single records, but for the end.
    batches: Vec<(u64, Vec<Vec<u64>>)>,
}

pub fn build(script: &[u8]) -> Vec<u8> {
    build_with(script, |byte| byte)
}

/// `translate` is applied to each byte of each text.
pub fn build_with(script: &[u8], translate: fn(u8) -> u8) -> Vec<u8> {
    let mut trace = Trace { file: file_header(), ..Trace::default() };
    for line in lines(script) {
        match &tokens(&line)[..] {
            [Token::Word("source"), source] => {
                trace.end_frame();
                trace.source = number(source) % MAX_SOURCES;
            }
            [Token::Word(name), fields @ ..] => {
                kind(name).into_iter().for_each(|kind| trace.add(kind, fields, translate))
            }
            _ => {}
        }
    }
    trace.end_frame();
    trace.file
}

/// The kind's number, and whether it is a batch. A batch goes by the name of one row, such as `Call` or `Range`.
fn kind(name: &str) -> Option<(u64, bool)> {
    static KNOWN: LazyLock<HashMap<&str, (u64, bool)>> = LazyLock::new(|| {
        let (singles, batches) = KINDS.rsplit_once("batched {").unwrap();
        let declared = |text: &'static str, is_batch: bool| {
            text.lines().filter_map(move |line| {
                let (number, declaration) = line.trim().split_once(" => ")?;
                let (variant, payload) = declaration.split_once('(')?;
                let name = if is_batch { payload.trim_end_matches("),").trim_end_matches("Event") } else { variant };
                Some((name, (number.parse().ok()?, is_batch)))
            })
        };
        declared(singles, false).chain(declared(batches, true)).collect()
    });
    KNOWN.get(name).copied()
}

fn number(token: &Token) -> u64 {
    match token {
        Token::Word(word) if word.starts_with(['+', '-']) => {
            word.parse::<i128>().map_or(0, |difference| (difference as i64) << 1 ^ (difference as i64) >> 63) as u64
        }
        Token::Word(word) => word.parse().unwrap_or(0),
        Token::Text(_) => 0,
    }
}

fn put(value: impl bincode::Encode, out: &mut Vec<u8>) {
    bincode::encode_into_std_write(value, out, bincode::config::standard()).unwrap();
}

impl Trace {
    fn add(&mut self, (kind, is_batch): (u64, bool), fields: &[Token], translate: fn(u8) -> u8) {
        if is_batch {
            let row = fields.iter().map(number).collect();
            return match self.batches.iter_mut().find(|(known, _)| *known == kind) {
                Some((_, rows)) => rows.push(row),
                None => self.batches.push((kind, vec![row])),
            };
        }
        if kind == END {
            self.end_batches();
        }
        let mut payload = Vec::new();
        for field in fields {
            match field {
                Token::Text(text) => put(Vec::from_iter(text.iter().copied().map(translate)), &mut payload),
                word => put(number(word), &mut payload),
            }
        }
        put((kind, payload), &mut self.records);
    }

    fn end_batches(&mut self) {
        for (kind, rows) in self.batches.drain(..) {
            let plane = |column, byte: usize| {
                rows.iter()
                    .map(move |row: &Vec<u64>| row.get::<usize>(column).map_or(0, |value| value.to_le_bytes()[byte]))
            };
            let column = |column| Vec::from_iter((0..8).flat_map(|byte| plane(column, byte)));
            let mut payload = Vec::new();
            put((rows.len(), Vec::from_iter((0..8).map(column))), &mut payload);
            put((kind, payload), &mut self.records);
        }
    }

    fn end_frame(&mut self) {
        self.end_batches();
        if !self.records.is_empty() {
            let sequence = self.sequences.entry(self.source).or_default();
            self.file.extend(frame(self.source, *sequence, &std::mem::take(&mut self.records)));
            *sequence += 1;
        }
    }
}
