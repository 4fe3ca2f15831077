//! Turns a process's launches into tokens. Two launches have the same token if they are the same place in a loop.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use kerntap_trace::{ApiClass, CopyDirection, ThreadId};
use regex::Regex;

use super::{instances, tuning};
use crate::interner::Interner;
use crate::loop_map::LoopMap;
use crate::profile::StackId;
use crate::steps::call_sites::{CallSite, CallSites, Reading};
use crate::{Cause, GpuOpKind, KernelId, LaunchDesc, LayerId, LineId, Process, Profile};

/// Gives launches without times some weight, so that their number decides.
const MIN_WALL_NS: f64 = 100.0;
/// A kernel may be compiled again for another size or layout. So beside a token's longest wait, one more is taken for
/// start-up for each so many of its occurrences, up to this many in all.
const OCCURRENCES_FOR_A_WAIT: usize = 16;
const START_UP_WAITS: usize = 3;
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

/// One call from Python, inside which a loop is part of a larger whole.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PythonCall {
    Model(StackId),
    /// A call into native code, such as a jitted function or an inference engine.
    Native(StackId),
}

#[derive(Clone, Default)]
pub struct Token {
    pub thread: ThreadId,
    /// A hash of what it launches and of the user's line, whatever way it took through libraries.
    pub purpose: u64,
    pub call: Option<PythonCall>,
    /// It runs a module forward.
    pub in_model: bool,
    pub backward: bool,
    /// A backward pass later went through what it launched.
    pub has_backward: bool,
    pub starts_optimizer: bool,
    pub is_graph: bool,
    pub has_kernels: bool,
    /// A graph may have these beside backward ones.
    pub has_forward_kernels: bool,
    pub uploads: bool,
    pub downloads: bool,
    /// A compiler launched it, to tune a kernel.
    pub is_tuning: bool,
    pub is_marked: bool,
    /// How many streams it uses in turn, each equally often.
    pub streams: u32,
    /// The mean time of one occurrence on the GPU, and by how much one advances the run.
    pub gpu_ns: f64,
    pub wall_ns: f64,
}

/// The token of each call. A launch that repeats the one before it is part of the same occurrence.
pub struct Sequence {
    pub tokens: Vec<Token>,
    entries: Vec<u32>,
    /// Each graph launch, with a hash of what the graph runs.
    pub graphs: Vec<(u32, u64)>,
    /// False if neither synchronizations nor copies were recorded.
    pub shows_waits: bool,
}

const NO_LAUNCH: u32 = u32::MAX;
/// The call lies in a step of a loop that has been found.
const CLAIMED: u32 = u32::MAX - 1;
const REPEAT: u32 = 1 << 31;

impl Sequence {
    pub fn new(profile: &Profile, process: &Process, marker: &Marker) -> Self {
        let mut sites = CallSites::new(profile, &marker.lines);
        let readings = process.callers.iter().map(|caller| sites.read(caller.stack)).collect();
        let matches = |pattern: &Regex, work: &LaunchDesc| {
            work.kernel().is_some_and(|id| pattern.is_match(&profile.kernel(id).name.full))
        };
        let marked = process.works.iter().map(|work| marker.kernels.is_some_and(|it| matches(it, work))).collect();
        let (keys, layers) = (Interner::default(), Interner::default());
        let short_lived = instances::short_lived(profile, process);
        let mut builder = Builder { profile, process, readings, marked, keys, layers, short_lived, tokens: Vec::new() };
        let entries = vec![NO_LAUNCH; process.calls.len()];
        let mut sequence =
            Self { tokens: Vec::new(), entries, graphs: Vec::new(), shows_waits: !process.has_only_launches() };
        builder.add_launches(&mut sequence);
        builder.add_graphs(&mut sequence);
        builder.mark_runs(&mut sequence);
        sequence.tokens = builder.tokens;
        mark_autotuner_candidates(&mut sequence);
        sequence.weigh(process);
        sequence
    }

    pub fn end(&self) -> u32 {
        self.entries.len() as u32
    }

    pub fn token(&self, id: u32) -> &Token {
        &self.tokens[id as usize]
    }

    /// The call and the token of each occurrence that no loop has claimed.
    #[inline]
    pub fn occurrences(&self, calls: Range<u32>) -> impl DoubleEndedIterator<Item = (u32, u32)> {
        let entries = &self.entries[calls.start as usize..calls.end as usize];
        calls.zip(entries.iter().copied()).filter(|(_, entry)| *entry < REPEAT)
    }

    /// How many calls launch something, repeats included.
    pub fn launches(&self, calls: Range<u32>) -> u32 {
        self.entries[calls.start as usize..calls.end as usize].iter().filter(|entry| **entry < CLAIMED).count() as u32
    }

    pub fn is_claimed(&self, call: u32) -> bool {
        self.entries[call as usize] == CLAIMED
    }

    pub fn claim(&mut self, calls: Range<u32>) {
        self.entries[calls.start as usize..calls.end as usize].fill(CLAIMED);
    }

    /// Makes each launch of a marked token an occurrence of its own.
    pub fn split_marked_runs(&mut self) {
        for entry in self.entries.iter_mut().filter(|entry| (REPEAT..CLAIMED).contains(*entry)) {
            if self.tokens[(*entry - REPEAT) as usize].is_marked {
                *entry -= REPEAT;
            }
        }
    }

    /// The time in which the GPU was idle goes to the launch that ended it. Each token's few longest waits are left out,
    /// as that is where its code was loaded or a model was compiled.
    fn weigh(&mut self, process: &Process) {
        let mut longest_waits = vec![[0; START_UP_WAITS]; self.tokens.len()];
        let mut busy_until = None;
        for op in &process.ops {
            let entry = self.entries.get(op.call as usize).filter(|entry| **entry < CLAIMED);
            let Some((id, span)) = entry.map(|entry| (entry & !REPEAT) as usize).zip(process.span(op)) else {
                continue;
            };
            let (token, before) = (&mut self.tokens[id], busy_until.unwrap_or(span.start));
            token.gpu_ns += span.duration() as f64;
            token.wall_ns += span.end.saturating_sub(before) as f64;
            let (wait, longest) = (span.start.saturating_sub(before), &mut longest_waits[id]);
            if wait > longest[START_UP_WAITS - 1] {
                longest[START_UP_WAITS - 1] = wait;
                longest.sort_unstable_by(|a, b| b.cmp(a));
            }
            busy_until = Some(span.end.max(before));
        }
        let mut counts = vec![0u32; self.tokens.len()];
        self.occurrences(0..self.end()).for_each(|(_, token)| counts[token as usize] += 1);
        for ((token, count), longest) in self.tokens.iter_mut().zip(counts).zip(longest_waits) {
            let left_out = longest.iter().take(1 + count as usize / OCCURRENCES_FOR_A_WAIT);
            let left_out: f64 = left_out.map(|wait| *wait as f64).sum();
            let count = f64::from(count.max(1));
            token.gpu_ns /= count;
            token.wall_ns = ((token.wall_ns - left_out) / count).max(MIN_WALL_NS);
        }
    }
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
    short_lived: HashSet<&'a str>,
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
                thread: caller.thread,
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
                let model = if self.short_lived.contains(model) { instances::class_of(model) } else { model };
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

        let chained = chained_graphs(graphs.iter().map(|(_, content)| *content).filter(|content| *content != 0));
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
        for (entry, call) in sequence.entries.iter_mut().zip(&process.calls) {
            let class = process.caller(call).class;
            if matches!(class, Some(ApiClass::Sync | ApiClass::GraphLaunch)) {
                previous = NO_LAUNCH;
            }
            if *entry == NO_LAUNCH {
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

/// The graphs that nearly always come directly after one other graph.
fn chained_graphs(replays: impl Iterator<Item = u64>) -> HashSet<u64> {
    let (mut counts, mut pairs) = (HashMap::<u64, u32>::default(), HashMap::<(u64, u64), u32>::default());
    let mut previous = None;
    for graph in replays {
        if let Some(previous) = previous.replace(graph) {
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
