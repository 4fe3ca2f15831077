//! The call sites that hold memory, and the lowest balance of each over time, from which the analysis finds leaks.

use foldhash::HashMap;
use kerntap_trace::{Allocator, HolderId, MemoryFloor, MemoryHolder, Nanos, Record, SiteId};

use crate::change::{Phase, Requester};

/// Further call sites share one holder for each GPU and allocator.
const MAX_HOLDERS: usize = 1 << 17;
/// Allocations without a Python stack get a holder for each size, until there are this many holders.
const MAX_SIZED_HOLDERS: usize = 1 << 12;
/// A stretch lasts for this fraction of all the changes so far. So a stretch soon covers whole steps, in which the floor
/// of what is freed again stays zero and is not written.
const STRETCHES: u64 = 48;
/// One backward node computes the gradients of a few parameters, and PyTorch may round a block up in several ways.
const MAX_GRADIENT_SIZES: usize = 8;

type Key = (u32, Allocator, SiteId, SiteId, Option<u64>);

#[derive(Clone, Copy, Default)]
struct Balance {
    bytes: u64,
    since: Nanos,
}

#[derive(Default)]
struct Holder {
    balance: Balance,
    /// The lowest balance in this stretch.
    floor: Balance,
    written_floor: u64,
    is_active: bool,
    gradient_sizes: Vec<u64>,
}

#[derive(Default)]
pub struct Holders {
    ids: HashMap<Key, HolderId>,
    holders: Vec<Holder>,
    /// Those whose floor may differ from the one that was last written.
    active: Vec<HolderId>,
    changes: u64,
    stretch_end: u64,
    new_holders: Vec<MemoryHolder>,
    new_floors: Vec<MemoryFloor>,
}

impl Holders {
    pub fn id(&mut self, device: u32, allocator: Allocator, requester: &Requester, bytes: u64) -> HolderId {
        let Requester { site, forward_site, phase, .. } = *requester;
        // A native site may turn out to have no line, and then only the size tells its allocations apart.
        let is_sized = site == SiteId::default() || phase == Phase::Unknown;
        let mut key = (device, allocator, site, forward_site, is_sized.then_some(bytes));
        if let Some(id) = self.ids.get(&key) {
            return *id;
        }
        if self.holders.len() >= MAX_HOLDERS {
            key = (device, allocator, SiteId::default(), SiteId::default(), None);
        } else if self.holders.len() >= MAX_SIZED_HOLDERS {
            key.4 = None;
        }
        *self.ids.entry(key).or_insert_with(|| {
            let (id, (_, _, site, forward_site, block_bytes)) = (HolderId(self.holders.len() as u32), key);
            self.holders.push(Holder::default());
            self.new_holders.push(MemoryHolder { id, device, allocator, site, forward_site, block_bytes });
            id
        })
    }

    /// Whether a block of this size from this holder has turned out to be a gradient before.
    pub fn makes_gradients(&self, id: HolderId, bytes: u64) -> bool {
        self.holders[id.0 as usize].gradient_sizes.contains(&bytes)
    }

    pub fn saw_gradient(&mut self, id: HolderId, bytes: u64) {
        let sizes = &mut self.holders[id.0 as usize].gradient_sizes;
        if sizes.len() < MAX_GRADIENT_SIZES && !sizes.contains(&bytes) {
            sizes.push(bytes);
        }
    }

    pub fn add(&mut self, id: HolderId, bytes: u64, time: Nanos) {
        self.change(id, time, |balance| balance.saturating_add(bytes));
    }

    pub fn subtract(&mut self, id: HolderId, bytes: u64, time: Nanos) {
        self.change(id, time, |balance| balance.saturating_sub(bytes));
    }

    fn change(&mut self, id: HolderId, time: Nanos, new_balance: impl FnOnce(u64) -> u64) {
        let holder = &mut self.holders[id.0 as usize];
        holder.balance = Balance { bytes: new_balance(holder.balance.bytes), since: time };
        if holder.balance.bytes < holder.floor.bytes {
            holder.floor = holder.balance;
        }
        if !std::mem::replace(&mut holder.is_active, true) {
            self.active.push(id);
        }
        self.changes += 1;
        if self.changes >= self.stretch_end {
            self.end_stretch();
        }
    }

    pub fn end_stretch(&mut self) {
        self.stretch_end = self.changes + 1 + self.changes / STRETCHES;
        self.active.retain(|id| {
            let holder = &mut self.holders[id.0 as usize];
            let Balance { bytes, since: time } = std::mem::replace(&mut holder.floor, holder.balance);
            if std::mem::replace(&mut holder.written_floor, bytes) != bytes {
                self.new_floors.push(MemoryFloor { holder: *id, time, bytes });
            }
            holder.is_active = holder.balance.bytes != bytes;
            holder.is_active
        });
    }

    pub fn take_records(&mut self, records: &mut Vec<Record>) {
        if !self.new_holders.is_empty() {
            records.push(Record::MemoryHolders(std::mem::take(&mut self.new_holders)));
        }
        if !self.new_floors.is_empty() {
            records.push(Record::MemoryFloors(std::mem::take(&mut self.new_floors)));
        }
    }
}
