//! The further keys of the summary's JSON.

use kerntap_analysis::{Process, Selection, Tally, command_line, stats};
use serde_json::{Value, json};

pub use super::memory_summary::json as memory;
use super::{advice, dla, gaps, layers, metrics, ranks, stalls, steps, utilization};
use crate::table::MakeTable;
use crate::table::{Cell, Table, table};

pub const SECTIONS: &[(&str, MakeTable)] = &[
    ("step_kinds", steps::kinds),
    ("layers", |all| layers::table(all.typical().0)),
    ("gaps", |all| gaps::table(all.typical().0)),
    ("advice", advice::table),
    ("copies", copies),
    ("devices", devices),
    ("processes", processes),
    ("ranks", ranks::table),
    ("dla", dla::table),
    ("stalls", stalls::table),
    ("utilization", utilization::table),
    ("metrics", metrics::table),
];

pub fn step(selection: &Selection) -> Option<Value> {
    let step = selection.step_summary()?;
    let split = step.median;
    Some(json!({
        "pid": step.process.pid, "device": step.device,
        "steps": step.steps, "steady": step.steady, "warm_up": step.warm_up, "disturbed": step.disturbed,
        "wall_ns": split.map(|split| split.wall_ns), "mean_wall_ns": step.mean_wall_ns,
        "compute_ns": split.map(|split| split.compute_ns), "comm_ns": split.map(|split| split.comm_ns),
        "copy_ns": split.filter(|_| !step.process.has_only_launches()).map(|split| split.copy_ns), "idle_ns": split.map(|split| split.idle_ns),
        "tensor_percent": step.tensor_percent, "overhead_ns": step.overhead_ns,
        "unprofiled_wall_ns": step.unprofiled_wall_ns(),
        "error_percent": Cell::error(step.error_percent), "kind": step.kind,
    }))
}

pub fn copies<'a>(selection: &'a Selection) -> Table<'a> {
    table! {
        for copies in stats::copies(selection);
        name "Copy" => Cell::Text(copies.name.into()),
        calls "Calls" => Cell::Count(copies.tally.count),
        total_ns "Total" => Cell::nanos(copies.tally.total_ns()),
        bytes "Size" => Cell::Bytes(copies.bytes),
    }
}

pub fn devices<'a>(selection: &'a Selection) -> Table<'a> {
    table! {
        for (process, device) in stats::devices(selection);
        host "Host" => Cell::Text(process.host.as_str().into()),
        device "GPU" => Cell::Id(device.ordinal.into()),
        name "Name" => Cell::Text(device.name.as_str().into()),
        capability "Capability" => Cell::text(device.capability.map(|(major, minor)| format!("{major}.{minor}"))),
        multiprocessors "SMs" => Cell::id(device.multiprocessors),
        memory_bytes "Memory" => device.memory_bytes.map_or(Cell::Null, Cell::Bytes),
    }
}

pub fn processes<'a>(selection: &'a Selection) -> Table<'a> {
    process_table(stats::processes(selection))
}

/// Without helpers that launched nothing, such as a compiler's or a data loader's workers.
pub fn working_processes<'a>(selection: &'a Selection) -> Table<'a> {
    process_table(stats::processes(selection).into_iter().filter(|(process, _)| process.has_gpu_work()).collect())
}

fn process_table(processes: Vec<(&Process, Tally)>) -> Table<'_> {
    table! {
        for (process, kernels) in processes;
        command "Process" => Cell::Text(command_line(&process.command).into()),
        host "" => Cell::Text(process.host.as_str().into()),
        pid "Pid" => Cell::Id(process.pid.into()),
        rank "Rank" => Cell::id(process.rank),
        kernels "Kernels" => Cell::Count(kernels.count),
        kernel_ns "Total" => Cell::nanos(kernels.total_ns()),
        error_percent "Error" => Cell::error(kernels.error_percent()),
        complete "" => Cell::Bool(process.complete),
    }
}
