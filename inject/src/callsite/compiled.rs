//! Records what the analysis needs to see inside code from `torch.compile`.
//!
//! Inductor runs each graph through `CompiledFxGraph.__call__`, which calls the generated wrapper. That object has the
//! wrapper's text, the FX graph and the line map, whether it was just compiled or came from a cache. The wrapper's
//! local variables have the graph's inputs. All of this is read only when a stack is not in the thread's cache.

use std::time::Duration;

use foldhash::HashMap;
use kerntap_trace::{CompiledCall, CompiledGraph, CompiledInput, LayerId, ModuleTree, Record, TextId};

use super::input_owners::OwnerSearch;
use super::source_files::SourceFiles;
use super::tree::DefineLayer;
use super::walk::mix;
use crate::key::Key;
use crate::os::{self, Batched, Copied, Direct};
use crate::python::{Frame, Python, SelfSlot};
use crate::sink::Sink;

/// The limits on a wrapper, on an FX graph and on the line map's stacks. Together they fit in the sink's queue.
const MAX_WRAPPER_BYTES: usize = 3 << 20;
const MAX_FX_GRAPH_BYTES: usize = 3 << 20;
const MAX_STACKS_BYTES: usize = 1 << 20;
const MAX_STACK_BYTES: usize = 1 << 15;
/// Once a process has sent so much, its further graphs stay one piece. It bounds what endless recompiling can cost.
const MAX_SENT_BYTES: usize = 128 << 20;
const MAX_CALLS: usize = 1 << 14;
/// How often the inputs of one wrapper function are read for one call, if they keep changing.
const MAX_READINGS: u32 = 4;
/// A reading that takes longer is given up.
const LONGEST_READING: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// `CompiledFxGraph.__call__`.
    RunsGraph,
    /// It has the name of one of a wrapper's functions.
    MayBeWrapper,
    InPytorch,
    Other,
}

impl Role {
    pub fn of(file: &[u8], name: &[u8]) -> Self {
        let has_graph_class =
            file.ends_with(b"/_inductor/output_code.py") || file.ends_with(b"/_inductor/codecache.py");
        if has_graph_class && name == b"__call__" {
            Self::RunsGraph
        } else if file.starts_with(b"<") || file.windows(7).any(|part| part == b"/torch/") && !is_hashed(file) {
            Self::InPytorch
        } else if name == b"call" || name.starts_with(b"partition_") {
            Self::MayBeWrapper
        } else {
            Self::Other
        }
    }
}

/// Inductor's cache may lie in a folder named `torch`. Its files are named for a hash of 52 characters.
fn is_hashed(file: &[u8]) -> bool {
    file.rsplit(|byte| *byte == b'/').next().is_some_and(|name| name.len() == 55 && !name.contains(&b'_'))
}

/// One frame of the calling thread.
pub struct KnownFrame<'a> {
    pub frame: &'a Frame,
    pub function: u64,
    pub file: TextId,
    pub role: Role,
    pub self_slot: Option<SelfSlot>,
}

pub struct Visit<'a> {
    pub sink: &'a Sink,
    pub python: &'a Python,
    /// It may read the frames, with their code and their local variables.
    pub memory: Direct,
    /// Innermost first.
    pub frames: &'a [KnownFrame<'a>],
    /// The innermost module on the stack that has a layer.
    pub module: Option<(usize, LayerId)>,
    pub define: DefineLayer<'a>,
}

/// What one of a wrapper's inputs was at its last reading.
#[derive(Clone, Copy)]
enum Seen {
    Never,
    Unowned,
    /// The address of a parameter or a buffer.
    Owned(usize),
}

struct Inputs {
    seen: Vec<Seen>,
    readings: u32,
}

#[derive(Default)]
pub struct CompiledCode {
    /// By the wrapper's outermost function. It is `None` for a graph that could not be recorded.
    graphs: HashMap<u64, Option<u32>>,
    /// For each function of a wrapper, the slots and the names of its inputs.
    input_slots: HashMap<u64, Vec<(usize, String)>>,
    calls: HashMap<Key, u32>,
    /// By call and function.
    inputs: HashMap<(u32, u64), Inputs>,
    trees: HashMap<Key, u32>,
    source_files: SourceFiles,
    sent_bytes: usize,
}

impl CompiledCode {
    /// If the stack is inside a wrapper, returns the id of its call and the index of the wrapper's innermost frame.
    pub fn visit(&mut self, visit: &Visit) -> Option<(u32, u32)> {
        let (inner, outer) = visit.frames.split_at(visit.frames.iter().position(|it| it.role == Role::RunsGraph)?);
        let entry = inner.iter().rfind(|it| it.role == Role::MayBeWrapper)?;
        let is_wrapper = |it: &KnownFrame| it.role == Role::MayBeWrapper && it.file == entry.file;
        let graph = match self.graphs.get(&entry.function) {
            Some(graph) => *graph,
            None if self.is_full() => None,
            None => {
                let graph = self.send_graph(visit, outer);
                *self.graphs.entry(entry.function).or_insert(graph)
            }
        }?;
        let lines = outer.iter().fold(0, |hash, it| mix(hash, it.function, it.frame));
        let key = Key::of((graph, lines, visit.module.map(|(_, layer)| layer)));
        let call = match self.calls.get(&key) {
            Some(call) => *call,
            None if self.is_full() => return None,
            None => {
                let id = self.calls.len() as u32 + 1;
                self.send(visit.sink, Record::CompiledCall(CompiledCall { id, graph, ..Default::default() }), 0)?;
                *self.calls.entry(key).or_insert(id)
            }
        };
        for wrapper in inner.iter().rev().filter(|it| is_wrapper(it)) {
            self.send_inputs(visit, wrapper, call, graph);
        }
        Some((call, inner.iter().position(is_wrapper)? as u32))
    }

    fn is_full(&self) -> bool {
        self.sent_bytes >= MAX_SENT_BYTES || self.calls.len().max(self.graphs.len()) >= MAX_CALLS
    }

    fn send(&mut self, sink: &Sink, record: Record, bytes: usize) -> Option<()> {
        self.sent_bytes += bytes;
        sink.define(record, bytes)
    }

    /// `outer` begins with the frame of `CompiledFxGraph.__call__`.
    fn send_graph(&mut self, visit: &Visit, outer: &[KnownFrame]) -> Option<u32> {
        let Visit { sink, python, memory, .. } = *visit;
        let object = python.first_argument(memory, outer[0].frame, outer[0].self_slot?)?;
        let (copied, batched) = (Copied::of(sink.pid), &batched(sink));
        let names = ["source_code", "inductor_post_grad_graph_str", "cache_linemap"];
        let [wrapper, fx_graph, line_map] =
            batched.map(&[object], |it| python.attributes_named(batched, *it, names))[0]?;
        let text = |object: Option<usize>, limit| python.whole_string(copied, object?, limit);
        let caller = outer[1..].iter().find(|it| matches!(it.role, Role::Other | Role::MayBeWrapper));
        let (caller_file, _) = caller.and_then(|it| python.describe(memory, it.frame)).unwrap_or_default();
        let mut graph = CompiledGraph {
            id: self.graphs.len() as u32 + 1,
            wrapper: text(wrapper, MAX_WRAPPER_BYTES)?,
            fx_graph: text(fx_graph, MAX_FX_GRAPH_BYTES).unwrap_or_default(),
            caller_file: String::from_utf8_lossy(&caller_file).into_owned(),
            ..CompiledGraph::default()
        };
        if let Some(entries) = line_map.and_then(|list| python.items(copied, list)) {
            (graph.line_map, graph.stacks) = read_line_map(python, batched, &entries).unwrap_or_default();
        }
        self.source_files.send(sink, &graph);
        let texts = graph.stacks.iter().chain([&graph.wrapper, &graph.fx_graph]);
        let (id, bytes) = (graph.id, texts.map(String::len).sum::<usize>() + size_of_val(&graph.line_map[..]));
        self.send(sink, Record::CompiledGraph(graph), bytes).map(|()| id)
    }

    /// A wrapper deletes each input after its last use. So the inputs are read again if an earlier reading began too
    /// late for some, and if one line calls the graph with another module's parameters.
    fn send_inputs(&mut self, visit: &Visit, wrapper: &KnownFrame, call: u32, graph: u32) -> Option<()> {
        let Visit { sink, python, memory, .. } = *visit;
        let (module, is_full) = (visit.module?, self.is_full());
        let slots = self.input_slots.entry(wrapper.function).or_insert_with(|| input_slots(visit, wrapper.frame));
        let fresh = || Inputs { seen: vec![Seen::Never; slots.len()], readings: 0 };
        let known = self.inputs.entry((call, wrapper.function)).or_insert_with(fresh);
        let objects = slots.iter().map(|(slot, _)| python.local(memory, wrapper.frame, *slot));
        let is_news = |(object, seen): (Option<usize>, &Seen)| match (object, *seen) {
            (None, _) | (_, Seen::Unowned) => false,
            (Some(_), Seen::Never) => true,
            (Some(object), Seen::Owned(earlier)) => object != earlier,
        };
        if is_full || known.readings >= MAX_READINGS || !objects.clone().zip(&known.seen).any(is_news) {
            return None;
        }
        known.readings += 1;
        let present = Vec::from_iter(objects.enumerate().filter_map(|(index, object)| Some((index, object?))));
        let named = Vec::from_iter(present.iter().map(|(index, object)| (slots[*index].1.as_str(), *object)));
        let (tree, inputs) = OwnerSearch { python, memory: &batched(sink) }.run(module, &named, visit.define)?;
        for ((index, object), input) in present.into_iter().zip(&inputs) {
            known.seen[index] = if input.owners.is_empty() { Seen::Unowned } else { Seen::Owned(object) };
        }
        let (tree, bytes) = (self.send_tree(sink, tree)?, inputs.len() * size_of::<CompiledInput>());
        self.send(sink, Record::CompiledCall(CompiledCall { id: call, graph, tree, inputs }), bytes)
    }

    fn send_tree(&mut self, sink: &Sink, tree: ModuleTree) -> Option<u32> {
        let key = Key::of(&tree);
        if let Some(id) = self.trees.get(&key) {
            return Some(*id);
        }
        let (id, bytes) = (self.trees.len() as u32 + 1, size_of_val(&tree.modules[..]));
        self.send(sink, Record::ModuleTree(ModuleTree { id, ..tree }), bytes)?;
        Some(*self.trees.entry(key).or_insert(id))
    }
}

fn batched(sink: &Sink) -> Batched {
    Batched::new(Copied::of(sink.pid), os::later(os::now(), LONGEST_READING))
}

/// AOTAutograd names a graph's inputs `primals_N` for training, and `argN_1` for inference.
fn input_slots(visit: &Visit, frame: &Frame) -> Vec<(usize, String)> {
    let Visit { python, sink, .. } = *visit;
    let (names, memory) = (python.local_names(Copied::of(sink.pid), frame).unwrap_or_default(), &batched(sink));
    let names = memory.map(&names, |name| python.whole_string(memory, *name, 64));
    let is_input = |name: &String| name.starts_with("primals_") || name.starts_with("arg") && name != "args";
    names.into_iter().enumerate().filter_map(|(slot, name)| Some((slot, name.filter(is_input)?))).collect()
}

/// Lines of a wrapper, each with an index into the stacks that follow.
type LineMap = (Vec<(u32, u32)>, Vec<String>);

/// Returns [`CompiledGraph::line_map`] and [`CompiledGraph::stacks`]. A map with a gap would give some kernels the
/// line of the one before, so it is whole or absent.
fn read_line_map(python: &Python, memory: &Batched, entries: &[usize]) -> Option<LineMap> {
    let read = |entry: &usize| {
        let [line, stack] = python.items(memory, *entry)?[..] else { return None };
        let stack = python.whole_string(memory, stack, MAX_STACK_BYTES).unwrap_or_default();
        Some((python.small_int(memory, line)?, stack))
    };
    let (mut line_map, mut stacks, mut indices, mut bytes) = (Vec::new(), Vec::new(), HashMap::default(), 0);
    for entry in entries.chunks(256).flat_map(|batch| memory.map(batch, read)) {
        let (line, stack) = entry?;
        let index = *indices.entry(Key::of(&stack)).or_insert_with(|| {
            bytes += stack.len();
            stacks.push(stack);
            stacks.len() as u32 - 1
        });
        if bytes > MAX_STACKS_BYTES {
            return None;
        }
        line_map.push((line, index));
    }
    Some((line_map, stacks))
}
