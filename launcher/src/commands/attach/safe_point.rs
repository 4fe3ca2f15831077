//! Finds a thread that may call `pthread_create`, which allocates. All else is left to the thread that this makes.
//!
//! A thread is safe while it waits in a call that no allocator makes, or runs code outside the allocator, the C library
//! and the loader. A waiting thread is taken first, as then the program does not pause at all.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use foldhash::HashMap;

use super::targets;
use crate::host::processes;
use crate::ptrace::architecture::{self, Registers};
use crate::ptrace::borrowed::Stopped;
use crate::ptrace::memory::{self, Mapping, Memory};
use crate::ptrace::symbols;

const PATIENCE: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_millis(1);
const STACK_BYTES: u64 = 32 << 10;
/// What a thread that waits for one of the C library's own locks expects to find in it.
const CONTENDED: u64 = 2;

pub fn stop_a_thread(pid: u32, memory: &Memory) -> Result<Stopped> {
    let (deadline, mut allocators) = (Instant::now() + PATIENCE, HashMap::default());
    let mut refusal = None;
    while Instant::now() < deadline {
        let mappings = memory::mappings(pid)?;
        // Our own writer has a descriptor table of its own.
        let threads = processes::threads(pid).into_iter().filter(|(_, name)| !name.starts_with("kerntap-"));
        let mut threads: Vec<_> = threads.filter_map(|(thread, _)| Some((rank(pid, thread)?, thread))).collect();
        threads.sort_by_key(|&(rank, thread)| (rank, thread == pid));
        for (_, thread) in threads {
            let stopped = match Stopped::stop(thread) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => continue,
                // ptrace says the same of a thread that has another tracer or is exiting, and both may pass.
                Err(error) if error.raw_os_error() == Some(libc::EPERM) => {
                    refusal =
                        targets::why_traced(thread).or(refusal).or_else(|| Some(targets::why_denied(pid, &error)));
                    continue;
                }
                stopped => stopped.map_err(|error| targets::why_denied(pid, &error))?,
            };
            refusal = None;
            let mut allocates = |code: &Mapping| {
                let exports =
                    || symbols::functions(memory, &mappings, code).is_some_and(|all| all.contains_key(&b"malloc"[..]));
                *allocators.entry(code.range.start).or_insert_with(exports)
            };
            if is_safe(&stopped.registers, memory, &mappings, &mut allocates) {
                return Ok(stopped);
            }
        }
        std::thread::sleep(RETRY_AFTER);
    }
    if let Some(refusal) = refusal {
        return Err(refusal);
    }
    bail!(
        "timed out after {PATIENCE:?} because every thread was inside the allocator, the dynamic loader or a lock; \
         the process was not modified\n\
         try: attaching again"
    )
}

/// 0 if the thread waits in a harmless call, 2 if it runs, and `None` if it is not worth stopping. In between is a wait
/// that was stopped before: if kerntap is killed while it has that thread, the wait ends with `EINTR`.
fn rank(pid: u32, thread: u32) -> Option<u8> {
    let state = std::fs::read_to_string(format!("/proc/{pid}/task/{thread}/syscall")).unwrap_or_default();
    let mut words = state.split_whitespace();
    let Some(number) = words.next().and_then(|word| word.parse().ok()) else { return Some(2) };
    let mut argument = || words.next().and_then(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    is_harmless_wait(number, [argument()?, argument()?, argument()?])
        .then_some((number == libc::SYS_restart_syscall).into())
}

fn is_harmless_wait(number: i64, [_, operation, expected]: [u64; 3]) -> bool {
    match (number, operation as i32 & libc::FUTEX_CMD_MASK) {
        (libc::SYS_futex, libc::FUTEX_WAIT) => expected != CONTENDED,
        (libc::SYS_futex, operation) => operation == libc::FUTEX_WAIT_BITSET,
        _ => architecture::WAITS.contains(&number) || WAITS.contains(&number),
    }
}

const WAITS: &[i64] = &[
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_clock_nanosleep,
    libc::SYS_flock,
    libc::SYS_nanosleep,
    libc::SYS_ppoll,
    libc::SYS_pselect6,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_restart_syscall,
    libc::SYS_rt_sigsuspend,
    libc::SYS_wait4,
    libc::SYS_waitid,
];

fn is_safe(
    registers: &Registers,
    memory: &Memory,
    mappings: &[Mapping],
    allocates: &mut dyn FnMut(&Mapping) -> bool,
) -> bool {
    let at = |address: u64| mappings.iter().find(|mapping| mapping.range.contains(&address));
    let Some((code, stack)) = at(registers.counter()).zip(at(registers.stack())) else { return false };
    let is_one_of = |names: &[&str]| names.iter().any(|name| code.file_name().starts_with(name));
    if is_one_of(&["ld-"]) || registers.stack() - stack.range.start < STACK_BYTES {
        return false;
    }
    match registers.system_call(memory) {
        Some((number, arguments)) => is_harmless_wait(number, arguments),
        None => !is_one_of(&["libc.so", "libc-", "libpthread", "libdl", "[v"]) && !allocates(code),
    }
}
