//! Finds the nodes that a graph runs for its child graphs, as XLA has one for each call of cuBLAS or cuDNN.
//!
//! When a graph is instantiated, CUPTI reports a copy of each node, and those of a child graph come just before the copy
//! of the node that holds it. But the activities of a child's nodes have ids that are never reported: they are numbered
//! on from the graph's own nodes, in the order of the copies.

use foldhash::HashMap;
use kerntap_trace::ThreadId;

#[derive(Default)]
pub struct ChildGraphs {
    /// For each thread, the graph that it is copying, and the originals of that graph's nodes so far.
    copying: HashMap<ThreadId, (u32, Vec<Option<u32>>)>,
    parents: HashMap<u32, Parent>,
}

#[derive(Default)]
struct Parent {
    own_nodes: u32,
    /// The originals of the nodes of its children.
    inner: Vec<Option<u32>>,
    /// A child has children too, or a record is missing, so the numbering is not known.
    is_irregular: bool,
}

/// A node's id has its graph in the upper half.
fn split(id: u64) -> (u32, u32) {
    ((id >> 32) as u32, id as u32)
}

impl ChildGraphs {
    pub fn add_copy(&mut self, thread: ThreadId, id: u64, original: Option<u32>) {
        let (graph, number) = split(id);
        let (previous, copied) = self.copying.entry(thread).or_default();
        if *previous > graph {
            let child = self.parents.get(previous);
            let is_irregular = child.is_some_and(|child| child.is_irregular || !child.inner.is_empty());
            let parent = self.parents.entry(graph).or_default();
            parent.is_irregular |= is_irregular;
            parent.inner.append(copied);
        }
        if std::mem::replace(previous, graph) != graph {
            copied.clear();
        }
        copied.push(original);
        let parent = self.parents.entry(graph).or_default();
        parent.is_irregular |= parent.own_nodes != number;
        parent.own_nodes = number.saturating_add(1);
    }

    /// Takes a node that was reported. One among the ids that the children were thought to have disproves that.
    pub fn add_reported(&mut self, id: u64) {
        let (graph, number) = split(id);
        if let Some(parent) = self.parents.get_mut(&graph) {
            let place = number.saturating_sub(parent.own_nodes) as usize;
            // The next of its own nodes is reported before it is known to be a copy.
            parent.is_irregular |= (1..parent.inner.len()).contains(&place);
        }
    }

    pub fn original(&self, id: u64) -> Option<u32> {
        let (graph, number) = split(id);
        let parent = self.parents.get(&graph).filter(|parent| !parent.is_irregular)?;
        *parent.inner.get(number.checked_sub(parent.own_nodes)? as usize)?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The originals of graph 5's nodes 3 to 6, after these copies. Each copy's original is its place in the list.
    fn originals(copies: &[(u64, u64)]) -> [Option<u32>; 4] {
        let mut graphs = ChildGraphs::default();
        for (original, (graph, number)) in (0..).zip(copies) {
            graphs.add_reported(graph << 32 | number);
            graphs.add_copy(ThreadId(1), graph << 32 | number, Some(original));
        }
        [3, 4, 5, 6].map(|number| graphs.original(5 << 32 | number))
    }

    #[test]
    fn the_nodes_of_children_follow_the_graphs_own() {
        let copies = [(2, 0), (6, 0), (6, 1), (5, 0), (5, 1), (7, 0), (5, 2)];
        assert_eq!(originals(&copies), [Some(1), Some(2), Some(5), None]);
    }

    #[test]
    fn nested_children_and_lost_records_give_nothing() {
        assert_eq!(originals(&[(5, 0), (7, 0), (6, 0), (5, 1), (5, 2)]), [None; 4]);
        assert_eq!(originals(&[(5, 0), (6, 1), (5, 1), (5, 2)]), [None; 4]);
    }
}
