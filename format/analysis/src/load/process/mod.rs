//! Gathers one process's records.

mod finish;
mod sampled;

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use kerntap_trace::{self as trace, Mode, Nanos, Record, TextId, ThreadId, Timing, Window, WorkId, variables};

use super::call_sites::{CallSite, CallSiteResolver};
use super::counters::CounterLoader;
use super::disturb::Disturbed;
use super::graphs::GraphLoader;
use super::launched::LaunchLog;
use super::library_ranges::LibraryRanges;
use super::limits::{MAX_DEVICES, MAX_DURATION, MAX_UNLISTED, MAX_VARIANTS};
use super::local_ranks::TaskProcess;
use super::memory::MemoryLoader;
use super::native::NativeLoader;
use super::progress::ProgressLoader;
use super::ranges::RangeBuilder;
use super::replays::InGraph;
use super::row_cache::RowCache;
use super::sampled_calls::SampledCalls;
use super::shared::{Shared, UNKNOWN, readable};
use super::site_inference::SiteInference;
use crate::import::{ImportExtras, UNKNOWN_BYTES};
use crate::interner::Interner;
use crate::native_file::library_name;
use crate::profile::ThreadSample;
use crate::profile::ranges::Label;
use crate::profile::timeline::{Call, GpuEvent, Packed};
use crate::{GpuOpKind, LaunchDesc, NameId, Process, Recency};

/// Sampled launches have no names in the trace. These are for a kernel and for a graph.
const SAMPLED_CALLS: [(TextId, &str); 2] =
    [(TextId(u32::MAX), "cuLaunchKernel"), (TextId(u32::MAX - 1), "cuGraphLaunch")];

#[derive(Default)]
pub struct ProcessLoader {
    process: Process,
    identity: Option<trace::Process>,
    texts: HashMap<TextId, NameId>,
    work_ids: HashMap<WorkId, u32>,
    works: Interner<LaunchDesc>,
    /// The ordinals of the GPUs that launches ran on.
    ordinals: foldhash::HashSet<u32>,
    /// Each work with the graph node that it ran as. Until the end, an op's `work` is an index into this.
    node_works: Interner<(u32, Option<u32>, InGraph)>,
    /// The ids of the works that are whole graphs.
    graphs: HashMap<u32, u32>,
    callers: Interner<(TextId, ThreadId, CallSite)>,
    call_sites: CallSiteResolver,
    row_cache: RowCache,
    native: NativeLoader,
    nvtx_named: foldhash::HashSet<ThreadId>,
    ranges: RangeBuilder,
    library_ranges: LibraryRanges,
    dropped: u64,
    last_time: u64,
    /// When each window opened, and when it closed.
    windows: Vec<(u64, Option<u64>)>,
    slow_windows: Vec<Range<u64>>,
    /// How many sampled launches and calls have been numbered.
    launches: u32,
    sampled_calls: SampledCalls,
    site_inference: SiteInference,
    timings: Vec<Timing>,
    /// Those of launches that are not loaded, each with what it timed.
    earlier_timings: Vec<(LaunchDesc, Timing)>,
    unlisted: BTreeMap<u32, u64>,
    counters: CounterLoader,
    disturbed: Disturbed,
    memory: MemoryLoader,
    /// The ids of the works that are whole graphs, as the trace numbers them.
    graph_ids: foldhash::HashSet<WorkId>,
    sampled_graphs: GraphLoader,
    launch_log: LaunchLog,
    progress: ProgressLoader,
    /// How many of CUPTI's records have no times.
    without_times: u64,
}

impl ProcessLoader {
    pub fn identity(&self) -> Option<&trace::Process> {
        self.identity.as_ref()
    }

    /// When it began to record, on its own clock.
    pub fn start(&self) -> u64 {
        let first_seen = || self.process.calls.first().map_or(0, |call| call.start);
        self.identity.as_ref().map_or_else(first_seen, |identity| identity.start.0)
    }

    pub fn rank(&self) -> Option<u32> {
        self.process.rank
    }

    pub fn set_rank(&mut self, rank: Option<u32>) {
        self.process.rank = rank;
    }

    /// `None` if its environment holds no rank.
    pub fn task_process(&self, shared: &Shared) -> Option<TaskProcess> {
        let identity = self.identity.as_ref()?;
        let number = |name: &str| {
            let (_, value) = identity.environment.iter().find(|(known, _)| known == name)?;
            str::from_utf8(value).ok()?.trim().parse().ok()
        };
        let mut names =
            self.works.iter().filter_map(LaunchDesc::kernel).map(|id| shared.text(shared.kernels[id.0 as usize]));
        Some(TaskProcess {
            task: variables::RANK.into_iter().find_map(number)?,
            host: [&identity.host[..], &identity.boot_id].concat(),
            local_rank: number("LOCAL_RANK"),
            pid: identity.pid,
            parent_pid: identity.parent_pid,
            lifetime: self.start()..self.last_time,
            device: self.ordinals.iter().min().copied(),
            runs_collectives: names.any(|name| trace::is_communication_kernel(name.as_bytes())),
        })
    }

    /// On its own clock. Nothing says when the last window of a killed process ended.
    pub fn windows(&self) -> impl Iterator<Item = Range<u64>> {
        let end = if self.process.complete { self.last_time } else { u64::MAX };
        self.windows.iter().map(move |(opened, closed)| *opened..closed.unwrap_or(end))
    }

    pub fn is_sampled(&self) -> bool {
        self.process.is_sampled
    }

    /// The match names every kind, so that a new kind does not compile until it is handled here.
    #[deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]
    pub fn add(&mut self, record: Record, shared: &mut Shared) {
        self.process.complete = matches!(record, Record::End(_));
        self.row_cache.invalidate(&record);
        match record {
            Record::Process(identity) => self.identity = Some(identity),
            Record::Mode(mode) => self.process.is_sampled = mode == Mode::Sample,
            Record::Device(device) => {
                let devices = &mut self.process.devices;
                if devices.len() < MAX_DEVICES {
                    devices.push(device);
                }
            }
            Record::Text(text) => _ = self.texts.insert(text.id, shared.name(readable(&text.bytes))),
            Record::ThreadName(named) => {
                if named.from_nvtx || !self.nvtx_named.contains(&named.thread) {
                    if named.from_nvtx {
                        self.nvtx_named.insert(named.thread);
                    }
                    let name = self.name(named.name, shared);
                    self.process.thread_names.insert(named.thread, name);
                }
            }
            Record::Work(work) => self.define_work(work, shared),
            Record::Window(Window::Opened(time)) => match self.windows.last_mut() {
                // A long sampled recording has listed, after all, everything since it stopped listing.
                Some((_, closed)) if self.process.is_sampled && *closed == Some(time.0) => *closed = None,
                _ => self.windows.push((time.0, None)),
            },
            Record::Window(Window::Closed(Nanos(time))) => {
                if let Some((_, closed)) = self.windows.last_mut() {
                    *closed = Some(time);
                }
                self.saw(time);
            }
            Record::SlowWindow(Window::Opened(time)) => self.slow_windows.push(time.0..u64::MAX),
            Record::SlowWindow(Window::Closed(time)) => {
                if let Some(window) = self.slow_windows.last_mut() {
                    window.end = time.0.max(window.start);
                }
            }
            Record::UnlistedSlowdowns(count) => {
                shared.findings.unlisted_slowdowns = shared.findings.unlisted_slowdowns.saturating_add(count);
            }
            Record::End(Nanos(time)) => self.saw(time),
            Record::Dropped(count) => self.dropped = self.dropped.saturating_add(count),
            Record::Calls(calls) => calls.into_iter().for_each(|call| self.add_call(call)),
            Record::Activities(rows) => rows.into_iter().for_each(|row| self.add_activity(row, shared)),
            Record::Launches(rows) => {
                for (index, row) in rows.iter().enumerate() {
                    self.add_launch(*row, &rows[index + 1..], shared);
                }
            }
            Record::SamplesCalls(_) => self.process.has_sampled_calls = true,
            Record::SampledFunction(function) => {
                let name = shared.name(readable(function.name.as_bytes()));
                self.texts.insert(TextId(function.id), name);
                self.sampled_calls.define(&function, name);
            }
            Record::SampledCalls(rows) => {
                self.add_sampled_calls(Nanos(u64::MAX), shared);
                self.sampled_calls.add(rows);
            }
            Record::UnlistedCalls(sums) => sums.into_iter().for_each(|sum| self.sampled_calls.add_unlisted(sum)),
            Record::Timings(timings) => self.timings.extend(timings),
            Record::Unlisted(counts) => {
                for (id, count) in counts {
                    let work = self.work(id, shared);
                    let known = self.unlisted.entry(work).or_default();
                    *known = known.saturating_add(count).min(MAX_UNLISTED);
                }
            }
            Record::Ranges(events) => {
                for event in events {
                    let domain = (event.domain != TextId::NONE).then(|| self.name(event.domain, shared));
                    let name = self.texts.get(&event.text).copied();
                    self.saw(event.time.0);
                    self.library_ranges.add(&event, domain, name, shared);
                    self.ranges
                        .add(&event, domain, || Label { domain, name: name.unwrap_or_else(|| shared.name(UNKNOWN)) });
                }
            }
            Record::PayloadSchema(schema) => self.library_ranges.payloads.add_schema(schema),
            Record::RangePayload(payload) => self.library_ranges.payloads.add(payload, &self.texts),
            Record::MachineCode(code) => {
                let name = self.name(code.name, shared);
                let known = shared.code.entry(name).or_default();
                let variant = (code.architecture, code.opcodes);
                if known.len() < MAX_VARIANTS && !known.contains(&variant) {
                    known.push(variant);
                }
            }
            Record::CountersAsked(asked) => self.counters.ask(asked),
            Record::Stalls(stalls) => self.counters.add_stalls(stalls, &self.texts, shared),
            Record::Measurement(measured) => self.counters.add_measurement(measured, &self.texts),
            Record::Utilizations(rows) => rows.into_iter().for_each(|row| self.counters.add_utilization(row)),
            Record::Disturbance(held) => self.disturbed.add(held),
            Record::Site(site) => self.call_sites.add_site(&site, &self.texts, shared),
            Record::NativeBinary(binary) => self.native.add_binary(binary),
            Record::NativeSite(site) => self.call_sites.add_native_site(site.id, self.native.call_site(&site, shared)),
            Record::ThreadSample(trace::ThreadSample { thread, time, state, binary }) => {
                let library = self.texts.get(&binary).and_then(|path| library_name(shared.text(*path)));
                let library = library.map(str::to_owned).map(|name| shared.name(name));
                self.process.thread_samples.push(ThreadSample { time: time.0, thread, state, library });
            }
            Record::OpSite(op) => {
                let name = self.name(op.op, shared);
                self.call_sites.add_op_site(&op, name);
            }
            Record::Layer(layer) => self.call_sites.add_module(layer, &self.texts, shared),
            Record::CompiledGraph(graph) => self.call_sites.compiled.add_graph(&graph),
            Record::CompiledCall(call) => self.call_sites.compiled.add_call(call),
            Record::CompiledSite(site) => self.call_sites.compiled.announce(site),
            Record::ModuleTree(tree) => self.call_sites.compiled.add_tree(tree),
            Record::SourceOutline(outline) => self.call_sites.compiled.add_outline(outline),
            Record::AutogradThread(thread) => self.call_sites.add_autograd_thread(thread),
            Record::GraphNodes(nodes) => nodes.into_iter().for_each(|node| self.call_sites.add_node(node)),
            Record::GraphLayout(layout) => self.sampled_graphs.add_layout(layout),
            Record::GraphState(state) => self.sampled_graphs.add_state(state),
            Record::GraphTimes(times) => self.sampled_graphs.add_times(times),
            Record::Samples(samples) => samples.into_iter().for_each(|sample| self.call_sites.add_sample(sample)),
            Record::MemoryHolders(holders) => self.memory.add_holders(holders),
            Record::MemorySnapshot(snapshot) => self.memory.add_snapshot(snapshot),
            Record::MemoryLevels(levels) => self.memory.add_levels(levels),
            Record::MemoryFloors(floors) => self.memory.add_floors(floors),
            Record::MemoryFailure(failure) => self.memory.add_failure(failure),
            Record::ProcessExit(exit) => self.process.exit = Some(exit),
            Record::Progress(progress) => self.progress.add(progress),
            Record::GpuFault(fault) => self.progress.add_fault(fault),
            Record::KernelAsserts(known) => {
                let name = self.name(known.name, shared);
                *shared.can_assert.entry(name).or_default() |= known.can_assert;
            }
            Record::Launched(rows) => {
                rows.into_iter().for_each(|row| self.launch_log.add(row, self.graph_ids.contains(&row.work)));
                self.launch_log.forget_timed(&self.process.ops);
            }
            // These describe the whole run, and `load_with_lines` takes them before they get here.
            Record::Run(_) | Record::Dla(_) | Record::Note(_) | Record::DeviceUsage(_) | Record::CommandExit(_) => {}
            Record::NativeSymbols(_) => {}
        }
    }

    pub fn set_attached(&mut self) {
        self.process.is_attached = true;
    }

    pub fn set_recency(&mut self, recency: Recency) {
        self.process.recency = recency;
    }

    /// Takes only the call site from a sampled launch that is not loaded. It must come before those that are.
    pub fn learn_site(&mut self, launch: &trace::Launch, shared: &mut Shared) {
        self.sampled_calls.learn_exemplars_before(launch.time, &mut self.call_sites);
        let work = self.work(launch.work, shared);
        self.sampled_site(launch, work, &[]);
    }

    /// Takes the sampled calls that lie among the launches which [`Self::learn_site`] is about to get.
    pub fn add_exemplar_calls(&mut self, calls: impl Iterator<Item = trace::SampledCall>) {
        self.sampled_calls.exemplars.extend(calls);
    }

    /// Takes a timing of a sampled launch that is not loaded.
    pub fn add_earlier_timing(&mut self, work: WorkId, timing: Timing, shared: &mut Shared) {
        let work = self.work(work, shared);
        self.earlier_timings.push((self.works[work as usize], timing));
    }

    pub fn set_command_exit(&mut self, exit: Option<trace::Exit>) {
        self.process.command_exit = exit;
    }

    /// `base_time` is that of the other imported files.
    pub fn complete_import(&mut self, imported: ImportExtras, base_time: Option<u64>) {
        self.process.is_imported = true;
        self.library_ranges.imported = imported.collectives;
        (self.process.extras, self.process.is_resolved) = (imported.extras, imported.is_resolved);
        if imported.lacks_base
            && let Some(identity) = &mut self.identity
            && let Some(base) = base_time
        {
            identity.start_unix = identity.start_unix.saturating_add(base);
        }
    }

    fn saw(&mut self, time: u64) {
        self.last_time = self.last_time.max(time);
    }

    fn name(&self, id: TextId, shared: &mut Shared) -> NameId {
        self.texts.get(&id).copied().unwrap_or_else(|| shared.name(UNKNOWN))
    }

    fn define_work(&mut self, work: trace::Work, shared: &mut Shared) {
        let job = match work.job {
            trace::Job::Kernel { name, grid, block, dynamic_shared_bytes, static_shared_bytes, registers } => {
                let name = self.name(name, shared);
                let dynamic_shared_bytes = Some(dynamic_shared_bytes).filter(|bytes| *bytes != UNKNOWN_BYTES);
                let shared_bytes =
                    static_shared_bytes.map(|bytes| bytes.saturating_add(dynamic_shared_bytes.unwrap_or(0)));
                let [grid, block] = [grid, block].map(|sizes| Some(sizes).filter(|sizes| *sizes != [0; 3]));
                GpuOpKind::Kernel {
                    id: shared.kernel(name),
                    grid,
                    block,
                    shared_bytes,
                    dynamic_shared_bytes,
                    registers,
                }
            }
            trace::Job::Copy { direction, from, to, bytes } => GpuOpKind::Copy { direction, from, to, bytes },
            trace::Job::Memset { bytes } => GpuOpKind::Memset { bytes },
            trace::Job::Graph { id } => GpuOpKind::shapeless(shared.kernel_named(format!("(graph {id})"))),
        };
        if let Some(place) = work.place
            && self.ordinals.len() < MAX_DEVICES
        {
            self.ordinals.insert(place.device);
        }
        let place = work.place.filter(|place| self.ordinals.contains(&place.device));
        let index = self.works.intern(LaunchDesc::unattributed(job, place));
        self.work_ids.insert(work.id, index);
        if let trace::Job::Graph { id } = work.job {
            self.graphs.insert(index, id);
            self.graph_ids.insert(work.id);
        }
    }

    /// Returns an index into `works`.
    #[inline]
    fn work(&mut self, id: WorkId, shared: &mut Shared) -> u32 {
        self.work_ids.get(&id).copied().unwrap_or_else(|| {
            let job =
                if id.is_kernel() { GpuOpKind::shapeless(shared.kernel_named(UNKNOWN)) } else { GpuOpKind::Unknown };
            self.works.intern(LaunchDesc::unattributed(job, None))
        })
    }

    #[inline]
    fn duration(&mut self, start: Nanos, end: Nanos) -> Packed {
        // A clock that read more would have run for centuries, and would leave no room to add to a time.
        let is_a_time = start.0.cast_signed() > 0;
        let duration = end.0.checked_sub(start.0).filter(|duration| is_a_time && *duration < MAX_DURATION);
        duration.map_or(Packed::UNKNOWN, |duration| self.process.long_durations.pack(duration))
    }

    #[inline(never)]
    fn resolve_caller(&mut self, call: &trace::Call) -> u32 {
        let caller = self.callers.intern((call.name, call.thread, self.call_sites.of_call(call.thread, call.origin)));
        if let Some(key) = RowCache::key(call)
            && !self.callers[caller as usize].2.backward
        {
            self.row_cache.callers.insert(key, caller);
        }
        caller
    }

    #[inline(always)]
    fn add_call(&mut self, call: trace::Call) {
        let caller = match RowCache::key(&call).and_then(|key| self.row_cache.callers.get(&key)) {
            Some(&caller) => {
                self.call_sites.repeat_forward_call(call.thread, call.origin, &self.callers[caller as usize].2);
                caller
            }
            None => self.resolve_caller(&call),
        };
        self.saw(call.end.0);
        let duration = self.duration(call.start, call.end);
        self.process.calls.push(Call { start: call.start.0, duration, caller, correlation: call.correlation.0 });
    }

    #[inline(always)]
    fn add_activity(&mut self, activity: trace::Activity, shared: &mut Shared) {
        let duration = self.duration(activity.start, activity.end);
        let work = match self.row_cache.node_works.get(&activity.work) {
            Some(&work) if activity.graph_node == 0 && duration != Packed::UNKNOWN => work,
            _ => self.resolve_node_work(&activity, duration, shared),
        };
        self.process.ops.push(GpuEvent { start: activity.start.0, duration, work, call: activity.correlation.0 });
    }

    /// Returns an index into `node_works`.
    #[inline(never)]
    fn resolve_node_work(&mut self, activity: &trace::Activity, duration: Packed, shared: &mut Shared) -> u32 {
        let work = self.work(activity.work, shared);
        if duration == Packed::UNKNOWN && self.works[work as usize].place.is_some() {
            shared.findings.without_times += 1;
            self.without_times += 1;
        }
        let in_graph = match activity.graph_node {
            0 => self.graphs.get(&work).map_or(InGraph::No, |graph| InGraph::Whole(*graph)),
            node => InGraph::Node((node >> 32) as u32),
        };
        let work = self.node_works.intern((work, self.call_sites.node(activity.graph_node), in_graph));
        if activity.graph_node == 0 {
            self.row_cache.node_works.insert(activity.work, work);
        }
        work
    }
}
