//! The driver's own allocations: plain CUDA, other libraries' pools, and the segments of PyTorch's cache.

use std::sync::atomic::Ordering::Relaxed;

use kerntap_ledger::Change;
use kerntap_trace::Nanos;

use super::collector::{Memory, NOT_REPORTED};
use crate::cuda::MemoryOutcome;
use crate::os;
use crate::recorder::{Recorder, Thread};
use crate::sink::AllocationSite;

/// The stream-ordered pool's size is asked for this often, and after each block of this size.
const POOL_QUERY_NS: u64 = 50_000_000;
const LARGE_BLOCK_BYTES: u64 = 256 << 20;

impl Memory {
    pub fn driver_call(&self, recorder: &'static Recorder, thread: &mut Thread, outcome: MemoryOutcome) -> Option<()> {
        let (driver, time) = (&recorder.driver, os::now());
        // With this backend, PyTorch takes each tensor straight from the driver.
        let are_tensors = recorder.cuda_variables.pytorch_allocates_in_stream;
        thread.id(recorder);
        let change = match outcome {
            MemoryOutcome::Allocated { address, bytes } => {
                let (device, context) = (driver.device_of_context()?, driver.context()? as u64);
                Change::DriverAllocated { device, address, bytes, context }
            }
            MemoryOutcome::AllocatedInStream { address, bytes } if are_tensors => {
                let device = driver.device_of_context()?;
                self.follow_pool(recorder, thread, device, bytes, time);
                Change::TensorAllocated { device, address, bytes, total: None }
            }
            MemoryOutcome::AllocatedInStream { address, bytes } => {
                Change::DriverAllocated { device: driver.device_of_context()?, address, bytes, context: 0 }
            }
            MemoryOutcome::Created { device, handle, bytes } => Change::HandleCreated { device, handle, bytes },
            MemoryOutcome::Failed { device, bytes } => {
                let device = device.or_else(|| driver.device_of_context())?;
                let free_bytes = self.free_bytes(recorder, device);
                match are_tensors {
                    true => Change::TensorFailed { device, bytes, total: None, free_bytes },
                    false => Change::DriverFailed { device, bytes, free_bytes },
                }
            }
            MemoryOutcome::Freed { address } => Change::DriverFreed { address },
            MemoryOutcome::Retained { handle } => Change::HandleRetained { handle },
            MemoryOutcome::Released { handle } => Change::HandleReleased { handle },
            MemoryOutcome::Mapped { address, handle } => Change::Mapped { address, handle },
            MemoryOutcome::Unmapped { address, bytes } => Change::Unmapped { address, bytes },
        };
        let by = match outcome {
            MemoryOutcome::Freed { .. } | MemoryOutcome::Released { .. } | MemoryOutcome::Unmapped { .. } => {
                if !are_tensors {
                    // PyTorch's cache may shrink now, and have grown back to the same size by its next report.
                    for known in self.reserved.iter().filter(|known| known.load(Relaxed) != NOT_REPORTED) {
                        known.store(NOT_REPORTED, Relaxed);
                    }
                }
                recorder.call_sites.of_free(&recorder.sink, &mut thread.stack_walk)
            }
            MemoryOutcome::Retained { .. } | MemoryOutcome::Mapped { .. } => AllocationSite::default(),
            _ => recorder.call_sites.of_allocation(&recorder.sink, &mut thread.stack_walk),
        };
        self.send(recorder, thread, change, by, time);
        match change {
            Change::TensorAllocated { .. } => self.search_if_due(recorder, thread),
            Change::TensorFailed { .. } => self.search(recorder, thread, true),
            _ => {}
        }
        Some(())
    }

    fn follow_pool(&self, recorder: &'static Recorder, thread: &mut Thread, device: u32, bytes: u64, now: Nanos) {
        let is_due = bytes >= LARGE_BLOCK_BYTES || now.0 >= self.pool_query_due.load(Relaxed);
        // Captures are not seen when attached.
        if is_due && !recorder.captures.any() && !recorder.sink.config.link.is_attached() {
            self.pool_query_due.store(now.0 + POOL_QUERY_NS, Relaxed);
            if let Some(bytes) = self.queries.pool_bytes(device) {
                self.send_reserved(recorder, thread, device, bytes);
            }
        }
    }

    /// `change` says which context has ended, and its blocks with it.
    pub fn context_ended(&self, recorder: &'static Recorder, thread: &mut Thread, change: Change) {
        self.send(recorder, thread, change, AllocationSite::default(), os::now());
    }
}
