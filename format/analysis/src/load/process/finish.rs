//! Runs the passes that turn a process's gathered records into a [`Process`].

use std::ops::Range;

use kerntap_trace::{self as trace, Nanos, TextId, ThreadId};

use super::{ProcessLoader, SAMPLED_CALLS};
use crate::load::attribute::{Gathered, OwnerLayers, attribute};
use crate::load::call_sites::CallSite;
use crate::load::estimate::{allow_for_other_streams, estimate};
use crate::load::findings::Findings;
use crate::load::join::{join, order_by_start};
use crate::load::launched::Seen;
use crate::load::limits::MAX_TIME;
use crate::load::memory::{self};
use crate::load::order::sort_nearly_sorted;
use crate::load::replays::{self, InGraph};
use crate::load::shared::{Shared, UNKNOWN, readable};
use crate::load::simulate::simulate;
use crate::load::unclosed_ranges::Context;
use crate::load::{code_loading, gpu_times, liveness, unfinished, unlisted};
use crate::profile::timeline::{GpuEvent, Packed};
use crate::{LaunchDesc, Process, Span, Tally, in_parallel};

impl ProcessLoader {
    /// Finds the launches that a fault or a stall left unfinished, and adds an execution without times for each launch
    /// that CUPTI has no record of. The calls must be sorted, and the ops not yet joined to them.
    fn settle_launches(&mut self, shared: &mut Shared) {
        let mut log = std::mem::take(&mut self.launch_log);
        log.finish(&self.process.ops);
        let mut launches = log.kernels.clone();
        if self.progress.has_trouble() {
            let is_late = self.process.is_attached || self.windows.len() > 1;
            let late_start = self.windows.last().filter(|_| is_late).map(|(opened, _)| *opened);
            let works = unfinished::Works {
                by_id: &|id| self.work_ids.get(&id).map(|work| self.works[*work as usize]),
                of_op: &|op| self.works[self.node_works[op.work as usize].0 as usize],
            };
            // An empty graph has no record either, so only one that may be unfinished is counted.
            launches.extend(unfinished::find(&mut self.process, log, &self.progress, &works, late_start));
            let interrupted = self.without_times.min(shared.findings.without_times);
            shared.findings.without_times -= interrupted;
            shared.findings.interrupted += interrupted;
        }
        for entry in launches.into_iter().filter(|entry| entry.seen == Seen::Nothing) {
            let work = self.work(entry.work, shared);
            let work = self.node_works.intern((work, None, InGraph::No));
            self.process.ops.push(GpuEvent { start: 0, duration: Packed::UNKNOWN, work, call: entry.correlation });
            shared.findings.without_records += 1;
        }
    }

    /// `origin` is the start of the recording on this process's clock.
    pub fn finish(mut self, origin: i128, usages: &[trace::DeviceUsage], shared: &mut Shared) -> Process {
        let relative = |time: u64| (i128::from(time) - origin).clamp(0, MAX_TIME) as u64;
        self.add_sampled_calls(Nanos(u64::MAX), shared);
        let (rank, start) = (self.rank(), self.start());
        sort_nearly_sorted(&mut self.process.calls, |call| (call.correlation, call.start));
        let lacking_times = |findings: &Findings| {
            [
                findings.without_times,
                findings.without_records,
                findings.interrupted,
                findings.misplaced,
                findings.impossible,
            ]
        };
        let (lacked_times, disturbed_before) = (lacking_times(&shared.findings), shared.findings.disturbed_launches);
        self.settle_launches(shared);
        let mut process = self.process;
        let work = |op: &GpuEvent| &self.works[self.node_works[op.work as usize].0 as usize];
        self.disturbed.thin_out(&mut process.ops, work, &mut shared.findings);
        if process.is_imported
            && let Some(offset) = gpu_times::align_clocks(&mut process, |op| work(op).device())
        {
            shared.findings.clock_offsets.push((self.identity.as_ref().map_or(0, |identity| identity.pid), offset));
        }
        shared.findings.misplaced += join(&mut process.ops, &process.calls, self.last_time.max(start));
        // Sampled calls are numbered as they return. The records of a fault or a stall refer to them in that order.
        let is_in_return_order = process.has_sampled_calls && !self.progress.has_trouble();
        if process.is_resolved || is_in_return_order && !process.calls.is_sorted_by_key(|call| call.start) {
            order_by_start(&mut process.ops, &mut process.calls);
        }
        // nvprof's files are left as they are, so that `kerntap nvprof -i` prints the durations that nvprof prints.
        if process.is_resolved {
            shared.findings.impossible +=
                gpu_times::drop_impossible(&mut process, |op| (work(op).place, work(op).kernel()));
        }
        let in_graph: Vec<InGraph> = self.node_works.iter().map(|(.., in_graph)| *in_graph).collect();
        let has_whole_graphs = in_graph.iter().any(|in_graph| matches!(in_graph, InGraph::Whole(_)));
        if has_whole_graphs {
            let replaced = replays::expand(&mut process, &in_graph, |index| {
                let (work, node, in_graph) = self.node_works[index as usize];
                let work = self.works.intern(LaunchDesc { estimated: true, ..self.works[work as usize] });
                self.node_works.intern((work, node, in_graph))
            });
            shared.findings.without_times = shared.findings.without_times.saturating_sub(replaced);
        }
        if self.without_times > 0 || lacking_times(&shared.findings) != lacked_times {
            let untimed = process.ops.iter().filter(|op| { op.duration } == Packed::UNKNOWN);
            let works = untimed.map(|op| &self.works[self.node_works[op.work as usize].0 as usize]);
            let kernels = works.filter(|work| work.kernel().is_some() && work.place.is_some() && !work.estimated);
            // The launches that counters held up have no times by design.
            let disturbed = shared.findings.disturbed_launches - disturbed_before;
            shared.findings.untimed_kernels += (kernels.count() as u64).saturating_sub(disturbed);
        }
        in_parallel(
            || process.calls.iter_mut().for_each(|call| call.start = relative(call.start)),
            || process.ops.iter_mut().for_each(|op| op.start = relative(op.start)),
        );
        let work = |op: &GpuEvent| &self.works[self.node_works[op.work as usize].0 as usize];
        self.disturbed.apply(&mut process, work, relative, &mut shared.findings);
        sort_nearly_sorted(&mut process.ops, |op| (op.start, op.call));
        process.windows = self.windows.iter().map(|(opened, _)| relative(*opened)).collect();
        process.windows.sort_unstable();
        let slow_window = |window: &Range<u64>| Span { start: relative(window.start), end: relative(window.end) };
        process.slow_windows = self.slow_windows.iter().map(slow_window).collect();
        shared.findings.slow_windows += process.slow_windows.len();

        shared.findings.dropped = shared.findings.dropped.saturating_add(self.dropped);
        if self.ranges.stopped_at_old_limit() {
            shared.findings.dropped_too_deep = shared.findings.dropped_too_deep.saturating_add(self.dropped);
        }
        let kernel_launches = || {
            let kernels = process.ops.iter().filter(|op| work(op).kernel().is_some());
            kernels.filter_map(|op| Some(process.call(op)?.start)).collect()
        };
        let context = Context {
            // A window that was closed, as by `--duration`, ends the recording while the program goes on.
            saw_exit: process.complete && self.windows.last().is_none_or(|(_, closed)| closed.is_none()),
            median_call: process.calls.get(process.calls.len() / 2).map(|call| call.start),
            kernel_launches: &kernel_launches,
        };
        process.ranges = self.ranges.finish(self.last_time, relative, &context, shared);
        let caller = |&(id, thread, call_site): &(TextId, ThreadId, CallSite)| {
            let sampled = SAMPLED_CALLS.iter().find(|(known, _)| *known == id).map(|(_, name)| shared.name(*name));
            let name = sampled.or_else(|| self.texts.get(&id).copied()).unwrap_or_else(|| shared.name(UNKNOWN));
            (name, thread, call_site, sampled.is_some())
        };
        let callers = self.callers.iter().map(caller).collect();
        let unlisted = self
            .unlisted
            .iter()
            .map(|(work, count)| (LaunchDesc { estimated: true, ..self.works[*work as usize] }, *count));
        let unlisted: Vec<_> = unlisted.collect();
        for (work, count) in self.unlisted.iter().filter(|(work, _)| self.works[**work as usize].kernel().is_some()) {
            let (_, name) = SAMPLED_CALLS[usize::from(self.graphs.contains_key(work))];
            self.sampled_calls.count_unlisted(shared.name(name), Tally::default().repeated(*count));
        }
        let works = (&mut self.works, &mut self.node_works);
        let launchers = (&self.call_sites.nodes[..], |caller: u32| self.callers[caller as usize].1);
        let xla = self.library_ranges.finish(&mut process, works, launchers, relative, shared);
        process.collectives.has_all &= self.dropped == 0 && self.windows.len() == 1 && unlisted.is_empty();
        let node_works = self.node_works.iter().map(|(work, node, _)| (*work, *node)).collect();
        let (call_sites, identity) = (self.call_sites, self.identity.unwrap_or_default());
        let layers = OwnerLayers::new(&call_sites, shared);
        process.recorded = relative(start)..relative(self.last_time.max(self.memory.last_time()));
        process.memory = self.memory.finish(&call_sites, &layers, relative);
        let usages = usages.iter().filter(|usage| usage.boot_id == identity.boot_id);
        memory::add_usage(&mut process, identity.pid, usages, relative);
        shared.findings.resolved_hangs.extend(self.progress.resolved_ns().map(|stalled_ns| (identity.pid, stalled_ns)));
        let fault_kernel = self.progress.fault().and_then(|fault| self.texts.get(&fault.kernel));
        let fault_kernel = fault_kernel.map(|name| shared.kernel(*name));
        let launches_block = (identity.environment.iter())
            .any(|(name, value)| name == "CUDA_LAUNCH_BLOCKING" && !matches!(&value[..], b"" | b"0"));
        let windows = Vec::from_iter(self.windows.iter().map(|(opened, closed)| *opened..closed.unwrap_or(u64::MAX)));
        let (sites, launch) = ((&call_sites, &layers), (fault_kernel, launches_block));
        self.progress.finish(&mut process.progress, sites, launch, &windows, relative);
        let graph_ids = self.graphs.iter().filter_map(|(work, id)| Some((self.works[*work as usize].kernel()?, *id)));
        let work_by_id = |id| self.work_ids.get(&id).map(|work| self.works[*work as usize]);
        let graphs = self.sampled_graphs.resolve(graph_ids.collect(), work_by_id, sites, relative);
        let gathered = Gathered { works: self.works.into_values(), node_works, callers, call_sites, layers, xla };
        attribute(&mut process, gathered, relative, shared);
        code_loading::mark(&mut process, shared);
        self.counters.finish(&mut process, relative);
        if has_whole_graphs {
            replays::add_error_bars(&mut process);
        }
        let host_facts = self.sampled_calls.finish(&mut process, relative);
        if self.launches > 0 {
            let shortest = estimate(&mut process, &self.timings, &self.earlier_timings, relative, shared);
            simulate(&mut process, &host_facts);
            allow_for_other_streams(&mut process, &shortest);
        }
        if !unlisted.is_empty() {
            shared.findings.unlisted += unlisted.iter().map(|(_, count)| *count as f64).sum::<f64>();
            unlisted::share_out(&mut process, unlisted.into_iter());
        }
        shared.findings.notes.extend(graphs.expand(&mut process));

        host_facts.slow_launches.move_starts(&mut process);

        shared.findings.opened |= !process.windows.is_empty();
        shared.findings.has_work |= !process.ops.is_empty();
        if !process.complete {
            shared.findings.cut_short.push(identity.pid);
            process.is_running = process.exit.is_none() && liveness::is_running(&identity);
            shared.findings.running.extend(process.is_running.then_some(identity.pid));
        }
        shared.findings.has_counters |= process.counters.has_data();
        if let Some(kind) = process.counters.kind
            && !process.counters.has_data()
        {
            shared.findings.without_counters.push((identity.pid, kind, !process.ops.is_empty()));
        }
        Process {
            host: readable(&identity.host),
            pid: identity.pid,
            start_unix_ns: Some(identity.start_unix).filter(|start| *start > 0),
            rank,
            command: identity.command.iter().map(|argument| readable(argument)).collect(),
            ..process
        }
    }
}
