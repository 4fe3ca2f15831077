//! Places each node of an FX graph in a module.
//!
//! A node that reads a parameter, or computes its gradient, is an anchor: it belongs to that parameter's module. Any
//! other node's source line tells its module's class, and the anchors before and after it tell which instance. Where
//! they leave a doubt, the node goes to a module that is above all that it could be in.

use foldhash::HashMap;
use kerntap_trace::CompiledInput;

use super::fx_graph::{FxGraph, Node};
use super::module_tree::{Instances, Tree};
use super::sources::{Place, TracedFrame};
use crate::interner::Interner;

/// A tensor that more modules share counts as their common parent's.
const MAX_OWNERS: usize = 8;
/// The modules of no more classes than this are looked up for one graph.
const MAX_CLASSES: usize = 1024;

/// The modules that own each input of a graph, by its name.
#[derive(Default)]
pub struct Owners(HashMap<String, Option<CompiledInput>>);

impl Owners {
    /// An input that has had different owners names no module from then on.
    pub fn add(&mut self, input: CompiledInput) {
        match self.0.get_mut(&input.name) {
            // CUDA graphs pass a copy of a buffer that is not static.
            _ if input.owners.is_empty() => {}
            Some(known) => _ = known.take_if(|known| *known != input),
            None => _ = self.0.insert(input.name.clone(), Some(input)),
        }
    }

    /// Some input has changed its owner, so one line has run the graph for several modules.
    pub fn have_changed(&self) -> bool {
        self.0.values().any(Option::is_none)
    }
}

/// A parameter or a buffer, or a value that is computed from nothing else, such as a cast or transposed weight.
#[derive(Clone, PartialEq, Eq)]
struct Weight {
    owners: Vec<u32>,
    is_buffer: bool,
}

/// A graph with its source lines.
#[derive(Clone, Copy)]
pub struct Traced<'a> {
    pub fx: &'a FxGraph,
    pub frames: &'a Interner<TracedFrame>,
    pub places: &'a [Option<Place>],
}

/// Each list has an entry for each node.
pub struct Placement {
    pub(super) modules: Vec<u32>,
    pub(super) is_anchor: Vec<bool>,
    /// It is in a backward graph, and is computed from what was saved alone. Such a node only serves later ones.
    pub(super) is_recomputed: Vec<bool>,
    weights: Vec<Option<Weight>>,
}

impl Placement {
    pub(super) fn forward(graph: Traced, tree: &Tree, owners: &Owners) -> Self {
        let weight = |node: &Node| {
            let input = owners.0.get(&node.name)?.as_ref()?;
            let is_valid = !input.owners.is_empty() && input.owners.iter().all(|owner| *owner < tree.len());
            is_valid.then(|| Weight { owners: few(tree, &input.owners), is_buffer: input.is_buffer })
        };
        let mut placer = Placer::new(graph, tree);
        placer.follow_weights(graph.fx.nodes[..graph.fx.input_count].iter().map(weight).collect());
        placer.finish(vec![false; graph.fx.nodes.len()], |_| None)
    }

    /// A backward graph's inputs have the names of the forward nodes that were saved, and its outputs are the
    /// gradients of the forward graph's inputs. `None` if the two graphs do not fit each other.
    pub(super) fn backward(graph: Traced, tree: &Tree, forward: Traced, known: &Self) -> Option<Self> {
        if graph.fx.outputs.len() != forward.fx.input_count {
            return None;
        }
        let twin = |node: &Node| {
            forward.fx.by_name.get(&node.name).copied().filter(|twin| forward.fx.nodes[*twin].shape == node.shape)
        };
        let mut placer = Placer::new(graph, tree);
        let inputs = &graph.fx.nodes[..graph.fx.input_count];
        placer.follow_weights(inputs.iter().map(|node| known.weights[twin(node)?].clone()).collect());
        let mut users = vec![0_usize; graph.fx.nodes.len()];
        graph.fx.nodes.iter().flat_map(|node| &node.inputs).for_each(|input| users[*input] += 1);
        for ((gradient, input), weight) in graph.fx.outputs.iter().zip(&forward.fx.nodes).zip(&known.weights) {
            if let Some((gradient, weight)) = gradient.zip(weight.as_ref())
                && graph.fx.nodes[gradient].shape == input.shape
            {
                placer.anchor_gradient(gradient, weight, &users);
            }
        }
        // A forward node that is computed again keeps its name.
        let recomputed = |node: &Node| {
            let twin = twin(node)?;
            let frames = node.frame.zip(forward.fx.nodes[twin].frame)?;
            let is_same = forward.fx.nodes[twin].op == node.op
                && graph.frames[frames.0 as usize] == forward.frames[frames.1 as usize];
            is_same.then(|| known.modules[twin])
        };
        let mut is_recomputed = Vec::from_iter(inputs.iter().map(|input| !input.name.starts_with("tangents_")));
        for node in &graph.fx.nodes[inputs.len()..] {
            is_recomputed.push(node.inputs.iter().all(|input| is_recomputed[*input]));
        }
        Some(placer.finish(is_recomputed, recomputed))
    }
}

fn few(tree: &Tree, owners: &[u32]) -> Vec<u32> {
    if owners.len() <= MAX_OWNERS { owners.to_vec() } else { Vec::from_iter(common(tree, owners.iter().copied())) }
}

fn common(tree: &Tree, modules: impl IntoIterator<Item = u32>) -> Option<u32> {
    modules.into_iter().reduce(|first, second| tree.common_parent(first, second))
}

struct Placer<'a> {
    graph: Traced<'a>,
    tree: &'a Tree,
    classes: HashMap<&'a str, Option<Instances>>,
    weights: Vec<Option<Weight>>,
    anchors: Vec<Option<u32>>,
}

impl<'a> Placer<'a> {
    fn new(graph: Traced<'a>, tree: &'a Tree) -> Self {
        let mut classes = HashMap::default();
        for class in graph.places.iter().flatten().filter_map(|place| place.class.as_deref()) {
            if classes.len() < MAX_CLASSES {
                classes.entry(class).or_insert_with(|| tree.instances(class));
            }
        }
        Self { graph, tree, classes, weights: Vec::new(), anchors: vec![None; graph.fx.nodes.len()] }
    }

    /// The modules of the class whose method made the node.
    fn instances(&self, node: &Node) -> Option<&Instances> {
        self.classes.get(self.graph.places[node.frame? as usize].as_ref()?.class.as_deref()?)?.as_ref()
    }

    /// Finds the values that are computed from weights alone, and anchors the nodes that read any.
    fn follow_weights(&mut self, of_inputs: Vec<Option<Weight>>) {
        self.weights = of_inputs;
        let nodes = &self.graph.fx.nodes;
        for (index, node) in nodes.iter().enumerate().skip(self.graph.fx.input_count) {
            let read = Vec::from_iter(node.inputs.iter().filter_map(|input| self.weights[*input].as_ref()));
            self.anchors[index] = common(self.tree, read.iter().filter_map(|weight| self.owner(node, weight)));
            // A weight is padded with the result of `full`.
            let is_activation = |input: &usize| self.weights[*input].is_none() && nodes[*input].op != "full";
            let weight = match read[..] {
                [] => None,
                _ if node.inputs.iter().any(is_activation) => None,
                [only] => Some(only.clone()),
                _ => Some(Weight {
                    owners: Vec::from_iter(common(self.tree, read.iter().flat_map(|it| it.owners.iter().copied()))),
                    is_buffer: read.iter().all(|weight| weight.is_buffer),
                }),
            };
            self.weights.push(weight);
        }
    }

    /// The module on whose behalf the node uses the weight. It is `None` if the weight was passed in from elsewhere.
    fn owner(&self, node: &Node, weight: &Weight) -> Option<u32> {
        // Buffers such as masks and rotary tables are often handed down, so one counts only in its owner's own code.
        let is_possible = |owner: &u32| match self.instances(node) {
            Some(instances) => instances.around(self.tree, *owner).is_some_and(|it| it == *owner || !weight.is_buffer),
            None => !weight.is_buffer,
        };
        let owners = Vec::from_iter(weight.owners.iter().copied().filter(is_possible));
        if owners.len() < 2 {
            return owners.first().copied();
        }
        // Of the owners of a tied weight, the source line names the one that is called.
        let code = node.frame.map_or("", |frame| &self.graph.frames[frame as usize].code);
        let is_named = |owner: &u32| code.contains(&format!(".{}(", self.tree.name(*owner)));
        common(self.tree, owners.iter().copied().filter(is_named)).or_else(|| common(self.tree, owners))
    }

    /// Anchors the nodes that compute nothing but this gradient, back to its matmul or its sum.
    fn anchor_gradient(&mut self, gradient: usize, weight: &Weight, users: &[usize]) {
        let (nodes, mut waiting) = (&self.graph.fx.nodes, vec![gradient]);
        while let Some(index) = waiting.pop() {
            let node = &nodes[index];
            if self.graph.fx.is_input(index) || self.anchors[index].is_some() {
                continue;
            }
            self.anchors[index] = self.owner(node, weight);
            // The gradients of a weight's several uses are added up, and that of a scale is the sum of a product.
            let belongs = |input: &&usize| {
                users[**input] == 1
                    && (node.is_trivial || node.op == "add" || node.op == "sum" && nodes[**input].op == "mul")
            };
            waiting.extend(node.inputs.iter().filter(belongs));
        }
    }

    /// `known` gives the module of a node that needs no placing.
    fn finish(self, is_recomputed: Vec<bool>, known: impl Fn(&Node) -> Option<u32>) -> Placement {
        let nodes = &self.graph.fx.nodes;
        // For each node, the latest anchor that it depends on, and the earliest that depends on it.
        // A weight is cast, and a value is computed again, wherever it is first needed, so those tell nothing.
        let is_in_place = |index: usize| self.weights[index].is_none() && !is_recomputed[index];
        let own = |index: usize| (self.anchors[index].is_some() && is_in_place(index)).then_some(index);
        let mut before: Vec<Option<usize>> = Vec::with_capacity(nodes.len());
        for (index, node) in nodes.iter().enumerate() {
            before.push(own(index).or_else(|| node.inputs.iter().filter_map(|input| before[*input]).max()));
        }
        let mut after: Vec<Option<usize>> = vec![None; nodes.len()];
        for (index, node) in nodes.iter().enumerate().rev() {
            let next = own(index).or(after[index]);
            node.inputs.iter().for_each(|input| after[*input] = after[*input].into_iter().chain(next).min());
        }

        let mut modules: Vec<u32> = Vec::with_capacity(nodes.len());
        for (index, node) in nodes.iter().enumerate() {
            // What is computed only to be saved for the backward pass stays with the node that it is computed from.
            let sibling = || {
                let [only] = node.inputs[..] else { return None };
                let is_on_this_line = node.frame.is_some() && nodes[only].frame == node.frame;
                (after[index].is_none() && is_on_this_line && self.anchors[only].is_none()).then(|| modules[only])
            };
            let module = self.anchors[index].or_else(|| known(node)).or_else(sibling);
            modules.push(module.unwrap_or_else(|| self.between(node, before[index], after[index])));
        }
        let is_anchor = self.anchors.iter().map(Option::is_some).collect();
        Placement { modules, is_anchor, is_recomputed, weights: self.weights }
    }

    /// The module of a node that lies between two anchors.
    fn between(&self, node: &Node, before: Option<usize>, after: Option<usize>) -> u32 {
        let (tree, anchors) = (self.tree, [before, after]);
        let modules = anchors.map(|anchor| self.anchors[anchor?]);
        let above_both = match modules {
            // Between two calls of one module, its caller is running.
            [Some(first), Some(second)] if first == second => tree.parent(first),
            [Some(first), Some(second)] => tree.common_parent(first, second),
            _ => 0,
        };
        let Some(instances) = self.instances(node) else { return above_both };
        let on_this_line = anchors.map(|anchor| anchor.is_some_and(|it| self.graph.fx.nodes[it].frame == node.frame));
        match (modules.map(|module| instances.around(tree, module?)), on_this_line) {
            // PyTorch's own modules have no frames, so all that an `nn.Sequential` does has the line that calls it.
            ([Some(first), Some(second)], [true, true]) if first == second => above_both.max(first),
            ([Some(first), Some(second)], _) if first == second => first,
            ([Some(only), None] | [None, Some(only)], _) => only,
            ([Some(only), _], [true, false]) | ([_, Some(only)], [false, true]) => only,
            ([Some(_), Some(_)], _) => above_both,
            ([None, None], _) => instances.near(tree, above_both),
        }
    }
}
