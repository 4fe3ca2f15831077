//! What was alive at the peak, by layer, line and category.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::gpus::selected_gpus;
use super::growth::Growth;
use super::step_clock::StepClock;
use crate::profile::StackId;
use crate::profile::memory::{Blocks, Snapshot};
use crate::selection::Part;
use crate::{Allocator, GpuMemory, Holder, LayerId, MemoryCategory, Process, Selection};

/// What the forward pass allocated is no activation if it outlived this many starts of a step. It is then a workspace,
/// a cache or a result that the program keeps.
const MIN_BOUNDARIES_OF_KEPT: u64 = 3;

#[derive(Clone)]
pub struct MemoryStats<'a> {
    pub process: &'a Process,
    pub device: u32,
    pub holder: Holder,
    pub category: MemoryCategory,
    pub bytes: u64,
    /// `None` for the one row of an allocator that has the bytes which no recorded block accounts for.
    pub blocks: Option<u64>,
    /// For each step. `None` if it cannot be told.
    pub growth_bytes: Option<u64>,
    /// How `bytes` divides among Python stacks.
    pub(crate) stacks: Vec<(Option<StackId>, u64)>,
}

impl MemoryStats<'_> {
    /// What stands in place of a layer in the row that has no blocks.
    pub fn untracked_name(&self) -> Option<&'static str> {
        self.blocks.is_none().then_some(match self.process {
            Process { is_imported: true, .. } => "(before profiling)",
            Process { is_attached: true, .. } => "(before attach)",
            _ => "(not tracked)",
        })
    }
}

pub fn category_name(category: MemoryCategory) -> &'static str {
    match category {
        MemoryCategory::Parameters => "parameters",
        MemoryCategory::Gradients => "gradients",
        MemoryCategory::OptimizerState => "optimizer state",
        MemoryCategory::Activations => "activations",
        MemoryCategory::Other => "other",
    }
}

/// The rows of one process, GPU and allocator add up to that allocator's peak.
pub fn memory<'a>(selection: &Selection<'a>) -> Vec<MemoryStats<'a>> {
    let mut rows = Vec::new();
    for (part, gpu) in selected_gpus(selection) {
        let growth = Growth::of(part, gpu);
        let mut own = snapshot_rows(part, gpu, &gpu.peaks);
        add_growth(&mut own, part.process, gpu, &growth);
        rows.extend(own.into_iter().filter(|row| selection.filter.passes_layer(selection.profile, row.holder.layer)));
    }
    rows.sort_by_key(|row| Reverse(row.bytes));
    rows
}

/// Largest first, and without growth.
pub(super) fn snapshot_rows<'a>(part: &Part<'a>, gpu: &GpuMemory, snapshots: &[Snapshot]) -> Vec<MemoryStats<'a>> {
    let clock = StepClock::of_all_kinds(part);
    let mut rows = BTreeMap::new();
    let mut untracked = Vec::new();
    for snapshot in snapshots {
        let mut unclaimed = snapshot.bytes();
        for blocks in &snapshot.blocks {
            let (holder, category) = (blocks.holder, category(blocks, &clock));
            let row = rows.entry((holder, category)).or_insert_with(|| empty_row(part.process, gpu, holder, category));
            row.bytes += blocks.bytes;
            row.blocks = row.blocks.map(|count| count.saturating_add(blocks.count));
            row.stacks.push((blocks.stack, blocks.bytes));
            unclaimed -= blocks.bytes;
        }
        if unclaimed > 0 {
            untracked.push(untracked_row(part.process, gpu, snapshot.allocator, unclaimed));
        }
    }
    let mut rows: Vec<_> = rows.into_values().chain(untracked).collect();
    rows.sort_by_key(|row| Reverse(row.bytes));
    rows
}

fn category(blocks: &Blocks, clock: &StepClock) -> MemoryCategory {
    let boundaries = clock.begun(blocks.alive.1).saturating_sub(clock.begun(blocks.alive.0));
    match blocks.category {
        MemoryCategory::Activations if boundaries >= MIN_BOUNDARIES_OF_KEPT => MemoryCategory::Other,
        category => category,
    }
}

/// A leak goes to one row of its holder, so that the column adds up. If the holder had nothing at the peak, it gets a row.
fn add_growth<'a>(rows: &mut Vec<MemoryStats<'a>>, process: &'a Process, gpu: &GpuMemory, growth: &Growth) {
    let mut row_of = BTreeMap::new();
    for (index, row) in rows.iter_mut().enumerate().filter(|(_, row)| row.blocks.is_some()) {
        row.growth_bytes = growth.step_bytes.map(|_| 0);
        // What is kept for many steps is in the holder's row of `Other`, if it has one.
        if row.category == MemoryCategory::Other || !row_of.contains_key(&row.holder) {
            row_of.insert(row.holder, index);
        }
    }
    for leak in &growth.leaks {
        let index = row_of.get(&leak.holder).copied().unwrap_or_else(|| {
            rows.push(empty_row(process, gpu, leak.holder, MemoryCategory::Other));
            rows.len() - 1
        });
        rows[index].growth_bytes = leak.step_bytes;
    }
}

fn empty_row<'a>(process: &'a Process, gpu: &GpuMemory, holder: Holder, category: MemoryCategory) -> MemoryStats<'a> {
    let device = gpu.device;
    MemoryStats { process, device, holder, category, bytes: 0, blocks: Some(0), growth_bytes: None, stacks: Vec::new() }
}

fn untracked_row<'a>(process: &'a Process, gpu: &GpuMemory, allocator: Allocator, bytes: u64) -> MemoryStats<'a> {
    let holder = Holder { allocator, layer: LayerId::OTHER, line: None, block_bytes: None };
    let row = empty_row(process, gpu, holder, MemoryCategory::Other);
    MemoryStats { bytes, blocks: None, stacks: vec![(None, bytes)], ..row }
}
