//! What the summary screen leads with when the run ended badly or is stuck, and its `ending` in JSON.

use std::io;

use kerntap_analysis::stats::{EndCause, Ending, Standstill, SuspectEvidence, SuspectState, Unfinished};
use kerntap_analysis::{Fault, LayerId, LineId, Profile};
use serde_json::{Value, json};

use super::{cells, meeting, python_stacks};
use crate::escape::inert;
use crate::render::page::Page;
use crate::render::units::{count, counted, time};
use crate::table::{Cell, Table, table};

const SUSPECT_ROWS: usize = 5;
const RANK_ROWS: usize = 8;
/// The ranks that never came whose stacks are shown.
const ABSENT_STACKS: usize = 2;

/// The errors that end a context, by their codes.
const ERRORS: [(u32, &str); 12] = [
    (214, "an uncorrectable ECC error, which points to the hardware"),
    (220, "an uncorrectable NVLink error, which points to the hardware"),
    (226, "an invalid access to a peer's memory, or a hardware error"),
    (700, "an illegal memory access"),
    (702, "a kernel hit the display driver's timeout"),
    (710, "a device-side assert failed"),
    (714, "a kernel's stack overflowed or was corrupted"),
    (715, "an illegal instruction"),
    (716, "a misaligned address"),
    (717, "an access to the wrong address space"),
    (718, "a jump to an invalid address"),
    (719, "a kernel trapped, or failed for an unspecified reason"),
];
/// Linux numbers these alike on x86-64 and aarch64.
const SIGNALS: [&str; 15] =
    ["HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM"];

pub fn json(profile: &Profile, ending: &Ending) -> Value {
    let noticed = ending.standstills.first().and_then(|first| first.fault?.line);
    json!({
        "status": ending.status, "signal": ending.signal, "cause": ending.cause.map(EndCause::as_str),
        "error": ending.error(), "step": ending.step, "rank": ending.process.and_then(|process| process.rank),
        "pid": ending.process.map(|process| process.pid),
        "noticed_file": cells::file(profile, noticed), "noticed_line": cells::line(profile, noticed),
    })
}

/// Returns true if it wrote about a fault or a hang, to which the rest of the screen gives way.
pub fn write(profile: &Profile, ending: &Ending, top: Option<usize>, page: &mut Page) -> io::Result<bool> {
    match (ending.cause, ending.standstills.first()) {
        (Some(EndCause::GpuFault | EndCause::GpuStuck), Some(first)) => {
            write_standstill(profile, ending, first, top, page).map(|()| true)
        }
        (Some(EndCause::OutOfMemory), _) => Ok(false),
        _ if profile.processes.is_empty() => Ok(false),
        (_, first) => {
            let step = ending.step.map(|step| format!(" Its last launch was in step {step}.")).unwrap_or_default();
            let running = first.filter(|_| ending.is_failure() || ending.is_running);
            let running = running.and_then(|first| running_work(profile, ending, first)).unwrap_or_default();
            if ending.is_failure() || ending.is_running {
                page.paragraph(&format!("The program {}.{step}{running}", outcome(ending).unwrap_or_default()))?;
            }
            Ok(false)
        }
    }
}

fn outcome(ending: &Ending) -> Option<String> {
    if let Some(signal) = ending.signal {
        let name = usize::from(signal).checked_sub(1).and_then(|index| SIGNALS.get(index));
        return Some(name.map_or(format!("was killed by signal {signal}"), |name| format!("was killed by SIG{name}")));
    }
    let status = ending.status.map(|status| format!("exited with status {status}"));
    status.or_else(|| ending.is_running.then(|| "is still running".to_owned()))
}

/// For a stall that is not taken for a hang.
fn running_work(profile: &Profile, ending: &Ending, standstill: &Standstill) -> Option<String> {
    let (first, others) = standstill.suspects().split_first()?;
    let others =
        if others.is_empty() { String::new() } else { format!(", or in one of {} other launches", others.len()) };
    let whose = whose(profile, standstill).map_or("The GPU".to_owned(), |whose| format!("The GPU of {whose}"));
    let verb = if ending.is_running { "has been" } else { "had been" };
    // A stream also stands still after a fault, which goes unseen if the program leaves without its exit handlers.
    let fault = match ending.status {
        Some(1..) => " If the program printed a CUDA error, that work is the likely cause.",
        _ => "",
    };
    let (work, duration) = (describe(profile, first), time(standstill.stalled_ns));
    Some(format!(" {whose} {verb} in {work}{others}, for {duration}.{fault}"))
}

fn whose(profile: &Profile, standstill: &Standstill) -> Option<String> {
    let is_one_of_several = profile.processes.iter().filter(|process| process.has_gpu_work()).count() > 1;
    (is_one_of_several || standstill.process.rank.is_some()).then(|| standstill.process.label())
}

pub fn headline(profile: &Profile, ending: &Ending, standstill: &Standstill) -> String {
    let step = standstill.step.map(|step| format!(" in step {step}")).unwrap_or_default();
    let whose = whose(profile, standstill).map(|whose| format!(" ({whose})")).unwrap_or_default();
    if let Some(fault) = standstill.fault {
        let words = ERRORS.iter().find(|(code, _)| *code == fault.code).map(|(_, words)| words);
        let error = words.map_or_else(|| fault.name.clone(), |words| format!("{words} ({})", fault.name));
        return inert(&format!("GPU fault{step}{whose}: {error}."));
    }
    let state = if standstill.is_stuck || ending.cause == Some(EndCause::GpuStuck) { "stuck" } else { "still busy" };
    let verb = if outcome(ending).is_none() || standstill.process.is_running { "has" } else { "had" };
    format!("GPU {state}{step}{whose}: a stream {verb} made no progress for {}.", time(standstill.stalled_ns))
}

/// What makes the list of suspects empty, longer than usual, or incomplete.
pub fn caveats(standstill: &Standstill) -> Vec<&'static str> {
    let is_blocking = standstill.launches.iter().any(|launch| launch.has(SuspectEvidence::BlockingLaunch));
    let why_none = match standstill.fault {
        _ if !standstill.suspects().is_empty() => None,
        Some(fault) if !fault.is_in_window => Some(
            "There are no suspects, because the fault happened while no launches were being recorded. Record \
             without --delay, --duration and --profile-from-start.",
        ),
        Some(_) => Some(
            "There are no suspects: no recorded kernel is known to have been unfinished. The cause may be a copy, or \
             work that was not recorded.",
        ),
        None => Some("No recorded kernel is running on it. It may be waiting for an event, a copy or a host function."),
    };
    let longer = "This list is longer than usual because the driver lacks the stream writes that progress markers \
        need. Only the program's own synchronizations and CUPTI's records show what had finished.";
    let earlier = "The cause may also have been launched before recording began.";
    let others = [(standstill.lacks_markers, longer), (standstill.may_precede_recording, earlier)];
    let others = others.into_iter().filter(|(applies, _)| *applies && !is_blocking).map(|(_, text)| text);
    why_none.into_iter().chain(others).collect()
}

fn launch_name(profile: &Profile, launch: &Unfinished) -> String {
    let unnamed = if launch.is_graph { "a graph" } else { "a kernel whose name was not recorded" };
    let name = launch.kernel.map_or(unnamed, |id| &profile.kernel(id).name.short);
    match (launch.is_graph, launch.replay) {
        (true, Some(replay)) => format!("replay {} of {}", count(replay.into()), name.trim_matches(['(', ')'])),
        (true, None) => format!("a replay of {}", name.trim_matches(['(', ')'])),
        (false, _) => name.to_owned(),
    }
}

fn at(profile: &Profile, line: Option<LineId>) -> String {
    cells::place(profile, line).map(|place| format!(" at {}", inert(&place))).unwrap_or_default()
}

/// `gather_kernel, launched by the backward pass of embed at model.py:12`
fn describe(profile: &Profile, launch: &Unfinished) -> String {
    let layer = (launch.layer != LayerId::OTHER).then(|| profile.layer(launch.layer).label());
    let by = match (layer, launch.backward) {
        (Some(layer), true) => format!(" by the backward pass of {layer}"),
        (Some(layer), false) => format!(" by {layer}"),
        (None, true) if launch.line.is_some() => " by the backward pass of the op".to_owned(),
        (None, true) => " in a backward pass".to_owned(),
        (None, false) => String::new(),
    };
    let origin = by + &at(profile, launch.line);
    inert(&(launch_name(profile, launch) + if origin.is_empty() { "" } else { ", launched" } + &origin))
}

fn write_standstill(
    profile: &Profile,
    ending: &Ending,
    standstill: &Standstill,
    top: Option<usize>,
    page: &mut Page,
) -> io::Result<()> {
    page.paragraph(&headline(profile, ending, standstill))?;
    let suspects = standstill.suspects();
    let culprit = suspects.first().filter(|first| first.state == SuspectState::Culprit);
    let mut lines = Vec::new();
    match (culprit, suspects.first(), standstill.fault) {
        (Some(culprit), _, Some(_)) => lines.push(format!("The culprit is {}.", describe(profile, culprit))),
        (Some(culprit), _, None) => {
            lines.push(format!("It is running {}, {} earlier.", describe(profile, culprit), time(culprit.age_ns)));
        }
        (None, Some(first), _) => lines.push(format!(
            "{} may be the cause. The oldest was launched {} earlier.",
            counted(suspects.len() as u64, "launch", "launches"),
            time(suspects.iter().map(|suspect| suspect.age_ns).fold(first.age_ns, u64::max)),
        )),
        (None, None, _) => {}
    }
    lines.extend(caveats(standstill).into_iter().map(str::to_owned));
    let is_noticed_later = |_: &&Fault| culprit.is_none_or(|culprit| !culprit.has(SuspectEvidence::BlockingLaunch));
    lines.extend(standstill.fault.filter(is_noticed_later).map(|fault| {
        let (call, place) = (inert(&fault.call), at(profile, fault.line));
        if call.is_empty() {
            "kerntap found the error as the program exited or ended its CUDA context.".to_owned()
        } else {
            format!("The error was returned by {call}{place}, but that is only where CUDA noticed it.")
        }
    }));
    lines.extend(standstill.blocked.first().map(|wait| {
        format!(
            "The host has been blocked in {}{} for {}.",
            inert(wait.call),
            at(profile, wait.line),
            time(wait.age_ns)
        )
    }));
    let is_same_kind = |other: &&Standstill| other.fault.is_some() && standstill.fault.is_some();
    let later_faults = ending.standstills.iter().skip(1).filter(is_same_kind).count() as u64;
    if later_faults > 0 {
        lines.push(format!("{} faulted later.", counted(later_faults, "other process", "other processes")));
    }
    lines.extend(outcome(ending).map(|outcome| format!("The program {outcome}.")));
    lines.iter().try_for_each(|line| page.line(&format!("  {line}"), 2))?;

    if culprit.is_none() {
        page.table(suspects_table(profile, suspects), top.or(Some(SUSPECT_ROWS)))?;
    }
    graph_kernels(profile, standstill, top.or(Some(SUSPECT_ROWS)), page)?;
    if standstill.fault.is_none() {
        if let Some(ranks) = &ending.meeting {
            meeting::write(profile, ranks, top.or(Some(RANK_ROWS)), page)?;
            for rank in ranks.ranks.iter().filter(|rank| rank.never_came).take(ABSENT_STACKS) {
                python_stacks::write_short(profile, rank.process, &rank.stacks, page)?;
            }
        } else if standstill.is_in_collective() {
            page.paragraph(
                "A collective is waiting for other ranks, and none of them is in this trace. Pass the traces of all \
                 hosts to kerntap report to see which rank never reached it.",
            )?;
        }
        python_stacks::write_short(profile, standstill.process, &standstill.stacks, page)?;
    }
    if standstill.launches.is_empty() {
        return Ok(());
    }
    page.paragraph("kerntap report --view unfinished lists every unfinished launch, and the full stacks.")?;
    // Markers tell nothing more about a collective, or without the driver's help.
    if suspects.len() > 1 && !standstill.is_in_collective() {
        let next = if standstill.lacks_markers { "CUDA_LAUNCH_BLOCKING=1 kerntap" } else { "kerntap --pinpoint" };
        if standstill.fault.is_some() || !standstill.lacks_markers {
            page.line(&format!("To narrow it down to one launch, run the program again under {next}."), 2)?;
        }
    }
    Ok(())
}

/// After an assert inside a graph, the graph's kernels that may have raised it.
pub fn graph_kernels(
    profile: &Profile,
    standstill: &Standstill,
    top: Option<usize>,
    page: &mut Page,
) -> io::Result<()> {
    let Some(graph) = standstill.suspects().iter().find(|suspect| suspect.is_graph) else { return Ok(()) };
    let kernels = table! {
        for it in &graph.graph_kernels;
        name "Kernel of the graph that may assert" => cells::kernel(profile, it.kernel),
        layer "Layer" => if it.layer == LayerId::OTHER { Cell::Null } else { cells::layer(profile, it.layer) },
        line "Captured at" => Cell::text(cells::place(profile, it.line)),
    };
    page.table(kernels, top).map(drop)
}

fn suspects_table<'a>(profile: &'a Profile, suspects: &[Unfinished<'a>]) -> Table<'a> {
    let suspects = suspects.to_vec();
    let evidence = |it: &Unfinished| Vec::from_iter(it.evidence.iter().copied().map(in_words)).join(", ");
    let layer = |it: &Unfinished| (it.layer != LayerId::OTHER).then(|| profile.layer(it.layer).label());
    table! {
        for it in suspects;
        name "Suspect" => Cell::Text(launch_name(profile, &it).into()),
        layer "Layer" => Cell::text(layer(&it)),
        backward "Pass" => Cell::text(it.backward.then_some("backward")),
        line "Launched at" => Cell::text(cells::place(profile, it.line)),
        evidence "Why" => Cell::text(Some(evidence(&it)).filter(|text| !text.is_empty())),
    }
}

fn in_words(evidence: SuspectEvidence) -> &'static str {
    match evidence {
        SuspectEvidence::BlockingLaunch => "its launch failed",
        SuspectEvidence::CanAssert => "has an assert",
        SuspectEvidence::MayAssert => "may have an assert",
        SuspectEvidence::TakesIndices => "takes indices",
        SuspectEvidence::FirstLaunch => "first launch",
        SuspectEvidence::NewShape => "new shape",
        SuspectEvidence::CustomCode => "custom kernel",
        SuspectEvidence::GeneratedCode => "generated kernel",
        SuspectEvidence::Collective => "collective",
        SuspectEvidence::InferredFromWait => "may have finished",
        SuspectEvidence::MayWaitForStream => "may wait for another stream",
        SuspectEvidence::OldLaunch => "launched long before",
    }
}
