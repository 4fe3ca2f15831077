//! Which collectives are timed. A collective mostly waits for other ranks, so one call says nothing about the next, and
//! each needs a timing of its own. Where that would cost too much, whole blocks of them are timed, which hold whole steps.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use kerntap_trace::WorkId;

use crate::kernels::DueTiming;
use crate::os;

const BLOCK: u64 = 1024;
const FIRST_BLOCKS: u64 = 4;
/// At most one timing in this time, on average. It makes two calls of the driver, and needs no gate.
const TIMING_EVERY_NS: u64 = 1_000_000;

#[derive(Default)]
pub struct Collectives {
    launches: AtomicU64,
    block_started: AtomicU64,
    /// A block is timed if its number has none of these bits.
    skip_mask: AtomicU64,
}

impl Collectives {
    /// Counts a launch of a collective.
    #[inline(never)]
    pub fn due(&self, work: Option<WorkId>) -> Option<DueTiming> {
        let launch = self.launches.fetch_add(1, Relaxed);
        let block = launch / BLOCK;
        if launch.is_multiple_of(BLOCK) {
            let now = os::now().0;
            let elapsed_ns = now.saturating_sub(self.block_started.swap(now, Relaxed));
            // With powers of two, ranks that arrive at different periods still time blocks in common.
            let period = (BLOCK * TIMING_EVERY_NS).div_ceil(elapsed_ns.max(1)).next_power_of_two();
            self.skip_mask.store(if block < FIRST_BLOCKS { 0 } else { period - 1 }, Relaxed);
        }
        (block & self.skip_mask.load(Relaxed) == 0).then_some(DueTiming { work, may_gate: false })
    }
}
