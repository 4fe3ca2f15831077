//! What one of the program's executable graphs would run now. It follows the program's updates, or else gives up.

use foldhash::{HashMap, HashSet};

use super::contents::Contents;
use super::refusal::{Refusal, UpdateCall};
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
    /// The nodes inside a child graph node get the parameters of this graph's.
    ChildGraph(Node, Graph),
}

impl Update {
    fn call(self) -> UpdateCall {
        match self {
            Self::Whole(_) => UpdateCall::Whole,
            Self::Parameters(_, NewParameters::Kernel(_)) => UpdateCall::Kernel,
            Self::Parameters(_, NewParameters::Copy(..)) => UpdateCall::Copy,
            Self::Parameters(_, NewParameters::Memset(..)) => UpdateCall::Memset,
            Self::Parameters(_, NewParameters::Any(_)) => UpdateCall::AnyNode,
            Self::Enabled(..) => UpdateCall::Enabled,
            Self::ChildGraph(..) => UpdateCall::ChildGraph,
        }
    }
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
    /// The places of the nodes whose last update was not repeated, for lack of budget.
    missed_nodes: HashSet<usize>,
    /// The same for an update of the whole graph. The contents are then kept only for their edges and disabled nodes.
    has_missed_whole: bool,
    /// The contents may have another key, or the refusal may be another, since this was last cleared.
    pub has_changed: bool,
}

impl Model {
    pub fn unknown(refusal: Refusal) -> Self {
        Self {
            contents: None,
            twin: Err(refusal),
            places: HashMap::default(),
            may_have_disabled_nodes: false,
            missed_nodes: HashSet::default(),
            has_missed_whole: false,
            has_changed: true,
        }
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
            // The copy can still be timed, but a node that is not found in it has no call site, and its updates cannot be
            // followed. The driver only promises to find the nodes of the outermost graph.
            match Contents::read(recorder, calls, copy, &|_, _| None) {
                Ok(mut own) if own.entries.len() == contents.entries.len() => {
                    let own_places: HashMap<_, usize> = own.entries.iter().map(|entry| entry.node).zip(0..).collect();
                    places.clear();
                    for entry in contents.entries.iter().filter(|entry| entry.parent.is_none()) {
                        let found = calls.find_in_clone(entry.node, copy);
                        if let Some(&place) = found.and_then(|node| own_places.get(&node)) {
                            places.insert(entry.node, place);
                            own.entries[place].capture = entry.capture;
                        }
                    }
                    contents = own;
                    Ok(twin)
                }
                _ => {
                    twin.destroy(shared);
                    Err(Refusal::CallFailed)
                }
            }
        });
        contents.pass_captures_to_children();
        Self { contents: Some(contents), twin, places, ..Self::unknown(Refusal::CallFailed) }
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
            (self.places, self.missed_nodes, self.has_missed_whole) = Default::default();
            self.has_changed = true;
        }
    }

    /// What a replay runs now, if that is known.
    pub fn current_contents(&self) -> Option<&Contents> {
        self.contents.as_ref().filter(|_| !self.is_behind())
    }

    /// Why no clone may run now.
    pub fn refusal(&self) -> Option<Refusal> {
        if self.is_behind() { Some(Refusal::OverBudget) } else { self.twin.as_ref().err().copied() }
    }

    fn is_behind(&self) -> bool {
        self.has_missed_whole || !self.missed_nodes.is_empty()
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
        let (budget, was_behind) = (&shared.budgets.updating, self.is_behind());
        // Catching up waits for plenty of credit, so that the graph is followed for long stretches.
        let is_affordable = budget.allows(self.current_contents().is_some());
        let followed = match update {
            _ if !has_succeeded => Err(Refusal::FailedUpdate),
            Update::Enabled(node, is_enabled) => self.set_enabled(node, is_enabled),
            Update::Parameters(..) | Update::ChildGraph(..) if self.has_missed_whole => Ok(()),
            _ if !is_affordable => self.skip(shared, update),
            _ if ContextKey::current(&recorder.driver) != Some(context) => Err(Refusal::SeveralContexts),
            Update::Whole(graph) => budget.pay_for(|| self.replace(recorder, shared, graph)),
            Update::Parameters(node, new) => {
                // SAFETY: the driver has just accepted the parameters for this node.
                budget.pay_for(|| unsafe { self.set_parameters(recorder, shared, context, node, new) })
            }
            Update::ChildGraph(node, child) => budget.pay_for(|| self.set_child(recorder, shared, node, child)),
        };
        self.has_changed |= self.is_behind() != was_behind;
        if let Err(refusal) = followed {
            self.forget(shared, refusal);
        }
    }

    /// Notes what an update that is not repeated has made out of date. Each update overwrites all that the earlier ones
    /// of its node have set, so a later one makes up for it.
    fn skip(&mut self, shared: &Shared, update: Update) -> Result<(), Refusal> {
        if let Update::Parameters(node, _) | Update::ChildGraph(node, _) = update {
            let place = self.place_of(node).ok_or(Refusal::UnfollowedUpdate(update.call()))?;
            self.missed_nodes.insert(place);
            if let Ok(twin) = &mut self.twin {
                twin.destroy_clone(shared);
            }
        } else if self.contents.is_some() {
            self.has_missed_whole = true;
            self.refuse(shared, Refusal::OverBudget);
        }
        Ok(())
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
                new.forget(shared, Refusal::UnfollowedUpdate(UpdateCall::Whole));
            }
        }
        new.may_have_disabled_nodes = self.may_have_disabled_nodes;
        std::mem::replace(self, new).forget(shared, Refusal::UnfollowedUpdate(UpdateCall::Whole));
        Ok(())
    }

    fn place_of(&self, node: Node) -> Option<usize> {
        let (contents, place) = self.contents.as_ref().zip(self.places.get(&node).copied())?;
        (!contents.entries[place].is_replaced).then_some(place)
    }

    /// Only finds a kernel, a copy or a memset.
    fn find(&mut self, node: Node, call: UpdateCall) -> Result<(&mut Contents, usize), Refusal> {
        let place = self.place_of(node);
        let found = self.contents.as_mut().zip(place);
        found.filter(|(contents, place)| contents.entries[*place].work.is_some()).ok_or(Refusal::UnfollowedUpdate(call))
    }

    fn set_child(&mut self, recorder: &Recorder, shared: &Shared, node: Node, child: Graph) -> Result<(), Refusal> {
        let (place, unfollowed) = (self.place_of(node), Refusal::UnfollowedUpdate(UpdateCall::ChildGraph));
        let twin = self.twin.as_mut().map_err(|refusal| *refusal)?;
        let (contents, place) = self.contents.as_mut().zip(place).ok_or(unfollowed)?;
        let inside = contents.inside(place);
        // Disabled nodes stay so, and the driver does not say which of the new ones it has paired them with.
        let has_disabled_nodes = contents.entries[inside.clone()].iter().any(|entry| !entry.is_enabled);
        if !contents.entries[place].is_child_graph || has_disabled_nodes {
            return Err(unfollowed);
        }
        // SAFETY: the entries get the new nodes below, and on a failure the contents are forgotten.
        let node = unsafe { twin.replace_child(shared, contents, place, child) }.ok_or(unfollowed)?;
        self.has_changed |= contents.read_child(recorder, &shared.calls, place, node)?;
        for place in inside.start..=place {
            self.missed_nodes.remove(&place);
        }
        if let Some(refusal) = contents.refusal {
            self.refuse(shared, refusal);
        }
        Ok(())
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
        let call = Update::Parameters(node, parameters).call();
        let (contents, place) = self.find(node, call)?;
        // SAFETY: the entry's node is the copy of `node`, and so has its type.
        unsafe { shared.calls.set_parameters(contents.entries[place].node, parameters, context.handle()) }
            .ok_or(Refusal::UnfollowedUpdate(call))?;
        let (has_changed, refusal) = (contents.read_again(recorder, &shared.calls, place)?, contents.refusal);
        self.has_changed |= has_changed;
        self.missed_nodes.remove(&place);
        if let Some(refusal) = refusal {
            self.refuse(shared, refusal);
        }
        Ok(())
    }

    fn set_enabled(&mut self, node: Node, is_enabled: bool) -> Result<(), Refusal> {
        let (contents, place) = self.find(node, UpdateCall::Enabled)?;
        if std::mem::replace(&mut contents.entries[place].is_enabled, is_enabled) != is_enabled {
            self.has_changed = true;
            if let Ok(twin) = &mut self.twin {
                twin.is_stale = true;
            }
        }
        Ok(())
    }
}
