//! Reads a graph's nodes and edges, child graphs included, and judges whether a clone can stand in for it.

use std::ops::Range;

use foldhash::HashMap;
use kerntap_trace::{GraphLayout, Job, LayoutNode, WorkId, is_communication_kernel};

use super::captured::{Capture, NO_SHAPE};
use super::refusal::{Refusal, UpdateCall};
use crate::cuda::{Graph, GraphCalls, Node, NodeKind};
use crate::key::Key;
use crate::recorder::Recorder;

/// A larger graph is not read.
const MAX_NODES: usize = 1 << 16;
const MAX_DEPTH: usize = 16;

pub struct Entry {
    /// In the graph that was read, or after [`Contents::move_to`] in its clone.
    pub node: Node,
    /// The child graph node that it is inside.
    pub parent: Option<u32>,
    pub is_child_graph: bool,
    /// The entries of its own graph that it depends on.
    pub dependencies: Vec<u32>,
    /// For a kernel, a copy or a memset.
    pub work: Option<WorkId>,
    pub capture: Capture,
    pub is_enabled: bool,
    /// It came with a new child graph, so it may stand for another of the program's nodes than the entry before it did.
    pub is_replaced: bool,
}

#[derive(Default)]
pub struct Contents {
    /// Each comes after those that it depends on, and a child graph node comes after its nodes.
    pub entries: Vec<Entry>,
    /// Set if the nodes are known, but must not run in a clone.
    pub refusal: Option<Refusal>,
    /// That of the kernels, where the driver gives one.
    kernel_context: usize,
}

/// Finds the call that a node was captured from, given its grid and block.
pub type FindCapture<'a> = &'a dyn Fn(Node, [[u32; 3]; 2]) -> Option<Capture>;

impl Contents {
    /// Fails if it is not known what a replay runs.
    pub fn read(recorder: &Recorder, calls: &GraphCalls, graph: Graph, find: FindCapture) -> Result<Self, Refusal> {
        let mut contents = Self::default();
        contents.add_graph(recorder, calls, graph, find, 0)?;
        Ok(contents)
    }

    /// Returns the places of the graph's own nodes.
    fn add_graph(
        &mut self,
        recorder: &Recorder,
        calls: &GraphCalls,
        graph: Graph,
        find: FindCapture,
        depth: usize,
    ) -> Result<Vec<u32>, Refusal> {
        let (nodes, edges) = calls.nodes(graph).zip(calls.edges(graph)).ok_or(Refusal::CallFailed)?;
        if depth > MAX_DEPTH || self.entries.len() + nodes.len() > MAX_NODES {
            return Err(Refusal::TooLarge);
        }
        if !edges.data.iter().all(|data| data.may_become_ordinary()) {
            self.refuse(Refusal::UnknownEdge);
        }
        let numbers: HashMap<Node, usize> = nodes.iter().copied().zip(0..).collect();
        let mut dependencies = vec![Vec::new(); nodes.len()];
        for (from, to) in edges.from.iter().zip(&edges.to) {
            let (from, to) = numbers.get(from).zip(numbers.get(to)).ok_or(Refusal::CallFailed)?;
            // Two nodes may have several edges, from different ports.
            if !dependencies[*to].contains(from) {
                dependencies[*to].push(*from);
            }
        }

        let mut places = vec![0; nodes.len()];
        for number in in_order(&dependencies).ok_or(Refusal::CallFailed)? {
            let node = nodes[number];
            let kind = calls.kind(node).ok_or(Refusal::CallFailed)?;
            let inner = match kind {
                NodeKind::Child(child) => Some(self.add_graph(recorder, calls, child, find, depth + 1)?),
                _ => None,
            };
            places[number] = self.entries.len() as u32;
            for place in inner.iter().flatten() {
                self.entries[*place as usize].parent = Some(places[number]);
            }
            let capture = match kind {
                NodeKind::Kernel(kernel) => find(node, [kernel.grid, kernel.block]),
                NodeKind::Transfer(_) | NodeKind::Child(_) => find(node, NO_SHAPE),
                _ => None,
            };
            let work = self.define_work(recorder, &kind)?;
            self.entries.push(Entry {
                node,
                parent: None,
                is_child_graph: inner.is_some(),
                dependencies: dependencies[number].iter().map(|number| places[*number]).collect(),
                work,
                capture: capture.unwrap_or_default(),
                is_enabled: true,
                is_replaced: false,
            });
        }
        Ok(places)
    }

    fn refuse(&mut self, refusal: Refusal) {
        self.refusal.get_or_insert(refusal);
    }

    fn define_work(&mut self, recorder: &Recorder, kind: &NodeKind) -> Result<Option<WorkId>, Refusal> {
        let Recorder { sink, driver, kernel_names: names, .. } = recorder;
        let job = match *kind {
            NodeKind::Kernel(kernel) => {
                let target = kernel.target();
                // SAFETY: the driver has just given this function as a node's, so it is loaded.
                let (name, is_collective) = unsafe {
                    (names.id(sink, driver, target), names.with_name(driver, target, is_communication_kernel))
                };
                if is_collective {
                    self.refuse(Refusal::Collective);
                }
                if kernel.context != 0
                    && ![0, kernel.context].contains(&std::mem::replace(&mut self.kernel_context, kernel.context))
                {
                    return Err(Refusal::SeveralContexts);
                }
                Job::Kernel {
                    name: name.ok_or(Refusal::OverBudget)?,
                    grid: kernel.grid,
                    block: kernel.block,
                    dynamic_shared_bytes: kernel.shared_bytes,
                    static_shared_bytes: None,
                    registers: None,
                }
            }
            NodeKind::Transfer(job) => job,
            NodeKind::Child(_) | NodeKind::Empty => return Ok(None),
            NodeKind::Host | NodeKind::Allocation | NodeKind::Synchronization => {
                self.refuse(match kind {
                    NodeKind::Host => Refusal::HostNode,
                    NodeKind::Allocation => Refusal::AllocationNode,
                    _ => Refusal::SynchronizationNode,
                });
                return Ok(None);
            }
            NodeKind::Conditional => return Err(Refusal::ConditionalNode),
            NodeKind::DeviceUpdatable => return Err(Refusal::ControlledByDevice),
            NodeKind::Unknown => return Err(Refusal::UnknownNode),
        };
        sink.define_launch(job, None).map(Some).ok_or(Refusal::OverBudget)
    }

    /// Reads a node again after its parameters were set, and returns whether it now runs other work.
    pub fn read_again(&mut self, recorder: &Recorder, calls: &GraphCalls, place: usize) -> Result<bool, Refusal> {
        let kind = calls.kind(self.entries[place].node).ok_or(Refusal::CallFailed)?;
        let work = self.define_work(recorder, &kind)?;
        Ok(std::mem::replace(&mut self.entries[place].work, work) != work)
    }

    /// The places of the nodes inside a child graph node, at any depth.
    pub fn inside(&self, place: usize) -> Range<usize> {
        // They come right before it, and the node before them has no parent, or one that comes after `place`.
        let is_inside = |entry: &&Entry| entry.parent.is_some_and(|parent| parent as usize <= place);
        place - self.entries[..place].iter().rev().take_while(is_inside).count()..place
    }

    /// Reads the child graph node that has taken the place of another, and returns whether it runs other work.
    pub fn read_child(
        &mut self,
        recorder: &Recorder,
        calls: &GraphCalls,
        place: usize,
        node: Node,
    ) -> Result<bool, Refusal> {
        let (inside, child) = (self.inside(place), calls.child(node).ok_or(Refusal::CallFailed)?);
        let mut new = Self { kernel_context: self.kernel_context, ..Self::default() };
        new.add_graph(recorder, calls, child, &|_, _| None, 0)?;
        if new.entries.len() != inside.len() {
            return Err(Refusal::UnfollowedUpdate(UpdateCall::ChildGraph));
        }
        (self.entries[place].node, self.refusal) = (node, self.refusal.or(new.refusal));
        let (first, mut has_changed) = (inside.start as u32, false);
        for (old, mut entry) in self.entries[inside].iter_mut().zip(new.entries) {
            entry.parent = Some(entry.parent.map_or(place as u32, |parent| first + parent));
            for earlier in &mut entry.dependencies {
                *earlier += first;
            }
            has_changed |= (old.work, old.parent, &old.dependencies) != (entry.work, entry.parent, &entry.dependencies);
            *old = Entry { is_replaced: true, capture: old.capture, ..entry };
        }
        Ok(has_changed)
    }

    /// The driver copies a child graph as it is added, so its nodes get the call that added it.
    pub fn pass_captures_to_children(&mut self) {
        // Backwards, each child graph node comes before its nodes.
        for place in (0..self.entries.len()).rev() {
            if let Some(parent) = self.entries[place].parent {
                self.entries[place].capture = self.entries[parent as usize].capture;
            }
        }
    }

    /// Points every entry at its node in a clone of the graph that was read. Nothing changes if one is not found.
    pub fn move_to(&mut self, calls: &GraphCalls, clone: Graph) -> Option<()> {
        let mut nodes = vec![Node::default(); self.entries.len()];
        // Backwards, each child graph node comes before its nodes.
        for (place, entry) in self.entries.iter().enumerate().rev() {
            let graph = entry.parent.map_or(Some(clone), |parent| calls.child(nodes[parent as usize]))?;
            nodes[place] = calls.find_in_clone(entry.node, graph)?;
        }
        for (entry, node) in self.entries.iter_mut().zip(nodes) {
            entry.node = node;
        }
        Some(())
    }

    /// Whether each node follows the one before it. An update can pair the nodes of two such graphs in only one way.
    pub fn is_chain(&self) -> bool {
        (0u32..)
            .zip(&self.entries)
            .all(|(place, entry)| !entry.is_child_graph && entry.dependencies.iter().copied().eq(place.checked_sub(1)))
    }

    /// Stands for the works, their order and their call sites.
    pub fn key(&self) -> Key {
        self.entries.iter().fold(Key::default(), |key, entry| {
            let work = entry.work.filter(|_| entry.is_enabled);
            Key::of((key, work, entry.capture.site, entry.parent, &entry.dependencies))
        })
    }

    /// The layout has no child graphs. Their first nodes wait for what the child graph node waited for, and that node
    /// waits for all of theirs.
    pub fn layout(&self, id: u32) -> GraphLayout {
        let mut inner = HashMap::<u32, Vec<u32>>::default();
        let node = |(place, entry): (u32, &Entry)| {
            let mut outermost = std::iter::successors(Some(entry), |entry| Some(&self.entries[entry.parent? as usize]));
            let before = outermost.find(|entry| !entry.dependencies.is_empty()).map(|entry| &entry.dependencies);
            if let Some(parent) = entry.parent {
                inner.entry(parent).or_default().push(place);
            }
            let dependencies = before.into_iter().flatten().copied().chain(inner.remove(&place).unwrap_or_default());
            LayoutNode {
                work: entry.work.filter(|_| entry.is_enabled),
                capture: entry.capture.id,
                dependencies: dependencies.map(|earlier| place - earlier).collect(),
            }
        };
        GraphLayout { id, nodes: (0..).zip(&self.entries).map(node).collect() }
    }
}

/// The nodes' numbers, each after those that it depends on, and otherwise in their own order. `None` for a cycle.
fn in_order(dependencies: &[Vec<usize>]) -> Option<Vec<usize>> {
    use std::cmp::Reverse;

    let mut waiting: Vec<usize> = dependencies.iter().map(Vec::len).collect();
    let mut dependents = vec![Vec::new(); dependencies.len()];
    for (number, earlier) in dependencies.iter().enumerate() {
        for earlier in earlier {
            dependents[*earlier].push(number);
        }
    }
    let mut ready: std::collections::BinaryHeap<_> =
        (0..waiting.len()).filter(|number| waiting[*number] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(waiting.len());
    while let Some(Reverse(number)) = ready.pop() {
        order.push(number);
        for &dependent in &dependents[number] {
            waiting[dependent] -= 1;
            if waiting[dependent] == 0 {
                ready.push(Reverse(dependent));
            }
        }
    }
    (order.len() == waiting.len()).then_some(order)
}
