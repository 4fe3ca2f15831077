//! Takes sample mode's launches and calls, and gives each its call site.

use kerntap_trace::{self as trace, CallEffect, Nanos, TextId, WorkId};

use super::{ProcessLoader, SAMPLED_CALLS};
use crate::LaunchDesc;
use crate::load::call_sites::CallSite;
use crate::load::replays::InGraph;
use crate::load::row_cache::SampledWork;
use crate::load::shared::Shared;
use crate::load::site_inference::{Inferred, LOOK_AHEAD, Launched, launches_since_pause};
use crate::load::slow_launches::FIRST_SAMPLED;
use crate::profile::timeline::{Call, GpuEvent, Packed};

/// The rows of a batched copy have the same end, so hardly any call of another thread comes between them.
const MAX_CALLS_IN_BATCH: usize = 16;
/// A thread's neighboring launches are looked for among this many of all threads'.
const MAX_INTERLEAVED: usize = 512;

impl ProcessLoader {
    #[inline(never)]
    fn resolve_sampled_work(&mut self, id: WorkId, shared: &mut Shared) -> SampledWork {
        let work = self.work(id, shared);
        let estimated = self.works.intern(LaunchDesc { estimated: true, ..self.works[work as usize] });
        let node_work = self.node_works.intern((estimated, None, InGraph::No));
        let resolved = SampledWork { work, is_graph: self.graphs.contains_key(&work), node_work };
        self.row_cache.sampled_works.insert(id, resolved);
        resolved
    }

    /// `work` is an index into `works`, and `later` has the rest of the launch's record.
    #[inline]
    pub(super) fn sampled_site(&mut self, launch: &trace::Launch, work: u32, later: &[trace::Launch]) -> Inferred {
        let describe = |work: u32| {
            let kernel = self.works[work as usize].kernel().map_or(u32::MAX, |kernel| kernel.0);
            Launched { kernel, shape: work }
        };
        let (&trace::Launch { thread, origin, .. }, launched) = (launch, describe(work));
        let upcoming = || {
            let own = later.iter().take(MAX_INTERLEAVED).filter(|next| next.thread == thread).take(LOOK_AHEAD);
            own.map_while(|next| self.work_ids.get(&next.work).map(|work| describe(*work))).collect()
        };
        let inferred = match self.call_sites.of_sampled(thread, origin) {
            Some(call_site) => {
                self.site_inference.learn(thread, launched, call_site);
                Inferred { call_site, earlier: Vec::new() }
            }
            None => self.site_inference.infer(thread, launched, upcoming),
        };
        self.sampled_calls.inference.saw_launch(thread, launched.kernel, inferred.call_site);
        inferred
    }

    /// Gives the launches before `launch` the sites of [`Inferred::earlier`], back to where the thread changed its path.
    #[cold]
    fn correct_sites(&mut self, launch: &trace::Launch, sites: &[CallSite]) {
        let (calls, is_launch) = (&mut self.process.calls, |name| SAMPLED_CALLS.iter().any(|(id, _)| *id == name));
        let is_own = |index: &usize| {
            let (name, thread, _) = self.callers[calls[*index].caller as usize];
            thread == launch.thread && is_launch(name)
        };
        let own = Vec::from_iter((0..calls.len()).rev().take(MAX_INTERLEAVED).filter(is_own).take(sites.len() + 1));
        let starts = Vec::from_iter([launch.time.0].into_iter().chain(own.iter().map(|index| calls[*index].start)));
        for (index, site) in own.into_iter().zip(sites).take(launches_since_pause(&starts)) {
            let (name, thread, _) = self.callers[calls[index].caller as usize];
            calls[index].caller = self.callers.intern((name, thread, *site));
        }
    }

    /// Adds the sampled calls that had returned by this time.
    #[inline]
    pub(super) fn add_sampled_calls(&mut self, time: Nanos, shared: &mut Shared) {
        while let Some((call, function)) = self.sampled_calls.next_before(time) {
            if function.effect != CallEffect::BatchedTransfer {
                let call_site = self.sampled_calls.call_site(&call, function, &mut self.call_sites);
                let caller = self.callers.intern((TextId(call.function), call.thread, call_site));
                let (duration, correlation) = (self.duration(call.start, call.end), FIRST_SAMPLED | self.launches);
                self.launches = self.launches.wrapping_add(1);
                self.saw(call.end.0);
                self.process.calls.push(Call { start: call.start.0, duration, caller, correlation });
            }
            if function.effect.has_work() {
                let is_own = |own: &&Call| self.callers[own.caller as usize].1 == call.thread;
                let Some(&own) = self.process.calls.iter().rev().take(MAX_CALLS_IN_BATCH).find(is_own) else {
                    continue;
                };
                let work = self.work(WorkId(call.target), shared);
                let work = self.works.intern(LaunchDesc { estimated: true, ..self.works[work as usize] });
                let work = self.node_works.intern((work, None, InGraph::No));
                self.process.ops.push(GpuEvent {
                    start: own.start,
                    duration: Packed::UNKNOWN,
                    work,
                    call: own.correlation,
                });
            }
        }
    }

    pub(super) fn add_launch(&mut self, launch: trace::Launch, later: &[trace::Launch], shared: &mut Shared) {
        let trace::Launch { thread, time: Nanos(start), .. } = launch;
        self.add_sampled_calls(launch.time, shared);
        let cached = self.row_cache.sampled_works.get(&launch.work).copied();
        let SampledWork { work, is_graph, node_work } =
            cached.unwrap_or_else(|| self.resolve_sampled_work(launch.work, shared));
        let (name, _) = SAMPLED_CALLS[usize::from(is_graph)];
        let Inferred { call_site, earlier } = self.sampled_site(&launch, work, later);
        if !earlier.is_empty() {
            self.correct_sites(&launch, &earlier);
        }
        let (caller, correlation) = (self.callers.intern((name, thread, call_site)), FIRST_SAMPLED | self.launches);
        self.sampled_calls.slow_launches.saw_launch(&launch, self.launches);
        self.launches = self.launches.wrapping_add(1);
        if is_graph {
            self.launch_log
                .add(trace::Launched { correlation: trace::Correlation(correlation), work: launch.work }, true);
        }
        self.saw(start);
        self.process.calls.push(Call { start, duration: self.process.long_durations.pack(0), caller, correlation });
        self.process.ops.push(GpuEvent { start, duration: Packed::UNKNOWN, work: node_work, call: correlation });
    }
}
