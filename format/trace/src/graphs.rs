//! What sample mode learns of the nodes of CUDA graphs. A replay itself is one [`Launch`](crate::Launch).

use bincode::{Decode, Encode};

use crate::{Nanos, WorkId};

/// Defines an id, before its first use, for the nodes that an executable graph runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct GraphLayout {
    /// Never zero.
    pub id: u32,
    /// Each comes after those that it depends on. The nodes of a child graph are among them.
    pub nodes: Vec<LayoutNode>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct LayoutNode {
    /// `None` unless it is an enabled kernel, copy or memset. The work has no place: that is the replay's.
    pub work: Option<WorkId>,
    /// The [`GraphNode::id`](crate::GraphNode::id) of the launch that was captured into it, or zero.
    pub capture: u64,
    /// For each node that it depends on, how many places earlier that is in the list.
    pub dependencies: Vec<u32>,
}

/// Says what a graph runs from its next replay on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct GraphState {
    /// As in [`Job::Graph`](crate::Job::Graph).
    pub graph: u32,
    pub time: Nanos,
    /// How many of its replays were recorded before, listed or not.
    pub earlier_replays: u64,
    /// Zero if its nodes are not known.
    pub layout: u32,
    /// Why its nodes cannot be timed, as a clause such as "it has a host node". Empty if they can.
    pub refusal: String,
}

/// The times of one replay that ran as an instrumented clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct GraphTimes {
    pub layout: u32,
    /// When it was launched.
    pub time: Nanos,
    /// It was the clone's first launch, which also uploads it.
    pub is_first_launch: bool,
    /// The time between two timestamp kernels with nothing between them, which is part of each node's.
    pub overhead_ns: u64,
    /// For each node of the layout, the time between the timestamps before and after it. Zero if it has none.
    pub elapsed_ns: Vec<u64>,
}
