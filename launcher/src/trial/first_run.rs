//! Judges the first, unchanged run: whether the program can be tried at all, and which changes it suggests.

use anyhow::{Result, bail};
use kerntap_analysis::advice::advice;
use kerntap_analysis::{Profile, Selection};

use super::changes::{CHANGES, Change};
use super::hook::Event;
use super::measurement::Measurement;
use super::noise::MIN_STEADY_STEPS;
use super::runner::{End, Run, Runner};
use crate::host::shell;

/// The measurement that all later runs are matched with, or why there can be none.
pub fn accept(runner: &mut Runner, run: &Run) -> Result<Measurement> {
    let command = shell::typed(&runner.command);
    if let Some(crash) = runner.crash_of(run) {
        bail!("the unchanged command {crash}\ntry: kerntap {command}, which shows its output and explains a GPU fault");
    }
    let profile = run.profile.as_ref().filter(|profile| profile.processes.iter().any(|process| process.has_gpu_work()));
    if run.events.has(&Event::OldPytorch) {
        bail!("try needs PyTorch 2.1 or later\ntry: kerntap {command}, whose advice names the changes to make by hand");
    } else if !run.events.has(&Event::Pytorch) && profile.is_some_and(Profile::runs_pytorch_from_python) {
        bail!(
            "the program's Python did not load kerntap's start-up hook, which it finds through PYTHONPATH\n\
             try: python without -I, -E or -S; a script that sets PYTHONPATH must keep its old value"
        );
    } else if !run.events.has(&Event::Pytorch) {
        bail!(
            "the program did not import PyTorch, and try has changes only for PyTorch; {}\n\
             try: kerntap {command}, for advice; if the command only hands the work to ssh, srun or a container, \
             run kerntap try in there",
            runner.keep_log(run)
        );
    }
    let Some(profile) = profile else {
        bail!("the program ran nothing on a GPU; {}\ntry: kerntap doctor", runner.keep_log(run));
    };
    if let Some(measurement) = &run.measurement {
        return Ok(measurement.clone());
    }
    let selection = Selection::new(profile, &runner.filter);
    let kinds = selection.step_kind_names();
    if let Some(kind) = runner.filter.step_kind.as_deref().filter(|kind| !kinds.is_empty() && !kinds.contains(kind)) {
        bail!("the program has no steps of the kind {kind:?}\ntry: --step-kind with one of {kinds:?}");
    }
    let (when, remedy) = match run.end {
        End::TimedOut => (format!("within {} s", runner.timeout.as_secs_f64()), "a longer --timeout"),
        _ => ("before it ended".to_owned(), "more iterations"),
    };
    bail!(
        "try compares steps, and the program did not repeat one for {MIN_STEADY_STEPS} steady iterations {when}; {}\n\
         try: {remedy}, or --step-at FILE:LINE with a line of its loop; kerntap diff compares two whole runs",
        runner.keep_log(run)
    )
}

pub fn suggested_changes(runner: &Runner, run: &Run, unchanged: &Measurement) -> Vec<&'static Change> {
    let advice = run.profile.iter().flat_map(|profile| advice(&Selection::new(profile, &runner.filter)));
    let ids = Vec::from_iter(advice.map(|advice| advice.id));
    CHANGES.iter().filter(|change| change.is_suggested(&ids, unchanged)).collect()
}
