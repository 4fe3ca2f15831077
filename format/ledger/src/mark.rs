//! What was alive at a marked moment.

use std::collections::BTreeMap;

use kerntap_trace::{HeldBlocks, MemoryCategory, MemoryTotals};

use crate::blocks::{Block, Moment};
use crate::padding;

/// A moment whose live blocks can be listed later, when their categories are known.
///
/// Marking costs nothing: the blocks are the live ones that are older than the mark, and those in `freed`.
pub struct Mark {
    pub moment: Moment,
    pub totals: MemoryTotals,
    pub freed: Vec<(Block, Moment)>,
    pub is_written: bool,
}

impl Mark {
    pub fn new(moment: Moment, totals: MemoryTotals) -> Self {
        Self { moment, totals, freed: Vec::new(), is_written: false }
    }

    pub fn holds(&self, block: &Block) -> bool {
        block.allocated.number <= self.moment.number
    }

    pub fn list<'a>(&self, live: impl Iterator<Item = &'a Block>, now: Moment) -> Vec<HeldBlocks> {
        let still_alive = live.filter(|block| self.holds(block)).map(|block| (*block, now));
        let mut blocks = Vec::from_iter(still_alive.chain(self.freed.iter().copied()));
        padding::infer(blocks.iter_mut().map(|(block, _)| block));
        let mut groups = BTreeMap::new();
        for (block, until) in blocks {
            let Block { holder, layer, allocated, .. } = block;
            let lifetime = (until.number - allocated.number).checked_ilog2();
            let alive = (allocated.time, until.time);
            let mut add = |category, bytes: u64, blocks: u64| {
                let empty = HeldBlocks { holder, category, layer, bytes: 0, blocks: 0, alive };
                let group = groups.entry((holder, category, layer, lifetime)).or_insert(empty);
                group.bytes = group.bytes.saturating_add(bytes);
                group.blocks += blocks;
                group.alive = (group.alive.0.max(alive.0), group.alive.1.min(alive.1));
            };
            add(block.category, block.bytes - u64::from(block.padding), 1);
            if block.padding > 0 {
                add(MemoryCategory::Other, block.padding.into(), 0);
            }
        }
        groups.into_values().collect()
    }
}
