//! The sampled launches that held up the host. Of the others, only the end is known.

use kerntap_trace::{Launch, Nanos, SampledCall, ThreadId};

use crate::Process;
use crate::profile::timeline::Call;

/// Sampled calls have no correlation ids from CUPTI. They are numbered from here, above any that were traced before.
pub const FIRST_SAMPLED: u32 = 1 << 31;

#[derive(Default)]
pub struct SlowLaunches {
    /// The row that waits for its launch, which is the next to come: its thread, its end and its duration.
    announced: Option<(ThreadId, Nanos, u32)>,
    /// By the number of the launch, or zero. While the GPU's queue is full, most launches have one.
    microseconds: Vec<u32>,
}

impl SlowLaunches {
    pub fn announce(&mut self, call: &SampledCall) {
        let microseconds = call.end.0.saturating_sub(call.start.0) / 1000;
        self.announced = Some((call.thread, call.end, microseconds.try_into().unwrap_or(u32::MAX)));
    }

    /// Numbers must rise from call to call.
    #[inline]
    pub fn saw_launch(&mut self, launch: &Launch, number: u32) {
        if let Some((.., microseconds)) = self.announced.take_if(|it| (it.0, it.1) == (launch.thread, launch.time)) {
            self.microseconds.resize(number as usize, 0);
            self.microseconds.push(microseconds);
        }
    }

    /// Zero unless the call is a slow launch.
    pub fn duration_ns(&self, call: &Call) -> u64 {
        let known = call.correlation.checked_sub(FIRST_SAMPLED).and_then(|at| self.microseconds.get(at as usize));
        known.map_or(0, |microseconds| 1000 * u64::from(*microseconds))
    }

    /// Until this is called, each sampled launch starts when it returned, which is how other records refer to it.
    pub fn move_starts(&self, process: &mut Process) {
        if self.microseconds.is_empty() {
            return;
        }
        for call in &mut process.calls {
            let duration = self.duration_ns(call).min(call.start);
            if duration > 0 && process.callers[call.caller as usize].is_sampled {
                (call.start, call.duration) = (call.start - duration, process.long_durations.pack(duration));
            }
        }
    }
}
