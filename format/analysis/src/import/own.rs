//! What kerntap's own exports say beside the other tool's format.

use std::io;

use kerntap_trace::{Note, Record, SourceId};

use super::Sink;

/// The health of the recording that was exported. Another tool's file leaves it empty.
#[derive(Default)]
pub struct Exported {
    pub notes: Vec<Note>,
    pub dropped: u64,
    pub has_estimates: bool,
}

impl Exported {
    /// Estimates are refused, as their error bars are not in the file and they would pass for measurements.
    pub fn check(&self) -> io::Result<()> {
        let why = "it is a kerntap export with estimated times, and their error bars are only in the original trace\n\
             try: the .ktap file that it was exported from";
        if self.has_estimates { Err(io::Error::other(why)) } else { Ok(()) }
    }

    /// `source` is any process of the file, before its end.
    pub fn send(self, source: SourceId, sink: &mut Sink) {
        // These are made again from the records.
        let notes = self.notes.into_iter().filter(|note| !["dropped", "bad-timestamps"].contains(&&note.id[..]));
        notes.map(Record::Note).chain([Record::Dropped(self.dropped)]).for_each(|record| (sink.record)(source, record));
    }
}
