//! The tables that are no view: of one process, and of its events.

use kerntap_analysis::events::{MemorySample, ProcessEvents, events_by_process};
use kerntap_analysis::{GpuOpKind, Memory, MemoryCategory, RecordingMode, Selection, Span, command_line, stats};

use crate::export::{self, SCHEMA};
use crate::names;
use crate::table::{Cell, Table, table};
use crate::views::cells::{self, of_kernel, sides};

pub fn processes<'a>(one: &'a Selection) -> Table<'a> {
    let (health, totals, filter) = (&one.profile.health, stats::totals(one), &one.filter);
    let filtered = filter.narrows_work() || filter.narrows_steps() || filter.device.is_some();
    table! {
        for ProcessEvents { process, .. } in events_by_process(one);
        command "" => Cell::Text(command_line(&process.command).into()),
        mode "" => Cell::Whole(RecordingMode::of(process.is_sampled).as_str()),
        complete "" => Cell::Bool(process.complete),
        trace_complete "" => Cell::Bool(health.complete),
        dropped "" => Cell::Count(health.dropped),
        filtered "" => Cell::Bool(filtered),
        origin_unix_ns "" => Cell::nanos(one.profile.origin_unix_ns()),
        kernels "" => Cell::Count(totals.kernels),
        kernel_ns "" => Cell::nanos(totals.kernel_ns),
        busy_ns "" => Cell::nanos(totals.busy_ns),
        span_ns "" => Cell::nanos(totals.span_ns),
        estimated "" => Cell::Bool(totals.estimated),
        error_percent "" => Cell::error(totals.error_percent),
        schema "" => Cell::Id(SCHEMA.into()),
        version "" => Cell::Whole(env!("CARGO_PKG_VERSION")),
    }
}

pub fn notes<'a>(one: &'a Selection) -> Table<'a> {
    table! {
        for note in export::notes(one);
        id "" => Cell::Text(note.id.into()),
        message "" => Cell::Text(note.message.into()),
    }
}

/// The columns that kernels, copies and memsets share, after their own.
macro_rules! executions {
    (for $it:ident in $one:ident if $is_wanted:expr; $($key:ident => $cell:expr,)+) => {{
        let profile = $one.profile;
        table! {
            for $it in events_by_process($one).flat_map(ProcessEvents::executions).filter(|$it| $is_wanted);
            $($key "" => $cell,)+
            device "" => Cell::id($it.work.device()),
            context "" => Cell::id($it.work.context()),
            stream "" => Cell::id($it.work.stream()),
            correlation "" => Cell::id($it.correlation()),
            thread "" => Cell::id($it.thread()),
            step "" => Cell::index($it.step),
            start_ns "" => Cell::nanos($it.span.map(|span| span.start)),
            duration_ns "" => Cell::nanos($it.span.map(Span::duration)),
            estimated "" => Cell::Bool($it.work.estimated),
            model "" => cells::model(profile, $it.work.layer),
            layer "" => cells::layer(profile, $it.work.layer),
            launch_model "" => cells::model(profile, $it.work.launched_by),
            launch_layer "" => cells::layer(profile, $it.work.launched_by),
            backward "" => Cell::Bool($it.work.backward),
            file "" => cells::file(profile, $it.work.line),
            line "" => cells::line(profile, $it.work.line),
        }
    }};
}

pub fn launches<'a>(one: &'a Selection) -> Table<'a> {
    executions! {
        for it in one if it.work.kernel().is_some();
        name => of_kernel!(it.work, id => cells::kernel(one.profile, id)),
        invocation => Cell::id(it.invocation),
        grid => of_kernel!(it.work, grid => sides(grid)),
        block => of_kernel!(it.work, block => sides(block)),
        registers => of_kernel!(it.work, registers => Cell::id(registers)),
        shared_bytes => of_kernel!(it.work, shared_bytes => Cell::id(shared_bytes)),
        tensor_cores => of_kernel!(it.work, id => cells::tensor_cores(one.profile, id)),
        op => Cell::text(it.op.map(|op| op.op.as_str())),
    }
}

pub fn copies<'a>(one: &'a Selection) -> Table<'a> {
    let name = |job: GpuOpKind| if let GpuOpKind::Memset { .. } = job { Some("memset") } else { job.direction() };
    let memory = |memory: Option<Memory>| Cell::text(memory.and_then(names::known_memory).map(str::to_lowercase));
    executions! {
        for it in one if it.work.kernel().is_none();
        name => Cell::text(name(it.work.job)),
        source => memory(if let GpuOpKind::Copy { from, .. } = it.work.job { Some(from) } else { None }),
        destination => memory(if let GpuOpKind::Copy { to, .. } = it.work.job { Some(to) } else { it.filled() }),
        bytes => it.work.job.bytes().map_or(Cell::Null, Cell::Bytes),
    }
}

pub fn api_calls<'a>(one: &'a Selection) -> Table<'a> {
    table! {
        for call in events_by_process(one).flat_map(ProcessEvents::calls).filter(|call| !call.is_sampled);
        name "" => Cell::Whole(one.profile.name(call.name)),
        thread "" => Cell::Id(call.thread.into()),
        correlation "" => Cell::id(call.join_id),
        step "" => Cell::index(call.step),
        start_ns "" => Cell::Nanos(call.start),
        duration_ns "" => Cell::nanos(call.duration),
    }
}

pub fn nvtx<'a>(one: &'a Selection) -> Table<'a> {
    table! {
        for it in events_by_process(one).flat_map(ProcessEvents::annotations);
        name "" => Cell::Whole(one.profile.name(it.name)),
        domain "" => Cell::text(it.domain.map(|domain| one.profile.name(domain))),
        kind "" => Cell::Whole(if it.is_mark { "mark" } else { "range" }),
        thread "" => Cell::Id(it.thread.into()),
        start_ns "" => Cell::Nanos(it.span.start),
        duration_ns "" => Cell::nanos((!it.is_mark).then(|| it.span.duration())),
    }
}

pub fn memory_levels<'a>(one: &'a Selection) -> Table<'a> {
    let gpus = events_by_process(one).flat_map(ProcessEvents::memory);
    let samples = gpus.flat_map(|(device, samples)| samples.into_iter().map(move |sample| (device, sample)));
    let tensors = |sample: MemorySample, category: MemoryCategory| Cell::Bytes(sample.tensors[category as usize]);
    table! {
        for (device, it) in samples;
        device "" => Cell::Id(device.into()),
        start_ns "" => Cell::Nanos(it.time),
        parameters_bytes "" => tensors(it, MemoryCategory::Parameters),
        gradients_bytes "" => tensors(it, MemoryCategory::Gradients),
        optimizer_state_bytes "" => tensors(it, MemoryCategory::OptimizerState),
        activations_bytes "" => tensors(it, MemoryCategory::Activations),
        other_bytes "" => tensors(it, MemoryCategory::Other),
        cached_bytes "" => it.cached_bytes.map_or(Cell::Null, Cell::Bytes),
        other_libraries_bytes "" => it.driver_bytes.map_or(Cell::Null, Cell::Bytes),
    }
}
