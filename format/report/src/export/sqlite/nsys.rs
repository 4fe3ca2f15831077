//! The rows of Nsight Systems' tables.

use foldhash::HashMap;
use kerntap_analysis::events::{Annotation, ProcessEvents, events_by_process};
use kerntap_analysis::{CopyDirection, GpuOpKind, KernelName, Memory, NameId, RecordingMode, Selection, Span};
use rusqlite::{Connection, params, params_from_iter};

use super::database::{Result, Strings, insert};
use crate::export::Progress;
use crate::export::gpus::Gpus;
use crate::export::tables::signed;
use crate::lanes::Lanes;
use crate::names::is_runtime_call;

/// A thread's id is in the lowest bits of a globalTid, and its pid in as many above them.
const ID_BITS: u32 = 24;
const ID_MASK: u32 = (1 << ID_BITS) - 1;
const MARK: i64 = 34;
const PUSHED_RANGE: i64 = 59;
const STARTED_RANGE: i64 = 60;
const DOMAIN: i64 = 75;

struct Writer<'a, 's, 'd> {
    database: &'a Connection,
    strings: &'s mut Strings<'d>,
    progress: Progress<'a>,
    process_events: ProcessEvents<'a>,
    global_pid: i64,
}

/// Returns each selected process's globalPid.
pub fn write(all: &Selection, database: &Connection, strings: &mut Strings, progress: Progress) -> Result<Vec<i64>> {
    let (mut gpus, mut global_pids, mut uses) = (Gpus::default(), Vec::new(), HashMap::<u32, i64>::default());
    for process_events in events_by_process(all) {
        // Processes that have the same pid differ in the bits that nsys has for the machine.
        let pid = process_events.process.pid & ID_MASK;
        let machine = *uses.entry(pid).and_modify(|uses| *uses += 1).or_insert(1);
        let global_pid = (machine << ID_BITS | i64::from(pid)) << ID_BITS;
        global_pids.push(global_pid);
        let numbers =
            process_events.devices().into_iter().map(|ordinal| (ordinal, gpus.number(process_events.process, ordinal)));
        let numbers: HashMap<u32, u32> = numbers.collect();
        let mut writer = Writer { database, strings, progress, process_events, global_pid };
        writer.process(&numbers)?;
        writer.executions(&numbers)?;
        writer.calls()?;
        writer.annotations()?;
    }
    for (id, gpu) in gpus.described {
        let (bytes, hertz) = (gpu.memory_bytes.map(signed), gpu.clock_khz.map(|khz| i64::from(khz) * 1000));
        let (major, minor) = gpu.capability.unzip();
        let row = params![id, gpu.name, bytes, gpu.multiprocessors, hertz, major, minor];
        database.execute("INSERT INTO TARGET_INFO_GPU VALUES (?, ?, ?, ?, ?, ?, ?)", row)?;
    }
    database.execute(
        "INSERT INTO TARGET_INFO_SESSION_START_TIME (utcEpochNs, utcTime)
         VALUES (?1, strftime('%Y-%m-%dT%H:%M:%S', ?1 / 1000000000, 'unixepoch'))",
        [all.profile.origin_unix_ns().map(signed)],
    )?;
    let health = &all.profile.health;
    let about = [
        ("EXPORT_PRODUCT_NAME", "kerntap"),
        ("EXPORT_PRODUCT_VERSION", env!("CARGO_PKG_VERSION")),
        ("EXPORT_SCHEMA_VERSION", "3.25.0"),
        ("EXPORT_SCHEMA_VERSION_MAJOR", "3"),
        ("EXPORT_SCHEMA_VERSION_MINOR", "25"),
        ("EXPORT_SCHEMA_VERSION_MICRO", "0"),
        ("KERNTAP_MODE", RecordingMode::of(all.is_sampled()).as_str()),
        ("KERNTAP_COMPLETE", &health.complete.to_string()),
        ("KERNTAP_DROPPED", &health.dropped.to_string()),
    ];
    about.iter().try_for_each(|row| database.execute("INSERT INTO META_DATA_EXPORT VALUES (?, ?)", *row).map(drop))?;
    Ok(global_pids)
}

impl Writer<'_, '_, '_> {
    fn global_tid(&self, thread: u32) -> i64 {
        self.global_pid | i64::from(thread & ID_MASK)
    }

    fn name(&mut self, name: NameId) -> Result<i64> {
        self.strings.id(self.process_events.profile.name(name))
    }

    fn process(&mut self, gpus: &HashMap<u32, u32>) -> Result<()> {
        let process = self.process_events.process;
        let name = process.command.first().and_then(|program| program.rsplit('/').next());
        self.database.execute("INSERT INTO PROCESSES VALUES (?, ?, ?)", (self.global_pid, process.pid, name))?;
        for ordinal in self.process_events.devices() {
            let row = (gpus[&ordinal], ordinal, process.pid);
            self.database.execute("INSERT INTO TARGET_INFO_CUDA_DEVICE VALUES (?, ?, ?)", row)?;
        }
        let mut threads = insert(self.database, "ThreadNames", "nameId, globalTid")?;
        for (thread, name) in self.process_events.thread_names() {
            threads.execute((self.name(name)?, self.global_tid(thread)))?;
        }
        Ok(())
    }

    fn executions(&mut self, gpus: &HashMap<u32, u32>) -> Result<()> {
        let table = |kind: &str, columns: &str| {
            let shared = "start, end, deviceId, contextId, streamId, correlationId, globalPid, estimated";
            insert(self.database, &format!("CUPTI_ACTIVITY_KIND_{kind}"), &format!("{shared}, {columns}"))
        };
        let mut kernels = table(
            "KERNEL",
            "demangledName, shortName, mangledName, gridX, gridY, gridZ, blockX, blockY, blockZ, registersPerThread,
             staticSharedMemory, dynamicSharedMemory",
        )?;
        let (mut copies, mut memsets) =
            (table("MEMCPY", "bytes, copyKind, srcKind, dstKind")?, table("MEMSET", "bytes, memKind")?);
        let mut names = HashMap::default();
        for execution in self.process_events.executions() {
            let (work, span) = (execution.work, execution.span);
            let shared = [
                span.map(|span| signed(span.start)),
                span.map(|span| signed(span.end)),
                work.device().map(|ordinal| gpus[&ordinal].into()),
                work.context().map(i64::from),
                work.stream().map(i64::from),
                execution.correlation().map(i64::from),
                Some(self.global_pid),
                Some(work.estimated.into()),
            ];
            let shared = shared.into_iter();
            match work.job {
                GpuOpKind::Kernel { id, grid, block, dynamic_shared_bytes, registers, .. } => {
                    let ids = match names.get(&id) {
                        Some(ids) => *ids,
                        None => {
                            let name = &self.process_events.profile.kernel(id).name;
                            let [full, short, mangled] =
                                [&name.full, bare(name), &name.mangled].map(|name| self.strings.id(name));
                            *names.entry(id).or_insert([Some(full?), Some(short?), Some(mangled?)])
                        }
                    };
                    let sides = [grid, block].into_iter().flat_map(|sides| (0..3).map(move |side| Some(sides?[side])));
                    let fixed = work.job.static_shared_bytes();
                    let numbers = sides.chain([registers.map(u32::from), fixed, dynamic_shared_bytes]);
                    kernels.execute(params_from_iter(shared.chain(ids).chain(numbers.map(|n| n.map(i64::from)))))?
                }
                GpuOpKind::Copy { direction, from, to, bytes } => {
                    let own = [signed(bytes), copy_kind(direction), memory_kind(from), memory_kind(to)];
                    copies.execute(params_from_iter(shared.chain(own.map(Some))))?
                }
                GpuOpKind::Memset { bytes } => {
                    let own = [signed(bytes), memory_kind(execution.filled().unwrap_or(Memory::Unknown))];
                    memsets.execute(params_from_iter(shared.chain(own.map(Some))))?
                }
                GpuOpKind::Unknown => {
                    let own = [None, Some(copy_kind(CopyDirection::Unknown)), None, None];
                    copies.execute(params_from_iter(shared.chain(own)))?
                }
            };
            (self.progress)()?;
        }
        Ok(())
    }

    fn calls(&mut self) -> Result<()> {
        let columns = "start, end, eventClass, globalTid, correlationId, nameId";
        let mut calls = insert(self.database, "CUPTI_ACTIVITY_KIND_RUNTIME", columns)?;
        for call in self.process_events.calls().filter(|call| !call.is_sampled) {
            let is_driver = !is_runtime_call(self.process_events.profile.name(call.name));
            let (start, end) = (signed(call.start), call.span().map(|span| signed(span.end)));
            calls.execute((
                start,
                end,
                is_driver,
                self.global_tid(call.thread),
                call.join_id,
                self.name(call.name)?,
            ))?;
            (self.progress)()?;
        }
        Ok(())
    }

    fn annotations(&mut self) -> Result<()> {
        let mut events = insert(self.database, "NVTX_EVENTS", "start, end, eventType, text, globalTid, domainId")?;
        let (mut domains, mut threads) = (HashMap::default(), HashMap::<_, Lanes>::default());
        for Annotation { name, domain, thread, span: span @ Span { start, end }, is_mark, .. } in
            self.process_events.annotations()
        {
            // A profile does not keep how a range was opened. Queries take pushed ranges to nest, so those that do are such.
            let kind = match is_mark {
                true => MARK,
                false if threads.entry((thread, domain)).or_default().nest(span) == 0 => PUSHED_RANGE,
                false => STARTED_RANGE,
            };
            let (profile, thread, next) =
                (self.process_events.profile, self.global_tid(thread), domains.len() as i64 + 1);
            let id = domain.map_or(0, |domain| *domains.entry(domain).or_insert(next));
            if let Some(domain) = domain
                && id == next
            {
                events.execute((signed(start), None::<i64>, DOMAIN, profile.name(domain), thread, id))?;
            }
            events.execute((signed(start), (!is_mark).then(|| signed(end)), kind, profile.name(name), thread, id))?;
            (self.progress)()?;
        }
        Ok(())
    }
}

/// Without namespaces and template arguments, as nsys's short names are.
fn bare(name: &KernelName) -> &str {
    if name.full.ends_with(')') { name.short.split(['<', ' ']).next().unwrap_or_default() } else { &name.full }
}

fn copy_kind(direction: CopyDirection) -> i64 {
    match direction {
        CopyDirection::Unknown => 0,
        CopyDirection::HostToDevice => 1,
        CopyDirection::DeviceToHost => 2,
        CopyDirection::DeviceToDevice => 8,
        CopyDirection::HostToHost => 9,
        CopyDirection::PeerToPeer => 10,
    }
}

fn memory_kind(memory: Memory) -> i64 {
    match memory {
        Memory::Pageable => 0,
        Memory::Pinned => 1,
        Memory::Device => 2,
        Memory::Array => 3,
        Memory::Managed => 4,
        Memory::Unknown => 7,
    }
}
