//! A process's tracks: its steps, and each thread's ranges and CUDA calls.

use std::io;

use foldhash::HashMap;
use kerntap_analysis::events::{Annotation, ApiCall, ProcessEvents};
use kerntap_analysis::{NameId, Span, command_line};

use super::file::{Arg, TraceFile, Track, quoted};
use super::gpu::Arrows;
use crate::lanes::Lanes;
use crate::names::is_runtime_call;

const STEP: &str = "ProfilerStep#";
/// kerntap sees every launch where it enters the driver. Kineto gives the runtime's call around that, and HTA's launch
/// statistics know no other.
const LAUNCHES: [(&str, &str); 2] =
    [("cuLaunchKernel", "cudaLaunchKernel"), ("cuLaunchKernelEx", "cudaLaunchKernelExC")];

struct Writer<'a, 'f> {
    process_events: ProcessEvents<'a>,
    file: &'f mut TraceFile<'a>,
    pid: u32,

    threads: HashMap<u32, (Lanes, Vec<Track>)>,
    /// The members that all calls of a name have, up to the middle of `args`.
    calls: HashMap<NameId, String>,
    /// It does not tell launches through the runtime from others.
    renames_launches: bool,
}

pub fn write<'a>(
    process_events: ProcessEvents<'a>,
    warning: &str,
    arrows: &Arrows,
    file: &mut TraceFile<'a>,
) -> io::Result<()> {
    let ProcessEvents { profile, process, .. } = process_events;
    let pid = file.new_pid(process.pid);
    let rank = process.rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
    // Perfetto takes an empty name for an error.
    let command = Some(command_line(&process.command)).filter(|command| !command.is_empty());
    let name = format!("{rank}{}{warning}", command.as_deref().unwrap_or("process"));
    file.name_process(pid, &name, "CPU", process.rank.unwrap_or(0))?;
    // The program's own steps would be counted twice.
    if !process_events.annotations().any(|range| !range.is_mark && profile.name(range.name).starts_with(STEP)) {
        write_steps(process_events, pid, file)?;
    }

    let (threads, calls) = Default::default();
    let renames_launches = !process_events.call_names().any(|name| name.starts_with("cudaLaunchKernel"));
    let mut writer = Writer { process_events, file, pid, threads, calls, renames_launches };
    let mut ranges = process_events.annotations().peekable();
    for call in process_events.calls() {
        while let Some(range) = ranges.next_if(|range| !range.is_mark && range.span.start <= call.start) {
            writer.annotation(&range)?;
        }
        writer.call(&call, arrows.starts_at(call.index))?;
    }
    ranges.try_for_each(|range| writer.annotation(&range))
}

impl Writer<'_, '_> {
    /// What has no span goes on the thread's own track.
    fn track(&mut self, thread: u32, span: Option<Span>) -> io::Result<Track> {
        let (lanes, tracks) = self.threads.entry(thread).or_default();
        let lane = span.map_or(0, |span| lanes.nest(span));
        if lane == tracks.len() {
            let name = self
                .process_events
                .thread_name(thread)
                .map(|name| format!(" ({})", self.process_events.profile.name(name)));
            let name =
                format!("thread {thread}{}{}", name.unwrap_or_default(), if lane > 0 { " (overlap)" } else { "" });
            tracks.push(self.file.new_track(self.pid, Some(thread).filter(|_| lane == 0), &name, thread)?);
        }
        Ok(tracks[lane])
    }

    fn annotation(&mut self, range: &Annotation) -> io::Result<()> {
        let track = self.track(range.thread, Some(range.span).filter(|_| !range.is_mark))?;
        let name = quoted(&self.process_events.profile.name(range.name))?;
        let domain = range.domain.map(|domain| quoted(&self.process_events.profile.name(domain))).transpose()?;
        let domain = domain.map(|domain| format!("\"domain\":{domain}")).unwrap_or_default();
        let members = format_args!("\"cat\":\"user_annotation\",\"name\":{name},\"args\":{{{domain}}}");
        match range.is_mark {
            true => self.file.instant(track, range.span.start, members),
            false => self.file.slice(track, range.span, members),
        }
    }

    fn call(&mut self, call: &ApiCall, has_arrow: bool) -> io::Result<()> {
        // A sampled launch is a slice of no length, since HTA leaves out the kernels of a launch that is not a slice.
        let duration = call.duration.or(call.is_sampled.then_some(0));
        let span = duration.map(|duration| Span { start: call.start, end: call.start + duration });
        let (track, id) = (self.track(call.thread, span)?, call.join_id.map(|own| self.file.correlation(own)));
        let description = match self.calls.get(&call.name) {
            Some(description) => description,
            None => {
                let own = self.process_events.profile.name(call.name);
                let renamed = LAUNCHES.iter().find(|(driver, _)| self.renames_launches && *driver == own);
                let name = renamed.map_or(own, |(_, runtime)| runtime);
                let category = if is_runtime_call(name) { "cuda_runtime" } else { "cuda_driver" };
                let (name, own) = (quoted(&name)?, Arg("recorded_as", renamed.map(|_| quoted(&own)).transpose()?));
                self.calls
                    .entry(call.name)
                    .or_insert(format!("\"cat\":\"{category}\",\"name\":{name},\"args\":{{{own}"))
            }
        };
        let estimated = Arg("estimated", call.is_sampled.then_some(true));
        let members = format_args!("{description}{estimated}{}\"thread\":{}}}", Arg("correlation", id), call.thread);
        match span {
            Some(span) => self.file.slice(track, span, members)?,
            None => self.file.instant(track, call.start, members)?,
        }
        if has_arrow && let Some(id) = id {
            self.file.arrow_from(track, call.start, id)?;
        }
        Ok(())
    }
}

/// They have a track of their own: a step that was found from its launches may begin inside any range.
fn write_steps(process_events: ProcessEvents, pid: u32, file: &mut TraceFile) -> io::Result<()> {
    let mut steps = process_events.steps().peekable();
    if steps.peek().is_none() {
        return Ok(());
    }
    let (track, mut reached) = (file.new_track(pid, None, "steps", 0)?, 0);
    while let Some(step) = steps.next() {
        let (number, phase, start) = (step.number, step.phase.as_str(), step.host.start.max(reached));
        // HTA puts a call in the step that ends after its start, and a call may have no length.
        let (own_end, next) = (step.host.end + 1, steps.peek());
        let end = next.map_or(own_end, |next| match next.number == number + 1 {
            true => next.host.start,
            false => next.host.start.min(own_end),
        });
        reached = end.max(start);
        let args = format_args!("\"args\":{{\"step\":{number},\"phase\":\"{phase}\"}}");
        let members = format_args!("\"cat\":\"user_annotation\",\"name\":\"{STEP}{number}\",{args}");
        file.slice(track, Span { start, end: reached }, members)?;
    }
    Ok(())
}
