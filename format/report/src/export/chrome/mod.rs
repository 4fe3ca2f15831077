//! Chrome's trace events, as PyTorch's Kineto writes them, for Perfetto and HTA.

mod file;
mod gpu;
mod host;
mod memory;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use kerntap_analysis::events::{ProcessEvents, events_by_process};
use kerntap_analysis::{RecordingMode, Selection};
use serde_json::{Value, json};

use self::file::TraceFile;
use self::file::without_nulls;
use super::{Progress, SCHEMA};
use crate::health;

const OPENING: &str = "{\"schemaVersion\": 1, \"exporter\": \"kerntap\"";
/// HTA takes every file of the folder itself for a rank, and one without a rank for rank 0.
const UNRANKED: &str = "unranked/trace";

/// Every selected process, in one file.
pub fn write(selection: &Selection, gzip: bool, out: File, progress: Progress) -> io::Result<()> {
    write_file(selection, &Vec::from_iter(events_by_process(selection)), gzip, out, progress)
}

/// One file for each rank, in a folder that exists.
pub fn write_folder(selection: &Selection, gzip: bool, folder: &Path, progress: Progress) -> io::Result<()> {
    let ranks = by_rank(selection);
    for (rank, processes) in &ranks {
        let without_rank = if ranks.len() > 1 { UNRANKED } else { "trace" };
        let name = rank.map_or(without_rank.to_owned(), |rank| format!("rank-{rank}"));
        let path = folder.join(name).with_extension(if gzip { "json.gz" } else { "json" });
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        write_file(selection, processes, gzip, File::create_new(path)?, progress)?;
    }
    Ok(())
}

/// Whether kerntap wrote the file in this format.
pub fn is_export(path: &Path) -> bool {
    let opens = |reader: &mut dyn Read| {
        let mut start = [0; OPENING.len()];
        reader.read_exact(&mut start).is_ok() && start == OPENING.as_bytes()
    };
    File::open(path).is_ok_and(|mut file| opens(&mut file))
        || File::open(path).is_ok_and(|file| opens(&mut GzDecoder::new(file)))
}

fn by_rank<'a>(selection: &'a Selection) -> BTreeMap<Option<u32>, Vec<ProcessEvents<'a>>> {
    let mut ranks: BTreeMap<_, Vec<_>> = BTreeMap::new();
    events_by_process(selection)
        .for_each(|process_events| ranks.entry(process_events.process.rank).or_default().push(process_events));
    ranks
}

fn write_file(
    all: &Selection,
    processes: &[ProcessEvents],
    gzip: bool,
    out: File,
    progress: Progress,
) -> io::Result<()> {
    let buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(1 << 16, out);
        write_json(all, processes, &mut out, progress).and_then(|()| out.flush())
    };
    if !gzip {
        return buffered(&mut &out);
    }
    let mut encoder = GzEncoder::new(out, Compression::new(2));
    buffered(&mut encoder)?;
    encoder.finish().map(drop)
}

fn write_json(all: &Selection, processes: &[ProcessEvents], out: &mut dyn Write, progress: Progress) -> io::Result<()> {
    write!(out, "{OPENING},")?;
    let mut ranks = processes.iter().map(|process_events| process_events.process.rank);
    if let Some(rank) = ranks.next().flatten().filter(|first| ranks.all(|rank| rank == Some(*first))) {
        // HTA searches the text for this, and needs the space.
        write!(out, "\n \"distributedInfo\": {{\"rank\": {rank}}},")?;
    }
    let mut file = TraceFile::new(out, processes, progress);
    let devices = file.gpus.described.iter().map(|(id, device)| {
        without_nulls(json!({
            "id": id, "name": device.name, "totalGlobalMem": device.memory_bytes, "numSms": device.multiprocessors,
            "computeMajor": device.capability.map(|(major, _)| major),
            "computeMinor": device.capability.map(|(_, minor)| minor),
        }))
    });
    file.member("deviceProperties", &Value::from_iter(devices))?;
    if let [first, rest @ ..] = processes
        && !first.process.host.is_empty()
        && rest.iter().all(|other| other.process.host == first.process.host)
    {
        file.member("host_name", &first.process.host)?;
    }
    file.member("displayTimeUnit", &"ms")?;
    // Perfetto loses slices whose times are as large as those since 1970.
    all.profile.origin_unix_ns().map(|base| file.member("baseTimeNanoseconds", &base)).transpose()?;
    file.member("kerntap", &about(all, processes))?;
    file.events(|file| {
        let health = &all.profile.health;
        let warning = if health.complete && health.dropped == 0 { "" } else { " (incomplete)" };
        for process_events in processes {
            let arrows = gpu::write(*process_events, warning, file)?;
            host::write(*process_events, warning, &arrows, file)?;
            file.next_process();
        }
        Ok(())
    })
}

fn about(all: &Selection, processes: &[ProcessEvents]) -> Value {
    let mut own = all.profile.health.clone();
    let is_sampled = processes.iter().any(|process_events| process_events.process.is_sampled);
    (own.mode, own.processes) = (own.mode.map(|_| RecordingMode::of(is_sampled)), processes.len());
    json!({
        "schema": SCHEMA,
        "version": env!("CARGO_PKG_VERSION"),
        "command": all.profile.command,
        "health": health::json(&own, &super::notes(all)),
    })
}
