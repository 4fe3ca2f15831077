//! The library's copy of a graph, which follows the program's updates, and the instrumented clone that is made from it.

use std::sync::Arc;

use super::contents::Contents;
use super::instrument::Instruments;
use super::refusal::Refusal;
use super::shared::{ContextKey, MAX_INSTANTIATED, Shared};
use crate::cuda::{Graph, Node, OwnExecutable};

/// A clone is built only if this much GPU memory is free, and so much more for each timestamp.
const SPARE_BYTES: u64 = 128 << 20;
const BYTES_PER_TIMESTAMP: u64 = 16 << 10;

pub struct Twin {
    graph: Graph,
    /// Set once the timestamp kernels are in `graph`. A measurement that is under way holds a second reference.
    instruments: Option<Arc<Instruments>>,
    clone: Option<OwnExecutable>,
    /// The program has updated its graph since `clone` was instantiated.
    pub is_stale: bool,
}

impl Twin {
    /// `graph` is from `clone_graph`.
    pub fn new(graph: Graph) -> Self {
        Self { graph, instruments: None, clone: None, is_stale: false }
    }

    pub fn is_being_measured(&self) -> bool {
        self.instruments.as_ref().is_some_and(|instruments| Arc::strong_count(instruments) > 1)
    }

    /// The clone, if it does exactly what the program's graph would do now.
    pub fn current(&self) -> Option<(&OwnExecutable, &Arc<Instruments>)> {
        self.clone.as_ref().zip(self.instruments.as_ref()).filter(|_| !self.is_stale)
    }

    /// Instantiates the clone. `make_room` destroys another graph's, and returns false if it found none to destroy.
    /// There is no clone, and no error, if the others are all in use, or another thread is loading the timestamp kernel.
    pub fn build(
        &mut self,
        shared: &Shared,
        contents: &Contents,
        (context, flags): (ContextKey, u64),
        make_room: &dyn Fn() -> bool,
    ) -> Result<(), Refusal> {
        self.destroy_clone(shared);
        if self.instruments.is_none() {
            let Some(timestamps) = shared.timestamps(context)? else { return Ok(()) };
            self.instruments = Some(Arc::new(Instruments::insert(&shared.calls, &timestamps, self.graph, contents)?));
        }
        let count = self.timestamp_count();
        if count > MAX_INSTANTIATED {
            return Err(Refusal::TooLarge);
        }
        if shared.memory.free_bytes().is_some_and(|free| free < SPARE_BYTES + BYTES_PER_TIMESTAMP * count as u64) {
            return Err(Refusal::NoMemory);
        }
        while !shared.instantiated.take(count) {
            if !make_room() {
                return Ok(());
            }
        }
        let Some(clone) = shared.calls.instantiate(self.graph, flags) else {
            shared.instantiated.give_back(count);
            return Err(Refusal::CallFailed);
        };
        let clone = self.clone.insert(clone);
        for entry in contents.entries.iter().filter(|entry| !entry.is_enabled) {
            shared.calls.disable(clone, entry.node).ok_or(Refusal::CallFailed)?;
        }
        self.is_stale = false;
        Ok(())
    }

    /// Puts a copy of `child` in the place of a child graph node, and returns the new node. The driver makes the copy, so
    /// it has all of the kernels' arguments and attributes. The timestamps are taken out, and the next
    /// [`Twin::build`] restores them and all edges. After a failure the twin can only be destroyed.
    ///
    /// # Safety
    /// The entry at `place` is a child graph node of this twin, and the nodes of it and inside it are not used again.
    pub unsafe fn replace_child(
        &mut self,
        shared: &Shared,
        contents: &Contents,
        place: usize,
        child: Graph,
    ) -> Option<Node> {
        let (calls, entry) = (&shared.calls, &contents.entries[place]);
        self.destroy_clone(shared);
        for node in self.instruments.take().iter().flat_map(|instruments| &instruments.nodes) {
            // SAFETY: the timestamps are in the twin's graph, and their list has just been given up.
            unsafe { calls.destroy_node(*node) }?;
        }
        let outer = entry.parent.map(|parent| contents.entries[parent as usize].node);
        let node = calls.add_child(outer.map_or(Some(self.graph), |outer| calls.child(outer))?, child)?;
        // SAFETY: the node is the twin's, and the caller gives it up.
        unsafe { calls.destroy_node(entry.node) }?;
        Some(node)
    }

    pub fn timestamp_count(&self) -> usize {
        self.instruments.as_ref().map_or(0, |instruments| instruments.slots.count())
    }

    /// Returns whether there was one.
    pub fn destroy_clone(&mut self, shared: &Shared) -> bool {
        let Some(clone) = self.clone.take() else { return false };
        shared.calls.destroy_executable(clone);
        shared.instantiated.give_back(self.timestamp_count());
        true
    }

    /// This also releases the references to user objects that the copy took over from the program's graph.
    pub fn destroy(mut self, shared: &Shared) {
        self.destroy_clone(shared);
        // SAFETY: the graph is the library's own, and the contents' nodes are passed to the driver only through a twin.
        unsafe { shared.calls.destroy(self.graph) };
    }

    /// Its context has ended, so none of its handles may be touched.
    pub fn abandon(self, shared: &Shared) {
        if self.clone.is_some() {
            shared.instantiated.give_back(self.timestamp_count());
        }
    }
}
