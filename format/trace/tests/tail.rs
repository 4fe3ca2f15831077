//! A part can be followed while it is written.

use kerntap_trace::{Nanos, Progress, ProgressReason, ProgressTail, Record, SourceId, Writer};

#[test]
fn each_record_is_read_once_wherever_the_writing_pauses() {
    let reasons = [ProgressReason::Stalled, ProgressReason::Stuck, ProgressReason::Resumed];
    let mut writer = Writer::new(Vec::new(), SourceId(1)).unwrap();
    for reason in reasons {
        let (streams, waits, stacks) = Default::default();
        writer.record(&Record::Progress(Progress { time: Nanos(1), reason, streams, waits, stacks })).unwrap();
        writer.flush().unwrap();
    }
    let (bytes, part) = (writer.into_sink(), tempfile::NamedTempFile::new().unwrap());
    let (mut tail, mut read) = (ProgressTail::new(part.path().to_owned()), Vec::new());
    for length in 0..=bytes.len() {
        std::fs::write(&part, &bytes[..length]).unwrap();
        read.extend(tail.read());
    }
    assert_eq!(read, reasons);
}
