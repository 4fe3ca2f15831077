//! Books each change on its GPU, and decides when records are written.

use std::collections::BTreeMap;

use kerntap_trace::{Allocator, LayerId, MemoryCategory, MemoryFailure, Nanos, Record, SnapshotReason};

use crate::change::{Change, Phase, Requester};
use crate::device::Device;
use crate::handles::Handles;
use crate::holders::Holders;
use crate::pool::Place;
use crate::staging::{DriverChange, Staged, Staging};

const MAX_DEVICES: u32 = 256;
/// After so many failures, only the latest is written now and then.
const LISTED_FAILURES: u64 = 256;
/// How long an allocation from the driver may wait for the tensor that shows it to be PyTorch's. Mapping an expandable
/// segment can take seconds.
const STAGED_NS: u64 = 1_000_000_000;
const STAGED_BESIDE_TENSORS_NS: u64 = 10_000_000_000;

/// The GPU memory of one process.
#[derive(Default)]
pub struct Ledger {
    devices: BTreeMap<u32, Device>,
    holders: Holders,
    handles: Handles,
    staging: Staging,
    failures: u64,
    unwritten_failures: Vec<MemoryFailure>,
    first_time: Option<Nanos>,
    snapshots_due: Nanos,
    /// Something has changed since the last checkpoint.
    has_changed: bool,
}

impl Ledger {
    /// Changes must come in the order in which they happened.
    pub fn apply(&mut self, change: Change, by: &Requester, time: Nanos) {
        self.first_time.get_or_insert(time);
        self.has_changed = true;
        match change {
            Change::TensorAllocated { device, address, bytes, total } => {
                self.settle_staged(by, time);
                self.allocate(device, Allocator::PyTorch, Place { address, bytes, context: 0 }, total, by, time);
            }
            Change::TensorFreed { device, address, total } => self.free_tensor(device, address, Some(total), by, time),
            Change::TensorFailed { device, bytes, total, free_bytes } => {
                self.settle_staged(by, time);
                if let Some(state) = device_of(&mut self.devices, device) {
                    state.tensor_total = total;
                }
                self.fail(device, Allocator::PyTorch, (bytes, free_bytes), by, time);
            }
            Change::Reserved { device, bytes } => {
                let Some(state) = device_of(&mut self.devices, device) else { return };
                let growth = bytes.saturating_sub(state.reserved.replace(bytes).unwrap_or(0));
                let segments = self.staging.claim_segments(by.thread, device, growth);
                state.segments.extend(segments.into_iter().map(|place| (place.address, place.bytes)));
            }
            Change::Parameter { address, layer, bytes } => {
                self.identify(address, MemoryCategory::Parameters, layer);
                for device in self.devices.values_mut() {
                    device.tensors.set_tensor_bytes(address, bytes.unwrap_or(0));
                }
            }
            Change::Gradient { address, layer } => self.identify(address, MemoryCategory::Gradients, layer),
            Change::DriverAllocated { device, address, bytes, context } => {
                self.stage(DriverChange::Allocated { device, place: Place { address, bytes, context } }, by, time);
            }
            Change::DriverFreed { address } => self.free_in_driver(address, by, time),
            Change::DriverFailed { device, bytes, free_bytes } => {
                self.stage(DriverChange::Failed { device, bytes, free_bytes }, by, time);
            }
            Change::ContextDestroyed { context } => self.free_context(|_, owner| owner == context, time),
            Change::DeviceReset { device } => self.free_context(|on_device, _| on_device == device, time),
            Change::HandleCreated { device, handle, bytes } => {
                if let Some(address) = self.handles.create(handle, bytes) {
                    self.stage(
                        DriverChange::Allocated { device, place: Place { address, bytes, context: 0 } },
                        by,
                        time,
                    );
                }
            }
            Change::HandleRetained { handle } => _ = self.handles.retain(handle),
            Change::HandleReleased { handle } => {
                if let Some(address) = self.handles.release(handle) {
                    self.free_in_driver(address, by, time);
                }
            }
            Change::Mapped { address, handle } => self.handles.map(address, handle),
            Change::Unmapped { address, bytes } => {
                for address in self.handles.unmap(address, bytes) {
                    self.free_in_driver(address, by, time);
                }
            }
        }
    }

    /// Some changes before the next one will never come.
    pub fn events_were_lost(&mut self) {
        for device in self.devices.values_mut() {
            device.tensors.events_were_lost();
        }
    }

    /// What should be written now. At a checkpoint, that is all there is to say.
    pub fn take_records(&mut self, now: Nanos, is_checkpoint: bool) -> Vec<Record> {
        let is_checkpoint = is_checkpoint && std::mem::take(&mut self.has_changed);
        self.book_staged(if is_checkpoint { Nanos(u64::MAX) } else { self.staging_cutoff(now) });
        if is_checkpoint {
            self.holders.end_stretch();
        }
        let mut records = Vec::new();
        self.holders.take_records(&mut records);
        // Each wait is half as long as the run has lasted, so a run of days writes a few dozen snapshots.
        let is_due = is_checkpoint || now >= self.snapshots_due;
        if is_due && let Some(first) = self.first_time {
            self.snapshots_due = Nanos(now.0.saturating_add(now.0.saturating_sub(first.0) / 2));
        }
        let lists_failures = is_due || self.failures <= LISTED_FAILURES;
        if lists_failures {
            records.extend(self.unwritten_failures.drain(..).map(Record::MemoryFailure));
        }
        for (ordinal, device) in &mut self.devices {
            if is_checkpoint {
                device.levels.end_stretch();
                device.renew_snapshots();
            }
            device.levels.end_old_stretch(now);
            if !device.levels.unwritten.is_empty() {
                records.push(Record::MemoryLevels(std::mem::take(&mut device.levels.unwritten)));
            }
            let is_due = |reason| if reason == SnapshotReason::Peak { is_due } else { lists_failures };
            device.take_snapshots(*ordinal, now, is_due, &mut records);
        }
        records
    }

    fn allocate(
        &mut self,
        device: u32,
        allocator: Allocator,
        place: Place,
        total: Option<u64>,
        by: &Requester,
        time: Nanos,
    ) {
        let Some(state) = device_of(&mut self.devices, device) else { return };
        let holder = self.holders.id(device, allocator, by, place.bytes);
        // Only tensors have categories.
        let by = Requester { phase: if allocator == Allocator::PyTorch { by.phase } else { Phase::Unknown }, ..*by };
        state.pool(allocator).allocate(place, holder, &by, time, &mut self.holders);
        if let Some(total) = total {
            state.tensor_total = Some(total);
            state.tensors.reconcile(total, &mut self.holders);
        }
        state.mark_if_peak(allocator, time, state.totals());
        state.note_level(device, time);
    }

    fn free_tensor(&mut self, device: u32, address: u64, total: Option<u64>, by: &Requester, time: Nanos) {
        let Some(state) = device_of(&mut self.devices, device) else { return };
        state.tensors.free(address, by, time, &mut self.holders);
        if let Some(total) = total {
            state.tensor_total = Some(total);
            state.tensors.reconcile(total, &mut self.holders);
        }
        state.note_level(device, time);
    }

    fn free_in_driver(&mut self, address: u64, by: &Requester, time: Nanos) {
        for (&ordinal, device) in &mut self.devices {
            if let Some(bytes) = device.segments.remove(&address) {
                device.reserved = device.reserved.map(|reserved| reserved.saturating_sub(bytes));
                return device.note_level(ordinal, time);
            }
            if device.tensor_total.is_none() && device.tensors.has(address) {
                return self.free_tensor(ordinal, address, None, by, time);
            }
        }
        self.stage(DriverChange::Freed { address }, by, time);
    }

    /// `is_ended` gets a block's device and context.
    fn free_context(&mut self, is_ended: impl Fn(u32, u64) -> bool, time: Nanos) {
        self.book_staged(Nanos(u64::MAX));
        for (&ordinal, device) in &mut self.devices {
            let before = device.driver.tracked_bytes();
            device.driver.free_where(
                |block| block.context != 0 && is_ended(ordinal, block.context),
                time,
                &mut self.holders,
            );
            if device.driver.tracked_bytes() != before {
                device.note_level(ordinal, time);
            }
        }
    }

    fn identify(&mut self, address: u64, category: MemoryCategory, layer: LayerId) {
        for device in self.devices.values_mut() {
            if device.tensors.identify(address, category, layer, &mut self.holders) {
                return;
            }
        }
    }

    /// `request` is the bytes that were asked for, and those that were free.
    fn fail(&mut self, device: u32, allocator: Allocator, request: (u64, Option<u64>), by: &Requester, time: Nanos) {
        let Some(state) = device_of(&mut self.devices, device) else { return };
        let ((requested_bytes, free_bytes), totals) = (request, state.totals());
        // Either allocator may be what fills the GPU, whichever of them failed.
        state.tensors.mark(SnapshotReason::Failure, time, totals);
        state.driver.mark(SnapshotReason::Failure, time, totals);
        self.failures += 1;
        if self.failures > LISTED_FAILURES {
            self.unwritten_failures.pop_if(|earlier| earlier.number > LISTED_FAILURES);
        }
        let (holder, number) = (self.holders.id(device, allocator, by, requested_bytes), self.failures);
        self.unwritten_failures.push(MemoryFailure { holder, time, requested_bytes, totals, free_bytes, number });
    }

    fn stage(&mut self, change: DriverChange, by: &Requester, time: Nanos) {
        self.staging.push(change, by, time);
        self.book_staged(self.staging_cutoff(time));
    }

    fn staging_cutoff(&self, now: Nanos) -> Nanos {
        let has_tensors = self.devices.values().any(|device| device.tensor_total.is_some());
        Nanos(now.0.saturating_sub(if has_tensors { STAGED_BESIDE_TENSORS_NS } else { STAGED_NS }))
    }

    /// The thread is allocating a tensor.
    fn settle_staged(&mut self, by: &Requester, time: Nanos) {
        if !self.staging.is_empty() {
            self.staging.close(by);
            self.book_staged(self.staging_cutoff(time));
        }
    }

    fn book_staged(&mut self, cutoff: Nanos) {
        while let Some(Staged { change, by, time, .. }) = self.staging.pop(cutoff) {
            match change {
                Some(DriverChange::Allocated { device, place }) => {
                    self.allocate(device, Allocator::Driver, place, None, &by, time)
                }
                Some(DriverChange::Freed { address }) => {
                    if let Some((ordinal, device)) =
                        self.devices.iter_mut().find(|(_, device)| device.driver.has(address))
                    {
                        device.driver.free(address, &by, time, &mut self.holders);
                        device.note_level(*ordinal, time);
                    }
                }
                Some(DriverChange::Failed { device, bytes, free_bytes }) => {
                    self.fail(device, Allocator::Driver, (bytes, free_bytes), &by, time);
                }
                None => {}
            }
        }
    }
}

fn device_of(devices: &mut BTreeMap<u32, Device>, ordinal: u32) -> Option<&mut Device> {
    (ordinal < MAX_DEVICES).then(|| devices.entry(ordinal).or_default())
}
