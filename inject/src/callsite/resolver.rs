//! Turns a stack that is not in the thread's cache into a call site. Each function, line and class is read only once,
//! so this takes microseconds unless the code is new. It calls neither the loader nor CUDA, as it runs under a lock.

use foldhash::{HashMap, HashSet};
use kerntap_ledger::Phase;
use kerntap_trace::{CompiledSite, Layer, LayerId, Record, Site, SiteId, StackFrame, TextId};
use parking_lot::Mutex;

use super::compiled::{CompiledCode, KnownFrame, Role, Visit};
use super::layers::Layers;
use super::models::{Caller, Lines, Models, Root};
use super::site_cache::{Generations, Stamp};
use super::tree::Reader;
use super::walk::{FrameRead, Plan, mix};
use crate::key::Key;
use crate::os::{Copied, Direct};
use crate::python::{Frame, Python, SelfSlot};
use crate::sink::Sink;

/// While one of these runs, a module is not whole yet, and what is launched is no part of a step.
const SETTING_UP: [&[u8]; 6] = [b"__init__", b"__setstate__", b"_apply", b"apply", b"load_state_dict", b"to"];
/// A table with this many entries is emptied.
const MAX_ENTRIES: usize = 1 << 16;

#[derive(Clone, Copy)]
struct Function {
    file: TextId,
    name: TextId,
    self_slot: Option<SelfSlot>,
    sets_up: bool,
    is_in_optimizer: bool,
    starts_backward: bool,
    /// It wraps a function that `torch.compile` has compiled.
    is_compile_wrapper: bool,
    /// It is an installed package's, and is never freed.
    is_lasting: bool,
    /// Its first argument has been a module, and is part of the call site from then on.
    takes_modules: bool,
    role: Role,
}

/// What a function's first argument is to it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Argument {
    NoModule,
    /// A module that is passed to a plain function.
    Module,
    /// The module whose method it is.
    OwnModule,
}

#[derive(Default)]
pub struct Resolver {
    /// By [`Python::identity`] or, for a lasting one, by [`Frame::function`].
    functions: HashMap<u64, Function>,
    /// By function and position.
    lines: HashMap<(u64, usize), u32>,
    /// By function and the class of its first argument, as the address of a freed class may become another's.
    arguments: HashMap<(u64, usize), Argument>,
    models: Models,
    compiled: CompiledCode,
    /// The sites that have allocated but have made no call yet.
    without_calls: HashSet<SiteId>,
    /// The file of a new function was PyTorch's.
    pub saw_pytorch: bool,
}

pub struct Resolved {
    pub site: SiteId,
    /// No call has had this site before or, for an allocation, nothing has.
    pub is_new: bool,
    pub phase: Phase,
    /// `None` if the site must not be cached.
    pub stamp: Option<Stamp>,
    pub plan: Plan,
}

/// The calling thread's stack, and what the site depends on besides.
pub struct Request<'a> {
    pub python: &'a Python,
    /// It may read the frames, their code and their first arguments.
    pub memory: Direct,
    pub frames: &'a [Frame],
    pub forward_thread: Option<u32>,
    /// It is for a CUDA call, and not for an allocation.
    pub is_call: bool,
    pub generations: &'a Generations,
    pub layers: Option<&'a Mutex<Layers>>,
}

impl Resolver {
    pub fn resolve(&mut self, sink: &Sink, request: &Request) -> Option<Resolved> {
        let Request { python, memory, forward_thread, .. } = *request;
        let reader = Reader { python, memory: Copied::of(sink.pid) };
        let mut described: Vec<(&Frame, u64, Function)> = Vec::with_capacity(request.frames.len());
        let (mut chain, mut lines) = (Vec::<Caller>::new(), Lines { stack: 0, entry: 0 });
        let (mut sets_up, mut follows_module, mut reads) = (false, false, Vec::new());
        for (index, frame) in request.frames.iter().enumerate() {
            let Some((identity, function)) = self.function(sink, request, frame) else { continue };
            let object = function.self_slot.and_then(|slot| python.first_argument(memory, frame, slot));
            let caller = object.and_then(|module| {
                let class = python.class_of(memory, module)?;
                let argument = self.argument(reader, frame, identity, class)?;
                let (frame, is_running) = (described.len() as u32, argument == Argument::OwnModule);
                (argument != Argument::NoModule).then_some(Caller { module, class, frame, is_running })
            });
            let mut is_read = function.takes_modules;
            if let Some(caller) = caller {
                sets_up |= function.sets_up;
                // A call of a module has several frames, and the innermost stands for them all.
                let inner = chain.last_mut().filter(|inner| inner.module == caller.module);
                is_read = inner.is_none();
                match inner {
                    Some(inner) => inner.is_running |= caller.is_running,
                    None => chain.push(caller),
                }
                if !function.takes_modules {
                    self.functions.insert(identity, Function { takes_modules: true, ..function });
                }
            }
            let module = function.self_slot.filter(|_| is_read && !function.sets_up);
            if module.is_some() || !function.is_lasting {
                reads.push(FrameRead { function: identity, index: index as u16, module });
            }
            if std::mem::replace(&mut follows_module, caller.is_some()) {
                lines.entry = mix(0, identity, frame);
            }
            lines.stack = mix(lines.stack, identity, frame);
            described.push((frame, identity, function));
        }

        let runs_graph = described.iter().any(|(.., function)| function.role == Role::RunsGraph);
        let frames_in_model = frames_in_model(&described, forward_thread.is_some(), runs_graph);
        chain.iter_mut().for_each(|caller| caller.is_running |= (caller.frame as usize) < frames_in_model);
        let define = |parent: Option<(LayerId, &[u8])>, class: &[u8]| define_layer(sink, request.layers, parent, class);
        let named = if sets_up { None } else { self.models.name(reader, &chain, &lines, request.generations, &define) };
        let stamp = named.as_ref().map_or(Some(Stamp::default()), |named| named.stamp);
        let layer = named.map(|named| (named.layer, named.frame));
        let mut compiled = None;
        if runs_graph {
            let frames = &Vec::from_iter(described.iter().map(|&(frame, function, known)| KnownFrame {
                frame,
                function,
                file: known.file,
                role: known.role,
                self_slot: known.self_slot,
            }));
            let module = layer.and_then(|(id, frame)| Some((chain.iter().find(|it| it.frame == frame)?.module, id)));
            compiled = self.compiled.visit(&Visit { sink, python, memory, frames, module, define: &define });
        }
        let key = Key::of((lines.stack, layer, forward_thread));
        let layer_frame = layer.map(|(_, frame)| frame as usize);
        let phase = phase(described.iter().map(|(.., function)| function), layer_frame, forward_thread.is_some());
        let plan = Plan { lines: lines.stack, reads: reads.into() };
        let resolved = |site, is_new| Resolved { site, is_new, phase, stamp, plan };
        if let Some(site) = sink.ids.find(key).map(SiteId) {
            return Some(resolved(site, request.is_call && self.without_calls.remove(&site)));
        }

        let frame = |(frame, identity, function): (&Frame, u64, Function)| {
            let line = remembered(&mut self.lines, (identity, frame.position), || python.line(memory, frame));
            StackFrame { file: function.file, function: function.name, line: line.unwrap_or(0) }
        };
        let (site, frames) = (SiteId(sink.ids.fresh()), Vec::from_iter(described.into_iter().map(frame)));
        if let Some((layers, (layer, _))) = request.layers.zip(layer) {
            layers.lock().define_site(site, layer);
        }
        if let Some((call, frame)) = compiled {
            sink.define(Record::CompiledSite(CompiledSite { site, call, frame }), 0)?;
        }
        let bytes = size_of_val(&frames[..]);
        sink.define(Record::Site(Site { id: site, frames, layer, forward_thread }), bytes)?;
        sink.ids.publish(key, site.0);
        if !request.is_call {
            if self.without_calls.len() >= MAX_ENTRIES {
                self.without_calls.clear();
            }
            self.without_calls.insert(site);
        }
        Some(resolved(site, true))
    }

    pub fn roots(&self) -> Vec<Root> {
        self.models.roots()
    }

    /// The frame's function, and its key in the table.
    fn function(&mut self, sink: &Sink, request: &Request, frame: &Frame) -> Option<(u64, Function)> {
        if let Some(function) = self.functions.get(&frame.function()) {
            return Some((frame.function(), *function));
        }
        let identity = request.python.identity(request.memory, frame);
        if let Some(function) = self.functions.get(&identity) {
            return Some((identity, *function));
        }
        let (file, name) = request.python.describe(request.memory, frame)?;
        let has = |part: &[u8]| file.windows(part.len()).any(|window| window == part);
        self.saw_pytorch |= has(b"/torch/");
        let function = Function {
            file: sink.intern(&file)?,
            name: sink.intern(&name)?,
            self_slot: request.python.self_slot(request.memory, frame),
            sets_up: SETTING_UP.contains(&&name[..]),
            // That file keeps an averaged copy of a model, which is no optimizer's state.
            is_in_optimizer: has(b"/torch/optim/") && !has(b"swa_utils"),
            starts_backward: has(b"/torch/autograd/") && name.ends_with(b"backward"),
            is_compile_wrapper: has(b"/torch/_dynamo/eval_frame.py"),
            is_lasting: has(b"-packages/") && name != b"<module>",
            takes_modules: false,
            role: Role::of(&file, &name),
        };
        let key = if function.is_lasting { frame.function() } else { identity };
        remembered(&mut self.functions, key, || Some(function)).map(|function| (key, function))
    }

    fn argument(&mut self, reader: Reader, frame: &Frame, function: u64, class: usize) -> Option<Argument> {
        let Reader { python, memory } = reader;
        let read = || match () {
            () if !python.is_module_class(memory, class) => Some(Argument::NoModule),
            () if python.is_method_of(memory, frame, class) => Some(Argument::OwnModule),
            () => Some(Argument::Module),
        };
        remembered(&mut self.arguments, (function, class), read)
    }
}

/// How many of the innermost frames run a model's work although none of its methods is on the stack. A backward pass
/// calls hooks and recomputes checkpointed functions, and `torch.compile` inlines the model that a function is given.
fn frames_in_model(frames: &[(&Frame, u64, Function)], is_backward: bool, runs_graph: bool) -> usize {
    let outermost = |is_it: fn(&Function) -> bool| frames.iter().rposition(|(.., function)| is_it(function));
    match (is_backward, runs_graph) {
        // Autograd's own threads have no frame that starts the pass.
        (true, _) => outermost(|function| function.starts_backward).unwrap_or(frames.len()),
        (_, true) => outermost(|function| function.is_compile_wrapper).unwrap_or(0),
        _ => 0,
    }
}

/// `functions` has the innermost first, and `layer_frame` is an index into it.
fn phase<'a>(
    mut functions: impl Iterator<Item = &'a Function>,
    layer_frame: Option<usize>,
    is_backward: bool,
) -> Phase {
    let is_outer = |function: &Function| if is_backward { function.starts_backward } else { function.is_in_optimizer };
    // A module runs inside an optimizer's closure, and inside a backward pass under activation checkpointing.
    match (layer_frame, functions.position(is_outer)) {
        (Some(module), outer) if outer.is_none_or(|outer| module < outer) => Phase::Forward,
        _ if is_backward => Phase::Backward,
        (_, Some(_)) => Phase::Optimizer,
        _ => Phase::Other,
    }
}

fn remembered<K: Eq + std::hash::Hash, V: Copy>(
    table: &mut HashMap<K, V>,
    key: K,
    read: impl FnOnce() -> Option<V>,
) -> Option<V> {
    if let Some(value) = table.get(&key) {
        return Some(*value);
    }
    if table.len() >= MAX_ENTRIES {
        table.clear();
    }
    Some(*table.entry(key).or_insert(read()?))
}

/// A layer is a place in a model, so a module that is made again in the same place gets the same id.
pub fn define_layer(
    sink: &Sink,
    layers: Option<&Mutex<Layers>>,
    parent: Option<(LayerId, &[u8])>,
    class: &[u8],
) -> Option<LayerId> {
    let key = Key::of(("layer", parent, class));
    if let Some(id) = parent.and_then(|_| sink.ids.find(key)) {
        return Some(LayerId(id));
    }
    let id = LayerId(sink.ids.fresh());
    if let Some(layers) = layers {
        layers.lock().define_module(id, parent, class);
    }
    let named_parent = match parent {
        Some((parent, name)) => Some((parent, sink.intern(name)?)),
        None => None,
    };
    sink.define(Record::Layer(Layer { id, parent: named_parent, class: sink.intern(class)? }), 0)?;
    sink.ids.publish(key, id.0);
    Some(id)
}
