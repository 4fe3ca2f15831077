//! Turns the events of `profile_memory=True` into memory records, with the ledger that a recording uses.

use foldhash::{HashMap, HashSet};
use kerntap_ledger::{Change, Ledger, Phase, Requester};
use kerntap_trace::{Allocator, HolderId, LayerId, MemoryFloor, Nanos, Record, SnapshotReason, ThreadId};

use super::event::{Event, id};

/// `c10::DeviceType::CUDA`, which ROCm's builds use too.
const CUDA: u32 = 1;
/// The file does not say which module owns a gradient. No layer has this id, so the block keeps that of its holder.
const NO_LAYER: LayerId = LayerId(0);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Allocated,
    Freed,
    Failed,
}

/// A `[memory]` or an `[OutOfMemory]` event of PyTorch's caching allocator.
pub struct MemoryEvent {
    pub time: i64,
    pub pid: u32,
    pub thread: ThreadId,
    action: Action,
    device: u32,
    address: u64,
    bytes: u64,
    /// The allocator's own totals after the event. They include what was allocated before the profiler started.
    allocated_bytes: Option<u64>,
    reserved_bytes: Option<u64>,
}

impl MemoryEvent {
    /// `None` for the host's memory, and for an event that lacks its time, GPU, address or size.
    pub fn read(event: &Event) -> Option<Self> {
        let (head, arguments) = (&event.head, &event.arguments);
        arguments.device_type.number().filter(|kind: &u32| *kind == CUDA)?;
        let bytes = arguments.allocation_bytes.number().filter(|bytes: &i64| *bytes != 0)?;
        let action = match head.name.bare() {
            b"[OutOfMemory]" => Action::Failed,
            _ if bytes > 0 => Action::Allocated,
            _ => Action::Freed,
        };
        Some(Self {
            time: event.start()?,
            pid: id(head.pid),
            thread: event.thread(),
            action,
            device: arguments.device_index.number()?,
            address: if action == Action::Failed { 0 } else { arguments.address.number::<i64>()?.cast_unsigned() },
            bytes: bytes.unsigned_abs(),
            allocated_bytes: arguments.total_allocated.number(),
            reserved_bytes: arguments.total_reserved.number(),
        })
    }

    pub fn is_free(&self) -> bool {
        self.action == Action::Freed
    }

    fn change(&self) -> Change {
        let Self { device, address, bytes, allocated_bytes: total, .. } = *self;
        match self.action {
            Action::Allocated => Change::TensorAllocated { device, address, bytes, total },
            Action::Freed => Change::TensorFreed { device, address, total: total.unwrap_or(0) },
            Action::Failed => Change::TensorFailed { device, bytes, total, free_bytes: None },
        }
    }
}

/// What a process's earlier files have sent.
///
/// Each file gets a ledger of its own, because nothing says which blocks were freed between two files.
#[derive(Default)]
pub struct SentMemory {
    holders: u32,
    failures: u64,
    /// For each kind of snapshot on each GPU, the bytes and the time by which a later file's must exceed it.
    snapshots: HashMap<(u32, Allocator, SnapshotReason), (u64, Nanos)>,
}

impl SentMemory {
    /// `events` are those of one file in order of time, and `end` is the end of that file.
    pub fn send(
        &mut self,
        events: &[(MemoryEvent, Requester)],
        clock: impl Fn(i64) -> Nanos,
        end: Nanos,
        send: &mut impl FnMut(Record),
    ) {
        let (first_holder, earlier_failures) = (self.holders, self.failures);
        let renumber = |holder: &mut HolderId| holder.0 += first_holder;
        for mut record in book(events, clock, end) {
            match &mut record {
                Record::MemoryHolders(holders) => {
                    holders.iter_mut().for_each(|holder| renumber(&mut holder.id));
                    self.holders += holders.len() as u32;
                }
                Record::MemoryFloors(floors) => {
                    floors.iter_mut().for_each(|floor| renumber(&mut floor.holder));
                    // What each file leaves alive would otherwise add up to a leak.
                    let time = Nanos(end.0.saturating_add(1));
                    let holders = HashSet::from_iter(floors.iter().map(|floor| floor.holder));
                    floors.extend(holders.into_iter().map(|holder| MemoryFloor { holder, time, bytes: 0 }));
                }
                Record::MemoryFailure(failure) => {
                    renumber(&mut failure.holder);
                    failure.number += earlier_failures;
                    self.failures = failure.number;
                }
                Record::MemorySnapshot(snapshot) => {
                    let is_peak = snapshot.reason == SnapshotReason::Peak;
                    let rank = (if is_peak { snapshot.totals.tensor_bytes } else { 0 }, snapshot.time);
                    let best =
                        self.snapshots.entry((snapshot.device, snapshot.allocator, snapshot.reason)).or_default();
                    if rank < *best {
                        continue;
                    }
                    *best = rank;
                    snapshot.blocks.iter_mut().for_each(|blocks| renumber(&mut blocks.holder));
                }
                _ => {}
            }
            send(record);
        }
    }
}

fn book(events: &[(MemoryEvent, Requester)], clock: impl Fn(i64) -> Nanos, end: Nanos) -> Vec<Record> {
    let (mut ledger, gradients) = (Ledger::default(), gradients(events));
    let (mut latest, mut threads) = (HashMap::<u32, &MemoryEvent>::default(), HashSet::default());
    for (index, (event, by)) in events.iter().enumerate() {
        let (device, time) = (event.device, clock(event.time));
        let reserved_before = latest.insert(device, event).and_then(|before| before.reserved_bytes);
        if let Some(bytes) = event.reserved_bytes
            && Some(bytes) != reserved_before
        {
            ledger.apply(Change::Reserved { device, bytes }, by, time);
        }
        ledger.apply(event.change(), by, time);
        if gradients.contains(&index) {
            ledger.apply(Change::Gradient { address: event.address, layer: NO_LAYER }, by, time);
        }
        if by.phase == Phase::Optimizer {
            threads.insert((device, by.thread));
        }
    }
    // The ledger takes blocks for optimizer state once their thread is seen outside the optimizer. A file often ends
    // before that, so each such thread frees a null pointer at the end.
    for (device, thread) in threads {
        let total = latest[&device].allocated_bytes.unwrap_or(0);
        let by = Requester { thread, phase: Phase::Other, ..Requester::default() };
        ledger.apply(Change::TensorFreed { device, address: 0, total }, &by, end);
    }
    ledger.take_records(end, true)
}

/// The indices of the events that allocate a gradient, which is a block that a backward pass leaves behind.
///
/// A block that is never freed may also be a library's workspace. It counts if its site has made a gradient of the same
/// size before, or if the file is too short to show any gradient being freed.
fn gradients(events: &[(MemoryEvent, Requester)]) -> HashSet<usize> {
    let (mut alive, mut gradients) = (HashMap::default(), HashSet::default());
    for (index, (event, by)) in events.iter().enumerate() {
        let (block, is_backward) = ((event.device, event.address), by.phase == Phase::Backward);
        match event.action {
            Action::Allocated if is_backward => _ = alive.insert(block, index),
            Action::Freed if !is_backward => gradients.extend(alive.remove(&block)),
            Action::Allocated | Action::Freed => _ = alive.remove(&block),
            Action::Failed => {}
        }
    }
    // A backward pass that runs out of memory leaves its temporaries behind too.
    let has_failed = events.iter().any(|(event, by)| event.action == Action::Failed && by.phase == Phase::Backward);
    let kind = |index: &usize| (events[*index].1.site, events[*index].0.bytes);
    let known: HashSet<_> = gradients.iter().map(kind).collect();
    gradients
        .extend(alive.into_values().filter(|index| known.is_empty() && !has_failed || known.contains(&kind(index))));
    gradients
}
