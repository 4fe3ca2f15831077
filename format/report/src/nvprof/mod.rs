//! nvprof's layouts. The rules here were learnt from what `nvprof -i` prints, and the tests compare the two.

mod events;
mod grid;
mod metrics;
mod names;
mod numbers;
mod options;
mod page;
mod summary;
mod trace;

use std::io::{self, Write};
use std::path::Path;

use kerntap_analysis::events::events_by_process;
use kerntap_analysis::stats::measured_launches;
use kerntap_analysis::{Note, NoteId, Process, Profile, Selection};

pub use self::metrics::write_offered_metrics;
pub use self::numbers::TimeUnit;
pub use self::options::{Apis, Layout, Options};
use self::page::Page;
use crate::escape::inert;

/// What stands before a line that is about no one process.
pub const PREFIX: &str = "======== ";

pub fn write(selection: &Selection, options: Options, out: &mut dyn Write) -> io::Result<()> {
    let profile = selection.profile;
    let names_processes = options.live || profile.processes.len() > 1;
    let measured: Vec<_> = measured_launches(selection).collect();
    for process_events in events_by_process(selection) {
        let process = process_events.process;
        let prefix = if names_processes { prefix_of(process) } else { PREFIX.to_owned() };
        if names_processes && !process.command.is_empty() {
            writeln!(out, "{prefix}Profiling application: {}", inert(&process.command.join(" ")))?;
        }
        if process.is_sampled {
            let missing = if process.has_only_launches() { ", and no copy or call was seen" } else { "" };
            writeln!(out, "{prefix}Warning: GPU times are estimates from a few launches{missing}.")?;
        }
        writeln!(out, "{prefix}Profiling result:")?;
        let page =
            Page { profile, process_events, options, prefix, names: names::Names::new(profile, options.demangle) };
        let measured: Vec<_> = measured.iter().filter(|one| std::ptr::eq(one.launch.process, process)).collect();
        // The metrics stand in for the GPU's times, which replay has disturbed.
        let has_metrics = options.gpu && !measured.is_empty();
        match options.layout {
            Layout::Trace if has_metrics => {
                page.metric_trace(&measured, out)?;
                if options.api {
                    Page { options: Options { gpu: false, ..options }, ..page }.trace(out)?;
                }
            }
            _ if has_metrics => page.metric_summary(&measured, out)?,
            Layout::Summary => page.summary(out)?,
            Layout::SummaryPerGpu => page.summary_per_gpu(out)?,
            Layout::Trace => page.trace(out)?,
        }
        if options.wants_metrics && measured.is_empty() {
            writeln!(out, "No events/metrics were profiled.")?;
        }
    }
    Ok(())
}

/// The lines with which a live run begins.
pub fn write_processes(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    if profile.processes.is_empty() {
        return writeln!(out, "{PREFIX}Warning: No CUDA application was profiled, exiting");
    }
    profile.processes.iter().try_for_each(|process| {
        let (pid, command) = (process.pid, inert(&process.command.join(" ")));
        writeln!(out, "{}NVPROF is profiling process {pid}, command: {command}", prefix_of(process))
    })
}

/// The line with which a live run ends, if its recording is kept.
pub fn write_result_file(profile: &Profile, path: &Path, out: &mut dyn Write) -> io::Result<()> {
    let prefix = profile.processes.first().map_or(PREFIX.into(), prefix_of);
    writeln!(out, "{prefix}Generated result file: {}", inert(&path.to_string_lossy()))
}

fn prefix_of(process: &Process) -> String {
    format!("=={}== ", process.pid)
}

/// Every line has the prefix, by which scripts tell it from a table.
pub fn write_warnings(notes: &[Note], out: &mut dyn Write) -> io::Result<()> {
    // The layouts say that themselves.
    let mut lines = notes.iter().filter(|note| !note.is(NoteId::NoGpuWork)).flat_map(|note| note.message.lines());
    lines.try_for_each(|line| writeln!(out, "{PREFIX}Warning: {}", inert(line)))
}
