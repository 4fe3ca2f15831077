//! Gathers one process's memory records, and resolves each holder to its layer, line and stack.

use std::collections::BTreeMap;

use foldhash::HashMap;
use kerntap_trace::{self as trace, Allocator, DeviceUsage, HolderId, MemoryTotals, SnapshotReason};

use super::attribute::OwnerLayers;
use super::call_sites::CallSiteResolver;
use super::limits::{MAX_BYTES, MAX_DEVICES};
use crate::profile::StackId;
use crate::profile::memory::{Blocks, Failure, Floors, Reading, Snapshot};
use crate::{GpuMemory, Holder, LayerId, MemoryLevel, Process};

#[derive(Default)]
pub struct MemoryLoader {
    holders: HashMap<HolderId, trace::MemoryHolder>,
    snapshots: HashMap<(u32, Allocator, SnapshotReason), trace::MemorySnapshot>,
    levels: Vec<trace::MemoryLevel>,
    floors: Vec<trace::MemoryFloor>,
    failures: Vec<trace::MemoryFailure>,
}

impl MemoryLoader {
    pub fn add_holders(&mut self, holders: Vec<trace::MemoryHolder>) {
        self.holders.extend(holders.into_iter().map(|holder| (holder.id, holder)));
    }

    pub fn add_snapshot(&mut self, snapshot: trace::MemorySnapshot) {
        self.snapshots.insert((snapshot.device, snapshot.allocator, snapshot.reason), snapshot);
    }

    pub fn add_levels(&mut self, levels: Vec<trace::MemoryLevel>) {
        self.levels.extend(levels);
    }

    pub fn add_floors(&mut self, floors: Vec<trace::MemoryFloor>) {
        self.floors.extend(floors);
    }

    pub fn add_failure(&mut self, failure: trace::MemoryFailure) {
        self.failures.push(failure);
    }

    /// The time of the latest record, on the process's own clock.
    pub fn last_time(&self) -> u64 {
        let levels = self.levels.iter().map(|level| level.time.0);
        levels.chain(self.failures.iter().map(|failure| failure.time.0)).max().unwrap_or(0)
    }

    /// By the GPU's ordinal.
    pub fn finish(
        self,
        sites: &CallSiteResolver,
        layers: &OwnerLayers,
        relative: impl Fn(u64) -> u64,
    ) -> Vec<GpuMemory> {
        let resolve = |id: HolderId| -> Option<(u32, Holder, Option<StackId>)> {
            let known = self.holders.get(&id)?;
            let site = sites.of_allocation(known.site, known.forward_site);
            let layer = layers.of(site, sites).unwrap_or(LayerId::OTHER);
            let (allocator, block_bytes) = (known.allocator, known.block_bytes);
            Some((known.device, Holder { allocator, layer, line: site.line, block_bytes }, site.stack))
        };
        let mut gpus = Gpus::default();

        for level in &self.levels {
            let Some(gpu) = gpus.get(level.device) else { continue };
            gpu.levels.push(MemoryLevel {
                time: relative(level.time.0),
                tensors: level.tensors.map(bounded),
                reserved_bytes: level.reserved_bytes.map(bounded),
                driver_bytes: bounded(level.driver_bytes),
            });
        }

        let mut snapshots: Vec<_> = self.snapshots.values().collect();
        snapshots.sort_unstable_by_key(|snapshot| (snapshot.device, snapshot.allocator));
        for written in snapshots {
            let Some(gpu) = gpus.get(written.device) else { continue };
            let (allocator, time) = (written.allocator, relative(written.time.0));
            let mut snapshot = Snapshot { allocator, time, totals: bounded_totals(written.totals), blocks: Vec::new() };
            let mut unclaimed = snapshot.bytes();
            // The blocks of a holder whose definition was lost stay among the bytes that no block accounts for.
            for held in &written.blocks {
                let Some((_, holder, stack)) = resolve(held.holder) else { continue };
                let layer = held.layer.and_then(|id| layers.of_module(id)).unwrap_or(holder.layer);
                let bytes = held.bytes.min(unclaimed);
                unclaimed -= bytes;
                snapshot.blocks.push(Blocks {
                    holder: Holder { allocator, layer, ..holder },
                    stack,
                    category: held.category,
                    bytes,
                    count: held.blocks,
                    alive: (relative(held.alive.0.0), relative(held.alive.1.0)),
                });
            }
            snapshot.blocks.retain(|blocks| blocks.bytes > 0);
            match written.reason {
                SnapshotReason::Peak => gpu.peaks.push(snapshot),
                SnapshotReason::Failure => gpu.at_failure.push(snapshot),
            }
        }

        let mut floors: BTreeMap<u32, Vec<(u64, u64)>> = BTreeMap::new();
        for floor in &self.floors {
            floors.entry(floor.holder.0).or_default().push((relative(floor.time.0), bounded(floor.bytes)));
        }
        for (id, mut points) in floors {
            let Some((device, holder, _)) = resolve(HolderId(id)) else { continue };
            let Some(gpu) = gpus.get(device) else { continue };
            points.sort_by_key(|(time, _)| *time);
            gpu.floors.push(Floors { holder, points });
        }

        for failure in &self.failures {
            let Some((device, holder, stack)) = resolve(failure.holder) else { continue };
            let Some(gpu) = gpus.get(device) else { continue };
            gpu.failures.push(Failure {
                holder,
                stack,
                time: relative(failure.time.0),
                requested_bytes: failure.requested_bytes,
                totals: bounded_totals(failure.totals),
                free_bytes: failure.free_bytes.map(bounded),
                number: failure.number,
            });
        }

        let mut gpus: Vec<_> = gpus.0.into_values().collect();
        for gpu in &mut gpus {
            gpu.levels.sort_by_key(|level| level.time);
            gpu.failures.sort_by_key(|failure| (failure.time, failure.number));
            let last_failure = gpu.failures.last().map(|failure| failure.time);
            gpu.at_failure.retain(|snapshot| Some(snapshot.time) == last_failure);
        }
        gpus
    }
}

/// Gives each of the process's GPUs the launcher's readings of it. `usages` are those of the process's own boot.
pub fn add_usage<'a>(
    process: &mut Process,
    pid: u32,
    usages: impl Iterator<Item = &'a DeviceUsage>,
    relative: impl Fn(u64) -> u64,
) {
    for usage in usages {
        let device = process.devices.iter().find(|device| device.uuid == Some(usage.uuid));
        let Some(gpu) = device.and_then(|device| process.memory.iter_mut().find(|gpu| gpu.device == device.ordinal))
        else {
            continue;
        };
        gpu.used_before = gpu.used_before.or(usage.used_before.map(bounded));
        for reading in &usage.readings {
            let during = (relative(reading.during.0.0), relative(reading.during.1.0));
            if during.0 < process.recorded.start || during.1 > process.recorded.end {
                continue;
            }
            let is_listed = reading.processes.iter().any(|(listed, _)| *listed == pid);
            let others = reading.processes.iter().filter(|(listed, _)| *listed != pid);
            let others = others.map(|(_, bytes)| *bytes).fold(0, u64::saturating_add);
            let (used_bytes, other_process_bytes) = (bounded(reading.used_bytes), is_listed.then(|| bounded(others)));
            gpu.readings.push(Reading { during, used_bytes, other_process_bytes });
        }
    }
    process.memory.iter_mut().for_each(|gpu| gpu.readings.sort_by_key(|reading| reading.during));
}

#[derive(Default)]
struct Gpus(BTreeMap<u32, GpuMemory>);

impl Gpus {
    /// `None` once a corrupt trace has named too many.
    fn get(&mut self, device: u32) -> Option<&mut GpuMemory> {
        let has_room = self.0.len() < MAX_DEVICES || self.0.contains_key(&device);
        has_room.then(|| self.0.entry(device).or_insert_with(|| GpuMemory { device, ..GpuMemory::default() }))
    }
}

fn bounded(bytes: u64) -> u64 {
    bytes.min(MAX_BYTES)
}

fn bounded_totals(totals: MemoryTotals) -> MemoryTotals {
    MemoryTotals {
        tensor_bytes: bounded(totals.tensor_bytes),
        reserved_bytes: totals.reserved_bytes.map(bounded),
        driver_bytes: bounded(totals.driver_bytes),
    }
}
