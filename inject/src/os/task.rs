//! What the kernel says of another thread of this process. Asking never stops or wakes that thread.

use std::fs;

use kerntap_trace::ThreadId;

/// Gives the calling thread an empty descriptor table of its own, out of the program's reach. It fails before Linux 5.9.
pub fn leave_descriptor_table() -> bool {
    // SAFETY: with this flag, only the thread's new copy of the table is touched.
    unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) == 0 }
}

/// Whether a seccomp filter may apply to the calling thread.
pub fn may_be_filtered() -> bool {
    let status = fs::read("/proc/thread-self/status").unwrap_or_default();
    !status.split(|byte| *byte == b'\n').any(|line| line == b"Seccomp:\t0")
}

fn read(thread: ThreadId, file: &str) -> Option<Vec<u8>> {
    fs::read(format!("/proc/self/task/{}/{file}", thread.0)).ok()
}

/// Whether it runs or is ready to. `None` if it has ended, or `/proc` does not say.
pub fn is_runnable(thread: ThreadId) -> Option<bool> {
    let stat = read(thread, "stat")?;
    match stat.get(stat.iter().rposition(|byte| *byte == b')')? + 2)? {
        b'Z' | b'X' => None,
        state => Some(*state == b'R'),
    }
}

/// The stack pointer and the program counter of a thread that is asleep in the kernel.
pub fn sleeps_at(thread: ThreadId) -> Option<(usize, usize)> {
    let text = String::from_utf8(read(thread, "syscall")?).ok()?;
    let mut words = text.split_whitespace().rev().map(|word| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let (pc, sp) = (words.next()??, words.next()??);
    Some((sp, pc))
}

/// How long it has waited for a CPU in all, without a wait that is still going on. gVisor does not say.
pub fn run_delay_ns(thread: ThreadId) -> Option<u64> {
    String::from_utf8(read(thread, "schedstat")?).ok()?.split(' ').nth(1)?.parse().ok()
}

pub fn cpu_time_ns(thread: ThreadId) -> Option<u64> {
    // This is the id that `pthread_getcpuclockid` makes.
    let clock = (!(thread.0 as libc::clockid_t) << 3) | 6;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    let is_known = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    is_known.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
