//! Unpacks a trace's frames on a second thread, while the first gathers their records.

use std::ops::ControlFlow;
use std::panic::resume_unwind;
use std::sync::mpsc::sync_channel;
use std::thread;

use kerntap_trace::{ReadError, Reader, Record, SourceId};

/// These bound the memory of what is decoded and not yet gathered. A batch never has more than one frame's records.
const BATCH_RECORDS: usize = 256;
const WAITING_BATCHES: usize = 4;

pub struct Batch {
    pub source: SourceId,
    pub records: Vec<Record>,
    /// As [`Reader::progress`].
    pub progress: (u64, u64),
}

/// Passes on all of the reader's records, in order.
pub fn each_batch(reader: &mut Reader, mut gather: impl FnMut(Batch)) -> Result<(), ReadError> {
    let on_thread = thread::scope(|scope| {
        let ((sender, batches), reader) = (sync_channel(WAITING_BATCHES), &mut *reader);
        let send = move |batch| sender.send(batch).map_or(ControlFlow::Break(()), ControlFlow::Continue);
        let decoder = thread::Builder::new().spawn_scoped(scope, move || decode(reader, send)).ok()?;
        batches.into_iter().for_each(&mut gather);
        Some(decoder.join().unwrap_or_else(|panic| resume_unwind(panic)))
    });
    // A process at its limit of threads can still read a trace.
    on_thread.unwrap_or_else(|| {
        decode(reader, |batch| {
            gather(batch);
            ControlFlow::Continue(())
        })
    })
}

fn decode(reader: &mut Reader, mut send: impl FnMut(Batch) -> ControlFlow<()>) -> Result<(), ReadError> {
    while let Some(frame) = reader.next_frame()? {
        let mut rest = frame.records().peekable();
        while rest.peek().is_some() {
            let records = rest.by_ref().take(BATCH_RECORDS).collect();
            if send(Batch { source: frame.source, records, progress: reader.progress() }).is_break() {
                return Ok(());
            }
        }
    }
    Ok(())
}
