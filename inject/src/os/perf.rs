//! Samples where a running thread is, with a software clock of `perf_event_open`. The kernel takes the sample in a timer
//! interrupt, and only in user mode, so the thread gets no signal and no system call is interrupted.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use kerntap_trace::ThreadId;

use super::page_bytes;

/// In the thread's CPU time.
pub const PERIOD_NS: u64 = 100_000;
/// How much of the top of the stack a sample copies.
const STACK_BYTES: usize = 4096;
const DATA_PAGES: usize = 4;

// From `linux/perf_event.h`.
const TYPE_SOFTWARE: u32 = 1;
const COUNT_SW_TASK_CLOCK: u64 = 1;
const SAMPLE_REGS_USER: u64 = 1 << 12;
const SAMPLE_STACK_USER: u64 = 1 << 13;
const DISABLED: u64 = 1;
const EXCLUDE_KERNEL: u64 = 1 << 5;
const EXCLUDE_HV: u64 = 1 << 6;
const FLAG_FD_CLOEXEC: u64 = 1 << 3;
const IOC_ENABLE: u64 = 0x2400;
const IOC_DISABLE: u64 = 0x2401;
const RECORD_SAMPLE: u32 = 9;
const SAMPLE_REGS_ABI_64: usize = 2;
const DATA_HEAD: usize = 1024;
const DATA_TAIL: usize = 1032;

/// From `asm/perf_regs.h`: the frame pointer, aarch64's link register, the stack pointer and the program counter.
const REGISTERS: u64 = if cfg!(target_arch = "aarch64") { 0b1111 << 29 } else { 0b111 << 6 };

/// `perf_event_attr`, as far as `PERF_ATTR_SIZE_VER3`.
#[derive(Default)]
#[repr(C)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    unused: [u64; 4],
    sample_regs_user: u64,
    sample_stack_user: u32,
    clock_id: i32,
}

const _: () = assert!(size_of::<Attributes>() == 96);

pub struct StackSample {
    pub pc: usize,
    pub sp: usize,
    pub fp: usize,
    /// Zero on x86-64.
    pub lr: usize,
    /// The words from `sp` upward.
    pub stack: Vec<usize>,
}

pub struct ClockSampler {
    event: OwnedFd,
    /// A page of control fields, and then the ring. A forked child does not inherit the mapping.
    mapping: *mut u8,
}

impl ClockSampler {
    /// `None` where the kernel or the sandbox forbids it.
    pub fn open(thread: ThreadId) -> Option<Self> {
        let attributes = Attributes {
            kind: TYPE_SOFTWARE,
            size: size_of::<Attributes>() as u32,
            config: COUNT_SW_TASK_CLOCK,
            sample_period: PERIOD_NS,
            sample_type: SAMPLE_REGS_USER | SAMPLE_STACK_USER,
            flags: DISABLED | EXCLUDE_KERNEL | EXCLUDE_HV,
            sample_regs_user: REGISTERS,
            sample_stack_user: STACK_BYTES as u32,
            ..Attributes::default()
        };
        // SAFETY: the attributes have the size that they state, and a descriptor that the call returns has no other owner.
        let event = unsafe {
            let event =
                libc::syscall(libc::SYS_perf_event_open, &raw const attributes, thread.0, -1, -1, FLAG_FD_CLOEXEC);
            OwnedFd::from_raw_fd(i32::try_from(event).ok().filter(|event| *event >= 0)?)
        };
        let (bytes, access) = ((1 + DATA_PAGES) * page_bytes(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the kernel chooses an address that is not in use.
        let mapping =
            unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, libc::MAP_SHARED, event.as_raw_fd(), 0) };
        (mapping != libc::MAP_FAILED).then(|| Self { event, mapping: mapping.cast() })
    }

    pub fn start(&self) {
        // SAFETY: the request takes no pointer.
        unsafe { libc::ioctl(self.event.as_raw_fd(), IOC_ENABLE as _, 0) };
    }

    /// Returns the first sample since [`Self::start`]. There is none if the thread has not run in user mode.
    pub fn stop(&self) -> Option<StackSample> {
        // SAFETY: the request takes no pointer.
        unsafe { libc::ioctl(self.event.as_raw_fd(), IOC_DISABLE as _, 0) };
        // SAFETY: both are aligned words of the control page, which the kernel accesses atomically.
        let [head, tail] = [DATA_HEAD, DATA_TAIL].map(|at| unsafe { AtomicU64::from_ptr(self.mapping.add(at).cast()) });
        let (end, page) = (head.load(Acquire), page_bytes());
        // SAFETY: the offset is within the ring, and aligned as every record is. The kernel leaves it alone until the tail moves.
        let word =
            |at: u64| unsafe { self.mapping.add(page + at as usize % (DATA_PAGES * page)).cast::<usize>().read() };
        let words: Vec<usize> = (tail.load(Acquire)..end).step_by(size_of::<usize>()).map(word).collect();
        tail.store(end, Release);
        first_sample(&words)
    }
}

impl Drop for ClockSampler {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `open` made, and nothing points into it.
        unsafe { libc::munmap(self.mapping.cast(), (1 + DATA_PAGES) * page_bytes()) };
    }
}

fn first_sample(mut words: &[usize]) -> Option<StackSample> {
    loop {
        // A header has the type in its lowest 32 bits, and the record's bytes in its highest 16.
        let header = *words.first()?;
        let (record, rest) = words.split_at_checked(((header >> 48) / size_of::<usize>()).max(1))?;
        words = rest;
        let (fp, lr, sp, pc, stack) = match *record {
            _ if header as u32 != RECORD_SAMPLE => continue,
            #[cfg(target_arch = "x86_64")]
            [_, SAMPLE_REGS_ABI_64, fp, sp, pc, _, ref stack @ ..] => (fp, 0, sp, pc, stack),
            #[cfg(target_arch = "aarch64")]
            [_, SAMPLE_REGS_ABI_64, fp, lr, sp, pc, _, ref stack @ ..] => (fp, lr, sp, pc, stack),
            _ => continue,
        };
        let (copied_bytes, stack) = stack.split_last()?;
        return Some(StackSample { pc, sp, fp, lr, stack: stack.get(..copied_bytes / size_of::<usize>())?.to_vec() });
    }
}
