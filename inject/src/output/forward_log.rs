//! Finds the forward op of a backward allocation, by autograd's sequence numbers.

use std::collections::VecDeque;

use foldhash::HashMap;
use kerntap_ledger::{Phase, Requester};
use kerntap_trace::{Origin, SiteId, ThreadId};

use crate::sink::AllocationSite;

/// Far more ops than run between an op and its backward.
const MAX_OPS: usize = 1 << 18;
/// A program that keeps starting threads gets empty tables at this size.
const MAX_THREADS: usize = 1024;
/// An op that neither allocates nor launches is taken with the next that does, if that is no further away than this.
const MAX_SILENT_OPS: u32 = 64;

#[derive(Default)]
struct ThreadState {
    autograd_thread: u32,
    /// The sequence number, the site and the phase of its last allocation.
    last: (u32, SiteId, Phase),
    last_forward_site: SiteId,
}

#[derive(Default)]
pub struct ForwardLog {
    /// By autograd's id for the thread: the first site after each change of its sequence number.
    ops: HashMap<u32, VecDeque<(u32, SiteId)>>,
    threads: HashMap<ThreadId, ThreadState>,
}

impl ForwardLog {
    /// Launches count too, as an in-place op allocates nothing.
    pub fn add_launch(&mut self, thread: ThreadId, origin: Origin) {
        if origin.node == 0
            && origin.site != SiteId::default()
            && let Some(state) = self.threads.get(&thread)
        {
            self.add(state.autograd_thread, origin.sequence, origin.site);
        }
    }

    pub fn add_allocation(&mut self, thread: ThreadId, by: AllocationSite) {
        if by.phase != Phase::Backward && by.autograd_thread != 0 {
            self.state(thread).autograd_thread = by.autograd_thread;
            self.add(by.autograd_thread, by.sequence, by.site);
        }
    }

    fn add(&mut self, autograd_thread: u32, sequence: u32, site: SiteId) {
        let ops = self.ops.entry(autograd_thread).or_default();
        if ops.back().is_none_or(|(last, _)| sequence.wrapping_sub(*last).cast_signed() > 0) {
            if ops.len() >= MAX_OPS {
                ops.pop_front();
            }
            ops.push_back((sequence, site));
        }
    }

    fn state(&mut self, thread: ThreadId) -> &mut ThreadState {
        if self.threads.len() >= MAX_THREADS && !self.threads.contains_key(&thread) {
            *self = Self::default();
        }
        self.threads.entry(thread).or_default()
    }

    /// Call for each event in order.
    pub fn requester(&mut self, thread: ThreadId, by: AllocationSite) -> Requester {
        let AllocationSite { site, autograd_thread, sequence, mut phase } = by;
        let mut forward_site = SiteId::default();
        if site == SiteId::default() {
            // It is a free, or has no stack.
        } else if phase == Phase::Backward {
            // A gradient is accumulated straight after the node that computed it.
            forward_site = match sequence {
                Origin::ACCUMULATE => self.state(thread).last_forward_site,
                node => self.forward_site(autograd_thread, node).unwrap_or_default(),
            };
            self.state(thread).last_forward_site = forward_site;
        } else {
            // Outside a module, as in a loss, an op that autograd records belongs to the forward pass too.
            let state = self.state(thread);
            let (last_sequence, last_site, last_phase) = state.last;
            let goes_on = (site, Phase::Forward) == (last_site, last_phase);
            if phase == Phase::Other && last_site != SiteId::default() && (sequence != last_sequence || goes_on) {
                phase = Phase::Forward;
            }
            state.last = (sequence, site, phase);
        }
        Requester { thread, site, forward_site, phase }
    }

    fn forward_site(&self, autograd_thread: u32, node: u32) -> Option<SiteId> {
        let ops = self.ops.get(&autograd_thread)?;
        let index = ops.partition_point(|(sequence, _)| sequence.wrapping_sub(node).cast_signed() < 0);
        let (sequence, site) = ops.get(index).or(ops.back())?;
        (sequence.wrapping_sub(node).cast_signed().unsigned_abs() <= MAX_SILENT_OPS).then_some(*site)
    }
}
