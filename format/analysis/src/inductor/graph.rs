//! One compiled graph: the source frames of each kernel call, and its modules for given parameters.

use std::collections::BTreeMap;

use foldhash::HashMap;
use kerntap_trace::CompiledGraph;

use super::fusion::{self, Kernel, prefer};
use super::fx_graph::FxGraph;
use super::module_tree::Tree;
use super::placement::{Owners, Placement, Traced};
use super::sources::{Place, Sources, TracedFrame};
use super::wrapper::Wrapper;
use crate::interner::Interner;

/// Of a deeper traceback, only the innermost frames are kept.
const MAX_FRAMES: usize = 128;

struct Call {
    kernel: Kernel,
    is_one_norm: bool,
    /// The frame of the last node that it computes.
    frame: Option<u32>,
    /// Its entry of the line map, as an index into the graph's stacks.
    stack: Option<usize>,
}

/// Where a kernel call belongs, as indices into a [`Tree`].
#[derive(Clone, Default)]
pub struct KernelModules {
    pub module: Option<u32>,
    /// The modules that it does work for, in the graph's order. Empty unless they are known and there are several.
    pub fused: Vec<u32>,
}

pub struct Graph {
    fx: Option<FxGraph>,
    frames: Interner<TracedFrame>,
    /// One for each frame.
    places: Vec<Option<Place>>,
    /// Each has the innermost frame first.
    stacks: Vec<Vec<u32>>,
    /// In the order in which they run.
    calls: Vec<Call>,
    by_line: HashMap<u32, usize>,
}

impl Graph {
    pub fn parse(record: &CompiledGraph, sources: &mut Sources) -> Self {
        let mut frames = Interner::default();
        let (wrapper, fx) = (Wrapper::parse(&record.wrapper), FxGraph::parse(&record.fx_graph, &mut frames));
        let mut read_stack =
            |text| TracedFrame::of_traceback(text).into_iter().take(MAX_FRAMES).map(|it| frames.intern(it)).collect();
        let stacks: Vec<Vec<u32>> = record.stacks.iter().map(|text| read_stack(text)).collect();
        let places = sources.locate(&Vec::from_iter(frames.iter()), &record.caller_file);

        let kernels = fx.as_ref().map(|fx| fusion::kernels(&wrapper, fx));
        let kernels = kernels.unwrap_or_else(|| vec![Kernel::default(); wrapper.calls.len()]);
        let frame_of = |node: &usize| fx.as_ref()?.nodes[*node].frame;
        let usual_frames = usual_frames(&kernels, frame_of);
        // Code for autotuning is put before the wrapper after its line map has been made.
        let is_shifted = record.wrapper.trim_start_matches('r').starts_with("\"\"\"");
        let line_map = if is_shifted { &[] } else { &record.line_map[..] };
        let calls = wrapper.calls.iter().zip(kernels).zip(usual_frames).map(|((call, kernel), usual_frame)| {
            // The map has no entries for a partition, so only one that follows the call before is this call's.
            let entry = line_map[..line_map.partition_point(|(line, _)| *line <= call.line)].last();
            let stack = entry.filter(|(line, _)| *line >= call.first_line).map(|(_, stack)| *stack as usize);
            let stack = stack.filter(|stack| stacks.get(*stack).is_some_and(|frames| !frames.is_empty()));
            let mut frame = kernel.main.iter().chain(kernel.nodes.iter().rev()).find_map(frame_of);
            if kernel.nodes.is_empty() && stack.is_none() {
                frame = usual_frame;
            }
            Call { kernel, is_one_norm: call.is_one_norm, frame, stack }
        });
        let calls = Vec::from_iter(calls);
        Self { fx, frames, places, stacks, calls, by_line: wrapper.by_line }
    }

    /// The index of the kernel call that a line of the wrapper makes, or allocates for.
    pub fn call_at(&self, line: u32) -> Option<usize> {
        self.by_line.get(&line).copied()
    }

    /// The source frames of a kernel call, innermost first, as a file, a function and a line.
    pub fn frames(&self, call: usize) -> impl Iterator<Item = (&str, &str, u32)> {
        let Call { frame, stack, .. } = &self.calls[call];
        let frames = frame.iter().chain(stack.iter().flat_map(|stack| &self.stacks[*stack]));
        let places = frames.filter_map(|frame| self.places[*frame as usize].as_ref());
        places.map(|place| (place.file.as_str(), place.function.as_str(), place.line))
    }

    /// Whether it calls a library's kernel, such as a matmul. A compiled loss or optimizer does not.
    pub fn has_operator_calls(&self) -> bool {
        self.calls.iter().any(|call| call.kernel.main.is_some())
    }

    fn traced(&self) -> Option<Traced<'_>> {
        Some(Traced { fx: self.fx.as_ref()?, frames: &self.frames, places: &self.places })
    }

    /// `None` without an FX graph.
    pub fn place(&self, tree: &Tree, owners: &Owners) -> Option<Placement> {
        Some(Placement::forward(self.traced()?, tree, owners))
    }

    /// `placement` is that of `forward`, in this tree.
    pub fn place_backward(&self, tree: &Tree, forward: &Self, placement: &Placement) -> Option<Placement> {
        Placement::backward(self.traced()?, tree, forward.traced()?, placement)
    }

    /// One for each kernel call. `placement` is that of this graph, in this tree.
    pub fn modules(&self, tree: &Tree, placement: &Placement) -> Vec<KernelModules> {
        let common = |first, second| tree.common_parent(first, second);
        let mut found = vec![KernelModules::default(); self.calls.len()];
        for (index, Call { kernel, is_one_norm, .. }) in self.calls.iter().enumerate().rev() {
            // Most of a normalization's nodes do not read its weight, and have only the line that calls it.
            let mut nodes = kernel.nodes.clone();
            prefer(&mut nodes, |node| *is_one_norm && placement.is_anchor[node]);
            prefer(&mut nodes, |node| !placement.is_recomputed[node]);
            let mut distinct = Interner::default();
            nodes.into_iter().for_each(|node| _ = distinct.intern(placement.modules[node]));
            let own = kernel.main.map(|node| placement.modules[node]).or(distinct.iter().copied().reduce(common));
            let of_readers = || kernel.readers.iter().filter_map(|reader| found[*reader].module).reduce(common);
            let fused = if distinct.len() > 1 { distinct.into_values() } else { Vec::new() };
            found[index] = KernelModules { module: own.or_else(of_readers), fused };
        }
        found
    }
}

/// The frame that most of each kernel's nodes have. One without nodes, such as the first half of a split reduction,
/// takes that of the kernel that reads its result.
fn usual_frames(kernels: &[Kernel], frame_of: impl Fn(&usize) -> Option<u32>) -> Vec<Option<u32>> {
    let mut frames = vec![None; kernels.len()];
    for (index, kernel) in kernels.iter().enumerate().rev() {
        let mut counts: BTreeMap<u32, usize> = BTreeMap::new();
        kernel.nodes.iter().filter_map(&frame_of).for_each(|frame| *counts.entry(frame).or_default() += 1);
        let own = counts.into_iter().max_by_key(|(_, count)| *count).map(|(frame, _)| frame);
        frames[index] = own.or_else(|| frames[*kernel.readers.first()?]);
    }
    frames
}
