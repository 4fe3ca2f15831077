//! What PyTorch's caching allocator reports. It calls with its lock held, so its events are in order.

use std::sync::atomic::Ordering::Relaxed;

use kerntap_ledger::Change;

use super::collector::{MAX_DEVICES, Memory};
use crate::os;
use crate::recorder::{Recorder, Thread};
use crate::sink::AllocationSite;

#[derive(Clone, Copy)]
pub struct TensorReport {
    pub device: u32,
    /// Of the block or of the failed request. It is negative for a free.
    pub bytes: i64,
    /// The allocator's totals after the change.
    pub allocated: u64,
    pub reserved: u64,
}

impl Memory {
    #[inline]
    pub fn tensor_changed(&self, recorder: &'static Recorder, thread: &mut Thread, address: u64, report: TensorReport) {
        let TensorReport { device, bytes, allocated: total, .. } = report;
        thread.id(recorder);
        self.follow_cache(recorder, thread, report);
        let (sink, call_sites) = (&recorder.sink, &recorder.call_sites);
        if bytes < 0 {
            let by = call_sites.of_free(sink, &mut thread.stack_walk);
            let time = call_sites.last_call.recent_time();
            self.send(recorder, thread, Change::TensorFreed { device, address, total }, by, time);
        } else {
            let by = call_sites.of_tensor(sink, &mut thread.stack_walk, bytes as u64, total);
            let change = Change::TensorAllocated { device, address, bytes: bytes as u64, total: Some(total) };
            self.send(recorder, thread, change, by, call_sites.last_call.recent_time());
            self.search_if_due(recorder, thread);
        }
    }

    pub fn tensor_failed(&self, recorder: &'static Recorder, thread: &mut Thread, report: TensorReport) {
        let TensorReport { device, bytes, allocated, .. } = report;
        thread.id(recorder);
        self.follow_cache(recorder, thread, report);
        let by = recorder.call_sites.of_allocation(&recorder.sink, &mut thread.stack_walk);
        let free_bytes = self.free_bytes(recorder, device);
        let change = Change::TensorFailed { device, bytes: bytes.unsigned_abs(), total: Some(allocated), free_bytes };
        self.send(recorder, thread, change, by, os::now());
        self.search(recorder, thread, true);
    }

    #[inline]
    fn follow_cache(&self, recorder: &'static Recorder, thread: &mut Thread, report: TensorReport) {
        let known = &self.reserved[report.device as usize % MAX_DEVICES];
        if known.load(Relaxed) != report.reserved {
            known.store(report.reserved, Relaxed);
            self.send_reserved(recorder, thread, report.device, report.reserved);
        }
    }

    #[cold]
    pub(super) fn send_reserved(&self, recorder: &'static Recorder, thread: &mut Thread, device: u32, bytes: u64) {
        self.send(recorder, thread, Change::Reserved { device, bytes }, AllocationSite::default(), os::now());
    }

    /// No question is put to the driver during a capture, which it might invalidate.
    pub(super) fn free_bytes(&self, recorder: &Recorder, device: u32) -> Option<u64> {
        let can_ask = !recorder.captures.any() && recorder.driver.device_of_context() == Some(device);
        if can_ask { self.queries.free_bytes() } else { None }
    }
}
