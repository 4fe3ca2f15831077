//! Watches a Jetson's deep learning accelerators, which CUPTI does not see.
//!
//! The kernel powers a core while it has work, and accounts for that in sysfs. The analysis cuts what is seen here to
//! the recording's windows, which only the program's processes know.

use std::fs;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use kerntap_trace::{Dla, DlaInterval, Folder, Machine, Nanos, Record};

use crate::host::{clock, signals};

/// It links to every platform device, wherever a release has put it under /sys/devices.
const DEVICES: &str = "/sys/bus/platform/devices";
const TICK: Duration = Duration::from_millis(10);
/// For each core: 200 KB. Beyond it, neighbours are merged.
const MAX_INTERVALS: usize = 8192;

/// Nothing, on a machine without a DLA.
pub struct Watch(Option<(Sender<()>, JoinHandle<Vec<Record>>)>);

impl Watch {
    pub fn start(folder: &Folder) -> Self {
        let machine = Machine::this();
        let mut cores: Vec<_> = cores(&machine).into_iter().map(|found| Core::new(found, &machine)).collect();
        if cores.is_empty() {
            return Self(None);
        }
        let ((stop, stopped), folder) = (mpsc::channel(), folder.clone());
        let watch = move || {
            let (mut opening, mut goes_on) = (None, true);
            while goes_on {
                goes_on = stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout);
                opening = opening.or_else(|| folder.opening());
                cores.iter_mut().for_each(|core| core.look(opening));
            }
            cores.into_iter().map(|core| Record::Dla(core.seen)).collect()
        };
        Self(signals::spawn_undisturbed(watch).ok().map(|thread| (stop, thread)))
    }

    pub fn finish(self) -> Vec<Record> {
        let Some((stop, thread)) = self.0 else { return Vec::new() };
        drop(stop);
        thread.join().unwrap_or_default()
    }
}

/// Each core's number and its `power` folder. The devices have names like `15880000.nvdla0`.
pub fn cores(machine: &Machine) -> Vec<(u32, PathBuf)> {
    let core = |entry: fs::DirEntry| {
        Some((entry.file_name().to_str()?.rsplit_once(".nvdla")?.1.parse().ok()?, entry.path().join("power")))
    };
    let mut cores: Vec<_> =
        fs::read_dir(machine.path(DEVICES)).into_iter().flatten().flatten().flat_map(core).collect();
    cores.sort();
    cores
}

struct Core {
    power: PathBuf,
    last: Option<(Nanos, Reading)>,
    /// Activity that lies within so many nanoseconds makes one interval.
    grain: u64,
    seen: Dla,
}

#[derive(Clone, Copy)]
enum Reading {
    /// The kernel's own count since boot, which misses nothing between two looks.
    Milliseconds(u64),
    IsActive(bool),
}

impl Core {
    fn new((core, power): (u32, PathBuf), machine: &Machine) -> Self {
        let host = machine.read("/proc/sys/kernel/hostname").unwrap_or_default().into_bytes();
        let seen = Dla { host, boot_id: clock::boot_id(), core, watched: None, intervals: Vec::new() };
        let mut core = Self { power, last: None, grain: 0, seen };
        core.look(None);
        core
    }

    fn read(&self) -> Option<Reading> {
        let text = |name| fs::read_to_string(self.power.join(name)).ok();
        let is_active = match text("runtime_status")?.trim() {
            "active" | "resuming" | "suspending" => true,
            "suspended" => false,
            // Without power management the counter stands still, whatever the core does.
            _ => return None,
        };
        match text("runtime_active_time") {
            Some(counter) => counter.trim().parse().ok().map(Reading::Milliseconds),
            None => Some(Reading::IsActive(is_active)),
        }
    }

    fn look(&mut self, opening: Option<Nanos>) {
        let Some(reading) = self.read() else { return };
        let end = Nanos(clock::monotonic().as_nanos() as u64);
        let Some((start, before)) = self.last.replace((end, reading)) else { return };
        self.seen.watched.get_or_insert((start, end)).1 = end;
        let active_ns = match (before, reading) {
            (Reading::Milliseconds(then), Reading::Milliseconds(now)) => {
                now.saturating_sub(then).saturating_mul(1_000_000)
            }
            (Reading::IsActive(then), Reading::IsActive(now)) => {
                (end.0 - start.0) * (u64::from(then) + u64::from(now)) / 2
            }
            _ => 0,
        };
        // A long --delay would use up the intervals.
        if active_ns > 0 && opening.is_none_or(|opening| end > opening) {
            add(&mut self.seen.intervals, &mut self.grain, DlaInterval { start, end, active_ns });
        }
    }
}

fn add(intervals: &mut Vec<DlaInterval>, grain: &mut u64, new: DlaInterval) {
    let absorb = |earlier: &mut DlaInterval, later: &DlaInterval, grain: u64| {
        let fits = later.end.0 - earlier.start.0 <= grain;
        if fits {
            (earlier.end, earlier.active_ns) = (later.end, earlier.active_ns.saturating_add(later.active_ns));
        }
        fits
    };
    if !intervals.last_mut().is_some_and(|last| absorb(last, &new, *grain)) {
        intervals.push(new);
    }
    while intervals.len() >= MAX_INTERVALS {
        *grain = (*grain).max(TICK.as_nanos() as u64) * 2;
        intervals.dedup_by(|later, earlier| absorb(earlier, later, *grain));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_watch_keeps_its_sum_and_its_pauses_in_bounded_memory() {
        let (mut intervals, mut grain, tick) = (Vec::new(), 0, TICK.as_nanos() as u64);
        for index in (0..500_000).chain(600_000..1_100_000) {
            let (start, end) = (Nanos(index * tick), Nanos((index + 1) * tick));
            add(&mut intervals, &mut grain, DlaInterval { start, end, active_ns: 7 });
        }
        assert!((MAX_INTERVALS / 4..MAX_INTERVALS).contains(&intervals.len()));
        assert_eq!(intervals.iter().map(|interval| interval.active_ns).sum::<u64>(), 7_000_000);
        assert!(
            intervals.iter().all(|interval| interval.end.0 <= 500_000 * tick || interval.start.0 >= 600_000 * tick)
        );
    }
}
