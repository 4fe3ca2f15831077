//! NVTX ranges, marks and the names of threads.

use std::io;

use kerntap_trace::{RangeEvent, RangeKind, Record, TextId, ThreadId, ThreadName};

use super::Import;

/// `CUPTI_ACTIVITY_OBJECT_THREAD`.
const THREAD: u64 = 2;
/// The bits of `CUpti_ActivityFlag` for a marker. Pushed ranges have ids, as started ones do.
const KINDS: [(u64, RangeKind); 3] = [(1, RangeKind::Mark), (2, RangeKind::Start), (4, RangeKind::End)];

impl Import<'_, '_> {
    pub(super) fn markers(&mut self) -> io::Result<()> {
        self.each("NAME", "objectKind name objectId", |import, row| {
            let [kind, name] = row.numbers(0);
            if let Some((_, thread)) = pid_and_thread(row.bytes(2))
                && kind == THREAD
            {
                import.send(Record::ThreadName(ThreadName { thread, name: TextId(name as u32), from_nvtx: true }));
            }
        })?;
        let mut events = Vec::new();
        self.each("MARKER", "flags timestamp id name domain objectId", |import, row| {
            let [flags, time, key, text, domain] = row.numbers(0);
            let (pid, thread) = pid_and_thread(row.bytes(5)).unwrap_or((import.pid, ThreadId(0)));
            import.pid = pid;
            let (time, text, domain) = (import.time(time), TextId(text as u32), TextId(domain as u32));
            let kind = KINDS.iter().find(|(bit, _)| flags & bit != 0);
            events.extend(kind.map(|&(_, kind)| RangeEvent { kind, thread, time, domain, text, key }));
        })?;
        // Each thread has its own buffer, so a range that ends on another thread may be listed end first.
        events.sort_by_key(|event| (event.time, event.kind == RangeKind::End));
        self.send(Record::Ranges(events));
        Ok(())
    }
}

fn pid_and_thread(object: &[u8]) -> Option<(u32, ThreadId)> {
    let [pid, thread, ..] = object.as_chunks().0 else { return None };
    Some((u32::from_le_bytes(*pid), ThreadId(u32::from_le_bytes(*thread))))
}
