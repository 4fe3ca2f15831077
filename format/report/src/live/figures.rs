//! One process's step time, GPU busy share and memory over the last seconds.

use kerntap_analysis::stats::{self, MemorySummary};
use kerntap_analysis::{Allocator, Process, Selection};

use super::{Emphasis, Line};
use crate::escape::inert;
use crate::render::units::{bar, bytes, counted, growth, percent, time};
use crate::views::cells;

/// A process is quiet once it has had no work for this long, and for this many of its steps. Its records arrive up to
/// half a second late.
const QUIET_NS: u64 = 3_000_000_000;
const QUIET_STEPS: u64 = 2;
const SPARKLINE_WIDTH: usize = 20;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub struct Figures<'a> {
    pub process: &'a Process,
    pub selection: Selection<'a>,
    pub memory: Option<MemorySummary<'a>>,
    /// How long each steady step took, in order.
    step_ns: Vec<u64>,
    /// The time that the figures cover.
    span_ns: Option<u64>,
    busy_share: Option<f64>,
    state: State,
    has_ended: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It is at work, or the figures are the last of a recording that has ended.
    Current,
    /// It still launches, but sample mode last listed launches this long ago.
    Counting(u64),
    /// It has had no work for this long, or ever.
    Quiet(Option<u64>),
}

impl<'a> Figures<'a> {
    pub fn new(process: &'a Process, whole: &Selection<'a>, selection: Selection<'a>, has_ended: bool) -> Self {
        let median = selection.step_summary().and_then(|step| step.median);
        let spans: Vec<_> = stats::steps(selection.steady()).filter_map(|step| step.span).collect();
        let (span_ns, busy_share) = match (median, spans.first().zip(spans.last())) {
            (Some(split), Some((first, last))) => {
                (Some(last.end.saturating_sub(first.start)), Some(split.busy_share()))
            }
            _ => {
                let totals = stats::totals(&selection);
                let span_ns = totals.span_ns.filter(|span| *span > 0);
                let gpus = stats::devices(&selection).len().max(1) as u64;
                (
                    span_ns.map(|span| span / gpus),
                    totals.busy_ns.zip(span_ns).map(|(busy, span)| busy as f64 / span as f64),
                )
            }
        };
        let mut step_ns: Vec<u64> = spans.iter().map(|span| span.duration()).collect();
        // The recording has caught the last step part of the way through.
        step_ns.pop();

        let quiet_after = QUIET_NS.max(median.map_or(0, |split| split.wall_ns.saturating_mul(QUIET_STEPS)));
        let state = match (process.recency.idle_ns, process.recency.counted_ns) {
            (Some(idle), _) if has_ended || idle <= quiet_after => State::Current,
            (Some(idle), Some(counted)) if counted <= quiet_after => State::Counting(idle),
            (idle, counted) => State::Quiet(counted.or(idle)),
        };
        Self {
            process,
            selection,
            memory: stats::memory_summary(whole),
            step_ns,
            span_ns,
            busy_share,
            state,
            has_ended,
        }
    }

    pub fn is_quiet(&self) -> bool {
        matches!(self.state, State::Quiet(_))
    }

    fn about(&self) -> &'static str {
        if self.process.is_sampled { "~" } else { "" }
    }

    pub fn step_time(&self) -> Option<String> {
        let split = self.selection.step_summary()?.median.filter(|_| !self.is_quiet())?;
        Some(format!("{}{}", self.about(), time(split.wall_ns)))
    }

    pub fn busy(&self) -> Option<String> {
        let share = self.busy_share.filter(|_| !self.is_quiet())?;
        Some(format!("{}{}", self.about(), percent(100.0 * share)))
    }

    /// Each bar is the mean of some steps, on a scale from zero, so that noise looks flat.
    pub fn sparkline(&self, width: usize) -> Option<String> {
        let (steps, bars) = (&self.step_ns, width.min(self.step_ns.len()));
        if self.is_quiet() || bars < 2 {
            return None;
        }
        let mean = |index: usize| {
            let some = &steps[index * steps.len() / bars..(index + 1) * steps.len() / bars];
            some.iter().map(|ns| *ns as f64).sum::<f64>() / some.len() as f64
        };
        let highest = (0..bars).map(mean).fold(1.0, f64::max);
        let level = |index| (mean(index) / highest * BARS.len() as f64).round() as usize;
        Some((0..bars).map(|index| BARS[level(index).clamp(1, BARS.len()) - 1]).collect())
    }

    /// The median of the later half of the steps against that of the earlier half, in percent.
    fn change_percent(&self) -> Option<f64> {
        let median = |steps: &[u64]| {
            let mut steps = steps.to_vec();
            steps.sort_unstable();
            steps.get(steps.len() / 2).filter(|ns| **ns > 0).map(|ns| *ns as f64)
        };
        let (earlier, later) = self.step_ns.split_at(self.step_ns.len() / 2);
        Some(100.0 * (median(later)? / median(earlier)? - 1.0))
    }

    /// Of the allocator that the peak is of. Unknown once the process has ended or is no longer recorded.
    pub fn memory_now(&self) -> Option<u64> {
        let may_be_gone = self.has_ended || self.process.complete || self.is_quiet() && !self.process.is_running;
        let memory = self.memory.as_ref().filter(|_| !may_be_gone)?;
        let totals = self.process.memory.iter().find(|gpu| gpu.device == memory.device)?.levels.last()?.totals();
        Some(if memory.allocator == Allocator::PyTorch { totals.tensor_bytes } else { totals.driver_bytes })
    }

    pub fn growth_bytes(&self) -> Option<u64> {
        self.memory.as_ref()?.growth_bytes.filter(|_| !self.is_quiet())
    }

    /// `None` while the figures are current.
    pub fn state(&self) -> Option<String> {
        match self.state {
            State::Current => None,
            State::Counting(age) => Some(format!("{} old", time(age))),
            State::Quiet(_) if self.process.complete => Some("ended".to_owned()),
            State::Quiet(Some(idle)) => Some(format!("quiet for {}", time(idle))),
            State::Quiet(None) => Some("no work".to_owned()),
        }
    }

    pub fn lines(&self) -> Vec<Line> {
        let mut lines = vec![(Emphasis::Plain, String::new()), (Emphasis::Heading, inert(&self.heading()))];
        lines.extend(self.step_line().map(|line| (Emphasis::Plain, line)));
        lines.push((Emphasis::Plain, self.memory_line()));
        if let State::Counting(age) = self.state {
            let text =
                format!("These steps ran {} ago. A long sampled recording keeps only some steps in full.", time(age));
            lines.push((Emphasis::Alarm, text));
        }
        lines
    }

    fn heading(&self) -> String {
        let span = self.span_ns.map(|span| format!(" over {}", time(span))).unwrap_or_default();
        let what = match (self.state, self.selection.step_summary().filter(|step| step.steady > 0)) {
            (State::Quiet(_), _) if self.process.complete => "its recording has ended".to_owned(),
            (State::Quiet(_), _) if self.process.recency.is_paused && self.process.recency.counted_ns.is_none() => {
                "its recording is paused".to_owned()
            }
            (State::Quiet(Some(idle)), _) => format!("nothing launched or finished on the GPU for {}", time(idle)),
            (State::Quiet(None), _) => "it has launched no GPU work".to_owned(),
            (_, Some(step)) => {
                let place = cells::place(self.selection.profile, step.line).map(|place| format!(" at {place}"));
                let steps = counted(step.steady as u64, "step", "steps");
                format!("the last {steps}{span} ({}{}), shown per step", step.kind, place.unwrap_or_default())
            }
            (_, None) => format!("no steps were found, so the tables are totals{span}"),
        };
        format!("{}: {what}", self.process.label())
    }

    fn step_line(&self) -> Option<String> {
        if self.is_quiet() {
            return None;
        }
        let mut parts = vec![format!("Step {}", self.step_time().as_deref().unwrap_or("unknown"))];
        parts.extend(
            self.sparkline(SPARKLINE_WIDTH)
                .map(|bars| self.change_percent().map_or(bars.clone(), |change| format!("{bars} {}", growth(change)))),
        );
        parts.push(format!("GPU busy {}", self.busy().as_deref().unwrap_or("unknown")));
        parts.extend(self.busy_share.map(bar));
        Some(parts.join("  "))
    }

    fn memory_line(&self) -> String {
        let Some(memory) = &self.memory else { return "Memory unknown: no allocation was recorded".to_owned() };
        let capacity = memory.device_bytes.map(|capacity| format!(" of {}", bytes(capacity))).unwrap_or_default();
        let mut parts = Vec::from_iter(self.memory_now().map(|now| format!("{} now", bytes(now))));
        parts.push(format!("peak {}{capacity}", bytes(memory.peak_bytes)));
        parts.push(match self.growth_bytes() {
            Some(0) => "not growing".to_owned(),
            Some(growth) => format!("growing by {} per step", bytes(growth)),
            None if memory.leaks.is_empty() => "growth unknown".to_owned(),
            None => format!("after growing steadily by {}", bytes(memory.leaked_bytes())),
        });
        if memory.failure_count > 0 {
            parts.push(counted(memory.failure_count, "failed allocation", "failed allocations"));
        }
        let since =
            if self.process.is_attached && memory.allocator == Allocator::Driver { " since attaching" } else { "" };
        format!("Memory{since} {}", parts.join(", "))
    }
}
