//! What a process's earlier launches say about its unfinished ones.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::profile::timeline::GpuEvent;
use crate::{GpuOpKind, KernelId, LaunchDesc, Process, Profile};

/// Loading gives a graph whose nodes were not seen a name that starts so.
const GRAPH_NAME: &str = "(graph ";

pub struct History<'a> {
    /// One op of each unfinished launch, by its call.
    ops: HashMap<u32, &'a GpuEvent>,
    /// The first call that launched each kernel, and each kernel with one grid and block.
    first_of_kernel: HashMap<KernelId, u32>,
    first_of_shape: HashMap<Shape, u32>,
    /// The longest execution of each kernel that has one with times.
    longest_ns: HashMap<KernelId, u64>,
    /// For each graph with an unfinished replay, the works of its kernels in any replay.
    graph_works: HashMap<KernelId, BTreeSet<u32>>,
    process: &'a Process,
}

type Shape = (KernelId, [u32; 3], [u32; 3]);

fn shape(work: &LaunchDesc) -> Option<Shape> {
    let GpuOpKind::Kernel { id, grid, block, .. } = work.job else { return None };
    Some((id, grid?, block?))
}

impl<'a> History<'a> {
    pub fn of(profile: &Profile, process: &'a Process) -> Self {
        let progress = &process.progress;
        let open: BTreeSet<u32> =
            progress.streams.iter().flat_map(|stream| &stream.launches).map(|launch| launch.call).collect();
        let first_open = open.first().copied().unwrap_or(u32::MAX);
        let replays: HashMap<u32, KernelId> = progress.replays.iter().copied().collect();
        let (mut ops, mut graph_works) = (HashMap::default(), HashMap::<_, BTreeSet<u32>>::default());
        let mut by_work = vec![(GpuEvent::NO_CALL, None); process.works.len()];
        for op in &process.ops {
            let (call, (first, longest)) = (op.call, &mut by_work[op.work as usize]);
            *first = call.min(*first);
            if call >= first_open && open.contains(&call) {
                ops.entry(call).or_insert(op);
            } else {
                *longest = process.span(op).map(|span| span.duration()).max(*longest);
            }
            if let Some(graph) = replays.get(&call) {
                graph_works.entry(*graph).or_default().insert(op.work);
            }
        }
        let is_node = |work: &u32| {
            let kernel = process.works[*work as usize].kernel();
            kernel.is_some_and(|id| !profile.kernel(id).name.mangled.starts_with(GRAPH_NAME))
        };
        graph_works.values_mut().for_each(|works| works.retain(is_node));

        let (first_of_kernel, first_of_shape, longest_ns) = Default::default();
        let mut history = Self { ops, first_of_kernel, first_of_shape, longest_ns, graph_works, process };
        for (work, (first, longest)) in process.works.iter().zip(by_work) {
            let Some(kernel) = work.kernel() else { continue };
            let lower = |known: &mut u32| *known = first.min(*known);
            lower(history.first_of_kernel.entry(kernel).or_insert(first));
            if let Some(shape) = shape(work) {
                lower(history.first_of_shape.entry(shape).or_insert(first));
            }
            if let Some(longest) = longest {
                let known = history.longest_ns.entry(kernel).or_default();
                *known = longest.max(*known);
            }
        }
        history
    }

    pub fn op(&self, call: u32) -> Option<&'a GpuEvent> {
        self.ops.get(&call).copied()
    }

    pub fn is_first_launch(&self, kernel: KernelId, call: u32) -> bool {
        self.first_of_kernel.get(&kernel) == Some(&call)
    }

    /// False if its grid is not known, or if the grids of the kernel's earlier launches are not.
    pub fn is_new_shape(&self, work: &LaunchDesc, call: u32) -> bool {
        shape(work).is_some_and(|shape| {
            let is_earlier_shape = |(other, first): (&Shape, &u32)| other.0 == shape.0 && *first < call;
            self.first_of_shape.get(&shape) == Some(&call) && self.first_of_shape.iter().any(is_earlier_shape)
        })
    }

    pub fn longest_executions(&self) -> &HashMap<KernelId, u64> {
        &self.longest_ns
    }

    /// Empty if the recording has not seen inside the graph.
    pub fn graph_kernels(&self, graph: KernelId) -> impl Iterator<Item = &'a LaunchDesc> {
        self.graph_works.get(&graph).into_iter().flatten().map(|work| &self.process.works[*work as usize])
    }
}
