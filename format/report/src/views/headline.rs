//! The top of the summary screen: which loop the steps are, how long one takes, and how busy the GPU is in it.

use std::io;

use kerntap_analysis::stats::{self, Totals};
use kerntap_analysis::{KindSummary, Selection, StepSummary};
use unicode_width::UnicodeWidthStr;

use super::cells;
use crate::escape::inert;
use crate::render::page::Page;
use crate::render::units::{bar, count, percent, time};
use crate::render::width::align_left;

const KIND_ROWS: usize = 5;
/// A smaller difference between the mean step and the median needs no explaining.
const NOTABLE: f64 = 0.05;
const NOTABLE_UNSTEADY_PERCENT: f64 = 30.0;

/// Returns the share of the time in which the GPU was busy.
pub fn write(all: &Selection, totals: &Totals, page: &mut Page) -> io::Result<Option<f64>> {
    match all.step_summary().filter(|step| step.steady > 0) {
        Some(step) => write_step(all, step, page),
        None => write_whole(all, totals, page),
    }
}

/// One line for each kind, in columns.
fn write_kinds(all: &Selection, kinds: &[KindSummary], about: &str, page: &mut Page) -> io::Result<()> {
    let row = |kind: &KindSummary| {
        let wall = kind.median.map_or("unknown time".to_owned(), |split| format!("{about}{}", time(split.wall_ns)));
        let busy = kind.median.map(|split| split.busy_share());
        let busy = busy.map(|busy| format!("{}  GPU busy {about}{}", bar(busy), percent(100.0 * busy)));
        let place = cells::place(all.profile, kind.line).unwrap_or_default();
        [inert(&kind.kind), count(kind.steps as u64), wall, busy.unwrap_or_default(), inert(&place)]
    };
    let rows: Vec<_> = kinds.iter().take(KIND_ROWS).map(row).collect();
    let [a, b, c, d, _] = std::array::from_fn(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0));
    page.line("", 0)?;
    for [kind, steps, wall, busy, place] in &rows {
        let noun = if steps == "1" { "step of " } else { "steps of" };
        page.line(
            format!("{}  {steps:>b$} {noun} {wall:>c$}  {busy:<d$}  {place}", align_left(kind, a)).trim_end(),
            2,
        )?;
    }
    if kinds.len() > KIND_ROWS {
        page.line(&format!("… and {} more kinds, which --view steps lists", kinds.len() - KIND_ROWS), 2)?;
    }
    Ok(())
}

/// Says which loop the steps are, and how to choose another.
fn which_loop(all: &Selection, step: &StepSummary, kinds: usize) -> String {
    let kind = inert(&step.kind);
    if kinds > 1 {
        return format!("The rest of this screen is about {kind}; use --step-kind to choose another kind.");
    }
    let place = cells::place(all.profile, step.line).map(|place| format!(" at {}", inert(&place)));
    let longest = || stats::kernels(all.steady()).first().map(|row| &all.profile.kernel(row.id).name.short);
    let place = place.or_else(|| Some(format!(" that launches {}", inert(longest()?)))).unwrap_or_default();
    let steps = count(step.steps as u64);
    let flag = if step.line.is_some() { "--step-at" } else { "--step-kernel" };
    match (&all.filter.step_range, step.kind.as_str()) {
        (Some(_), _) => format!("The {steps} steps are the ranges named {kind}."),
        (None, "loop") => format!("The {steps} steps are the loop{place}; use {flag} to choose another."),
        (None, "graph replay") => {
            format!("The {steps} steps are the graph replays{place}; use {flag} to choose another loop.")
        }
        (None, _) => format!("The {steps} steps are the {kind} loop{place}; use {flag} to choose another."),
    }
}

fn write_step(all: &Selection, step: &StepSummary, page: &mut Page) -> io::Result<Option<f64>> {
    let steady = count(step.steady as u64);
    let warm_up = match (step.warm_up, count(step.disturbed as u64)) {
        (warm_up, _) if step.disturbed == 0 => format!("after {} warm-up", count(warm_up as u64)),
        (0, disturbed) => format!("excluding {disturbed} disturbed"),
        (warm_up, disturbed) => format!("excluding {} warm-up, {disturbed} disturbed", count(warm_up as u64)),
    };
    let about = if step.process.is_sampled { "~" } else { "" };
    let idle = if step.process.has_only_launches() { "idle or copying" } else { "idle" };
    let kinds = all.step_kinds();
    if kinds.len() > 1 {
        write_kinds(all, &kinds, about, page)?;
    }
    let mut remarks = vec![which_loop(all, step, kinds.len())];
    if kinds.iter().any(|kind| kind.kind == step.kind && kind.is_concurrent) {
        // Requests come in bursts, so only the mean step gives the throughput.
        let rate = step.mean_wall_ns.map(|mean| format!(" On average, one finishes every {about}{}.", time(mean)));
        let rate = rate.unwrap_or_default();
        remarks.push(format!("Several threads run these steps at once, so this is not a latency.{rate}"));
    }
    if all.profile.processes.iter().filter(|process| process.has_gpu_work()).count() > 1
        || stats::devices(all).len() > 1
    {
        let process = step.process.label();
        let device = step.device.map(|device| format!(" on GPU {device}")).unwrap_or_default();
        let is_straggler = all.straggler().is_some_and(|rank| std::ptr::eq(rank.process, step.process));
        let why = if is_straggler { "the straggler" } else { "the busiest" };
        remarks.push(format!("This is {process}{device}, {why}; use --rank, --pid or --device to choose another."));
    }
    let busy = step.median.map(|split| split.busy_share());
    if let Some((split, busy)) = step.median.zip(busy) {
        let (wall, bar, busy) = (time(split.wall_ns), bar(busy), percent(100.0 * busy));
        let counts = format!("median of {steady}, {warm_up}");
        page.paragraph(&format!("Step {about}{wall} ({counts})  {bar}  GPU busy {about}{busy}"))?;
        let names = ["compute", "communication", "copies", idle];
        let parts = names.into_iter().zip([split.compute_ns, split.comm_ns, split.copy_ns, split.idle_ns]);
        let mut parts: Vec<_> =
            parts.filter(|(_, ns)| *ns > 0).map(|(name, ns)| format!("{name} {about}{}", time(ns))).collect();
        parts.extend(step.tensor_percent.map(|share| format!("tensor-core kernels {} of compute", percent(share))));
        parts.extend(step.overhead_ns.map(|ns| format!("kerntap added ~{}", time(ns))));
        page.line(&format!("  {}", parts.join(" · ")), 2)?;
        if let Some(unprofiled_ns) = step.unprofiled_wall_ns() {
            let (wall, stretch) =
                (time(unprofiled_ns), percent(100.0 * (split.wall_ns as f64 / unprofiled_ns as f64 - 1.0)));
            let remark = format!(
                "Tracing added ~{stretch}; the advice is for the unprofiled step of ~{wall}. --mode sample has far \
                 less overhead."
            );
            remarks.insert(0, remark);
        }
        let mean =
            step.mean_wall_ns.filter(|mean| mean.abs_diff(split.wall_ns) as f64 > NOTABLE * split.wall_ns as f64);
        remarks
            .extend(mean.map(|mean| format!("The figures below are for the mean step, which takes {}.", time(mean))));
    } else {
        page.paragraph(&format!("{steady} steady steps, {warm_up}. The tables are for one step."))?;
    }
    if step.untimed > 0 {
        let who = if step.process.is_sampled { "Sample mode has" } else { "The GPU reported" };
        remarks.push(format!("{who} no times for {} of the steps.", count(step.untimed as u64)));
    }
    if all.filter.narrows_work() {
        remarks.push("Compute and copies include only what matches the filters.".to_owned());
    }
    let unsteady = step.unsteady_percent.filter(|share| *share >= NOTABLE_UNSTEADY_PERCENT);
    remarks.extend(unsteady.map(|share| format!("{} of GPU time is outside the steady steps.", percent(share))));
    remarks.iter().try_for_each(|remark| page.line(&format!("  {remark}"), 2)).map(|()| busy)
}

fn write_whole(all: &Selection, totals: &Totals, page: &mut Page) -> io::Result<Option<f64>> {
    let Some((busy, span)) = totals.busy_ns.zip(totals.span_ns).filter(|(_, span)| *span > 0) else { return Ok(None) };
    let share = busy as f64 / span as f64;
    let (about, busy, span) = (if totals.estimated { "~" } else { "" }, time(busy), time(span));
    page.paragraph(&format!("GPU busy {about}{busy} of {span}  {}  {}", bar(share), percent(100.0 * share)))?;
    let why = match all.step_summary() {
        Some(steps) if steps.learning_shapes > 0 => "--shapes was still capturing shapes in the last step",
        Some(steps) if steps.disturbed > 0 => "Measuring counters disturbed the steps",
        Some(_) => "No step is steady",
        None if all.filter.no_steps => "--no-steps was given",
        None => "No steps were found",
    };
    page.line(&format!("  {why}, so the tables cover that whole time."), 2).map(|()| Some(share))
}
