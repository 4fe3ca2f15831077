//! Repairs what Kineto is known to write wrongly.

use foldhash::HashSet;
use kerntap_trace::{Device, Job};

use super::gather::{Events, Execution, Gathered, Named};

/// No recording takes a day.
const DAY: i64 = 24 * 3600 * 1_000_000_000;

/// Work that CUPTI did not time is written with a start of zero, which would stretch the recording over years.
/// Returns how many host events were dropped for the same fault.
pub fn forget_zero_times(events: &mut Events) -> usize {
    let starts = events.executions.iter().filter_map(|execution| execution.times).map(|(start, _)| start);
    let earliest = starts.chain(events.calls.iter().map(|call| call.start)).filter(|start| *start > 0).min();
    if earliest.is_none_or(|earliest| earliest <= DAY) {
        return 0;
    }
    for execution in &mut events.executions {
        execution.times.take_if(|(start, _)| *start <= 0);
    }
    let count = |events: &Events| events.calls.len() + events.annotations.len() + events.memory.len();
    let before = count(events);
    events.memory.retain(|event| event.time > 0);
    events.calls.retain(|call| call.start > 0);
    events.annotations.retain(|range| range.start > 0);
    before - count(events)
}

/// The calls that launch one kernel, in CUDA or in HIP.
pub fn kernel_launches<'a>(calls: &'a [Named], file: &'a Gathered) -> impl Iterator<Item = &'a Named> {
    calls.iter().filter(|call| crate::import::launches_kernel(file.texts.get(call.name)))
}

/// ROCm writes some kernels, such as RCCL's, with correlation id 0. If just as many launches lack a kernel, and each comes
/// before its kernel, they are paired in order.
pub fn pair_uncorrelated_kernels(events: &mut Events, file: &Gathered) {
    let is_kernel = |execution: &Execution| matches!(file.works[execution.work as usize].0, Job::Kernel { .. });
    if !events.executions.iter().any(|execution| execution.correlation.0 == 0 && is_kernel(execution)) {
        return;
    }
    let used: HashSet<_> = events.executions.iter().map(|execution| execution.correlation).collect();
    let mut launches: Vec<_> =
        kernel_launches(&events.calls, file).filter(|call| !used.contains(&call.correlation)).collect();
    let mut kernels: Vec<_> =
        events.executions.iter_mut().filter(|execution| execution.correlation.0 == 0 && is_kernel(execution)).collect();
    launches.sort_by_key(|call| call.start);
    kernels.sort_by_key(|kernel| kernel.times);
    let follows = |(kernel, call): (&&mut Execution, &&Named)| kernel.times.is_some_and(|times| times.0 >= call.start);
    if kernels.len() == launches.len() && kernels.iter().zip(&launches).all(follows) {
        for (kernel, call) in kernels.into_iter().zip(launches) {
            kernel.correlation = call.correlation;
        }
    }
}

/// ROCm numbers a kernel's GPU among all of the host's agents, CPUs included, so the number may be missing from the
/// file's list of GPUs. The GPU is still known if all on the list are of one model.
pub fn unlisted_device(listed: &[Device], ordinal: u32) -> Option<Device> {
    let model = listed.first().filter(|first| listed.iter().all(|device| device.name == first.name))?;
    Some(Device { ordinal, uuid: None, ..model.clone() })
}
