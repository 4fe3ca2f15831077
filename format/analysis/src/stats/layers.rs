//! GPU time by layer.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::tensor::why_not;
use super::{LayerGroup, fold_layers};
use crate::{Answer, Layer, LayerId, Selection, Tally};

/// What ran in a layer, or in it and under it.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub forward: Tally,
    pub backward: Tally,
    /// The collectives that it launched. Their time is booked to `(communication)`, so it is in neither of the above.
    pub communication: Tally,
    pub kernels: u64,
    /// Whether it launched anything, wherever that is booked.
    has_launched: bool,
    /// The kernels that use tensor cores, those that could and do not, and those of which it is not known.
    tensor: [Tally; 3],
}

impl Load {
    pub(super) fn merge(&mut self, other: &Self) {
        self.forward.merge(other.forward);
        self.backward.merge(other.backward);
        self.communication.merge(other.communication);
        self.kernels += other.kernels;
        self.has_launched |= other.has_launched;
        self.tensor.iter_mut().zip(other.tensor).for_each(|(ours, theirs)| ours.merge(theirs));
    }

    pub fn both(&self) -> Tally {
        let mut both = self.forward;
        both.merge(self.backward);
        both
    }

    /// Yes if any of its kernels uses them.
    pub fn tensor_cores(&self) -> Answer {
        match self.tensor.map(|tally| tally.count > 0) {
            [true, ..] => Answer::Yes,
            [_, _, true] => Answer::Unknown,
            _ => Answer::No,
        }
    }

    /// More of its time could use tensor cores and does not, than does.
    pub fn could_use_tensor_cores(&self) -> bool {
        self.tensor[1].rank() < self.tensor[0].rank()
    }
}

pub struct LayerStats {
    pub id: LayerId,
    pub depth: usize,
    pub own: Load,
    pub with_children: Load,
}

/// Only the layers that the selection has work in, so that one process of many costs no more than its own layers.
pub(super) fn own_loads(selection: &Selection) -> BTreeMap<LayerId, Load> {
    let mut loads: BTreeMap<LayerId, Load> = BTreeMap::new();
    for (process, work, tally) in selection.works() {
        let launcher = loads.entry(work.launched_by).or_default();
        launcher.has_launched = true;
        if work.layer == LayerId::COMMUNICATION {
            launcher.communication.merge(tally);
        }
        let load = loads.entry(work.layer).or_default();
        if work.backward { &mut load.backward } else { &mut load.forward }.merge(tally);
        if let Some(kernel) = work.kernel().map(|id| selection.profile.kernel(id)) {
            load.kernels += tally.count;
            match kernel.tensor_cores.answer {
                Answer::Yes => load.tensor[0].merge(tally),
                _ if why_not(selection.profile, process, work).is_some() => load.tensor[1].merge(tally),
                Answer::Unknown => load.tensor[2].merge(tally),
                Answer::No => {}
            }
        }
    }
    loads
}

/// As a tree: each layer before its children, and the largest first among siblings.
pub fn layers(selection: &Selection) -> Vec<LayerStats> {
    let own = own_loads(selection);
    let (mut unfinished, mut totals) = (own.clone(), HashMap::default());
    let mut children: HashMap<Option<LayerId>, Vec<LayerId>> = HashMap::default();
    // A parent's id is lower than its children's, so the last layer has all of its children added.
    while let Some((id, total)) = unfinished.pop_last() {
        if !total.has_launched && total.both().count == 0 {
            continue;
        }
        let parent = selection.profile.layer(id).parent;
        if let Some(parent) = parent {
            unfinished.entry(parent).or_default().merge(&total);
        }
        children.entry(parent).or_default().push(id);
        totals.insert(id, total);
    }
    let mut rows = Vec::new();
    let mut waiting = vec![(None, 0)];
    while let Some((id, depth)) = waiting.pop() {
        let row = |id: LayerId| LayerStats {
            id,
            depth: depth - 1,
            own: own.get(&id).copied().unwrap_or_default(),
            with_children: totals[&id],
        };
        rows.extend(id.map(row));
        let mut below = children.remove(&id).unwrap_or_default();
        below.sort_by_cached_key(|id| (totals[id].both().rank(), *id));
        waiting.extend(below.into_iter().rev().map(|id| (Some(id), depth + 1)));
    }
    rows
}

/// The layers of one class whose paths differ only in their numbers, without their children.
pub struct FoldedLayer<'a> {
    pub first: &'a Layer,
    /// As [`LayerGroup::name`](super::LayerGroup::name).
    pub name: String,
    pub load: Load,
    pub ids: Vec<LayerId>,
}

pub fn folded_layers<'a>(selection: &Selection<'a>) -> Vec<FoldedLayer<'a>> {
    let loads = own_loads(selection);
    let with_work = loads.iter().filter(|(_, load)| load.both().count > 0).map(|(id, _)| *id);
    let row = |LayerGroup { name, ids }| {
        let mut load = Load::default();
        ids.iter().for_each(|id: &LayerId| load.merge(&loads[id]));
        FoldedLayer { first: selection.profile.layer(ids[0]), name, load, ids }
    };
    let mut folded: Vec<_> = fold_layers(selection.profile, with_work).into_iter().map(row).collect();
    folded.sort_by_key(|row| row.load.both().rank());
    folded
}
