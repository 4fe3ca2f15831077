//! Turns a process's launches into tokens. Two launches have the same token if they are the same place in a loop.

use std::hash::BuildHasher;

use foldhash::{HashMap, HashSet};
use kerntap_trace::{ApiClass, CopyDirection, ThreadId};
use regex::Regex;

use super::sequence::{NO_LAUNCH, PythonCall, REPEAT, SYNC, Sequence, Token};
use super::{instances, threads, tuning};
use crate::interner::Interner;
use crate::loop_map::LoopMap;
use crate::steps::call_sites::{CallSite, CallSites, Reading};
use crate::{Cause, GpuOpKind, KernelId, LaunchDesc, LayerId, LineId, Process, Profile};

/// A graph is a later part of a step if so many of its replays directly follow one other graph.
const CHAINED_SHARE: f64 = 0.9;

/// Marks the launches that `--step-at` or `--step-kernel` chooses.
#[derive(Default)]
pub struct Marker<'a> {
    pub lines: Vec<LineId>,
    pub kernels: Option<&'a Regex>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum What {
    /// A layer's kernels may change with its input, and it is still the same place in the loop. So is that
    /// layer in a model that replaces this one.
    Layer(u32),
    Kernel(KernelId),
    Copy(CopyDirection),
    Memset,
    Optimizer,
    /// The first launch of a run of the optimizer's.
    OptimizerStarts,
    /// A graph, by what it runs. `None` is any of the graphs that the program chooses among at one place.
    Graph(Option<u64>),
    Marked,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    what: What,
    site: CallSite,
    /// For backward work, the line of its forward op.
    backward_of: Option<Option<LineId>>,
    device: Option<u32>,
    is_marked: bool,
    /// An autotuner launches the same kernel, from the same line, as the steps later do.
    is_tuning: bool,
}

pub fn sequence(profile: &Profile, process: &Process, marker: &Marker) -> Sequence {
    let mut sites = CallSites::new(profile, &marker.lines);
    let readings = process.callers.iter().map(|caller| sites.read(caller.stack)).collect();
    let matches = |pattern: &Regex, work: &LaunchDesc| {
        work.kernel().is_some_and(|id| pattern.is_match(&profile.kernel(id).name.full))
    };
    let marked = process.works.iter().map(|work| marker.kernels.is_some_and(|it| matches(it, work))).collect();
    let (keys, layers) = (Interner::default(), Interner::default());
    let interchangeable = instances::interchangeable(profile, process);
    let mut builder = Builder { profile, process, readings, marked, keys, layers, interchangeable, tokens: Vec::new() };
    let entries = vec![NO_LAUNCH; process.calls.len()];
    let shows_waits = !process.has_only_launches();
    let mut sequence = Sequence { tokens: Vec::new(), entries, graphs: Vec::new(), shows_waits };
    builder.add_launches(&mut sequence);
    builder.add_graphs(&mut sequence);
    builder.mark_runs(&mut sequence);
    sequence.tokens = builder.tokens;
    if process.is_sampled && sequence.tokens.iter().any(|token| token.has_kernels) {
        sequence.tokens.iter_mut().for_each(|token| token.has_guessed_place = !token.has_kernels);
    }
    threads::separate_incidental_tokens(process, &mut sequence);
    mark_autotuner_candidates(&mut sequence);
    sequence.weigh(process);
    sequence
}

struct Builder<'a> {
    profile: &'a Profile,
    process: &'a Process,
    /// For each caller.
    readings: Vec<Reading>,
    /// For each work, whether `--step-kernel` matches it.
    marked: Vec<bool>,
    keys: Interner<Key>,
    /// A layer's model and its path.
    layers: Interner<(&'a str, &'a str)>,
    interchangeable: HashMap<&'a str, &'a str>,
    tokens: Vec<Token>,
}

impl Builder<'_> {
    fn key(&self, what: What, caller: u32, device: Option<u32>) -> Key {
        let (reading, caller) = (self.readings[caller as usize], &self.process.callers[caller as usize]);
        let backward_of = caller.backward.then_some(caller.line);
        let is_tuning = caller.doing == Some(Cause::Compilation);
        match what {
            What::Marked => Key {
                what,
                site: CallSite::default(),
                backward_of: None,
                device: None,
                is_marked: true,
                is_tuning: false,
            },
            _ => Key { what, site: reading.site, backward_of, device, is_marked: reading.is_at_marker, is_tuning },
        }
    }

    fn token(&mut self, key: Key, caller: u32) -> u32 {
        let id = self.keys.intern(key);
        let (reading, caller) = (self.readings[caller as usize], &self.process.callers[caller as usize]);
        if id as usize == self.tokens.len() {
            self.tokens.push(Token {
                thread: caller.owning_thread(),
                purpose: foldhash::fast::FixedState::default().hash_one((key.what, key.site.user)),
                starts_optimizer: key.what == What::OptimizerStarts,
                is_graph: matches!(key.what, What::Graph(_)),
                is_tuning: true,
                is_marked: key.is_marked,
                ..Token::default()
            });
        }
        let token = &mut self.tokens[id as usize];
        token.call = reading.model_call.map(PythonCall::Model).or(caller.stack.map(PythonCall::Native));
        token.has_other_threads |= token.thread != caller.owning_thread();
        token.has_backward |= caller.has_backward;
        token.is_tuning &= caller.doing == Some(Cause::Compilation);
        id
    }

    fn is_module(&self, layer: LayerId) -> bool {
        self.profile.layer(layer).class.is_some()
    }

    fn describe(&mut self, id: u32, work: &LaunchDesc) {
        let in_model = !work.backward && self.is_module(work.launched_by);
        let direction = if let GpuOpKind::Copy { direction, .. } = work.job { Some(direction) } else { None };
        let token = &mut self.tokens[id as usize];
        token.in_model |= in_model;
        token.layer = token.layer.or(in_model.then_some(work.launched_by));
        token.backward |= work.backward;
        token.has_kernels |= work.kernel().is_some();
        token.has_forward_kernels |= work.kernel().is_some() && !work.backward;
        token.uploads |= direction == Some(CopyDirection::HostToDevice);
        token.downloads |= direction == Some(CopyDirection::DeviceToHost);
    }

    fn launch_token(&mut self, caller: u32, index: u32) -> u32 {
        let work = &self.process.works[index as usize];
        // XLA mixes the optimizer's kernels with those of the backward pass, so a run of them does not mark a step.
        let calls_optimizer = || {
            let caller = &self.process.callers[caller as usize];
            caller.layer == LayerId::OPTIMIZER || caller.line == work.line
        };
        let what = match work.job {
            _ if self.marked[index as usize] => What::Marked,
            _ if work.launched_by == LayerId::OPTIMIZER && calls_optimizer() => What::Optimizer,
            _ if work.line.is_some() && self.is_module(work.launched_by) => {
                let layer = self.profile.layer(work.launched_by);
                let model = layer.model.as_deref().unwrap_or_default();
                let model = self.interchangeable.get(model).copied().unwrap_or(model);
                What::Layer(self.layers.intern((model, &layer.path)))
            }
            GpuOpKind::Kernel { id, .. } => What::Kernel(id),
            GpuOpKind::Copy { direction, .. } => What::Copy(direction),
            GpuOpKind::Memset { .. } | GpuOpKind::Unknown => What::Memset,
        };
        let id = self.token(self.key(what, caller, work.device()), caller);
        self.describe(id, work);
        if let What::Kernel(kernel) = what {
            self.tokens[id as usize].is_tuning |= tuning::is_autotuners(&self.profile.kernel(kernel).name.full);
        }
        id
    }

    fn is_graph_launch(&self, caller: u32) -> bool {
        self.process.callers[caller as usize].class == Some(ApiClass::GraphLaunch)
    }

    fn add_launches(&mut self, sequence: &mut Sequence) {
        let process = self.process;
        // For each pair of a caller and a work, its token and how often it ran.
        let mut pairs: LoopMap<(u32, u32), (u32, u32)> = LoopMap::default();
        for op in &process.ops {
            let Some(call) = process.call(op).filter(|call| !self.is_graph_launch(call.caller)) else { continue };
            let (caller, work) = (call.caller, op.work);
            let (token, count) = pairs.or_insert_with((caller, work), || (self.launch_token(caller, work), 0));
            *count += 1;
            sequence.entries[op.call as usize] = *token;
        }
        let mut by_stream: HashMap<u32, HashMap<Option<u32>, u32>> = HashMap::default();
        for (&(_, work), &(token, count)) in pairs.iter() {
            *by_stream.entry(token).or_default().entry(process.works[work as usize].stream()).or_default() += count;
        }
        for (token, counts) in by_stream {
            let is_even = counts.values().min() == counts.values().max();
            self.tokens[token as usize].streams = if is_even { counts.len() as u32 } else { 1 };
        }
    }

    /// A graph launch is one token. Graphs that follow each other in a fixed order are parts of one step, and keep
    /// tokens of their own. The others are alternatives, as with one graph for each batch size, and share one.
    fn add_graphs(&mut self, sequence: &mut Sequence) {
        let process = self.process;
        if !(0..process.callers.len() as u32).any(|caller| self.is_graph_launch(caller)) {
            return;
        }
        let launches = (0..).zip(&process.calls).filter(|(_, call)| self.is_graph_launch(call.caller));
        let mut graphs: Vec<(u32, u64)> = launches.map(|(index, _)| (index, 0)).collect();
        // Until a graph launch has its token, its entry is its place in `graphs`.
        (0..).zip(&graphs).for_each(|(place, (call, _))| sequence.entries[*call as usize] = place);
        let hasher = foldhash::quality::FixedState::default();
        let hash = |work: &LaunchDesc| match work.job {
            GpuOpKind::Kernel { id, grid, .. } => hasher.hash_one((id, grid)),
            job => hasher.hash_one(job.direction()),
        };
        let hashes: Vec<u64> = process.works.iter().map(hash).collect();
        let nodes =
            || process.ops.iter().filter(|op| process.call(op).is_some_and(|call| self.is_graph_launch(call.caller)));
        let mut marked = vec![false; graphs.len()];
        for op in nodes() {
            let place = sequence.entries[op.call as usize] as usize;
            graphs[place].1 = graphs[place].1.wrapping_add(hashes[op.work as usize]);
            marked[place] |= self.marked[op.work as usize];
        }

        let replays = graphs.iter().filter(|(_, content)| *content != 0);
        let thread = |call: u32| process.caller(&process.calls[call as usize]).owning_thread();
        let chained = chained_graphs(replays.map(|(call, content)| (thread(*call), *content)));
        let mut described = HashSet::default();
        let mut examples = HashMap::default();
        for (&(index, content), is_marked) in graphs.iter().zip(marked) {
            let caller = process.calls[index as usize].caller;
            let what = if is_marked { What::Marked } else { What::Graph(chained.get(&content).copied()) };
            let token = if content == 0 { NO_LAUNCH } else { self.token(self.key(what, caller, None), caller) };
            sequence.entries[index as usize] = token;
            if content != 0 && described.insert((token, content)) {
                examples.insert(index, token);
            }
        }
        let last_example = examples.keys().max().copied().unwrap_or(0);
        for op in process.ops.iter().filter(|op| op.call <= last_example) {
            if let Some(token) = examples.get(&{ op.call }) {
                self.describe(*token, process.work(op));
            }
        }
        graphs.retain(|(_, content)| *content != 0);
        sequence.graphs = graphs;
    }

    /// Tells the first launch of the optimizer from its others, and marks launches that repeat the one before. Each
    /// graph launch, and each launch after a synchronization, is an occurrence of its own.
    fn mark_runs(&mut self, sequence: &mut Sequence) {
        let process = self.process;
        let (mut previous, mut in_optimizer) = (NO_LAUNCH, false);
        // Each thread has runs of its own.
        let (mut running, mut interrupted) = (ThreadId::default(), HashMap::default());
        for (entry, call) in sequence.entries.iter_mut().zip(&process.calls) {
            let caller = process.caller(call);
            let (class, thread) = (caller.class, caller.owning_thread());
            if thread != running {
                interrupted.insert(std::mem::replace(&mut running, thread), (previous, in_optimizer));
                (previous, in_optimizer) = interrupted.get(&thread).copied().unwrap_or((NO_LAUNCH, false));
            }
            if matches!(class, Some(ApiClass::Sync | ApiClass::GraphLaunch)) {
                previous = NO_LAUNCH;
            }
            if *entry == NO_LAUNCH {
                if class == Some(ApiClass::Sync) {
                    *entry = SYNC;
                }
                continue;
            }
            let is_optimizer = matches!(self.keys[*entry as usize].what, What::Optimizer);
            let was_in_optimizer = std::mem::replace(&mut in_optimizer, is_optimizer);
            if in_optimizer && !was_in_optimizer {
                let key = self.keys[*entry as usize];
                // An optimizer's first step begins at another line of its own, where it creates its state.
                let site = CallSite { user: key.site.user, ..CallSite::default() };
                *entry = self.token(Key { what: What::OptimizerStarts, site, ..key }, call.caller);
                self.tokens[*entry as usize].has_kernels = true;
            }
            if std::mem::replace(&mut previous, *entry) == *entry {
                *entry |= REPEAT;
            }
        }
    }
}

/// The graphs that nearly always come directly after one other graph of the same thread.
fn chained_graphs(replays: impl Iterator<Item = (ThreadId, u64)>) -> HashSet<u64> {
    let (mut counts, mut pairs) = (HashMap::<u64, u32>::default(), HashMap::<(u64, u64), u32>::default());
    let mut last_graphs = HashMap::default();
    for (thread, graph) in replays {
        if let Some(previous) = last_graphs.insert(thread, graph) {
            *counts.entry(graph).or_default() += 1;
            *pairs.entry((previous, graph)).or_default() += 1;
        }
    }
    // A graph that was replayed once or twice shows no order.
    let is_chained = |((previous, graph), count): &((u64, u64), u32)| {
        previous != graph && *count >= 2 && f64::from(*count) >= CHAINED_SHARE * f64::from(counts[graph])
    };
    pairs.into_iter().filter(is_chained).map(|((_, graph), _)| graph).collect()
}

/// Marks the tokens that nearly always follow one of an autotuner's own kernels.
fn mark_autotuner_candidates(sequence: &mut Sequence) {
    if !sequence.tokens.iter().any(|token| token.is_tuning) {
        return;
    }
    // For each token, its occurrences and those of them that follow such a launch.
    let mut counts = vec![(0u64, 0u64); sequence.tokens.len()];
    let mut distance = u32::MAX;
    for (_, id) in sequence.occurrences(0..sequence.end()) {
        distance = if sequence.token(id).is_tuning { 0 } else { distance.saturating_add(1) };
        counts[id as usize].0 += 1;
        counts[id as usize].1 += u64::from(distance <= tuning::MAX_DISTANCE);
    }
    for (token, (all, following)) in sequence.tokens.iter_mut().zip(counts) {
        token.is_tuning |= token.call.is_none() && 4 * following > 3 * all;
    }
}
