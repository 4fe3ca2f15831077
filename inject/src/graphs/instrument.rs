//! Puts a timestamp kernel before and after each node of the library's copy of a graph, and reads what they stored.
//!
//! Every dependency stays, so branches still run side by side. In a chain, one timestamp ends a node and starts the next.

use std::sync::Arc;

use kerntap_trace::GraphTimes;

use super::contents::Contents;
use super::refusal::Refusal;
use super::timestamps::{Slots, Timestamps};
use crate::cuda::{Graph, GraphCalls, Node};

/// The graph starts with a chain of this many timestamps, whose distance is what one adds to a node's time.
const CALIBRATION: usize = 17;
/// The first few of them run while the launch is still under way.
const WARM_UP: usize = 4;
/// A distance this far above the median of the others was interrupted. It is more than a step of the GPU's clock.
const INTERRUPTED_NS: u64 = 1500;

pub struct Instruments {
    pub slots: Slots,
    /// For each entry of the contents that has work, the slots of the timestamps before and after it.
    around: Vec<Option<[usize; 2]>>,
    /// The nodes of the timestamp kernels.
    pub nodes: Vec<Node>,
}

impl Instruments {
    /// After a failure with [`Refusal::CallFailed`], the graph is no longer a copy of the program's.
    pub fn insert(
        calls: &GraphCalls,
        timestamps: &Arc<Timestamps>,
        graph: Graph,
        contents: &Contents,
    ) -> Result<Self, Refusal> {
        let (around, count) = assign_slots(contents);
        let slots = timestamps.take(count).ok_or(Refusal::TooLarge)?;
        let mut instruments = Self { slots, around, nodes: Vec::with_capacity(count) };
        instruments.rewire(calls, graph, contents).ok_or(Refusal::CallFailed)?;
        Ok(instruments)
    }

    /// The edges are taken from `contents`, whichever the graph has.
    fn rewire(&mut self, calls: &GraphCalls, outermost: Graph, contents: &Contents) -> Option<()> {
        let entries = &contents.entries;
        calls.remove_all_edges(outermost)?;
        for entry in entries.iter().filter(|entry| entry.is_child_graph) {
            calls.remove_all_edges(calls.child(entry.node)?)?;
        }
        let mut stamp = |graph, after: &[Node], slot| {
            let node = calls.add_kernel(graph, after, self.slots.owner.kernel, self.slots.address(slot))?;
            self.nodes.push(node);
            Some(node)
        };
        let mut calibration = Vec::new();
        for slot in 0..CALIBRATION {
            calibration = vec![stamp(outermost, &calibration, slot)?];
        }
        // For each entry, the node that those after it depend on.
        let mut exits: Vec<Node> = Vec::with_capacity(entries.len());
        let mut next_slot = CALIBRATION;
        for (entry, around) in entries.iter().zip(&self.around) {
            let graph = entry.parent.map_or(Some(outermost), |parent| calls.child(entries[parent as usize].node))?;
            let mut before: Vec<Node> = entry.dependencies.iter().map(|place| exits[*place as usize]).collect();
            if before.is_empty() && entry.parent.is_none() {
                before.clone_from(&calibration);
            }
            if around.is_some_and(|[start, _]| start == next_slot) {
                before = vec![stamp(graph, &before, next_slot)?];
            }
            for earlier in before {
                calls.add_edge(graph, earlier, entry.node)?;
            }
            exits.push(match around {
                Some([_, end]) => {
                    next_slot = end + 1;
                    stamp(graph, &[entry.node], *end)?
                }
                None => entry.node,
            });
        }
        Some(())
    }

    /// Fills in the times. False if the slots have not arrived yet.
    pub fn read(&self, times: &mut GraphTimes) -> bool {
        let Some(stamps) = self.slots.read() else { return false };
        let elapsed = |[start, end]: [usize; 2]| stamps[end].saturating_sub(stamps[start]);
        let mut distances: Vec<u64> = (WARM_UP + 1..CALIBRATION).map(|end| elapsed([end - 1, end])).collect();
        distances.sort_unstable();
        let limit = distances[distances.len() / 2].saturating_add(INTERRUPTED_NS);
        distances.retain(|distance| *distance <= limit);
        // The mean, as the clock of most GPUs moves in steps of a microsecond.
        times.overhead_ns = distances.iter().copied().fold(0, u64::saturating_add) / distances.len() as u64;
        times.elapsed_ns = self.around.iter().map(|around| around.map_or(0, elapsed)).collect();
        true
    }
}

/// Also returns how many slots there are. A node at a fork or a join gets a timestamp of its own before it, as the wait
/// between branches is no part of its time.
fn assign_slots(contents: &Contents) -> (Vec<Option<[usize; 2]>>, usize) {
    let entries = &contents.entries;
    let mut dependents = vec![0; entries.len()];
    for place in entries.iter().flat_map(|entry| &entry.dependencies) {
        dependents[*place as usize] += 1;
    }
    let roots = entries.iter().filter(|entry| entry.parent.is_none() && entry.dependencies.is_empty()).count();
    let (mut around, mut count) = (Vec::<Option<[usize; 2]>>::with_capacity(entries.len()), CALIBRATION);
    let mut fresh = || {
        count += 1;
        count - 1
    };
    for entry in entries {
        let shared = match entry.dependencies[..] {
            [] if entry.parent.is_none() && roots == 1 => Some(CALIBRATION - 1),
            [only] if dependents[only as usize] == 1 => around[only as usize].map(|[_, end]| end),
            _ => None,
        };
        around.push(entry.work.map(|_| [shared.unwrap_or_else(&mut fresh), fresh()]));
    }
    (around, count)
}
