//! Finds the launches that CUPTI has no timed record of.
//!
//! Nearly all launches get one soon after they are made, so they are forgotten as the trace is read.

use kerntap_trace::{Launched, WorkId};

use super::order::sort_nearly_sorted;
use crate::profile::timeline::{GpuEvent, Packed};
use crate::search::partition_point_near;

/// Launches are compared with CUPTI's records once this many more have been read.
const BATCH: usize = 1 << 14;

/// What CUPTI has said of a launch. A graph has a record for each node, and the greatest of their states.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Seen {
    Nothing,
    Timed,
    Untimed,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub correlation: u32,
    pub work: WorkId,
    pub seen: Seen,
}

#[derive(Default)]
pub struct LaunchLog {
    /// Those that have no timed record so far.
    pub kernels: Vec<Entry>,
    /// All of them, as a replay is known by its number.
    pub graphs: Vec<Entry>,
    /// How many ops `kernels` has been compared with, and how many entries that left.
    compared: usize,
    kept: usize,
}

impl LaunchLog {
    #[inline]
    pub fn add(&mut self, Launched { correlation, work }: Launched, is_graph: bool) {
        let list = if is_graph { &mut self.graphs } else { &mut self.kernels };
        list.push(Entry { correlation: correlation.0, work, seen: Seen::Nothing });
    }

    /// The ops must still have correlation ids.
    pub fn forget_timed(&mut self, ops: &[GpuEvent]) {
        if self.kernels.len() >= 2 * self.kept + BATCH {
            self.compare_kernels(&ops[self.compared..]);
            (self.compared, self.kept) = (ops.len(), self.kernels.len());
        }
    }

    /// A record may have been read before its launch, so what is left is compared with all ops.
    pub fn finish(&mut self, ops: &[GpuEvent]) {
        self.compare_kernels(&ops[self.compared..]);
        self.compare_kernels(&ops[..self.compared]);
    }

    pub fn compare_graphs(&mut self, ops: &[GpuEvent]) {
        compare(&mut self.graphs, ops);
    }

    fn compare_kernels(&mut self, ops: &[GpuEvent]) {
        compare(&mut self.kernels, ops);
        self.kernels.retain(|entry| entry.seen != Seen::Timed);
    }
}

fn compare(entries: &mut Vec<Entry>, ops: &[GpuEvent]) {
    sort_nearly_sorted(entries, |entry| entry.correlation);
    entries.dedup_by_key(|entry| entry.correlation);
    if entries.is_empty() {
        return;
    }
    let mut next = 0;
    for op in ops {
        // Ops come nearly in the order of their launches, so the place of the last one is tried before all are searched.
        let is_before = |index: usize| entries.get(index).is_some_and(|entry| entry.correlation < op.call);
        if entries.get(next + 1).is_some_and(|entry| entry.correlation == op.call) {
            next += 1;
        } else {
            next += usize::from(is_before(next));
            partition_point_near(entries, &mut next, |entry| entry.correlation < op.call);
        }
        if let Some(entry) = entries.get_mut(next).filter(|entry| entry.correlation == op.call) {
            entry.seen = entry.seen.max(if { op.duration } == Packed::UNKNOWN { Seen::Untimed } else { Seen::Timed });
        }
    }
}
