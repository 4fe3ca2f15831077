//! One GPU's two pools, their peaks, and when a snapshot of them is written.

use foldhash::HashMap;
use kerntap_trace::{Allocator, MemoryLevel, MemorySnapshot, MemoryTotals, Nanos, Record, SnapshotReason};

use crate::levels::Levels;
use crate::pool::Pool;

/// A peak that is higher than the written one by this fraction is written at once.
const PEAK_STEP: u64 = 50;

#[derive(Default)]
pub struct Device {
    pub tensors: Pool,
    pub driver: Pool,
    /// PyTorch's own count. `None` until its caching allocator has reported.
    pub tensor_total: Option<u64>,
    pub reserved: Option<u64>,
    /// The size of each segment of PyTorch's cache.
    pub segments: HashMap<u64, u64>,
    pub levels: Levels,
    /// The totals in the last snapshot of each pool's peak.
    written_peaks: HashMap<Allocator, u64>,
}

fn bytes_of(allocator: Allocator, totals: &MemoryTotals) -> u64 {
    match allocator {
        Allocator::PyTorch => totals.tensor_bytes,
        Allocator::Driver => totals.driver_bytes,
    }
}

impl Device {
    pub fn pool(&mut self, allocator: Allocator) -> &mut Pool {
        match allocator {
            Allocator::PyTorch => &mut self.tensors,
            Allocator::Driver => &mut self.driver,
        }
    }

    pub fn totals(&self) -> MemoryTotals {
        let tensor_bytes = self.tensors.tracked_bytes().max(self.tensor_total.unwrap_or(0));
        let reserved_bytes = self.reserved.map(|reserved| reserved.max(tensor_bytes));
        MemoryTotals { tensor_bytes, reserved_bytes, driver_bytes: self.driver.tracked_bytes() }
    }

    /// A peak that is reached again replaces the earlier one, so that it shows a step after the warm-up.
    pub fn mark_if_peak(&mut self, allocator: Allocator, time: Nanos, totals: MemoryTotals) {
        let pool = self.pool(allocator);
        if pool.peak.as_ref().is_none_or(|peak| bytes_of(allocator, &totals) >= bytes_of(allocator, &peak.totals)) {
            pool.mark(SnapshotReason::Peak, time, totals);
        }
    }

    pub fn note_level(&mut self, device: u32, time: Nanos) {
        let MemoryTotals { tensor_bytes, reserved_bytes, driver_bytes } = self.totals();
        let mut tensors = self.tensors.by_category();
        let [.., other] = &mut tensors;
        *other = other.saturating_add(tensor_bytes - self.tensors.tracked_bytes());
        self.levels.add(MemoryLevel { device, time, tensors, reserved_bytes, driver_bytes });
    }

    /// Writes the snapshots that have changed, if `is_due` says so. A much higher peak is written in any case.
    pub fn take_snapshots(
        &mut self,
        device: u32,
        now: Nanos,
        is_due: impl Fn(SnapshotReason) -> bool,
        records: &mut Vec<Record>,
    ) {
        for allocator in [Allocator::PyTorch, Allocator::Driver] {
            for reason in [SnapshotReason::Peak, SnapshotReason::Failure] {
                let written = self.written_peaks.get(&allocator).copied();
                let pool = self.pool(allocator);
                let Some(mut mark) = pool.marked(reason).take() else { continue };
                let (totals, bytes) = (mark.totals, bytes_of(allocator, &mark.totals));
                let is_peak = reason == SnapshotReason::Peak;
                let is_higher = is_peak && written.is_none_or(|written| bytes - bytes / PEAK_STEP > written);
                let is_taken = !mark.is_written && (is_higher || is_due(reason));
                if is_taken {
                    let (time, blocks) = (mark.moment.time, pool.list(&mark, now));
                    records.push(Record::MemorySnapshot(MemorySnapshot {
                        device,
                        allocator,
                        reason,
                        time,
                        totals,
                        blocks,
                    }));
                    mark.is_written = true;
                }
                *pool.marked(reason) = Some(mark);
                if is_taken && is_peak {
                    self.written_peaks.insert(allocator, bytes);
                }
            }
        }
    }

    /// The blocks' lifetimes have grown since the snapshots were written.
    pub fn renew_snapshots(&mut self) {
        for pool in [&mut self.tensors, &mut self.driver] {
            for mark in [&mut pool.peak, &mut pool.failure].into_iter().flatten() {
                mark.is_written = false;
            }
        }
    }
}
