//! Gives the call sites inside code from `torch.compile` their source lines and their layers.
//!
//! A line depends only on the graph, and is known as the site is read. A layer depends on the parameters that the graph
//! was run with, and for a backward graph on its forward one, so layers are found once the whole process has been read.

use std::num::NonZeroU32;

use foldhash::HashMap;
use kerntap_trace::{self as trace, CompiledCall, CompiledGraph, CompiledSite, ModuleTree, SiteId, SourceOutline};

use super::frames::{Lines, Stack};
use super::shared::Shared;
use crate::inductor::{Graph, KernelModules, Owners, Placement, Sources, Tree};
use crate::interner::Interner;
use crate::python_file::Author;
use crate::{LayerId, Line, LineId, NameId};

/// No more of the layers that a kernel fused are named.
const MAX_FUSED: usize = 16;

/// A site inside a wrapper and, in a backward pass, the forward call that caused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompiledId(NonZeroU32);

impl CompiledId {
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

struct Call {
    graph: u32,
    tree: u32,
    owners: Owners,
}

struct WrapperSite {
    call: u32,
    /// The index of the graph's kernel call.
    kernel: Option<usize>,
    /// The line of the Python stack, which ends at the call of the compiled code.
    outer: Option<LineId>,
    outer_is_users: bool,
    /// The line from inside the graph.
    inner: Option<LineId>,
    /// That is a library's, and the user's own lines are wanted.
    inner_is_fallback: bool,
    /// It runs forward, and no module, optimizer or loss is on its stack.
    is_unowned: bool,
}

/// Where a kernel of compiled code belongs.
#[derive(Clone, Copy, Default)]
pub struct CompiledLayer {
    pub layer: Option<LayerId>,
    /// The layers that it does work for, if there are several, with commas between them.
    pub fused: Option<NameId>,
}

pub struct CompiledLayers(Vec<CompiledLayer>);

impl CompiledLayers {
    pub fn of(&self, id: Option<CompiledId>) -> CompiledLayer {
        id.map(|id| self.0[id.index()]).unwrap_or_default()
    }
}

#[derive(Default)]
pub struct CompiledCode {
    sources: Sources,
    graphs: HashMap<u32, Graph>,
    trees: HashMap<u32, Tree>,
    calls: HashMap<u32, Call>,
    /// Those whose site has not been defined yet.
    announced: HashMap<SiteId, CompiledSite>,
    sites: Vec<WrapperSite>,
    /// For each [`CompiledId`], an index into `sites` and the id of the forward call.
    ids: Interner<(usize, Option<u32>)>,
    /// Some stack runs compiled code.
    pub was_seen: bool,
    /// A module runs a wrapper of which the trace has no record.
    has_unknown_wrapper: bool,
}

impl CompiledCode {
    pub fn add_outline(&mut self, outline: SourceOutline) {
        self.sources.add(outline);
    }

    pub fn add_graph(&mut self, graph: &CompiledGraph) {
        // Sites keep indices into a graph, so it is never replaced.
        self.graphs.entry(graph.id).or_insert_with(|| Graph::parse(graph, &mut self.sources));
    }

    pub fn add_tree(&mut self, tree: ModuleTree) {
        let id = tree.id;
        self.trees.extend(Tree::new(tree).map(|tree| (id, tree)));
    }

    pub fn add_call(&mut self, CompiledCall { id, graph, tree, inputs }: CompiledCall) {
        let call = self.calls.entry(id).or_insert(Call { graph, tree, owners: Owners::default() });
        if call.tree == 0 {
            call.tree = tree;
        }
        // The owners are indices into a tree, so a reading from after the model has changed is of no use.
        if call.tree == tree {
            inputs.into_iter().for_each(|input| call.owners.add(input));
        }
    }

    pub fn announce(&mut self, site: CompiledSite) {
        self.announced.insert(site.site, site);
    }

    /// Returns `None` for a site that is not inside a known wrapper. `outer` is the line of its stack.
    pub fn add_site(
        &mut self,
        site: &trace::Site,
        (outer, is_unowned): (Option<LineId>, bool),
        runs_wrapper: bool,
        shared: &mut Shared,
    ) -> Option<CompiledId> {
        let known = self.announced.remove(&site.id).and_then(|CompiledSite { call, frame, .. }| {
            Some((call, self.graphs.get(&self.calls.get(&call)?.graph)?, site.frames.get(frame as usize)?.line))
        });
        self.has_unknown_wrapper |= known.is_none() && runs_wrapper && site.layer.is_some();
        let (call, graph, line) = known?;
        let kernel = graph.call_at(line);
        let inner = kernel.and_then(|kernel| line_inside(graph, kernel, shared));
        let is_users = |line: LineId| Author::of(shared.text(shared.lines[line.0 as usize].file)) == Author::User;
        self.sites.push(WrapperSite {
            call,
            kernel,
            outer,
            outer_is_users: outer.is_some_and(is_users),
            inner,
            inner_is_fallback: shared.wanted_lines == Lines::User && !inner.is_some_and(is_users),
            is_unowned: is_unowned && site.forward_thread.is_none(),
        });
        self.id(self.sites.len() - 1, None)
    }

    fn id(&mut self, site: usize, forward_call: Option<u32>) -> Option<CompiledId> {
        NonZeroU32::new(self.ids.intern((site, forward_call)).wrapping_add(1)).map(CompiledId)
    }

    fn site(&self, id: CompiledId) -> &WrapperSite {
        &self.sites[self.ids[id.index()].0]
    }

    /// The line of the site's Python stack.
    pub fn outer_line(&self, id: CompiledId) -> Option<LineId> {
        self.site(id).outer
    }

    /// The kernel's own line, unless the call of the graph has a better one. `forward` is a site of that call.
    pub fn line(&self, id: CompiledId, forward: CompiledId) -> Option<LineId> {
        let (own, forward) = (self.site(id), self.site(forward));
        if own.inner_is_fallback && forward.outer_is_users { forward.outer } else { own.inner.or(forward.outer) }
    }

    /// The id for a site of a backward graph, when it runs for the forward graph that `forward` is in.
    pub fn join(&mut self, backward: CompiledId, forward: CompiledId) -> Option<CompiledId> {
        self.id(self.ids[backward.index()].0, Some(self.site(forward).call))
    }

    /// It also notes whether some compiled code stays one piece.
    pub fn layers(&self, layer_of: impl Fn(trace::LayerId) -> Option<LayerId>, shared: &mut Shared) -> CompiledLayers {
        let mut is_coarse = self.has_unknown_wrapper || self.was_seen && self.graphs.is_empty();
        let (mut placements, mut solved) = (HashMap::default(), HashMap::default());
        let layers = self.ids.iter().map(|&(site, forward_call)| {
            let WrapperSite { call, kernel, is_unowned, .. } = self.sites[site];
            let found = solved.entry((call, forward_call)).or_insert_with(|| {
                let found = self.modules(call, forward_call, &mut placements);
                is_coarse |= self.stays_coarse(call, forward_call, found.is_some(), is_unowned);
                found
            });
            let (tree, modules) = found.as_ref()?;
            let KernelModules { module, fused } = &modules[kernel?];
            let layer = |module: u32| layer_of(tree.layer(module));
            Some(CompiledLayer {
                layer: module.and_then(layer),
                fused: list(fused.iter().filter_map(|it| layer(*it)), shared),
            })
        });
        let layers = CompiledLayers(layers.map(Option::unwrap_or_default).collect());
        shared.findings.compiled |= is_coarse;
        layers
    }

    /// Where each kernel call of a graph belongs. `placements` remembers those of the forward calls.
    fn modules(
        &self,
        call: u32,
        forward_call: Option<u32>,
        placements: &mut HashMap<u32, Option<Placement>>,
    ) -> Option<(&Tree, Vec<KernelModules>)> {
        let forward_id = forward_call.unwrap_or(call);
        let Call { graph: forward, tree, owners } = self.calls.get(&forward_id)?;
        let (graph, forward) = (self.graphs.get(&self.calls.get(&call)?.graph)?, self.graphs.get(forward)?);
        let tree = self.trees.get(tree).filter(|_| !owners.have_changed())?;
        let placement = placements.entry(forward_id).or_insert_with(|| forward.place(tree, owners)).as_ref()?;
        let modules = match forward_call {
            Some(_) => graph.modules(tree, &graph.place_backward(tree, forward, placement)?),
            None => graph.modules(tree, placement),
        };
        Some((tree, modules))
    }

    /// Whether the graph is a model's, and its kernels have no layers of their own.
    fn stays_coarse(&self, call: u32, forward_call: Option<u32>, has_layers: bool, is_unowned: bool) -> bool {
        let Some(call) = self.calls.get(&forward_call.unwrap_or(call)).filter(|_| !has_layers) else { return false };
        call.tree != 0 || is_unowned && self.graphs.get(&call.graph).is_some_and(Graph::has_operator_calls)
    }
}

/// Chooses among the frames inside the graph as among those of a stack. PyTorch's own lines are left to the stack.
fn line_inside(graph: &Graph, kernel: usize, shared: &mut Shared) -> Option<LineId> {
    let frames = Vec::from_iter(graph.frames(kernel));
    let stack = Stack(frames.iter().map(|(file, function, _)| (*file, *function)).collect());
    let (file, function, number) = frames[stack.line_frame(shared.wanted_lines)?];
    if Author::of(file) == Author::PyTorch {
        return None;
    }
    let line = Line { file: shared.name(file), function: shared.name(function), number };
    Some(LineId(shared.lines.intern(line)))
}

/// `None` unless there are several different ones.
fn list(layers: impl Iterator<Item = LayerId>, shared: &mut Shared) -> Option<NameId> {
    let mut distinct = Interner::default();
    layers.for_each(|layer| _ = distinct.intern(layer));
    let mut labels = Vec::from_iter(distinct.iter().take(MAX_FUSED).map(|layer| shared.layers.label(*layer)));
    labels.extend((distinct.len() > MAX_FUSED).then_some("..."));
    let text = (labels.len() > 1).then(|| labels.join(", "))?;
    Some(shared.name(text))
}
