//! Resolves each CUDA call to its call site, and finds for backward work the forward launch that caused it.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};

use foldhash::{HashMap, HashSet};
use kerntap_trace::{self as trace, GraphNode, Origin, SiteId, TextId, ThreadId};

use super::child_graphs::ChildGraphs;
use super::compiled::{CompiledCode, CompiledId};
use super::frames::{Lines, Stack};
use super::shared::{Shared, UNKNOWN};
use crate::import::RESOLVED;
use crate::profile::{Sample, StackId, StackNode};
use crate::python_file::GENERATED_STRING;
use crate::{Cause, Line, LineId, NameId};

/// The log keeps this many forward ops, far more than run between an op and its backward.
const MAX_FORWARD_LOG: usize = 1 << 18;
/// At the very start of the log, a node that is further back than this was made before the recording.
const MAX_SILENT_OPS: u32 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Owner {
    #[default]
    Nobody,
    Module(trace::LayerId),
    Optimizer,
    Loss,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallSite {
    pub owner: Owner,
    pub line: Option<LineId>,
    /// The line of `--lines inner`. It tells ops apart even where one line of the user's runs the whole program.
    pub inner_line: Option<LineId>,
    pub stack: Option<StackId>,
    pub backward: bool,
    pub forward_thread: Option<ThreadId>,
    pub doing: Option<Cause>,
    pub op: Option<(NameId, bool)>,
    /// Inside code from `torch.compile`, this leads to a layer below the owner.
    pub compiled: Option<CompiledId>,
}

/// It is hashed for every call, and these few fields nearly always tell two apart.
impl Hash for CallSite {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let module = if let Owner::Module(id) = self.owner { id.0 } else { 0 };
        let (line, stack) = (self.line.map_or(0, |line| line.0), self.stack.map_or(0, |stack| stack.0));
        (module, line, stack, self.op.map_or(0, |(op, _)| op.0)).hash(state);
    }
}

#[derive(Clone, Copy, Default)]
struct SiteDefinition {
    call_site: CallSite,
    /// Autograd's number for the forward thread.
    backward_of: Option<u32>,
    /// A module runs forward inside a backward pass, as under activation checkpointing.
    recomputes: bool,
}

/// A graph node, where it was captured.
#[derive(Clone, Copy)]
pub struct Captured {
    pub call_site: CallSite,
    pub thread: ThreadId,
    pub time: u64,
}

/// A module as the trace defines it.
pub struct Module {
    pub id: trace::LayerId,
    pub parent: Option<(trace::LayerId, NameId)>,
    pub class: NameId,
}

#[derive(Default)]
pub struct CallSiteResolver {
    sites: HashMap<SiteId, SiteDefinition>,
    threads: HashMap<u32, ThreadId>,
    /// For calls and for graph nodes. They come in separate batches, so each is in order only by itself.
    passes: [Passes; 2],
    node_ids: HashMap<u64, u32>,
    child_graphs: ChildGraphs,
    /// A stack has shown that the program was not given with `python -c`.
    main_is_a_file: bool,
    pub compiled: CompiledCode,
    pub nodes: Vec<Captured>,
    pub modules: Vec<Module>,
    pub samples: Vec<Sample>,
    /// Inner lines under no module whose ops had a backward.
    pub differentiated: HashSet<LineId>,
    /// The stacks of all ops that had a backward.
    pub differentiated_stacks: HashSet<StackId>,
}

/// What a backward launch takes from its forward op.
#[derive(Clone, Copy)]
struct ForwardOp {
    owner: Owner,
    line: Option<LineId>,
    inner_line: Option<LineId>,
    stack: Option<StackId>,
    compiled: Option<CompiledId>,
    /// If the op itself ran within a backward pass, the thread that ran the forward pass before that.
    forward_thread: Option<ThreadId>,
}

impl From<CallSite> for ForwardOp {
    fn from(CallSite { owner, line, inner_line, stack, compiled, forward_thread, .. }: CallSite) -> Self {
        Self { owner, line, inner_line, stack, compiled, forward_thread }
    }
}

#[derive(Default)]
struct Passes {
    /// For each thread, the first launch after each change of its sequence number.
    forward: HashMap<ThreadId, VecDeque<(u32, ForwardOp)>>,
    last_logged: Option<(ThreadId, u32)>,
    last_backward: HashMap<ThreadId, ForwardOp>,
    /// Some launches have had no origin, so the log begins anywhere in a step.
    is_partial: bool,
}

impl Passes {
    #[inline]
    fn log_forward(&mut self, thread: ThreadId, sequence: u32, call_site: &CallSite, compiled: &CompiledCode) {
        if self.last_logged.replace((thread, sequence)) == Some((thread, sequence)) && call_site.compiled.is_none() {
            return;
        }
        // A compiled graph's inputs may be copied before its wrapper is called.
        let logged = self.log(thread, sequence, outside_graph(*call_site, compiled).into());
        logged.compiled = logged.compiled.or(call_site.compiled);
    }

    /// Under `create_graph=True` a backward pass makes nodes too. They belong to the forward op that it is differentiating.
    #[inline]
    fn log_backward(&mut self, thread: ThreadId, sequence: u32, cause: ForwardOp) {
        if self.last_logged.replace((thread, sequence)) != Some((thread, sequence)) {
            self.log(thread, sequence, cause);
        }
    }

    /// Returns the first op that was logged with this sequence number.
    fn log(&mut self, thread: ThreadId, sequence: u32, op: ForwardOp) -> &mut ForwardOp {
        let log = self.forward.entry(thread).or_default();
        if log.back().is_none_or(|(last, ..)| *last != sequence) {
            if log.len() == MAX_FORWARD_LOG {
                log.pop_front();
            }
            log.push_back((sequence, op));
        }
        let last = log.len() - 1;
        &mut log[last].1
    }

    /// An op makes its node and then launches. One that launches nothing is taken with the next that does.
    fn forward_of(&self, thread: ThreadId, node: u32) -> Option<ForwardOp> {
        let log = self.forward.get(&thread)?;
        let index = log.partition_point(|(sequence, ..)| *sequence < node);
        let &(sequence, op) = log.get(index).or(log.back())?;
        (index > 0 || sequence.saturating_sub(node) <= if self.is_partial { 0 } else { MAX_SILENT_OPS }).then_some(op)
    }
}

impl CallSiteResolver {
    pub fn add_site(&mut self, site: &trace::Site, texts: &HashMap<TextId, NameId>, shared: &mut Shared) {
        let unknown = shared.name(UNKNOWN);
        let name = |id: TextId| texts.get(&id).copied().unwrap_or(unknown);
        self.sites.insert(site.id, read_site(site, name, &mut self.main_is_a_file, &mut self.compiled, shared));
    }

    pub fn add_native_site(&mut self, id: SiteId, call_site: CallSite) {
        self.sites.insert(id, SiteDefinition { call_site, ..SiteDefinition::default() });
    }

    pub fn add_op_site(&mut self, op: &trace::OpSite, name: NameId) {
        let site = self.site(op.site);
        let call_site = CallSite { op: Some((name, op.first)), ..site.call_site };
        self.sites.insert(op.id, SiteDefinition { call_site, ..site });
    }

    pub fn add_module(&mut self, layer: trace::Layer, texts: &HashMap<TextId, NameId>, shared: &mut Shared) {
        let unknown = shared.name(UNKNOWN);
        let name = |id: TextId| texts.get(&id).copied().unwrap_or(unknown);
        let parent = layer.parent.map(|(id, text)| (id, name(text)));
        self.modules.push(Module { id: layer.id, parent, class: name(layer.class) });
    }

    pub fn add_autograd_thread(&mut self, known: trace::AutogradThread) {
        self.threads.insert(known.id, known.thread);
    }

    pub fn add_sample(&mut self, trace::Sample { thread, time, site, collecting }: trace::Sample) {
        let CallSite { line, stack, doing, .. } = self.site(site).call_site;
        let cause = if collecting { Cause::GarbageCollection } else { doing.unwrap_or(Cause::Python) };
        self.samples.push(Sample { time: time.0, thread, cause, line, stack });
    }

    fn site(&self, id: SiteId) -> SiteDefinition {
        self.sites.get(&id).copied().unwrap_or_default()
    }

    /// For a backward pass it has no forward op, as a site alone does not tell which that is.
    pub fn of_site(&self, id: SiteId) -> CallSite {
        let site = self.site(id);
        CallSite { backward: site.backward_of.is_some(), ..site.call_site }
    }

    /// A block that a backward pass allocates belongs to the forward op, unless a module is being recomputed.
    pub fn of_allocation(&self, site: SiteId, forward_site: SiteId) -> CallSite {
        let own = self.site(site);
        match self.sites.get(&forward_site) {
            Some(forward) if forward_site != SiteId::default() && !own.recomputes => {
                CallSite { compiled: None, ..outside_graph(forward.call_site, &self.compiled) }
            }
            _ => own.call_site,
        }
    }

    pub fn add_node(&mut self, node: GraphNode) {
        let index = match node.original {
            0 => {
                self.child_graphs.add_reported(node.id);
                let call_site = self.follow(1, node.thread, node.origin).unwrap_or_default();
                self.nodes.push(Captured { call_site, thread: node.thread, time: node.time.0 });
                Some(self.nodes.len() as u32 - 1)
            }
            original => {
                // A copy is first reported as a new node, with the thread that made it.
                let thread = self.node_ids.get(&node.id).map(|made| self.nodes[*made as usize].thread);
                let original = self.node(original);
                self.child_graphs.add_copy(thread.unwrap_or_default(), node.id, original);
                original
            }
        };
        self.node_ids.extend(index.map(|index| (node.id, index)));
    }

    /// Returns an index into [`CallSiteResolver::nodes`].
    #[inline]
    pub fn node(&self, id: u64) -> Option<u32> {
        if id == 0 { None } else { self.node_ids.get(&id).copied().or_else(|| self.child_graphs.original(id)) }
    }

    /// Calls must come in the order in which each thread made them.
    #[inline]
    pub fn of_call(&mut self, thread: ThreadId, origin: Origin) -> CallSite {
        if origin == Origin::default() {
            CallSite::default()
        } else {
            self.follow(0, thread, origin).unwrap_or_default()
        }
    }

    /// Takes the place of [`Self::of_call`] for a forward call whose site is already known.
    #[inline]
    pub fn repeat_forward_call(&mut self, thread: ThreadId, origin: Origin, call_site: &CallSite) {
        if origin != Origin::default() {
            self.passes[0].log_forward(thread, origin.sequence, call_site, &self.compiled);
        }
    }

    /// `None` for a launch without a stack, and for a backward one whose forward launch had none.
    #[inline]
    pub fn of_sampled(&mut self, thread: ThreadId, origin: Origin) -> Option<CallSite> {
        if origin != Origin::default() {
            return self.follow(0, thread, origin);
        }
        if !self.passes[0].is_partial || !self.passes[0].forward.is_empty() {
            self.passes[0] = Passes { is_partial: true, ..Passes::default() };
        }
        None
    }

    fn follow(&mut self, series: usize, thread: ThreadId, origin: Origin) -> Option<CallSite> {
        let SiteDefinition { mut call_site, backward_of, recomputes } = self.site(origin.site);
        let passes = &mut self.passes[series];
        call_site.backward = backward_of.is_some();
        call_site.forward_thread = backward_of.and_then(|id| self.threads.get(&id).copied());
        if origin.node == RESOLVED {
            if call_site.backward
                && call_site.owner == Owner::Nobody
                && let Some(line) = call_site.inner_line
            {
                self.differentiated.insert(line);
            }
            return Some(call_site);
        }
        if !call_site.backward || recomputes {
            passes.log_forward(thread, origin.sequence, &call_site, &self.compiled);
            return Some(call_site);
        }
        // A gradient is accumulated straight after the node that computed it.
        let cause = match origin.node {
            Origin::ACCUMULATE => passes.last_backward.get(&thread).copied(),
            node => call_site.forward_thread.and_then(|forward| passes.forward_of(forward, node)),
        };
        if cause.is_none() && passes.is_partial {
            passes.last_backward.remove(&thread);
            return None;
        }
        let op = cause.unwrap_or(ForwardOp { owner: Owner::Nobody, stack: None, ..call_site.into() });
        passes.last_backward.insert(thread, op);
        call_site.forward_thread = op.forward_thread.or(call_site.forward_thread);
        if cause.is_some() {
            passes.log_backward(thread, origin.sequence, ForwardOp { forward_thread: call_site.forward_thread, ..op });
        }
        if cause.is_some() && op.owner == Owner::Nobody {
            self.differentiated.extend(op.inner_line);
        }
        self.differentiated_stacks.extend(op.stack);
        let mut joined = CallSite { owner: op.owner, line: op.line, inner_line: op.inner_line, ..call_site };
        if let Some((own, forward)) = call_site.compiled.zip(cause.and_then(|op| op.compiled)) {
            (joined.line, joined.compiled) = (self.compiled.line(own, forward), self.compiled.join(own, forward));
        }
        Some(joined)
    }
}

/// A whole compiled graph is one op to autograd, so what stands for that op has the line that called the graph.
fn outside_graph(call_site: CallSite, compiled: &CompiledCode) -> CallSite {
    CallSite { line: call_site.compiled.map_or(call_site.line, |id| compiled.outer_line(id)), ..call_site }
}

fn read_site(
    site: &trace::Site,
    name: impl Fn(TextId) -> NameId,
    main_is_a_file: &mut bool,
    compiled_code: &mut CompiledCode,
    shared: &mut Shared,
) -> SiteDefinition {
    let text = |id| shared.text(name(id));
    let mut stack = Stack(site.frames.iter().map(|frame| (text(frame.file), text(frame.function))).collect());
    *main_is_a_file |= stack.main_is_a_file();
    stack.rename_generated_strings(*main_is_a_file);
    let module = site.layer.map(|(id, frame)| (id, frame as usize));
    let inside = |outer: Option<usize>| module.filter(|(_, frame)| outer.is_none_or(|outer| *frame < outer));
    // An optimizer may call the model, and a module may call the optimizer. The innermost one owns the launch.
    let owner = match (inside(stack.optimizer_frame()), stack.optimizer_frame(), stack.loss_frame()) {
        (Some((id, _)), ..) => Owner::Module(id),
        (_, Some(_), _) => Owner::Optimizer,
        (_, _, Some(_)) => Owner::Loss,
        _ => Owner::Nobody,
    };
    let (doing, recomputes) = (stack.doing(), inside(stack.backward_frame()).is_some());
    compiled_code.was_seen |= stack.runs_compiled_code();
    // Autotuning runs wrappers of its own, which are no part of the model.
    let runs_wrapper = stack.runs_inductors_wrapper() && doing != Some(Cause::Compilation);
    let line_frames = [shared.wanted_lines, Lines::Inner].map(|lines| stack.line_frame(lines));
    let renamed: Vec<bool> = stack.0.iter().map(|(file, _)| *file == GENERATED_STRING).collect();
    let (mut lines, mut stack) = (vec![LineId(0); site.frames.len()], None);
    for (index, frame) in site.frames.iter().enumerate().rev() {
        let file = if renamed[index] { shared.name(GENERATED_STRING) } else { name(frame.file) };
        let id = LineId(shared.lines.intern(Line { file, function: name(frame.function), number: frame.line }));
        stack = Some(StackId(shared.stacks.intern(StackNode { line: id, caller: stack })));
        lines[index] = id;
    }
    let [line, inner_line] = line_frames.map(|frame| Some(lines[frame?]));
    let compiled = compiled_code.add_site(site, (line, owner == Owner::Nobody), runs_wrapper, shared);
    let line = compiled.map_or(line, |id| compiled_code.line(id, id));
    let call_site = CallSite { owner, doing, line, inner_line, stack, compiled, ..CallSite::default() };
    SiteDefinition { call_site, backward_of: site.forward_thread, recomputes }
}
