//! The records that define ids. A program can define new ones for ever, as with an NVTX range for each request, so the
//! kinds that can grow are bounded. A row whose definition was dropped is shown as unknown.

use std::collections::VecDeque;
use std::hash::Hash;

use foldhash::HashSet;
use kerntap_trace::{GraphNode, Job, Record, Text, TextId, Work, WorkId};

/// The first this many definitions of a kind are always kept, and so are the last this many.
const KEPT: usize = 1 << 15;
const MAX_GRAPH_NODES: usize = 1 << 19;

#[derive(Default)]
pub struct Definitions {
    texts: Vec<Text>,
    works: Vec<Work>,
    /// The texts that other definitions refer to.
    referenced: HashSet<TextId>,
    /// The works that the nodes of graphs refer to.
    node_works: HashSet<WorkId>,
    /// In the order in which they were written.
    others: Vec<Record>,
    graph_nodes: VecDeque<GraphNode>,
    /// How many texts and works the last pruning left.
    pruned_to: usize,
}

impl Definitions {
    pub fn add(&mut self, record: Record) {
        match record {
            Record::Text(text) => return self.texts.push(text),
            Record::Work(work) => {
                if let Job::Kernel { name, .. } = work.job {
                    self.referenced.insert(name);
                }
                return self.works.push(work);
            }
            Record::GraphNodes(nodes) => {
                self.graph_nodes.extend(nodes);
                return super::rows::keep_last(&mut self.graph_nodes, MAX_GRAPH_NODES);
            }
            Record::Site(ref site) => {
                self.referenced.extend(site.frames.iter().flat_map(|frame| [frame.file, frame.function]));
            }
            Record::Layer(layer) => {
                self.referenced.extend(layer.parent.map(|(_, name)| name).into_iter().chain([layer.class]))
            }
            Record::GraphLayout(ref layout) => self.node_works.extend(layout.nodes.iter().filter_map(|node| node.work)),
            Record::RangePayload(ref payload) => self.referenced.extend(payload.strings.iter().map(|(_, text)| *text)),
            Record::OpSite(site) => _ = self.referenced.insert(site.op),
            _ => {}
        }
        self.others.push(record);
    }

    pub fn needs_pruning(&self) -> bool {
        self.texts.len() + self.works.len() > self.pruned_to + 2 * KEPT
    }

    /// Drops the texts and works that are neither among the first, nor among the last, nor in use.
    pub fn prune(&mut self, mut used_texts: HashSet<TextId>, mut used_works: HashSet<WorkId>) {
        used_works.extend(&self.node_works);
        used_texts.extend(&self.referenced);
        prune(&mut self.texts, |text| text.id, &used_texts);
        prune(&mut self.works, |work| work.id, &used_works);
        self.pruned_to = self.texts.len() + self.works.len();
    }

    pub fn records(&self) -> impl Iterator<Item = Record> {
        let (texts, works) = (self.texts.iter().cloned(), self.works.iter().copied());
        let nodes = Record::GraphNodes(self.graph_nodes.iter().copied().collect());
        texts.map(Record::Text).chain(works.map(Record::Work)).chain(self.others.iter().cloned()).chain([nodes])
    }
}

fn prune<T, Id: Eq + Hash>(list: &mut Vec<T>, id: impl Fn(&T) -> Id, used: &HashSet<Id>) {
    let (middle, mut index) = (KEPT..list.len().saturating_sub(KEPT), 0);
    list.retain(|item| {
        index += 1;
        !middle.contains(&(index - 1)) || used.contains(&id(item))
    });
}
