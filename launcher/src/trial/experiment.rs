//! The order of the runs: unchanged, each change, unchanged again, the close calls, and the winners together.

use anyhow::{Result, bail};
use kerntap_report::trials::{Row, Status, Trials};

use super::candidate::{Candidate, figures};
use super::changes::Change;
use super::first_run;
use super::measurement::Measurement;
use super::noise::{Noise, starts_cold};
use super::runner::{End, Run, Runner};
use crate::host::shell;
use crate::host::signals::interrupt;
use crate::output::console::say;

pub struct Experiment {
    runner: Runner,
    /// The first run's steps, to which those of every later run are matched.
    reference: Measurement,
    first_timed_out: bool,
    /// The runs of the unchanged command.
    unchanged: Vec<Measurement>,
    candidates: Vec<Candidate>,
    is_complete: bool,
}

impl Experiment {
    /// Makes the first run. Without `changes`, that run suggests them. `None` if it was interrupted.
    pub fn begin(mut runner: Runner, changes: Option<Vec<&'static Change>>) -> Result<Option<Self>> {
        let run = runner.run(&[], "unchanged", None)?;
        if run.end == End::Interrupted {
            return Ok(None);
        }
        let first = first_run::accept(&mut runner, &run)?;
        let changes = changes.unwrap_or_else(|| first_run::suggested_changes(&runner, &run, &first));
        if !changes.is_empty() {
            say(&format!("trying {}", Vec::from_iter(changes.iter().map(|change| change.name)).join(", ")));
        }
        let candidates = changes.into_iter().map(|change| Candidate::new(vec![change])).collect();
        Ok(Some(Self {
            runner,
            unchanged: vec![first.clone()],
            reference: first,
            first_timed_out: run.end == End::TimedOut,
            candidates,
            is_complete: false,
        }))
    }

    /// After an error or an interruption, what has been measured so far can still be shown.
    pub fn carry_out(&mut self) -> Result<()> {
        let count = self.candidates.len();
        for index in 0..count {
            self.run_candidate(index, &format!("change {} of {count}", index + 1))?;
            // If the command cannot be run twice at all, the failure is not this change's.
            if self.unchanged.len() == 1 && matches!(self.candidates[index].dismissal, Some((Status::Failed, _))) {
                self.repeat_unchanged().inspect_err(|_| self.candidates.truncate(index))?;
            }
        }
        if self.candidates.iter().any(|candidate| !candidate.runs.is_empty()) {
            self.repeat_unchanged()?;
        }
        if starts_cold(&self.unchanged) {
            self.repeat_unchanged()?;
            if starts_cold(&self.unchanged) && self.unchanged.len() > 2 {
                say("the first run was much slower than the later ones, probably as caches were cold, and is left out");
                self.unchanged.remove(0);
            }
        }
        self.settle_close_calls()?;
        if let winners @ [_, _, ..] = &self.winners()[..] {
            self.candidates.push(Candidate::new(winners.to_vec()));
            self.run_candidate(count, "the winners together")?;
            self.settle_close_calls()?;
        }
        self.is_complete = !interrupt::has_come();
        Ok(())
    }

    /// Alternates with the unchanged command, so that a machine that speeds up or slows down affects both sides.
    fn settle_close_calls(&mut self) -> Result<()> {
        loop {
            let noise = self.noise();
            let is_close = |index: &usize| self.candidates[*index].needs_another_run(&self.unchanged, &noise);
            let close = Vec::from_iter((0..self.candidates.len()).filter(is_close));
            if close.is_empty() || interrupt::has_come() {
                return Ok(());
            }
            for index in close {
                self.run_candidate(index, "again, to be sure")?;
            }
            self.repeat_unchanged()?;
        }
    }

    /// `None` if the user has interrupted this run or an earlier one.
    fn run(&mut self, changes: &[&Change], label: &str) -> Result<Option<Run>> {
        if interrupt::has_come() {
            return Ok(None);
        }
        let run = self.runner.run(changes, label, Some(&self.reference))?;
        Ok(Some(run).filter(|run| run.end != End::Interrupted))
    }

    fn measurement_of(&mut self, run: &Run, is_changed: bool) -> Result<Measurement, String> {
        if let Some(crash) = self.runner.crash_of(run) {
            return Err(crash);
        }
        let expected = self.reference.step_count();
        let why = match (&run.measurement, run.end) {
            // Steady steps before a hang do not make it a success.
            (measurement, End::TimedOut) if measurement.is_none() || !self.first_timed_out => {
                format!("timed out after {} s (--timeout)", self.runner.timeout.as_secs_f64())
            }
            (None, _) => "ended without enough steady steps like those of the first run".to_owned(),
            // A program can give up with status 0, as on a loss that is NaN.
            (Some(own), End::Exited(_)) if is_changed && 2 * own.step_count() < expected => {
                format!("ended after {} steps, and did at least {expected} without the change", own.step_count())
            }
            (Some(measurement), _) => return Ok(measurement.clone()),
        };
        Err(format!("{why}; {}", self.runner.keep_log(run)))
    }

    fn repeat_unchanged(&mut self) -> Result<()> {
        let Some(run) = self.run(&[], "unchanged, again")? else { return Ok(()) };
        match self.measurement_of(&run, false) {
            Ok(measurement) => self.unchanged.push(measurement),
            Err(why) => bail!(
                "when the unchanged command was run again, it {why}\n\
                 try: a command that starts afresh each time, and does not depend on what an earlier run has written"
            ),
        }
        Ok(())
    }

    fn run_candidate(&mut self, index: usize, purpose: &str) -> Result<()> {
        let (changes, name) = (self.candidates[index].changes.clone(), self.candidates[index].name());
        let Some(run) = self.run(&changes, &format!("{name} ({purpose})"))? else { return Ok(()) };
        let measurement = self.measurement_of(&run, true);
        let candidate = &mut self.candidates[index];
        candidate.edits = run.events.edits();
        let not_applied: Option<Vec<_>> = changes.iter().map(|change| run.events.why_not_applied(change)).collect();
        match (measurement, not_applied) {
            (Err(why), _) => candidate.dismissal = Some((Status::Failed, format!("the program {why}"))),
            (Ok(_), Some(reasons)) => candidate.dismissal = Some((Status::NotApplicable, reasons.join("; "))),
            (Ok(measurement), None) => candidate.runs.push(measurement),
        }
        Ok(())
    }

    fn noise(&self) -> Noise {
        Noise::of(self.candidates.iter().map(|candidate| &candidate.runs[..]).chain([&self.unchanged[..]]))
    }

    fn rows(&self) -> Vec<(&Candidate, Row)> {
        let noise = self.noise();
        let rows = self.candidates.iter().filter_map(|one| Some((one, one.row(&self.unchanged, &noise)?)));
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|(_, row)| (row.status, row.figures.map(|figures| figures.step_ns)));
        rows
    }

    /// The changes that are faster, with only the fastest of each group.
    fn winners(&self) -> Vec<&'static Change> {
        let mut winners: Vec<&Change> = Vec::new();
        let faster = self.rows().into_iter().filter(|(_, row)| row.status == Status::Faster);
        for change in faster.flat_map(|(candidate, _)| candidate.changes.iter().copied()) {
            if change.group.is_none() || winners.iter().all(|winner| winner.group != change.group) {
                winners.push(change);
            }
        }
        winners
    }

    pub fn result(&self) -> Trials {
        Trials {
            command: shell::typed(&self.runner.command),
            step_kind: self.reference.kind.clone(),
            step_place: self.reference.place.clone(),
            baseline: figures(&self.unchanged, &self.noise()),
            runs: self.runner.runs,
            is_complete: self.is_complete,
            rows: self.rows().into_iter().map(|(_, row)| row).collect(),
        }
    }
}
