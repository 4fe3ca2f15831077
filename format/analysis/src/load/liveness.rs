//! Tells whether a recorded process is still running, if it ran on this machine.

use std::fs;

/// Linux gives a process's start in these units on every architecture that CUDA runs on.
const TICKS_PER_SECOND: u64 = 100;
/// The boot time is in whole seconds.
const TOLERANCE_SECONDS: u64 = 2;

/// False also if that cannot be told.
pub fn is_running(process: &kerntap_trace::Process) -> bool {
    let has = |path: &str, expected: &[u8]| fs::read(path).is_ok_and(|text| text.trim_ascii_end() == expected);
    // A container shares the boot id but not the pids, and nearly always has a host name of its own.
    has("/proc/sys/kernel/random/boot_id", &process.boot_id)
        && has("/proc/sys/kernel/hostname", &process.host)
        // A process that started later has only been given the same pid.
        && start_of(process.pid).is_some_and(|start| start <= process.start_unix / 1_000_000_000 + TOLERANCE_SECONDS)
}

/// When the living process with this pid started, in seconds since 1970.
fn start_of(pid: u32) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| !["Z", "X"].contains(state))?;
    let ticks: u64 = fields.nth(18)?.parse().ok()?;
    let system = fs::read_to_string("/proc/stat").ok()?;
    let boot: u64 = system.lines().find_map(|line| line.strip_prefix("btime "))?.parse().ok()?;
    Some(boot + ticks / TICKS_PER_SECOND)
}
