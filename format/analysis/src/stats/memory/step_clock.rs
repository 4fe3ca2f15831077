//! Counts steps on the host's clock, which is the one that allocations are made on.

use crate::median::median;
use crate::selection::Part;

/// Where only some stretches of steps are listed, a pause of more than this many usual steps lies between two of them.
const MAX_STEPS_IN_A_PAUSE: u64 = 10;

pub(super) enum StepClock {
    /// When each step made its first call.
    Listed(Vec<u64>),
    /// Equal periods, the first of which begins at `start`.
    Periodic { start: u64, period_ns: u64 },
}

impl StepClock {
    /// `None` if the process has no steps.
    pub fn of_main_kind(part: &Part) -> Option<Self> {
        let main = part.main_kind()?;
        let starts = step_starts(part, |step| part.steps.kind(step) == main);
        if part.process.lists_every_step() {
            return Some(Self::Listed(starts));
        }
        let mut lengths: Vec<u64> = starts.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let longest = median(&mut lengths)?.saturating_mul(MAX_STEPS_IN_A_PAUSE);
        lengths.retain(|length| *length <= longest);
        let period_ns = lengths.iter().sum::<u64>().checked_div(lengths.len() as u64)?;
        // The memory records reach back to the start even if the earlier steps were dropped.
        let opened = part.process.windows.first().filter(|_| part.process.recency.is_cut);
        Some(Self::Periodic { start: *opened.unwrap_or(&starts[0]), period_ns })
    }

    pub fn of_all_kinds(part: &Part) -> Self {
        Self::Listed(step_starts(part, |_| true))
    }

    /// How many steps have begun by this time.
    pub fn begun(&self, time: u64) -> u64 {
        match self {
            Self::Listed(starts) => starts.partition_point(|start| *start <= time) as u64,
            Self::Periodic { start, period_ns } => {
                time.checked_sub(*start).map_or(0, |since| since / period_ns.max(&1) + 1)
            }
        }
    }
}

/// In order of time.
fn step_starts(part: &Part, passes: impl Fn(usize) -> bool) -> Vec<u64> {
    let start = |step| Some(part.process.calls.get(part.steps.calls(step).start)?.start);
    let mut starts: Vec<u64> = (0..part.steps.len()).filter(|step| passes(*step)).filter_map(start).collect();
    starts.sort_unstable();
    starts
}
