//! Remembers which call captured or added each node of a graph, until the program destroys that graph.

use foldhash::HashMap;
use kerntap_trace::SiteId;

use crate::cuda::{Graph, Node};
use crate::key::Key;

/// A program need never destroy its graphs. A full table is emptied.
const MAX_NODES: usize = 1 << 17;
/// The ids start here, above any that CUPTI gave while the process was traced.
const FIRST_ID: u64 = 1 << 63;

/// Stands for the grid and block of a copy, a memset or a child graph.
pub const NO_SHAPE: [[u32; 3]; 2] = [[0; 3]; 2];

#[derive(Clone, Copy, Default)]
pub struct Capture {
    /// That of its `GraphNode` record, or zero for a node that was not seen being made.
    pub id: u64,
    pub site: SiteId,
}

#[derive(Default)]
pub struct CapturedNodes {
    /// A captured node has the key of its grid and block, which guards against a handle that has been reused.
    graphs: HashMap<Graph, HashMap<Node, (Capture, Option<Key>)>>,
    count: usize,
    ids: u64,
}

impl CapturedNodes {
    pub fn add(&mut self, graph: Graph, node: Node, shape: Option<[[u32; 3]; 2]>, site: SiteId) -> u64 {
        if self.count >= MAX_NODES {
            (self.graphs, self.count) = Default::default();
        }
        self.ids += 1;
        let capture = Capture { id: FIRST_ID + self.ids, site };
        let earlier = self.graphs.entry(graph).or_default().insert(node, (capture, shape.map(Key::of)));
        self.count += usize::from(earlier.is_none());
        capture.id
    }

    pub fn contains(&self, graph: Graph, node: Node) -> bool {
        self.graphs.get(&graph).is_some_and(|nodes| nodes.contains_key(&node))
    }

    pub fn find(&self, graph: Graph, node: Node, shape: [[u32; 3]; 2]) -> Option<Capture> {
        let (capture, key) = self.graphs.get(&graph)?.get(&node)?;
        key.is_none_or(|key| key == Key::of(shape)).then_some(*capture)
    }

    pub fn forget(&mut self, graph: Graph) {
        self.count -= self.graphs.remove(&graph).map_or(0, |nodes| nodes.len());
    }
}
