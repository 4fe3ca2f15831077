//! Gathers what NCCL and XLA say in their NVTX ranges, and gives communication kernels their calls.

use foldhash::{HashMap, HashSet};
use kerntap_trace::{RangeEvent, ThreadId, is_communication_kernel};

use super::call_sites::Captured;
use super::nccl::{self, NcclCalls};
use super::payloads::Payloads;
use super::replays::InGraph;
use super::shared::Shared;
use super::xla::XlaRanges;
use crate::interner::Interner;
use crate::profile::collectives::CollectiveCall;
use crate::{LaunchDesc, NameId, Process};

#[derive(Default)]
pub struct LibraryRanges {
    pub payloads: Payloads,
    /// What an imported file says, by the correlation id of the launch.
    pub imported: HashMap<u32, CollectiveCall>,
    nccl: NcclCalls,
    xla: XlaRanges,
}

/// The works of a process while it is loaded, and the works with their graph nodes, which its ops point to.
pub type Works<'a> = (&'a mut Interner<LaunchDesc>, &'a mut Interner<(u32, Option<u32>, InGraph)>);

impl LibraryRanges {
    #[inline]
    pub fn add(&mut self, event: &RangeEvent, domain: Option<NameId>, name: Option<NameId>, shared: &Shared) {
        if domain.is_some_and(|domain| shared.text(domain) == nccl::DOMAIN) {
            self.nccl.add(event, name.map_or("", |name| shared.text(name)), &self.payloads);
        } else if let Some(name) = name {
            self.xla.add(event, name, &self.payloads, shared);
        }
    }

    /// The ops must be joined to their calls. Returns what attribution needs.
    pub fn finish(
        self,
        process: &mut Process,
        (works, node_works): Works,
        (nodes, thread_of): (&[Captured], impl Fn(u32) -> ThreadId),
        relative: impl Fn(u64) -> u64,
        shared: &Shared,
    ) -> XlaRanges {
        let communicates = |work: &LaunchDesc| {
            work.kernel()
                .is_some_and(|id| is_communication_kernel(shared.text(shared.kernels[id.0 as usize]).as_bytes()))
        };
        if self.nccl.is_empty() && self.imported.is_empty() {
            return self.xla;
        }
        let is_collective = Vec::from_iter(works.iter().map(communicates));
        let captured = |node: &Captured| (node.thread, relative(node.time));
        let mut launches = Vec::new();
        for (index, op) in process.ops.iter().enumerate() {
            let (work, node, in_graph) = node_works[op.work as usize];
            if is_collective[work as usize] {
                let call = process.call(op).filter(|_| in_graph == InGraph::No);
                let launch = call.map(|call| (thread_of(call.caller), call.start));
                launches.push((index, node.map(|node| captured(&nodes[node as usize])).or(launch)));
            }
        }
        // The nodes of a sampled graph have no ops yet. Only kernels are among them.
        let sampled_nodes = nodes.iter().filter(|_| process.is_sampled).map(captured);
        let times = HashSet::from_iter(launches.iter().filter_map(|(_, launch)| *launch).chain(sampled_nodes));
        let mut collectives = self.nccl.finish(times, &self.payloads, relative);

        let mut imported = HashMap::default();
        for (index, launch) in launches {
            let op = process.ops[index];
            let from_file = process.call(&op).and_then(|call| self.imported.get(&{ call.correlation }));
            let collective = match from_file {
                Some(call) => Some(*imported.entry(call).or_insert_with(|| {
                    collectives.calls.push(call.clone());
                    collectives.calls.len() as u32 - 1
                })),
                None => launch.and_then(|(thread, time)| collectives.at(thread, time)),
            };
            let (work, node, in_graph) = node_works[op.work as usize];
            let work = works.intern(LaunchDesc { collective, ..works[work as usize] });
            process.ops[index].work = node_works.intern((work, node, in_graph));
        }
        process.collectives = collectives;
        self.xla
    }
}
