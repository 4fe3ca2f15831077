//! One change, or several together: its runs so far, and the verdict on them.

use kerntap_report::trials::{Edit, Figures, Row, Status};

use super::changes::Change;
use super::measurement::Measurement;
use super::noise::{Difference, Noise};

/// With more noise than this, "same" says so little that the row has to admit it.
const HIGH_NOISE_PERCENT: f64 = 25.0;

pub struct Candidate {
    pub changes: Vec<&'static Change>,
    pub runs: Vec<Measurement>,
    pub edits: Vec<Edit>,
    /// Why it failed or does not apply, if a run has shown that.
    pub dismissal: Option<(Status, String)>,
}

impl Candidate {
    pub fn new(changes: Vec<&'static Change>) -> Self {
        Self { changes, runs: Vec::new(), edits: Vec::new(), dismissal: None }
    }

    pub fn name(&self) -> String {
        Vec::from_iter(self.changes.iter().map(|change| change.name)).join("+")
    }

    fn difference(&self, unchanged: &[Measurement], noise: &Noise) -> Option<Difference> {
        noise.difference(unchanged, &self.runs).filter(|_| self.dismissal.is_none())
    }

    pub fn needs_another_run(&self, unchanged: &[Measurement], noise: &Noise) -> bool {
        self.difference(unchanged, noise)
            .is_some_and(|difference| difference.is_close_call() || difference.is_unconfirmed())
    }

    /// `None` if it has not been run.
    pub fn row(&self, unchanged: &[Measurement], noise: &Noise) -> Option<Row> {
        let difference = self.difference(unchanged, noise);
        let (status, reason) = match &self.dismissal {
            Some((status, reason)) => (*status, Some(reason.clone())),
            None => self.verdict(difference?, unchanged),
        };
        let is_measured = matches!(status, Status::Faster | Status::Same | Status::Slower);
        Some(Row {
            change: self.name(),
            status,
            figures: figures(&self.runs, noise).filter(|_| is_measured),
            noise_percent: difference.filter(|_| is_measured).map(|difference| difference.noise_percent()),
            changes_numerics: self.changes.iter().any(|change| change.changes_numerics),
            edits: if status == Status::NotApplicable { Vec::new() } else { self.edits.clone() },
            reason,
        })
    }

    fn verdict(&self, difference: Difference, unchanged: &[Measurement]) -> (Status, Option<String>) {
        let has_same_kernels = |run: &Measurement| unchanged.iter().any(|other| run.has_same_kernels(other));
        let lacks_graphs = self.changes.iter().all(|change| change.launches_graphs)
            && !self.runs.iter().any(|run| run.launches_graphs);
        let (status, reason) = if lacks_graphs {
            (Status::NotApplicable, Some("PyTorch did not capture a CUDA graph; TORCH_LOGS=perf_hints says why"))
        } else if difference.is_close_call() {
            (Status::Same, Some("it is a close call, and was not repeated"))
        } else if difference.is_real() {
            let reason = difference.is_unconfirmed().then_some("it was measured only once");
            (if difference.is_faster() { Status::Faster } else { Status::Slower }, reason)
        } else if !self.changes.iter().any(|change| change.keeps_kernels) && self.runs.iter().all(has_same_kernels) {
            (
                Status::NotApplicable,
                Some("the step ran the same kernels as without it, so it is already on or has no effect here"),
            )
        } else if difference.noise_percent() > HIGH_NOISE_PERCENT {
            let factor = 1.0 + difference.noise_percent() / 100.0;
            let reason = format!(
                "the runs varied so much that only a factor of {factor:.2} would have shown; \
                 a quieter machine or more --seconds may tell"
            );
            return (Status::Same, Some(reason));
        } else {
            (Status::Same, None)
        };
        (status, reason.map(str::to_owned))
    }
}

pub fn figures(runs: &[Measurement], noise: &Noise) -> Option<Figures> {
    let (ns, error) = noise.step_time(runs)?;
    Some(Figures {
        step_ns: ns.round() as u64,
        error_percent: 200.0 * error,
        peak_bytes: runs.iter().filter_map(|run| run.peak_bytes).max(),
        runs: runs.len(),
    })
}
