//! Decodes the records of one frame, and skips those that are unknown or malformed.

use crate::columns::MAX_ROWS;
use crate::encoding::{self, Malformed};
use crate::{Note, NoteId, Record, SourceId};

/// A malformed record can claim a large allocation before it fails, so only this many are skipped in one frame.
const MAX_MALFORMED: usize = 16;

/// Calls, activities, ranges and traced launches. Nothing in a later frame depends on them.
const TIMELINE_KINDS: [u16; 4] = [32, 33, 34, 40];

/// One frame's records. They are decoded one by one, so that a small frame cannot claim much memory.
pub struct Frame {
    pub source: SourceId,
    pub(crate) contents: Vec<u8>,
}

impl Frame {
    /// The records of known kinds. A malformed one is skipped by its length, and a `damaged` note takes its place.
    pub fn records(&self) -> impl Iterator<Item = Record> + '_ {
        Decoder { rest: &self.contents, rows: 0, malformed: 0 }
    }

    /// Moves the calls, activities, ranges and traced launches into a frame of their own, without decoding them.
    pub fn take_timeline(&mut self) -> Self {
        let (mut timeline, mut others, mut rest) = (Vec::new(), Vec::new(), &self.contents[..]);
        loop {
            let before = rest;
            let Ok((kind, _)) = encoding::take(&mut rest) else { break };
            let list = if TIMELINE_KINDS.contains(&kind) { &mut timeline } else { &mut others };
            list.extend_from_slice(&before[..before.len() - rest.len()]);
        }
        others.extend_from_slice(rest);
        self.contents = others;
        Self { source: self.source, contents: timeline }
    }

    /// How many rows its batches claim to hold.
    pub fn rows(&self) -> usize {
        undecoded(&self.contents).map(|(kind, payload)| Record::count_rows(kind, payload)).sum()
    }
}

struct Decoder<'a> {
    rest: &'a [u8],
    rows: usize,
    malformed: usize,
}

impl Decoder<'_> {
    fn skip_rest(&mut self) -> Record {
        self.rest = &[];
        Record::Note(Note::new(
            NoteId::Damaged,
            "a frame has a malformed record, so the rest of that frame was skipped",
        ))
    }
}

impl Iterator for Decoder<'_> {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        while !self.rest.is_empty() {
            // Without a valid length, the next record cannot be found.
            let Ok((kind, payload)) = encoding::take(&mut self.rest) else { return Some(self.skip_rest()) };
            self.rows += Record::count_rows(kind, payload);
            if self.rows > MAX_ROWS {
                return Some(self.skip_rest());
            }
            match Record::decode(kind, payload) {
                Ok(Some(record)) => return Some(record),
                // The reader reports unknown kinds once for the whole trace.
                Ok(None) => {}
                Err(Malformed) if self.malformed == MAX_MALFORMED => return Some(self.skip_rest()),
                Err(Malformed) => {
                    self.malformed += 1;
                    let message = format!("a malformed record of kind {kind} was skipped");
                    return Some(Record::Note(Note::new(NoteId::Damaged, message)));
                }
            }
        }
        None
    }
}

/// The kind and payload of each record in a frame's contents, up to the first whose length is invalid.
pub(crate) fn undecoded(mut contents: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || encoding::take(&mut contents).ok())
}
