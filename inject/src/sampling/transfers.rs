//! Works out what a copy does from its addresses, as CUPTI would report it.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use kerntap_trace::{CopyDirection, Job, Memory};

use crate::cuda::{CopyArguments, Operand, Pointers};
use crate::kernels::CallKinds;
use crate::key::Key;
use crate::os;

/// Host memory is pinned in whole pages, which are at least this large.
const PAGE_BITS: u32 = 12;

/// Asking the driver about an address takes its locks, so each thread keeps the answers until memory is next allocated,
/// freed, pinned or unpinned.
#[derive(Default)]
pub struct AddressSpace {
    pointers: OnceLock<Pointers>,
    changes: AtomicU64,
}

impl AddressSpace {
    pub fn pointers(&self) -> &Pointers {
        os::get_or_race(&self.pointers, Pointers::find)
    }

    pub fn may_have_changed(&self) {
        self.changes.fetch_add(1, Relaxed);
    }

    /// `generation` changes when a context ends, and its memory with it.
    #[inline]
    pub fn describe(&self, known: &mut CallKinds, generation: u64, copy: CopyArguments) -> Job {
        let mut locate = |operand| {
            let (Operand::Host(address) | Operand::Device(address) | Operand::Unified(address)) = operand else {
                return (Memory::Array, None, false);
            };
            let key = Key::of((address >> PAGE_BITS, self.changes.load(Relaxed), generation));
            let page = known.page(key);
            if page.key != key {
                (page.key, (page.memory, page.device)) = (key, self.pointers().memory_at(address));
            }
            match (operand, page.memory) {
                (_, Memory::Device) => (Memory::Device, Some(page.device), false),
                // A module's variables, for one, are not among the allocations that the driver reports.
                (Operand::Device(_), Memory::Pageable | Memory::Unknown) => (Memory::Device, None, false),
                (Operand::Host(_), memory) => (memory, None, true),
                (_, memory) => (memory, None, matches!(memory, Memory::Pageable | Memory::Pinned)),
            }
        };
        let ((from, from_device, is_from_host), (to, to_device, is_to_host)) = (locate(copy.from), locate(copy.to));
        let is_unknown = |memory, is_host: bool| memory == Memory::Unknown && !is_host;
        let direction = match (is_from_host, is_to_host) {
            _ if is_unknown(from, is_from_host) || is_unknown(to, is_to_host) => CopyDirection::Unknown,
            (true, true) => CopyDirection::HostToHost,
            (true, false) => CopyDirection::HostToDevice,
            (false, true) => CopyDirection::DeviceToHost,
            _ if from_device.zip(to_device).is_some_and(|(from, to)| from != to) => CopyDirection::PeerToPeer,
            _ => CopyDirection::DeviceToDevice,
        };
        Job::Copy { direction, from, to, bytes: copy.bytes }
    }
}

/// Whether an asynchronous call that queues this job is sure to return without waiting for its stream.
pub fn never_blocks(job: Job) -> bool {
    match job {
        Job::Copy { direction: CopyDirection::HostToHost | CopyDirection::PeerToPeer, .. } => false,
        Job::Copy { from, to, .. } => [from, to].iter().all(|end| matches!(end, Memory::Device | Memory::Pinned)),
        _ => true,
    }
}

/// A number of up to 32 bits for the job's kinds of memory, its direction and the power of two of its size.
#[inline]
pub fn size_class(job: Job) -> u64 {
    let (kind, bytes) = match job {
        Job::Copy { direction, from, to, bytes } => {
            (1 << 12 | (direction as u64) << 8 | (from as u64) << 4 | to as u64, bytes)
        }
        _ => (1, split_size(job).1),
    };
    kind << 8 | u64::from(bytes.leading_zeros())
}

/// The job without its size, and the size.
#[inline]
pub fn split_size(mut job: Job) -> (Job, u64) {
    let bytes = match &mut job {
        Job::Copy { bytes, .. } | Job::Memset { bytes } => std::mem::take(bytes),
        _ => 0,
    };
    (job, bytes)
}

/// Adds up the copies of a batch that go between the same kinds of memory.
pub fn merge(jobs: impl Iterator<Item = Job>) -> Vec<Job> {
    let mut merged: Vec<Job> = Vec::new();
    for job in jobs {
        let (kind, more) = split_size(job);
        match merged.iter_mut().find(|known| split_size(**known).0 == kind) {
            Some(Job::Copy { bytes, .. }) => *bytes = bytes.saturating_add(more),
            _ => merged.push(job),
        }
    }
    merged
}
