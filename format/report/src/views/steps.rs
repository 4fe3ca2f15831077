use kerntap_analysis::{Filter, Note, NoteId, Phase, Selection, command_line, stats};

use super::cells;
use crate::table::{Cell, Table, table};

pub fn table<'a>(selection: &'a Selection) -> Table<'a> {
    table! {
        for step in stats::steps(selection);
        rank "Rank" => Cell::id(step.process.rank),
        pid "Pid" => Cell::Id(step.process.pid.into()),
        device "GPU" => Cell::id(step.device),
        step "Step" => Cell::Id(step.step as u64),
        steady "" => Cell::Bool(step.phase == Phase::Steady),
        phase "Phase" => Cell::Text(step.phase.as_str().into()),
        start_ns "Start" => Cell::nanos(step.span.map(|span| span.start)),
        wall_ns "Time" => Cell::nanos(step.span.map(|span| span.duration())),
        compute_ns "Compute" => Cell::nanos(step.split.map(|split| split.compute_ns)),
        error_percent "Error" => Cell::error(step.error_percent),
        comm_ns "Communication" => Cell::nanos(step.split.map(|split| split.comm_ns)),
        copy_ns "Copies" => Cell::nanos(step.split.filter(|_| !step.process.has_only_launches()).map(|split| split.copy_ns)),
        idle_ns "Idle" => Cell::nanos(step.split.map(|split| split.idle_ns)),
        kernels "Kernels" => Cell::Count(step.kernels),
        kind "Kind" => Cell::Text(step.kind.into()),
    }
}

/// The summary's `step_kinds`.
pub fn kinds<'a>(selection: &'a Selection) -> Table<'a> {
    table! {
        for kind in selection.step_kinds();
        kind "Kind" => Cell::Text(kind.kind.clone().into()),
        steps "Steps" => Cell::Count(kind.steps as u64),
        wall_ns "Median" => Cell::nanos(kind.median.map(|split| split.wall_ns)),
        total_ns "Total" => Cell::nanos(kind.total_ns),
        gpu_ns "GPU busy" => Cell::nanos(kind.median.map(|split| split.wall_ns - split.idle_ns)),
        file "File" => cells::file(selection.profile, kind.line),
        line "Line" => cells::line(selection.profile, kind.line),
        concurrent "Concurrent" => Cell::Bool(kind.is_concurrent),
    }
}

/// Says why there are no steps.
pub fn note(selection: &Selection) -> Option<Note> {
    let message = match &selection.filter {
        Filter { no_steps: true, .. } => {
            "--no-steps was given, so there are no steps\ntry: the same command without --no-steps".to_owned()
        }
        Filter { step_range: Some(name), .. } => {
            format!("no NVTX range is named {name:?}\ntry: --view ranges, which lists them")
        }
        Filter { step_at: Some(line), .. } => format!(
            "the program does not launch GPU work from {line} more than once\n\
             try: --view lines, which lists the lines that launch work"
        ),
        Filter { step_kernel: Some(pattern), .. } => format!(
            "fewer than two launches have a kernel name that matches {:?}\ntry: --view kernels, which lists them",
            pattern.as_str()
        ),
        _ => "no steps were found: no loop of three or more iterations does a significant share of the work\n\
             try: --step-at FILE:LINE or --step-kernel REGEX to name the loop, or an NVTX range and --step-range \
             NAME"
            .to_owned(),
    };
    (!selection.has_steps()).then(|| Note::new(NoteId::NoSteps, message))
}

/// Says why a filter on steps found none.
pub fn filter_note(selection: &Selection) -> Option<Note> {
    let Filter { step_range, step_at, step_kernel, step_kind, .. } = &selection.filter;
    let names_a_loop = step_range.is_some() || step_at.is_some() || step_kernel.is_some();
    if !selection.has_steps() {
        return note(selection).filter(|_| names_a_loop || selection.filter.narrows_steps());
    }
    let names = selection.step_kind_names();
    let wanted = step_kind.as_ref().filter(|wanted| !names.iter().any(|name| name.eq_ignore_ascii_case(wanted)))?;
    let message = format!(
        "no kind of step is named {wanted:?}; this trace has {}\ntry: --step-kind {}",
        names.join(", "),
        command_line(&[names.first()?.to_string()])
    );
    Some(Note::new(NoteId::NothingSelected, message))
}
