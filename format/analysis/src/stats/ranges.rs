//! GPU time by NVTX range. Work belongs to every range that was open on the thread that launched it.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::profile::folded_ranges::sum_folded_ranges;
use crate::profile::ranges::{Label, PathId};
use crate::profile::timeline::GpuEvent;
use crate::selection::Part;
use crate::{NameId, Selection, Tally};

pub struct RangeStats {
    pub name: NameId,
    pub domain: Option<NameId>,
    pub is_mark: bool,
    /// How often it was entered, and for how long on the host.
    pub host: Tally,
    /// Kernels, copies and memsets.
    pub gpu: Tally,
    pub kernels: u64,
}

pub fn ranges(selection: &Selection) -> Vec<RangeStats> {
    let (mut stats, mut rows) = (Vec::new(), HashMap::<(Label, bool), usize>::default());
    for part in &selection.parts {
        let (process, ranges) = (part.process, &part.process.ranges);
        for (list, is_mark) in [(&ranges.ranges, false), (&ranges.marks, true)] {
            for range in list {
                let label @ Label { name, domain } = ranges.labels[range.label as usize];
                let (host, gpu) = Default::default();
                let empty = RangeStats { name, domain, is_mark, host, gpu, kernels: 0 };
                let span = Some(range.span).filter(|span| is_mark || !process.counters.disturbances.overlap(*span));
                let row = *rows.entry((label, is_mark)).or_insert_with(|| {
                    stats.push(empty);
                    stats.len() - 1
                });
                stats[row].host.add(span);
            }
        }

        let mut credit = |label: Label, gpu: Tally, kernels: u64| {
            if let Some(row) = rows.get(&(label, false)) {
                stats[*row].gpu.merge(gpu);
                stats[*row].kernels += kernels;
            }
        };
        credit_folded(part, &mut credit);
        let mut by_path: HashMap<(PathId, Option<PathId>, u32), Tally> = HashMap::default();
        if !ranges.paths.is_empty() {
            for op in part.ops() {
                if let Some(call) = process.call(op)
                    && let Some(path) = process.ranges_around(call)
                {
                    by_path
                        .entry((path, process.ranges_around_backward(call), op.work))
                        .or_default()
                        .add(process.span(op));
                }
            }
        }
        for ((path, around_backward, work), gpu) in by_path {
            let kernels = process.works[work as usize].kernel().map_or(0, |_| gpu.count);
            let gpu = process.with_error_bars(work as usize, gpu);
            // A range inside itself counts its work once.
            let paths = around_backward.into_iter().chain([path]);
            for label in paths.flat_map(|path| ranges.labels_of(path)).collect::<HashSet<_>>() {
                credit(label, gpu, kernels);
            }
        }
    }
    if selection.parts.iter().any(|part| part.is_narrowed()) {
        stats.retain(|stats| stats.gpu.count > 0);
    }
    let name = |id| selection.profile.name(id);
    stats.sort_by_cached_key(|stats| (stats.gpu.rank(), stats.host.rank(), name(stats.name), stats.domain.map(name)));
    stats
}

#[derive(Default)]
struct Launched {
    kernels: u64,
    measured: Tally,
    /// By work, as each work has an error of its own.
    estimated: BTreeMap<u32, Tally>,
}

fn credit_folded(part: &Part, credit: &mut impl FnMut(Label, Tally, u64)) {
    let process = part.process;
    let launches = part.ops().filter_map(|op| {
        let call = process.call(op)?;
        let caller = process.caller(call);
        // As in `Process::ranges_around`, autograd's threads are in the ranges around `backward()`.
        let forward = caller.forward_thread.filter(|_| process.ranges.open_at(caller.thread, call.start).is_none());
        Some((forward.unwrap_or(caller.thread), call.start, op))
    });
    let add = |sum: &mut Launched, op: &&GpuEvent| {
        let work = process.work(op);
        sum.kernels += u64::from(work.kernel().is_some());
        if work.estimated { sum.estimated.entry(op.work).or_default() } else { &mut sum.measured }
            .add(process.span(op));
    };
    let merge = |sum: &mut Launched, other: &Launched| {
        sum.kernels += other.kernels;
        sum.measured.merge(other.measured);
        for (work, tally) in &other.estimated {
            sum.estimated.entry(*work).or_default().merge(*tally);
        }
    };
    sum_folded_ranges(
        &process.ranges,
        launches,
        add,
        merge,
        |_, label, Launched { kernels, mut measured, estimated }| {
            for (work, tally) in estimated {
                measured.merge(process.with_error_bars(work as usize, tally));
            }
            credit(label, measured, kernels);
        },
    );
}
