//! A rough count of the launches in one step, which says how many to list around a slow one.

use foldhash::HashMap;
use kerntap_trace::WorkId;

/// Launches are counted by kernel for this many, once in each period.
const COUNTED: u64 = 1 << 16;
const PERIOD: u64 = 1 << 20;
/// Of the kernels and shapes that repeat, at least one in this many is taken to run only once in a step.
const ONCE_PER_STEP_ONE_IN: usize = 10;

#[derive(Default)]
pub struct StepLength {
    counts: HashMap<WorkId, u32>,
    launches: u64,
}

impl StepLength {
    #[inline]
    pub fn add(&mut self, number: u64, work: WorkId) {
        // The end of the period is counted, which leaves out the program's start-up.
        if number % PERIOD >= PERIOD - COUNTED {
            *self.counts.entry(work).or_default() += 1;
        } else if !self.counts.is_empty() {
            let mut counts = Vec::from_iter(std::mem::take(&mut self.counts).into_values().filter(|count| *count > 1));
            counts.sort_unstable();
            self.launches =
                COUNTED / counts.get(counts.len() / ONCE_PER_STEP_ONE_IN).map_or(1, |steps| (*steps).into());
        }
    }

    /// Zero until the first period has ended.
    pub fn launches(&self) -> u64 {
        self.launches
    }
}
