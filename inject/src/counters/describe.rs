//! Answers `kerntap doctor` about a GPU's metrics.

use cudarc::cupti::sys::CUpti_ProfilerType::CUPTI_PROFILER_TYPE_RANGE_PROFILER;
use kerntap_trace::{CounterRequest, Finding};

use super::plan::Plan;
use crate::cupti::Cupti;
use crate::cupti::counters::Chip;
use crate::launcher::doctor;

/// Tells the launcher what the first GPU can measure of the request, and if asked all that it offers.
pub fn describe(cupti: &'static Cupti, request: &CounterRequest, lists_all: bool) {
    let tell = || {
        let chip = Chip::of(cupti, 0, CUPTI_PROFILER_TYPE_RANGE_PROFILER)?;
        if lists_all {
            for metric in chip.host()?.offered() {
                doctor::tell(|| Finding::Metric(metric));
            }
        }
        Plan::new(chip, request)?.describe()
    };
    let finding =
        tell().map_or_else(|failure| Finding::NoMetrics(failure.note(cupti, request).message), Finding::MetricPlan);
    doctor::tell(|| finding);
}
