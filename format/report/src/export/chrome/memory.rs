//! A counter of GPU memory for each process, among the tracks of each GPU that it allocated on.

use std::io;

use kerntap_analysis::events::MemorySample;

use super::file::{TraceFile, Track};
use crate::memory_bands::{Band, used_bands};

/// `owner` names the process, since several may share a GPU.
pub fn write(samples: &[MemorySample], gpu_pid: u32, owner: &str, file: &mut TraceFile) -> io::Result<()> {
    let (track, bands) = (Track { pid: gpu_pid, tid: 0 }, used_bands(samples));
    for sample in samples {
        let member = |band: &Band| Some(format!("\"{}\":{}", band.key(), band.bytes(sample)?));
        let args = Vec::from_iter(bands.iter().filter_map(member)).join(",");
        if !args.is_empty() {
            file.event('C', track, sample.time, format_args!("\"name\":\"memory of {owner}\",\"args\":{{{args}}}"))?;
        }
    }
    Ok(())
}
