//! Puts a process's launches beside the progress of its streams.

use foldhash::{HashMap, HashSet};
use kerntap_trace::{Place, WorkId};

use super::launched::{Entry, LaunchLog, Seen};
use super::progress::{Candidate, ProgressLoader, Surroundings, call_index};
use crate::profile::timeline::{GpuEvent, Packed};
use crate::{LaunchDesc, Process};

/// How to look up a launch's description while the process is being loaded.
pub struct Works<'a> {
    pub by_id: &'a dyn Fn(WorkId) -> Option<LaunchDesc>,
    pub of_op: &'a dyn Fn(&GpuEvent) -> LaunchDesc,
}

/// Fills in the process's open streams and replays, and returns the graph launches that may be unfinished.
pub fn find(
    process: &mut Process,
    mut log: LaunchLog,
    progress: &ProgressLoader,
    works: &Works,
    late_start: Option<u64>,
) -> Vec<Entry> {
    log.compare_graphs(&process.ops);
    let (candidates, last_timed) = candidates(&process.ops, &log, progress, works);
    let streams = progress.open_streams(&candidates, &Surroundings { calls: &process.calls, last_timed, late_start });
    let open = streams.iter().flat_map(|stream| &stream.launches).filter(|launch| launch.replay.is_some());
    let (calls, graphs): (HashSet<_>, HashSet<_>) = open.map(|launch| (launch.call, launch.kernel)).unzip();
    process.progress.streams = streams;

    let mut unfinished = Vec::new();
    for entry in log.graphs {
        let graph = (works.by_id)(entry.work).and_then(|work| work.kernel()).filter(|graph| graphs.contains(graph));
        if let Some((call, graph)) = call_index(&process.calls, entry.correlation).zip(graph) {
            process.progress.replays.push((call, graph));
            unfinished.extend(calls.contains(&call).then_some(entry));
        }
    }
    unfinished
}

/// The launches that have no times, in order, and for each stream the last launch that has.
fn candidates(
    ops: &[GpuEvent],
    log: &LaunchLog,
    progress: &ProgressLoader,
    works: &Works,
) -> (Vec<Candidate>, HashMap<Place, u32>) {
    let (mut candidates, mut last_timed) = (Vec::new(), HashMap::<_, u32>::default());
    let mut add = |correlation, work: LaunchDesc, replay| {
        let known = work.kernel().zip(work.place);
        candidates.extend(known.map(|(kernel, place)| Candidate { correlation, kernel, place, replay }));
    };
    let described = |entry: &Entry| Some((*entry, (works.by_id)(entry.work)?));
    let mut replays = HashMap::<_, u32>::default();
    for (entry, work) in log.graphs.iter().filter_map(described) {
        let replay = *replays.entry(work.job).and_modify(|count| *count += 1).or_insert(1);
        if entry.seen != Seen::Timed {
            add(entry.correlation, work, Some(replay));
        }
    }
    for (entry, work) in log.kernels.iter().filter_map(described) {
        add(entry.correlation, work, None);
    }
    for op in ops {
        let work = (works.of_op)(op);
        let Some(place) = work.place else { continue };
        // So far only sampled launches are estimates, and their start is the time of their call.
        if work.estimated && progress.may_be_unfinished(place, op.start) {
            add(op.call, work, None);
        } else if { op.duration } != Packed::UNKNOWN {
            let last = last_timed.entry(place).or_default();
            *last = op.call.max(*last);
        }
    }
    // A sampled graph is both in the log and among the ops. The sort keeps the log's first.
    candidates.sort_by_key(|candidate| candidate.correlation);
    candidates.dedup_by_key(|candidate| candidate.correlation);
    (candidates, last_timed)
}
