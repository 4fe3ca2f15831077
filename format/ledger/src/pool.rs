//! The live blocks of one allocator on one GPU, and the category of each.

use std::collections::BTreeMap;

use kerntap_trace::{HeldBlocks, HolderId, LayerId, MemoryCategory, MemoryTotals, Nanos, SnapshotReason, ThreadId};

use crate::blocks::{Block, Moment};
use crate::change::{Phase, Requester};
use crate::holders::Holders;
use crate::mark::Mark;
use crate::padding;

/// About 100 MB of host memory. Further tensors count towards the total, but have no holder.
const MAX_BLOCKS: usize = 1 << 20;

#[derive(Default)]
pub struct Pool {
    blocks: BTreeMap<u64, Block>,
    /// By [`MemoryCategory`].
    tracked: [u64; 5],
    now: Moment,
    /// Blocks up to this number may have been freed by an event that was lost.
    doubtful_until: u64,
    /// What each thread has allocated since it entered an optimizer: addresses, and the numbers of the allocations.
    in_optimizer: BTreeMap<ThreadId, Vec<(u64, u64)>>,
    pub peak: Option<Mark>,
    pub failure: Option<Mark>,
}

impl Pool {
    pub fn by_category(&self) -> [u64; 5] {
        self.tracked
    }

    pub fn tracked_bytes(&self) -> u64 {
        self.tracked.iter().fold(0, |sum, bytes| sum.saturating_add(*bytes))
    }

    pub fn has(&self, address: u64) -> bool {
        self.blocks.contains_key(&address)
    }

    pub fn allocate(&mut self, place: Place, holder: HolderId, by: &Requester, time: Nanos, holders: &mut Holders) {
        let Place { address, bytes, context } = place;
        self.now = Moment { time, number: self.now.number + 1 };
        self.follow_optimizer(by);
        // A block in the same place was freed by an event that was lost.
        let end = address.saturating_add(bytes.max(1));
        while let Some((&other, block)) = self.blocks.range(..end).next_back()
            && other.saturating_add(block.bytes.max(1)) > address
        {
            self.remove(other, None, holders);
        }
        if self.blocks.len() >= MAX_BLOCKS {
            return;
        }
        let category = match by.phase {
            Phase::Backward if holders.makes_gradients(holder, bytes) => MemoryCategory::Gradients,
            Phase::Forward | Phase::Backward => MemoryCategory::Activations,
            Phase::Optimizer | Phase::Other | Phase::Unknown => MemoryCategory::Other,
        };
        if by.phase == Phase::Optimizer {
            let recent = self.in_optimizer.entry(by.thread).or_default();
            if recent.len() >= MAX_BLOCKS {
                recent.clear();
            }
            recent.push((address, self.now.number));
        }
        let block =
            Block { bytes, padding: 0, holder, category, layer: None, phase: by.phase, context, allocated: self.now };
        self.blocks.insert(address, block);
        self.tracked[category as usize] = self.tracked[category as usize].saturating_add(bytes);
        holders.add(holder, bytes, time);
    }

    pub fn free(&mut self, address: u64, by: &Requester, time: Nanos, holders: &mut Holders) {
        self.now = Moment { time, number: self.now.number + 1 };
        self.follow_optimizer(by);
        self.remove(address, Some(by.phase), holders);
    }

    pub fn free_where(&mut self, is_freed: impl Fn(&Block) -> bool, time: Nanos, holders: &mut Holders) {
        self.now = Moment { time, number: self.now.number + 1 };
        let freed = self.blocks.iter().filter(|(_, block)| is_freed(block));
        for address in Vec::from_iter(freed.map(|(address, _)| *address)) {
            self.remove(address, None, holders);
        }
    }

    /// `phase` is that of the thread that freed it, if the free was seen.
    fn remove(&mut self, address: u64, phase: Option<Phase>, holders: &mut Holders) {
        let Some(mut block) = self.blocks.remove(&address) else { return };
        self.tracked[block.category as usize] = self.tracked[block.category as usize].saturating_sub(block.bytes);
        holders.subtract(block.holder, block.bytes, self.now.time);
        let presumed = block.category;
        // A gradient is what a backward pass allocates and leaves behind. Its temporaries are freed within it, and a
        // workspace is never freed.
        if block.phase == Phase::Backward && block.layer.is_none() {
            match phase {
                Some(Phase::Backward) => block.category = MemoryCategory::Activations,
                Some(_) => {
                    block.category = MemoryCategory::Gradients;
                    holders.saw_gradient(block.holder, block.bytes);
                }
                None => {}
            }
        }
        for mark in [&mut self.peak, &mut self.failure].into_iter().flatten().filter(|mark| mark.holds(&block)) {
            mark.is_written &= block.category == presumed;
            mark.freed.push((block, self.now));
        }
    }

    /// Optimizer state is what an optimizer allocates and leaves behind.
    fn follow_optimizer(&mut self, by: &Requester) {
        if self.in_optimizer.is_empty() || matches!(by.phase, Phase::Optimizer | Phase::Unknown) {
            return;
        }
        for (address, number) in self.in_optimizer.remove(&by.thread).unwrap_or_default() {
            if self.blocks.get(&address).is_some_and(|block| block.allocated.number == number && block.layer.is_none())
            {
                self.set_category(address, MemoryCategory::OptimizerState, None);
            }
        }
    }

    /// The address was found in a module. Returns false if it lies in no block of this pool.
    pub fn identify(&mut self, address: u64, category: MemoryCategory, layer: LayerId, holders: &mut Holders) -> bool {
        let before = self.blocks.range(..=address).next_back();
        let Some((&start, block)) = before.filter(|(start, block)| address - **start < block.bytes) else {
            return false;
        };
        if category == MemoryCategory::Gradients {
            holders.saw_gradient(block.holder, block.bytes);
        }
        // Tied weights, and parameters that share one flat buffer, go to the first of their modules.
        if block.layer.is_none() {
            self.set_category(start, category, Some(layer));
        }
        true
    }

    /// The storage that starts at this address has this size.
    pub fn set_tensor_bytes(&mut self, address: u64, tensor_bytes: u64) {
        if let Some(block) = self.blocks.get_mut(&address) {
            block.padding = padding::of_tensor(block.bytes, tensor_bytes).unwrap_or(0);
        }
    }

    fn set_category(&mut self, address: u64, category: MemoryCategory, layer: Option<LayerId>) {
        let Some(block) = self.blocks.get_mut(&address) else { return };
        self.tracked[block.category as usize] = self.tracked[block.category as usize].saturating_sub(block.bytes);
        self.tracked[category as usize] = self.tracked[category as usize].saturating_add(block.bytes);
        (block.category, block.layer) = (category, layer);
        for mark in [&mut self.peak, &mut self.failure].into_iter().flatten() {
            mark.is_written &= !mark.holds(block);
        }
    }

    pub fn events_were_lost(&mut self) {
        self.doubtful_until = self.now.number;
    }

    /// If the blocks add up to more than the allocator's own total, a free was lost. The newest blocks from before the
    /// loss are dropped, as most blocks are short-lived.
    pub fn reconcile(&mut self, total: u64, holders: &mut Holders) {
        if self.doubtful_until == 0 || self.tracked_bytes() <= total {
            return;
        }
        let doubtful = self.blocks.iter().filter(|(_, block)| block.allocated.number <= self.doubtful_until);
        let mut doubtful = Vec::from_iter(doubtful.map(|(address, block)| (block.allocated.number, *address)));
        doubtful.sort_unstable();
        while self.tracked_bytes() > total {
            let Some((_, address)) = doubtful.pop() else { return self.doubtful_until = 0 };
            self.remove(address, None, holders);
        }
    }

    pub fn mark(&mut self, reason: SnapshotReason, time: Nanos, totals: MemoryTotals) {
        self.now.time = time;
        *self.marked(reason) = Some(Mark::new(self.now, totals));
    }

    pub fn marked(&mut self, reason: SnapshotReason) -> &mut Option<Mark> {
        match reason {
            SnapshotReason::Peak => &mut self.peak,
            SnapshotReason::Failure => &mut self.failure,
        }
    }

    pub fn list(&self, mark: &Mark, now: Nanos) -> Vec<HeldBlocks> {
        mark.list(self.blocks.values(), Moment { time: now.max(self.now.time), ..self.now })
    }
}

/// Where a new block lies.
#[derive(Clone, Copy)]
pub struct Place {
    pub address: u64,
    pub bytes: u64,
    pub context: u64,
}
