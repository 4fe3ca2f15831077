//! GPU memory for the page: its levels for the timeline, and the peak for a flame graph.

use kerntap_analysis::events::{MemorySample, events_by_process};
use kerntap_analysis::stats::{self, MemoryStats};
use kerntap_analysis::{Allocator, Selection};
use serde_json::{Value, json};

use super::charts::{MAX_LEAVES, components};
use super::overview::place;
use super::texts::Texts;
use crate::escape::inert;
use crate::memory_bands::{Band, used_bands};
use crate::views::cells;

/// Of all processes and GPUs together. Beyond it, each run of samples is reduced to its highest, lowest and last.
const MAX_SAMPLES: usize = 150_000;

/// One series for each selected process and GPU that has memory records.
pub fn over_time(selection: &Selection) -> Vec<Value> {
    let (profile, summaries) = (selection.profile, stats::memory_by_gpu(selection));
    let mut all_series = Vec::new();
    for process_events in events_by_process(selection) {
        let process = process_events.process;
        for (device, samples) in process_events.memory() {
            let is_own =
                |summary: &&stats::MemorySummary| std::ptr::eq(summary.process, process) && summary.device == device;
            let Some(summary) = summaries.iter().find(is_own) else { continue };
            let samples = thin_out(samples, MAX_SAMPLES / summaries.len());
            let bands = used_bands(&samples).into_iter();
            let bands =
                bands.map(|band| json!({"key": band.key(), "bytes": Vec::from_iter(samples.iter().map(|sample| band.bytes(sample)))}));
            let failures = summary.failures.iter().map(|failure| {
                let (layer, line) = (profile.layer(failure.holder.layer), cells::place(profile, failure.holder.line));
                json!({
                    "time": failure.time, "bytes": failure.requested_bytes, "fatal": failure.is_fatal,
                    "layer": inert(layer.label()), "line": line.as_deref().map(inert),
                })
            });
            all_series.push(json!({
                "group": inert(&place(process, None)), "device": device,
                "hasTensors": summary.allocator == Allocator::PyTorch,
                "times": Vec::from_iter(samples.iter().map(|sample| sample.time)), "bands": Vec::from_iter(bands),
                "peak": summary.peak_time.map(|time| json!({"time": time, "bytes": summary.peak_bytes})),
                "failures": Vec::from_iter(failures),
            }));
        }
    }
    all_series
}

fn thin_out(samples: Vec<MemorySample>, limit: usize) -> Vec<MemorySample> {
    if samples.len() <= limit {
        return samples;
    }
    let allocated = |sample: &MemorySample| sample.tensors.iter().sum::<u64>() + sample.driver_bytes.unwrap_or(0);
    let extremes = |run: &[MemorySample]| {
        let bytes = |index: &usize| allocated(&run[*index]);
        let kept = [(0..run.len()).max_by_key(bytes), (0..run.len()).min_by_key(bytes), Some(run.len() - 1)];
        Vec::from_iter((0..run.len()).filter(|index| kept.contains(&Some(*index))).map(|index| run[index]))
    };
    samples.chunks((3 * samples.len()).div_ceil(limit.max(1))).flat_map(extremes).collect()
}

/// What was alive at the peak of the process and GPU that the summary is about. Null without memory records.
pub fn peak(selection: &Selection, texts: &mut Texts) -> Value {
    let Some(summary) = stats::memory_summary(selection) else { return Value::Null };
    let (profile, mut rows) = (selection.profile, stats::memory(selection));
    rows.retain(|row| summary.includes(row) && row.bytes > 0);
    let leaf = |row: &MemoryStats| {
        let names = row.untracked_name().map_or_else(|| components(profile, row.holder.layer), |name| vec![name]);
        let band = match row.holder.allocator {
            _ if row.blocks.is_none() => None,
            Allocator::PyTorch => Some(Band::Tensors(row.category)),
            Allocator::Driver => Some(Band::OtherLibraries),
        };
        json!({
            "band": band.map(Band::key), "path": Vec::from_iter(names.into_iter().map(|name| texts.id(name))),
            "line": texts.line(profile, row.holder.line), "blockBytes": row.holder.block_bytes, "bytes": row.bytes,
        })
    };
    let leaves = Vec::from_iter(rows.iter().take(MAX_LEAVES).map(leaf));
    json!({
        "whose": inert(&place(summary.process, Some(summary.device))), "bytes": summary.peak_bytes,
        "deviceBytes": summary.device_bytes, "hasTensors": summary.allocator == Allocator::PyTorch,
        "omitted": rows.len() - leaves.len(), "leaves": leaves,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_the_highest_and_the_lowest_sample() {
        let bytes = |time| match time {
            4321 => 900,
            777 => 1,
            _ => 100 + time % 7,
        };
        let sample =
            |time| MemorySample { time, tensors: [bytes(time), 0, 0, 0, 0], cached_bytes: None, driver_bytes: None };
        let times = Vec::from_iter(thin_out((0..10_000).map(sample).collect(), 300).iter().map(|sample| sample.time));
        assert!(times.len() <= 300 && times.is_sorted());
        assert!([777, 4321, 9999].iter().all(|time| times.contains(time)));
    }
}
