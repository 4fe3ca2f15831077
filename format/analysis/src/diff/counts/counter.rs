//! Counts the launches, kernels, synchronizations and copied bytes of one process.

use std::ops::Range;

use foldhash::HashMap;
use kerntap_trace::ApiClass;

use crate::profile::timeline::GpuEvent;
use crate::selection::Part;
use crate::{CopyDirection, GpuOpKind, Selection};

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub launches: u64,
    pub kernels: u64,
    pub syncs: u64,
    pub bytes_copied: u64,
    /// Graph replays whose nodes were not recorded, so that `kernels` and `bytes_copied` lack them.
    pub whole_replays: u64,
}

impl Counts {
    pub fn add(&mut self, other: Self, times: u64) {
        let add = |sum: &mut u64, each: u64| *sum = sum.saturating_add(each.saturating_mul(times));
        add(&mut self.launches, other.launches);
        add(&mut self.kernels, other.kernels);
        add(&mut self.syncs, other.syncs);
        add(&mut self.bytes_copied, other.bytes_copied);
        add(&mut self.whole_replays, other.whole_replays);
    }
}

/// Returns the counts for each range of calls. The ranges are in order, and do not overlap.
pub fn count_steps(selection: &Selection, part: &Part, steps: &[Range<usize>]) -> Vec<Counts> {
    let mut counts = vec![Counts::default(); steps.len()];
    each_event(selection, part, |call, event| {
        let step = steps.partition_point(|calls| calls.end <= call);
        if steps.get(step).is_some_and(|calls| calls.contains(&call)) {
            counts[step].add(event, 1);
        }
    });
    counts
}

/// Returns the counts for all that is selected, including what a long sampled recording has only totals for.
pub fn count_whole(selection: &Selection, part: &Part) -> Counts {
    let mut counts = Counts::default();
    each_event(selection, part, |call, event| counts.add(event, part.has_call(call).into()));
    if part.has_step_filter() {
        return counts;
    }
    let per_execution = per_execution(selection, part);
    for (work, tally) in &part.process.unlisted {
        counts.add(per_execution[*work as usize], tally.count);
    }
    for (name, tally) in &part.process.unlisted_calls {
        let name = selection.profile.name(*name);
        let class = ApiClass::of(name);
        let is_launch = matches!(class, Some(ApiClass::Launch | ApiClass::GraphLaunch));
        let is_host_copy = name.starts_with("cuMemcpy") && !name.contains("DtoD") && !name.contains("Peer");
        let waits = class == Some(ApiClass::Sync) || is_host_copy && !name.contains("Async");
        counts.add(Counts { launches: is_launch.into(), syncs: waits.into(), ..Counts::default() }, tally.count);
    }
    counts
}

/// Visits what each GPU event and each waiting call adds to the counts, with the index of its call.
fn each_event(selection: &Selection, part: &Part, mut visit: impl FnMut(usize, Counts)) {
    let (process, per_execution) = (part.process, per_execution(selection, part));
    let (mut has_launched, mut copies_with_host) = (vec![false; process.calls.len()], vec![false; process.calls.len()]);
    for op in &process.ops {
        let (call, mut counts) = (op.call as usize, per_execution[op.work as usize]);
        let is_selected = part.has_work(op.work as usize);
        let is_replay = process.call(op).is_some_and(|call| process.caller(call).class == Some(ApiClass::GraphLaunch));
        // All the nodes of a graph share one call, which counts once.
        if counts.kernels > 0 || is_selected && (is_replay || counts.whole_replays > 0) {
            counts.launches = has_launched.get_mut(call).is_none_or(|seen| !std::mem::replace(seen, true)).into();
        }
        if op.call != GpuEvent::NO_CALL && involves_host(process.work(op).job) {
            copies_with_host[call] = true;
        }
        visit(call, counts);
    }

    let mut waiting_until = HashMap::default();
    for (index, call) in process.calls.iter().enumerate() {
        let caller = process.caller(call);
        // `.item()` is an asynchronous copy and then a synchronization, so only the second of them counts.
        let waits = match caller.class {
            Some(ApiClass::Sync) => true,
            Some(ApiClass::Copy) => copies_with_host[index] && !selection.profile.name(caller.name).contains("Async"),
            _ => false,
        };
        // Another tool's file can have both a runtime call and the driver call inside it. They are one wait.
        let until = waits.then(|| waiting_until.entry(caller.thread).or_insert(0));
        let Some(until) = until.filter(|until| call.start >= **until) else { continue };
        *until = process.call_span(call).map_or(call.start, |span| span.end);
        if selection.filter.passes_layer(selection.profile, caller.layer) {
            visit(index, Counts { syncs: 1, ..Counts::default() });
        }
    }
}

fn involves_host(job: GpuOpKind) -> bool {
    let GpuOpKind::Copy { direction, .. } = job else { return false };
    !matches!(direction, CopyDirection::DeviceToDevice | CopyDirection::PeerToPeer)
}

/// What one execution of each of the process's launch descriptions adds to the counts, apart from `launches`.
fn per_execution(selection: &Selection, part: &Part) -> Vec<Counts> {
    let (process, none) = (part.process, Counts::default());
    let is_graph = |id| selection.profile.kernel(id).name.full.starts_with("(graph ");
    let of_work = |index: usize| match process.works[index].job {
        GpuOpKind::Kernel { id, .. } if is_graph(id) => {
            // The filters on kernels and layers cannot see inside it, so it may hold what they select.
            let is_on_device = part.device.is_none_or(|device| process.works[index].device() == Some(device));
            Counts { whole_replays: is_on_device.into(), ..none }
        }
        _ if !part.has_work(index) => none,
        GpuOpKind::Kernel { .. } => Counts { kernels: 1, ..none },
        GpuOpKind::Copy { bytes, .. } => Counts { bytes_copied: bytes, ..none },
        GpuOpKind::Memset { .. } | GpuOpKind::Unknown => none,
    };
    let mut counts: Vec<Counts> = (0..process.works.len()).map(of_work).collect();
    for replays in &process.folded {
        let mut nodes = none;
        for (work, _) in &replays.nodes {
            nodes.add(counts[*work as usize], 1);
        }
        counts[replays.work as usize] = nodes;
    }
    counts
}
