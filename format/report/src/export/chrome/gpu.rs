//! The GPUs' tracks: work on its streams with its layers above it, steps, utilization and memory.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use foldhash::HashMap;
use kerntap_analysis::events::{Execution, ProcessEvents};
use kerntap_analysis::{CopyDirection, GpuOpKind, LaunchDesc, LayerId, Memory, Profile, Span};
use serde_json::json;

use super::file::{Arg, TraceFile, Track, quoted, without_nulls};
use super::memory;
use crate::lanes::Lanes;
use crate::names;

/// GPUs come after the processes.
const GPU_ORDER: u32 = 5_000_000;

/// For each call, whether an arrow leads from it.
pub struct Arrows(Vec<bool>);

impl Arrows {
    pub fn starts_at(&self, call: usize) -> bool {
        self.0.get(call).is_some_and(|starts| *starts)
    }

    /// An arrow has one end, so of a graph's kernels only the first gets one.
    fn add(&mut self, call: usize) -> bool {
        self.0.resize(self.0.len().max(call + 1), false);
        !std::mem::replace(&mut self.0[call], true)
    }
}

#[derive(Default)]
struct Stream<'a> {
    lanes: Lanes,
    tracks: Vec<Lane<'a>>,
}

/// Work that does not overlap, so that a layer is one slice around each run of its work.
struct Lane<'a> {
    track: Track,
    /// Outermost first, each with its start.
    layers: Vec<(LayerId, u64)>,
    /// It is written after the layers that end with it: of two slices with the same times, the first is the outer.
    last: Option<(Execution<'a>, Span)>,
}

struct Writer<'a, 'f> {
    profile: &'a Profile,
    file: &'f mut TraceFile<'a>,
    /// The members that all executions of a work have, up to the middle of `args`.
    descriptions: HashMap<LaunchDesc, String>,
    layers: HashMap<(LayerId, bool), String>,
    arrows: Arrows,
}

pub fn write<'a>(process_events: ProcessEvents<'a>, warning: &str, file: &mut TraceFile<'a>) -> io::Result<Arrows> {
    let ProcessEvents { profile, process, .. } = process_events;
    let owner = process.rank.map_or_else(|| format!("pid {}", process.pid), |rank| format!("rank {rank}"));
    let estimated = if process.is_sampled { " (estimated times)" } else { "" };
    let (busy, samples) = (process_events.devices(), BTreeMap::from_iter(process_events.memory()));
    for ordinal in BTreeSet::from_iter(busy.iter().chain(samples.keys()).copied()) {
        let pid = file.gpus.number(process, ordinal);
        let device = process.device(ordinal);
        let name = format!(
            "{}{estimated}{warning}",
            device.map(|device| &device.name[..]).filter(|name| !name.is_empty()).unwrap_or("GPU")
        );
        file.name_process(pid, &name, &format!("GPU {pid}"), GPU_ORDER.saturating_add(pid))?;
        if busy.contains(&ordinal) {
            write_steps(process_events, pid, &owner, file)?;
        }
        if let Some(samples) = samples.get(&ordinal) {
            memory::write(samples, pid, &owner, file)?;
        }
    }
    write_utilization(process_events, file)?;

    let (descriptions, layers) = Default::default();
    let mut writer = Writer { profile, file, descriptions, layers, arrows: Arrows(Vec::new()) };
    let mut streams: BTreeMap<(u32, u32), Stream> = BTreeMap::new();
    for execution in process_events.executions() {
        let (ordinal, number) = execution.work.place.map_or((0, 0), |place| (place.device, place.stream));
        let stream = streams.entry((ordinal, number)).or_default();
        let index = execution.span.map_or(0, |span| stream.lanes.queue(span));
        if index == stream.tracks.len() {
            let pid = writer.file.gpus.number(process, ordinal);
            let known = if number == 0 { "unknown".to_owned() } else { number.to_string() };
            let name = format!("stream {known} of {owner}{}", if index > 0 { " (overlap)" } else { "" });
            let track = writer.file.new_track(pid, Some(number).filter(|_| index == 0 && number > 0), &name, number)?;
            stream.tracks.push(Lane { track, layers: Vec::new(), last: None });
        }
        let lane = &mut stream.tracks[index];
        match execution.span {
            Some(span) => writer.advance(lane, Some((execution, span)))?,
            None => writer.execution(lane.track, &execution)?,
        }
    }
    streams.values_mut().flat_map(|stream| &mut stream.tracks).try_for_each(|lane| writer.advance(lane, None))?;
    Ok(writer.arrows)
}

impl<'a> Writer<'a, '_> {
    /// Ends the layers that the next work is not in, and begins those that it is.
    fn advance(&mut self, lane: &mut Lane<'a>, next: Option<(Execution<'a>, Span)>) -> io::Result<()> {
        let innermost = next.map(|(next, _)| next.work.launched_by).filter(|layer| *layer != LayerId::OTHER);
        let mut path: Vec<_> = innermost.into_iter().flat_map(|layer| self.profile.lineage(layer)).collect();
        path.reverse();
        if let Some((last, Span { end, .. })) = lane.last {
            let backward = last.work.backward;
            let goes_on = next.is_some_and(|(next, _)| (next.step, next.work.backward) == (last.step, backward));
            let shared = lane.layers.iter().zip(&path).take_while(|((open, _), next)| goes_on && open == *next).count();
            for (id, start) in lane.layers.drain(shared..) {
                let members = match self.layers.get(&(id, backward)) {
                    Some(members) => members,
                    None => self.layers.entry((id, backward)).or_insert(describe_layer(self.profile, id, backward)?),
                };
                self.file.slice(lane.track, Span { start, end }, format_args!("{members}"))?;
            }
            self.execution(lane.track, &last)?;
        }
        if let Some((_, span)) = next {
            lane.layers.extend(path[lane.layers.len()..].iter().map(|layer| (*layer, span.start)));
        }
        lane.last = next;
        Ok(())
    }

    fn execution(&mut self, track: Track, execution: &Execution) -> io::Result<()> {
        let Execution { work, span, launch, .. } = *execution;
        let description = match self.descriptions.get(work) {
            Some(description) => description,
            None => self.descriptions.entry(*work).or_insert(describe(self.profile, execution)?),
        };
        let id = launch.and_then(|launch| launch.join_id).map(|own| self.file.correlation(own));
        let members = format_args!(
            "{description},{}{}{}\"device\":{}}}",
            Arg("correlation", id),
            Arg("step", execution.step),
            Arg("memory bandwidth (GB/s)", execution.bytes_per(1.0)),
            track.pid
        );
        let Some(span) = span else { return self.file.instant(track, execution.time, members) };
        self.file.slice(track, span, members)?;
        // Perfetto binds the ends of an arrow only to slices that have a length.
        match launch
            .filter(|launch| {
                launch.duration.is_some_and(|ns| ns > 0) && launch.start < span.start && span.start < span.end
            })
            .zip(id)
        {
            Some((launch, id)) if self.arrows.add(launch.index) => self.file.arrow_to(track, span.start, id),
            _ => Ok(()),
        }
    }
}

fn describe(profile: &Profile, execution: &Execution) -> io::Result<String> {
    let work = execution.work;
    let (category, name, mut args) = match work.job {
        GpuOpKind::Kernel { id, grid, block, shared_bytes, registers, .. } => {
            let kernel = profile.kernel(id);
            let args = json!({
                "grid": grid, "block": block, "registers per thread": registers, "shared memory": shared_bytes,
                "tensor_cores": kernel.tensor_cores.answer.as_str(),
            });
            ("kernel", kernel.name.full.clone(), args)
        }
        GpuOpKind::Copy { direction, from, to, bytes } => {
            let direction = match direction {
                CopyDirection::HostToDevice => "HtoD",
                CopyDirection::DeviceToHost => "DtoH",
                CopyDirection::DeviceToDevice => "DtoD",
                CopyDirection::HostToHost => "HtoH",
                CopyDirection::PeerToPeer => "PtoP",
                CopyDirection::Unknown => "Unknown",
            };
            let [from, to] = [from, to].map(names::memory);
            ("gpu_memcpy", format!("Memcpy {direction} ({from} -> {to})"), json!({"bytes": bytes}))
        }
        GpuOpKind::Memset { bytes } => {
            let memory = names::memory(execution.filled().unwrap_or(Memory::Unknown));
            ("gpu_memset", format!("Memset ({memory})"), json!({"bytes": bytes}))
        }
        GpuOpKind::Unknown => ("gpu_memcpy", "Memcpy Unknown (Unknown -> Unknown)".to_owned(), json!({})),
    };
    let (layer, line) = (profile.layer(work.layer), work.line.map(|line| profile.line(line)));
    // HTA takes an event without a stream for the host's.
    args["stream"] = json!(work.place.map_or(0, |place| place.stream));
    args["context"] = json!(work.context());
    args["estimated"] = json!(work.estimated.then_some(true));
    args["model"] = json!(layer.model);
    args["layer"] = json!(layer.path);
    args["backward"] = json!(work.backward);
    args["file"] = json!(line.map(|line| profile.name(line.file)));
    args["line"] = json!(line.map(|line| line.number).filter(|number| *number > 0));
    args["op"] = json!(execution.op.map(|op| &op.op));
    let args = quoted(&without_nulls(args))?;
    Ok(format!("\"cat\":\"{category}\",\"name\":{},\"args\":{}", quoted(&name)?, &args[..args.len() - 1]))
}

fn describe_layer(profile: &Profile, id: LayerId, backward: bool) -> io::Result<String> {
    let layer = profile.layer(id);
    let name = quoted(&format!("{}{}", layer.label(), if backward { " (backward)" } else { "" }))?;
    let args = json!({"model": layer.model, "layer": layer.path, "class": layer.class, "backward": backward});
    Ok(format!("\"cat\":\"gpu_user_annotation\",\"name\":{name},\"args\":{}", quoted(&without_nulls(args))?))
}

/// They are not called `ProfilerStep` here, as HTA would then sort the host's calls into them.
fn write_steps(process_events: ProcessEvents, pid: u32, owner: &str, file: &mut TraceFile) -> io::Result<()> {
    let mut steps = process_events.steps().filter_map(|step| Some((step, step.gpu?))).peekable();
    if steps.peek().is_none() {
        return Ok(());
    }
    let track = file.new_track(pid, None, &format!("steps of {owner}"), 0)?;
    steps.try_for_each(|(step, span)| {
        let (number, phase) = (step.number, step.phase.as_str());
        let args = format_args!("\"args\":{{\"step\":{number},\"phase\":\"{phase}\"}}");
        file.slice(track, span, format_args!("\"cat\":\"gpu_user_annotation\",\"name\":\"Step {number}\",{args}"))
    })
}

fn write_utilization<'a>(process_events: ProcessEvents<'a>, file: &mut TraceFile<'a>) -> io::Result<()> {
    let mut samples = process_events.utilization().peekable();
    while let Some((device, sample)) = samples.next() {
        let track = Track { pid: file.gpus.number(process_events.process, device), tid: 0 };
        let percents = [
            ("tensor_percent", sample.tensor_percent()),
            ("dram_read_percent", sample.dram_read_percent()),
            ("dram_write_percent", sample.dram_write_percent()),
        ];
        // A counter keeps its value until the next, and the GPU was idle between samples.
        let is_followed = samples.peek().is_some_and(|next| next.0 == device && next.1.span.start == sample.span.end);
        for (time, factor) in
            [(sample.span.start, 1.0)].into_iter().chain((!is_followed).then_some((sample.span.end, 0.0)))
        {
            let known =
                percents.iter().filter_map(|(key, percent)| Some(format!("\"{key}\":{:.2}", (*percent)? * factor)));
            let args = known.collect::<Vec<_>>().join(",");
            file.event('C', track, time, format_args!("\"name\":\"utilization\",\"args\":{{{args}}}"))?;
        }
    }
    Ok(())
}
