//! Gathers the records about graphs, and resolves each node to its work and to where it was captured.

use std::collections::BTreeMap;

use foldhash::HashMap;
use kerntap_trace::{GraphLayout, GraphState, GraphTimes, WorkId};

use super::expand::SampledGraphs;
use super::layout::{Layout, Node};
use crate::load::attribute::OwnerLayers;
use crate::load::call_sites::CallSiteResolver;
use crate::{KernelId, LaunchDesc};

#[derive(Default)]
pub struct GraphLoader {
    layouts: Vec<GraphLayout>,
    states: BTreeMap<u32, Vec<GraphState>>,
    times: HashMap<u32, Vec<GraphTimes>>,
}

impl GraphLoader {
    pub fn add_layout(&mut self, layout: GraphLayout) {
        self.layouts.push(layout);
    }

    pub fn add_state(&mut self, state: GraphState) {
        self.states.entry(state.graph).or_default().push(state);
    }

    pub fn add_times(&mut self, times: GraphTimes) {
        self.times.entry(times.layout).or_default().push(times);
    }

    /// `ids` has the graph that each `(graph N)` stands for.
    pub fn resolve(
        mut self,
        ids: HashMap<KernelId, u32>,
        work: impl Fn(WorkId) -> Option<LaunchDesc>,
        (call_sites, layers): (&CallSiteResolver, &OwnerLayers),
        relative: impl Fn(u64) -> u64,
    ) -> SampledGraphs {
        let mut layouts = HashMap::default();
        for GraphLayout { id, nodes } in self.layouts {
            let nodes = nodes.into_iter().enumerate().map(|(place, node)| {
                let capture = call_sites.node(node.capture).map(|index| call_sites.nodes[index as usize]);
                let earlier = |distance: &u32| place.checked_sub(*distance as usize).filter(|earlier| *earlier < place);
                Some(Node {
                    job: node.work.map_or(Some(None), |id| Some(Some(work(id)?.job)))?,
                    capture: capture.map(|mut capture| {
                        capture.time = relative(capture.time);
                        (capture, layers.of(capture.call_site, call_sites))
                    }),
                    fused_layers: capture.and_then(|capture| layers.fused(capture.call_site)),
                    dependencies: node.dependencies.iter().filter_map(earlier).collect(),
                })
            });
            // A layout that has lost the definition of a work cannot give exact counts.
            if let Some(nodes) = nodes.collect() {
                let mut times = self.times.remove(&id).unwrap_or_default();
                times.iter_mut().for_each(|times| times.time.0 = relative(times.time.0));
                layouts.insert(id, Layout::new(nodes, times));
            }
        }
        for states in self.states.values_mut() {
            states.iter_mut().for_each(|state| state.time.0 = relative(state.time.0));
            states.sort_by_key(|state| state.time);
        }
        SampledGraphs { ids, layouts, states: self.states }
    }
}
