//! Parses an FX graph as `print_readable` prints it.

use foldhash::HashMap;

use super::sources::TracedFrame;
use super::syntax::{arguments, operator, variables};
use crate::interner::Interner;

/// These only rearrange, convert or make up values. Inductor inlines them into whichever kernel needs the result, so
/// they say little about whose kernel it is.
const TRIVIAL: &str = "_to_copy _unsafe_view alias as_strided clone constant_pad_nd convert_element_type copy detach \
    empty expand full getitem inductor_lookup_seed inductor_seeds iota permute reshape scalar_tensor select slice split \
    split_with_sizes squeeze t transpose unbind unsqueeze view";

pub fn is_trivial(op: &str) -> bool {
    TRIVIAL.split(' ').any(|trivial| trivial == op)
}

/// A node that gives a tensor, or several. Those that give a symbolic size are left out, unless they are inputs.
#[derive(Default)]
pub struct Node {
    pub name: String,
    /// Empty for an input of the graph.
    pub op: String,
    pub shape: String,
    pub is_trivial: bool,
    /// The tensors that it reads, in the order of its arguments. Each is an earlier node.
    pub inputs: Vec<usize>,
    /// An index into the graph's frames: the innermost one of the code that made the node.
    pub frame: Option<u32>,
}

#[derive(Default)]
pub struct FxGraph {
    /// The graph's inputs come first.
    pub nodes: Vec<Node>,
    pub input_count: usize,
    pub outputs: Vec<Option<usize>>,
    pub by_name: HashMap<String, usize>,
}

impl FxGraph {
    /// Subgraphs follow the main one, and are not read. A text that ends early gives `None`.
    pub fn parse(text: &str, frames: &mut Interner<TracedFrame>) -> Option<Self> {
        let start = text.find("def forward(")?;
        let (header, body) = text[start..].split_at(text[start..].find(":\n")?);
        let mut graph = Self::default();
        for parameter in arguments(header).into_iter().skip(1) {
            graph.add(parameter, Node::default());
        }
        graph.input_count = graph.nodes.len();
        let mut frame = None;
        for line in body.lines().map(str::trim) {
            if line.starts_with('#') {
                frame = TracedFrame::of_comment(line).map(|frame| frames.intern(frame));
            } else if line.starts_with("return ") {
                graph.outputs = arguments(line).into_iter().map(|name| graph.by_name.get(name).copied()).collect();
                return Some(graph);
            } else if let Some((target, value)) = line.split_once(" = ")
                && !is_symbolic(target)
            {
                let value = value.split(';').next().unwrap_or(value);
                let op = value.split_once('(').map_or("getitem", |(callee, _)| operator(callee));
                let inputs = variables(value).filter_map(|name| graph.by_name.get(name).copied()).collect();
                graph.add(
                    target,
                    Node { op: op.to_owned(), is_trivial: is_trivial(op), inputs, frame, ..Node::default() },
                );
            }
        }
        None
    }

    /// `target` is a name, and may have an annotation such as `"f32[8, 4][4, 1]cuda:0"`.
    fn add(&mut self, target: &str, node: Node) {
        let (name, annotation) = target.split_once(':').unwrap_or((target, ""));
        let (name, shape) = (name.trim().to_owned(), annotation.split(['[', ']']).nth(1).unwrap_or_default());
        if !is_symbolic(target) {
            self.by_name.insert(name.clone(), self.nodes.len());
        }
        self.nodes.push(Node { name, shape: shape.to_owned(), ..node });
    }

    pub fn is_input(&self, node: usize) -> bool {
        node < self.input_count
    }
}

fn is_symbolic(target: &str) -> bool {
    target.contains("\"Sym(")
}
