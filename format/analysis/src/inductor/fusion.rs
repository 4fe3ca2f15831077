//! Finds the nodes of the FX graph that each kernel call of the wrapper computes.
//!
//! The wrapper does not name them. But the two have the same inputs and outputs, and the same calls of operators. That
//! ties most buffers to a node, and a fused kernel computes what leads to its buffers and was not computed before.

use foldhash::{HashMap, HashSet};

use super::fx_graph::FxGraph;
use super::wrapper::{Callee, KernelCall, Wrapper};

/// A call is compared with no more nodes than this. It matters only if one tensor feeds that many operators.
const MAX_CANDIDATES: usize = 1024;

#[derive(Clone, Default)]
pub struct Kernel {
    /// The node of an operator's call, or a template's matmul.
    pub main: Option<usize>,
    /// In the graph's order. Trivial nodes are among them only if there are no others.
    pub nodes: Vec<usize>,
    /// The later calls that read its results. If it has no nodes, they are among those of these calls.
    pub readers: Vec<usize>,
}

/// Which of the graph's inputs a value is computed from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    None,
    One(usize),
    Many,
}

impl Source {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, only) | (only, Self::None) => only,
            _ if self == other => self,
            _ => Self::Many,
        }
    }

    fn one(self) -> Option<usize> {
        if let Self::One(input) = self { Some(input) } else { None }
    }
}

/// Returns one for each of the wrapper's calls.
pub fn kernels(wrapper: &Wrapper, graph: &FxGraph) -> Vec<Kernel> {
    let mut kernels = vec![Kernel::default(); wrapper.calls.len()];
    let mut is_computed = vec![false; graph.nodes.len()];
    for (call, node) in match_operators(wrapper, graph) {
        (kernels[call].main, is_computed[node]) = (Some(node), true);
    }
    let results = results(wrapper, graph, &kernels);
    let mut writers = vec![None; wrapper.buffers.len()];
    for (index, (call, results)) in wrapper.calls.iter().zip(results).enumerate() {
        let kernel = &mut kernels[index];
        if kernel.main.is_none() || call.callee == Callee::Template {
            kernel.nodes = claim(graph, results, &mut is_computed);
        }
        kernel.nodes.extend(kernel.main);
        prefer(&mut kernel.nodes, |node| !graph.nodes[node].is_trivial);
        kernel.nodes.sort_unstable();
        for writer in call.reads.iter().filter_map(|buffer| writers[*buffer]) {
            let writer: &mut Kernel = &mut kernels[writer];
            writer.readers.push(index);
        }
        call.writes.iter().for_each(|buffer| writers[*buffer] = Some(index));
    }
    kernels
}

/// Keeps only the nodes that pass the test, unless none does.
pub fn prefer(nodes: &mut Vec<usize>, is_preferred: impl Fn(usize) -> bool) {
    if nodes.iter().any(|node| is_preferred(*node)) {
        nodes.retain(|node| is_preferred(*node));
    }
}

/// Inductor may turn one kind of matmul into another.
fn family(op: &str) -> &str {
    if op.ends_with("mm") || op == "mm_dtype" { "mm" } else { op.trim_end_matches('_') }
}

/// Pairs calls with nodes. First a call goes to the earliest node whose operands come from the same inputs, such as
/// a Linear's weight. Those that are left are paired in order, if there are as many of each.
fn match_operators(wrapper: &Wrapper, graph: &FxGraph) -> Vec<(usize, usize)> {
    let (of_buffers, of_nodes) = (buffer_sources(wrapper, graph), node_sources(graph));
    let mut nodes: HashMap<(&str, Option<usize>), Vec<usize>> = HashMap::default();
    for (index, node) in graph.nodes.iter().enumerate() {
        let sources = node.inputs.iter().filter_map(|input| of_nodes[*input].one());
        for source in sources.map(Some).chain([None]) {
            nodes.entry((family(&node.op), source)).or_default().push(index);
        }
    }
    let mut calls = Vec::from_iter(wrapper.calls.iter().enumerate());
    calls.sort_by_key(|(_, call)| call.writes.first().and_then(|buffer| wrapper.buffers[*buffer].number));

    let (mut pairs, mut taken) = (Vec::new(), HashSet::default());
    let mut left: HashMap<&str, Vec<usize>> = HashMap::default();
    for (index, KernelCall { callee, operands, .. }) in calls {
        let family = match callee {
            Callee::Operator(op) => family(op),
            Callee::Template => "mm",
            Callee::Fused => continue,
        };
        let sources = HashSet::from_iter(operands.iter().filter_map(|buffer| of_buffers[*buffer].one()));
        let fits = |node: &&usize| {
            let own = graph.nodes[**node].inputs.iter().filter_map(|input| of_nodes[*input].one());
            !taken.contains(*node) && HashSet::from_iter(own).is_superset(&sources)
        };
        let candidates = sources.iter().max().and_then(|source| nodes.get(&(family, Some(*source))));
        if let Some(&node) = candidates.and_then(|candidates| candidates.iter().take(MAX_CANDIDATES).find(fits)) {
            taken.insert(node);
            pairs.push((index, node));
        } else if *callee != Callee::Template {
            left.entry(family).or_default().push(index);
        }
    }
    for (family, calls) in left {
        let mut nodes = nodes.remove(&(family, None)).unwrap_or_default();
        nodes.retain(|node| !taken.contains(node));
        if nodes.len() == calls.len() {
            pairs.extend(calls.into_iter().zip(nodes));
        }
    }
    pairs
}

fn node_sources(graph: &FxGraph) -> Vec<Source> {
    let mut sources: Vec<Source> = (0..graph.input_count).map(Source::One).collect();
    for node in &graph.nodes[graph.input_count..] {
        sources.push(node.inputs.iter().map(|input| sources[*input]).fold(Source::None, Source::and));
    }
    sources
}

fn buffer_sources(wrapper: &Wrapper, graph: &FxGraph) -> Vec<Source> {
    let of_input = |name: &String| graph.by_name.get(name).map_or(Source::Many, |node| Source::One(*node));
    let mut sources = Vec::from_iter(wrapper.buffers.iter().map(|it| it.input.as_ref().map_or(Source::None, of_input)));
    for call in &wrapper.calls {
        let start = if call.callee == Callee::Fused { Source::None } else { Source::Many };
        let source = call.reads.iter().map(|buffer| sources[*buffer]).fold(start, Source::and);
        call.writes.iter().for_each(|buffer| sources[*buffer] = sources[*buffer].and(source));
    }
    sources
}

/// For each call, the nodes that its buffers are known to hold.
fn results(wrapper: &Wrapper, graph: &FxGraph, kernels: &[Kernel]) -> Vec<Vec<usize>> {
    let mut ties: Vec<(usize, usize)> = Vec::new();
    for (call, kernel) in wrapper.calls.iter().zip(kernels) {
        let Some(node) = kernel.main.map(|node| &graph.nodes[node]) else { continue };
        // A convolution's bias, which is its last operand, is added by another kernel.
        if node.inputs.len() == call.operands.len() || node.op == "convolution" {
            ties.extend(call.operands.iter().copied().zip(node.inputs.iter().copied()));
        }
    }
    if wrapper.outputs.len() == graph.outputs.len() {
        ties.extend(wrapper.outputs.iter().zip(&graph.outputs).filter_map(|(buffer, node)| buffer.zip(*node)));
    }
    // A node such as `copy_` changes one of the graph's inputs in place.
    let changes = graph.nodes.iter().enumerate().filter(|(_, node)| node.op.ends_with('_'));
    let changes = HashMap::from_iter(changes.filter_map(|(index, node)| Some((*node.inputs.first()?, index))));
    for (index, buffer) in wrapper.buffers.iter().enumerate() {
        ties.extend(buffer.input.as_ref().and_then(|name| Some((index, *changes.get(graph.by_name.get(name)?)?))));
    }
    let mut results = vec![Vec::new(); wrapper.calls.len()];
    for (buffer, node) in ties {
        if let Some(writer) = wrapper.buffers[buffer].last_writer.filter(|_| !graph.is_input(node)) {
            results[writer].push(node);
        }
    }
    results
}

/// The nodes that lead to these results and that no earlier kernel has computed. If there are none, the kernel only
/// computes the results again.
fn claim(graph: &FxGraph, results: Vec<usize>, is_computed: &mut [bool]) -> Vec<usize> {
    let (mut nodes, mut waiting) = (Vec::new(), results.clone());
    while let Some(node) = waiting.pop() {
        if !graph.is_input(node) && !std::mem::replace(&mut is_computed[node], true) {
            nodes.push(node);
            waiting.extend(&graph.nodes[node].inputs);
        }
    }
    if nodes.is_empty() { results } else { nodes }
}
