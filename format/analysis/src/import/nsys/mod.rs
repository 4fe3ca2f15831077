//! What `nsys export --type sqlite` writes. A file holds all the processes of one host.

mod devices;
mod markers;
mod work;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use foldhash::{HashMap, HashSet};
use kerntap_trace::{
    Call, Correlation, Job, Nanos, Note, NoteId, Origin, Place, Process, Record, SourceId, Text, TextId, ThreadId,
    ThreadName, Window, WorkId, api_name, variables,
};

use super::own::Exported;
use super::sqlite::{Database, Row};
use super::texts::{self, Texts};
use super::{ImportExtras, Sink, launches_kernel};

const CALLS: &str = "CUPTI_ACTIVITY_KIND_RUNTIME";
const NOTES: &str = "_kerntap_notes";
/// The file's times count from the start of the session and may be negative. This is that start on our clock.
const SESSION_START: u64 = 1 << 60;
/// The columns that point into StringIds. The rest of that table is symbols and logs, and may be far larger.
const STRING_COLUMNS: [(&str, &str); 5] = [
    (work::KERNELS, "mangledName demangledName shortName"),
    (CALLS, "nameId"),
    (markers::NVTX, "textId"),
    ("ThreadNames", "nameId"),
    (NOTES, "id message"),
];

/// A process that used CUDA.
struct Member {
    source: SourceId,
    /// The earliest and the latest time so far.
    extent: Option<(u64, u64)>,
    texts: HashSet<TextId>,
    works: HashMap<(Job, Place), WorkId>,
}

struct Import<'a, 'b> {
    database: &'a Database,
    sink: &'a mut Sink<'b>,
    texts: Texts,
    strings: HashMap<u64, TextId>,
    /// By pid.
    members: BTreeMap<u32, Member>,
}

/// A global id has a pid and a tid in its lowest 48 bits.
fn pid_and_thread(global: u64) -> (u32, ThreadId) {
    ((global >> 24) as u32 & 0xff_ffff, ThreadId(global as u32 & 0xff_ffff))
}

pub fn read(path: &Path, sink: &mut Sink) -> io::Result<bool> {
    let database = &Database::salvage(path)?;
    let is_export =
        ["META_DATA_EXPORT", "EXPORT_META_DATA", work::KERNELS, CALLS].iter().any(|name| database.has(name));
    if !database.has("StringIds") || !is_export {
        return Ok(false);
    }
    let mut import =
        Import { database, sink, texts: Texts::default(), strings: HashMap::default(), members: BTreeMap::new() };
    import.strings()?;
    let exported = import.exported()?;
    exported.check()?;
    let launches = import.calls()?;
    import.work()?;
    let Some(first) = import.members.values().next().map(|member| member.source) else {
        return Err(io::Error::other(match database.damage() {
            Some(why) => format!("it {why}, before the first kernel or CUDA call\ntry: running nsys export again"),
            None => "it is an nsys export with no kernels or CUDA calls\ntry: nsys profile --trace cuda,nvtx".into(),
        }));
    };
    exported.send(first, import.sink);
    import.markers()?;
    import.thread_names()?;
    import.devices()?;
    import.identities()?;
    if import.texts.is_past_limit() {
        let limit = texts::MAX_BYTES >> 20;
        let message = format!(
            "it has over {limit} MiB of distinct names, which exceeds kerntap's limit\ntry: a shorter recording"
        );
        return Err(io::Error::other(message));
    }
    if let Some(why) = database.damage() {
        import.sink.note(
            NoteId::Damaged,
            format!("{path:?} {why}: the report shows what could be read, and any table may be missing rows"),
        );
    } else if launches > 0 && !import.members.values().flat_map(|member| member.works.values()).any(|id| id.is_kernel())
    {
        import.sink.note_missing_kernels(path, launches);
    } else if import.members.values().all(|member| member.works.is_empty()) {
        import
            .sink
            .note(NoteId::NoGpuWork, format!("{path:?} contains no GPU work\ntry: nsys profile --trace cuda,nvtx"));
    }
    Ok(true)
}

impl Import<'_, '_> {
    fn member(&mut self, pid: u32) -> &mut Member {
        let (texts, works) = Default::default();
        self.members.entry(pid).or_insert_with(|| Member { source: SourceId::fresh(), extent: None, texts, works })
    }

    fn send(&mut self, pid: u32, record: Record) {
        let source = self.member(pid).source;
        (self.sink.record)(source, record);
    }

    fn each(&mut self, table: &str, columns: &str, mut visit: impl FnMut(&mut Self, Row)) -> io::Result<()> {
        self.database.each(table, columns, |row| visit(self, row))
    }

    /// Zero, which is unknown, for null.
    fn time(&mut self, pid: u32, time: Option<u64>) -> Nanos {
        let Some(time) = time.filter(|time| time.cast_signed().unsigned_abs() < SESSION_START) else { return Nanos(0) };
        let (time, extent) = (SESSION_START.wrapping_add(time), &mut self.member(pid).extent);
        *extent = Some(extent.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
        Nanos(time)
    }

    /// Past the limit nothing more is kept, as the file will be refused.
    fn intern(&mut self, text: &[u8]) -> Option<TextId> {
        (!self.texts.is_past_limit()).then(|| self.texts.id(text))
    }

    fn string(&self, id: Option<u64>) -> Option<TextId> {
        self.strings.get(&id?).copied()
    }

    /// Defines the text in this process, the first time.
    fn text(&mut self, pid: u32, text: Option<TextId>) -> TextId {
        let Some(id) = text else { return TextId::NONE };
        if self.member(pid).texts.insert(id) {
            self.send(pid, Record::Text(Text { id, bytes: self.texts.get(id).to_vec() }));
        }
        id
    }

    fn strings(&mut self) -> io::Result<()> {
        let mut used = HashSet::default();
        for (table, columns) in STRING_COLUMNS {
            self.each(table, columns, |_, row| used.extend((0..3).filter_map(|column| row.number(column))))?;
        }
        self.each("StringIds", "id value$", |import, row| {
            let id = row.number(0).filter(|id| used.contains(id) && row.has(1));
            let text = id.and_then(|_| import.intern(row.bytes(1)));
            import.strings.extend(id.zip(text));
        })
    }

    fn exported(&mut self) -> io::Result<Exported> {
        let mut exported = Exported::default();
        if !self.database.has(NOTES) {
            return Ok(exported);
        }
        self.each(NOTES, "id message", |import, row| {
            let text = |at| import.string(row.number(at)).map(|id| String::from_utf8_lossy(import.texts.get(id)));
            exported.notes.extend(text(0).zip(text(1)).map(|(id, message)| Note::new(&id, message)));
        })?;
        self.each("_kerntap_processes", "dropped", |_, row| [exported.dropped] = row.numbers(0))?;
        self.each(work::KERNELS, "estimated", |_, row| exported.has_estimates |= row.number(0) == Some(1))?;
        Ok(exported)
    }

    /// Returns how many of them launch a kernel.
    fn calls(&mut self) -> io::Result<u64> {
        let (mut names, mut launches) = (HashMap::default(), 0);
        self.each(CALLS, "start end globalTid correlationId nameId", |import, row| {
            let [global, correlation] = row.numbers(2);
            let ((pid, thread), correlation) = (pid_and_thread(global), Correlation(correlation as u32));
            let (name, is_launch) = *names.entry(row.number(4)).or_insert_with(|| {
                let Some(symbol) = import.string(row.number(4)) else { return (None, false) };
                let symbol = String::from_utf8_lossy(import.texts.get(symbol)).into_owned();
                (import.intern(api_name(&symbol).as_bytes()), launches_kernel(symbol.as_bytes()))
            });
            launches += u64::from(is_launch);
            let (name, [start, end]) = (import.text(pid, name), [0, 1].map(|at| import.time(pid, row.number(at))));
            let call = Call { name, thread, correlation, start, end, origin: Origin::default() };
            import.send(pid, Record::Calls(vec![call]));
        })?;
        Ok(launches)
    }

    fn thread_names(&mut self) -> io::Result<()> {
        self.each("ThreadNames", "globalTid nameId", |import, row| {
            let (pid, thread) = pid_and_thread(row.number(0).unwrap_or(0));
            if let Some(name) = import.string(row.number(1))
                && import.members.contains_key(&pid)
            {
                let name = import.text(pid, Some(name));
                import.send(pid, Record::ThreadName(ThreadName { thread, name, from_nvtx: false }));
            }
        })
    }

    fn identities(&mut self) -> io::Result<()> {
        let (mut host, mut environment, mut session_unix, mut commands) = (vec![], vec![], 0, HashMap::default());
        self.each("TARGET_INFO_SYSTEM_ENV", "name$ value$", |_, row| match row.bytes(0) {
            b"Hostname" => host = row.name(1).to_vec(),
            b"DeviceEnvironment" => environment = row.bytes(1).split(|byte| *byte == b';').filter_map(rank).collect(),
            _ => {}
        })?;
        self.each("TARGET_INFO_SESSION_START_TIME", "utcEpochNs", |_, row| [session_unix] = row.numbers(0))?;
        self.each("PROCESSES", "globalPid name$", |_, row| {
            commands.insert(pid_and_thread(row.number(0).unwrap_or(0)).0, vec![row.bytes(1).to_vec()]);
        })?;
        // The environment is that of nsys itself. It has a rank where the launcher started one nsys for each.
        let has_one_rank = self.members.values().filter(|member| !member.works.is_empty()).count() == 1;
        let clock = SourceId::fresh().0.to_le_bytes();
        for (&pid, Member { source, extent, works, .. }) in &self.members {
            let (first, last) = extent.unwrap_or((SESSION_START, SESSION_START));
            let process = Process {
                host: host.clone(),
                boot_id: clock.into(),
                pid,
                command: commands.remove(&pid).unwrap_or_default(),
                environment: if has_one_rank && !works.is_empty() { environment.clone() } else { Vec::new() },
                start: Nanos(first),
                start_unix: session_unix.saturating_add_signed(first.wrapping_sub(SESSION_START).cast_signed()),
                ..Process::default()
            };
            for record in
                [Record::Process(process), Record::Window(Window::Opened(Nanos(first))), Record::End(Nanos(last))]
            {
                (self.sink.record)(*source, record);
            }
            self.sink.extras.insert(*source, ImportExtras { is_resolved: true, ..ImportExtras::default() });
        }
        Ok(())
    }
}

/// From `NAME=VALUE`, if it is a variable that holds a rank.
fn rank(assignment: &[u8]) -> Option<(String, Vec<u8>)> {
    let (name, value) = str::from_utf8(assignment).ok()?.split_once('=')?;
    variables::RANK.contains(&name).then(|| (name.to_owned(), value.into()))
}
