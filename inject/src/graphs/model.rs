//! What one of the program's executable graphs would run now. It follows the program's updates, or else gives up.

use foldhash::HashMap;

use super::contents::Contents;
use super::refusal::Refusal;
use super::shared::{ContextKey, Shared};
use super::twin::Twin;
use crate::cuda::{Graph, NewParameters, Node};
use crate::recorder::Recorder;

/// How the program has changed an executable graph.
#[derive(Clone, Copy)]
pub enum Update {
    /// `cuGraphExecUpdate`.
    Whole(Graph),
    Parameters(Node, NewParameters),
    Enabled(Node, bool),
    /// The parameters of a child graph's nodes.
    ChildGraph,
}

pub struct Model {
    /// `None` if the nodes are not known.
    pub contents: Option<Contents>,
    /// Without one, this says why.
    pub twin: Result<Twin, Refusal>,
    /// The place in the contents of each node of the graph that was instantiated, by which updates name them.
    places: HashMap<Node, usize>,
    /// An update of the whole graph leaves nodes disabled, so its contents then do not follow from the new graph alone.
    may_have_disabled_nodes: bool,
    /// The contents may have another key, or the refusal may be another, since this was last cleared.
    pub has_changed: bool,
}

impl Model {
    pub fn unknown(refusal: Refusal) -> Self {
        let places = HashMap::default();
        Self { contents: None, twin: Err(refusal), places, may_have_disabled_nodes: false, has_changed: true }
    }

    pub fn read(recorder: &Recorder, shared: &Shared, graph: Graph) -> Self {
        let calls = &shared.calls;
        let find = |node, shape| shared.captured.lock().find(graph, node, shape);
        let mut contents = match Contents::read(recorder, calls, graph, &find) {
            Ok(contents) if shared.followed.take(contents.entries.len()) => contents,
            Ok(_) => return Self::unknown(Refusal::TooLarge),
            Err(refusal) => return Self::unknown(refusal),
        };
        let mut places: HashMap<_, _> = contents.entries.iter().map(|entry| entry.node).zip(0..).collect();
        let copy = contents.refusal.map_or_else(|| calls.clone_graph(graph).ok_or(Refusal::CallFailed), Err);
        let twin = copy.and_then(|copy| {
            let twin = Twin::new(copy);
            if contents.move_to(calls, copy).is_some() {
                return Ok(twin);
            }
            // The copy can still be timed, but its nodes have no call sites, and updates of them cannot be followed.
            match Contents::read(recorder, calls, copy, &|_, _| None) {
                Ok(own) if own.entries.len() == contents.entries.len() => {
                    (contents, places) = (own, HashMap::default());
                    Ok(twin)
                }
                _ => {
                    twin.destroy(shared);
                    Err(Refusal::CallFailed)
                }
            }
        });
        Self { contents: Some(contents), twin, places, may_have_disabled_nodes: false, has_changed: true }
    }

    /// The nodes stay known, but are no longer timed.
    pub fn refuse(&mut self, shared: &Shared, refusal: Refusal) {
        self.has_changed |= self.twin.as_ref().err() != Some(&refusal);
        if let Ok(twin) = std::mem::replace(&mut self.twin, Err(refusal)) {
            twin.destroy(shared);
        }
    }

    /// The nodes are no longer known. If they were not before, the earlier reason stays.
    pub fn forget(&mut self, shared: &Shared, refusal: Refusal) {
        if let Some(contents) = self.contents.take() {
            shared.followed.give_back(contents.entries.len());
            self.refuse(shared, refusal);
            (self.places, self.has_changed) = (HashMap::default(), true);
        }
    }

    /// `context` is that of the executable graph.
    ///
    /// # Safety
    /// The program's call that made the update is about to return, and `has_succeeded` says how.
    pub unsafe fn update(
        &mut self,
        recorder: &Recorder,
        shared: &Shared,
        context: ContextKey,
        (update, has_succeeded): (Update, bool),
    ) {
        self.may_have_disabled_nodes |= matches!(update, Update::Enabled(_, false));
        if self.contents.is_none() && !matches!(update, Update::Whole(_)) {
            return;
        }
        let budget = &shared.budgets.updating;
        let followed = match () {
            () if !has_succeeded => Err(Refusal::FailedUpdate),
            // Reading the graph again waits for plenty of credit, so that the graph is followed for long stretches.
            () if !budget.has_credit() || self.contents.is_none() && !budget.has_plenty() => Err(Refusal::OverBudget),
            () if ContextKey::current(&recorder.driver) == Some(context) => budget.pay_for(|| match update {
                Update::Whole(graph) => self.replace(recorder, shared, graph),
                // SAFETY: the driver has just accepted the parameters for this node.
                Update::Parameters(node, new) => unsafe { self.set_parameters(recorder, shared, context, node, new) },
                Update::Enabled(node, is_enabled) => self.set_enabled(node, is_enabled),
                Update::ChildGraph => Err(Refusal::UnfollowedUpdate),
            }),
            () => Err(Refusal::SeveralContexts),
        };
        if let Err(refusal) = followed {
            self.forget(shared, refusal);
        }
    }

    fn replace(&mut self, recorder: &Recorder, shared: &Shared, graph: Graph) -> Result<(), Refusal> {
        let mut new = Self::read(recorder, shared, graph);
        // The driver does not say how it has paired the nodes. It is certain for the same nodes, and for two chains.
        let pairs = self.contents.as_ref().zip(new.contents.as_mut()).filter(|(old, contents)| {
            let same_edges = old.entries.iter().map(|entry| &entry.dependencies);
            let same_edges = same_edges.eq(contents.entries.iter().map(|entry| &entry.dependencies));
            same_edges && (old.is_chain() || !self.places.is_empty() && self.places == new.places)
        });
        if let Some((old, contents)) = pairs {
            for (old, entry) in old.entries.iter().zip(&mut contents.entries) {
                entry.is_enabled = old.is_enabled;
            }
            new.places = std::mem::take(&mut self.places);
        } else {
            new.places.clear();
            let is_disabled = |contents: &Contents| contents.entries.iter().any(|entry| !entry.is_enabled);
            if self.contents.as_ref().map_or(self.may_have_disabled_nodes, is_disabled) {
                new.forget(shared, Refusal::UnfollowedUpdate);
            }
        }
        new.may_have_disabled_nodes = self.may_have_disabled_nodes;
        std::mem::replace(self, new).forget(shared, Refusal::UnfollowedUpdate);
        Ok(())
    }

    fn find(&mut self, node: Node) -> Result<(&mut Contents, usize), Refusal> {
        let found = self.contents.as_mut().zip(self.places.get(&node).copied());
        found.filter(|(contents, place)| contents.entries[*place].work.is_some()).ok_or(Refusal::UnfollowedUpdate)
    }

    /// # Safety
    /// The driver has just accepted `parameters` for `node`.
    unsafe fn set_parameters(
        &mut self,
        recorder: &Recorder,
        shared: &Shared,
        context: ContextKey,
        node: Node,
        parameters: NewParameters,
    ) -> Result<(), Refusal> {
        // Without a twin the entries' nodes are not the library's, and cannot be set or read.
        self.twin.as_mut().map_err(|refusal| *refusal)?.is_stale = true;
        let (contents, place) = self.find(node)?;
        // SAFETY: the entry's node is the copy of `node`, and so has its type.
        unsafe { shared.calls.set_parameters(contents.entries[place].node, parameters, context.handle()) }
            .ok_or(Refusal::UnfollowedUpdate)?;
        let (has_changed, refusal) = (contents.read_again(recorder, &shared.calls, place)?, contents.refusal);
        self.has_changed |= has_changed;
        if let Some(refusal) = refusal {
            self.refuse(shared, refusal);
        }
        Ok(())
    }

    fn set_enabled(&mut self, node: Node, is_enabled: bool) -> Result<(), Refusal> {
        let (contents, place) = self.find(node)?;
        if std::mem::replace(&mut contents.entries[place].is_enabled, is_enabled) != is_enabled {
            self.has_changed = true;
            if let Ok(twin) = &mut self.twin {
                twin.is_stale = true;
            }
        }
        Ok(())
    }
}
