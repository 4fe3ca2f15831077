//! Watches how much of each GPU's memory is in use, through NVML. That includes what the library cannot see from
//! inside the program: its contexts, and other processes.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use kerntap_trace::{DeviceUsage, Folder, Nanos, Record, Settings, UsageReading};
use log::debug;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::{Device, Nvml};

use crate::host::{self, clock, signals};

/// The time between two readings is a hundredth of the time so far, within these limits.
const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
const LONGEST_PERIOD: Duration = Duration::from_secs(10);
/// These two keep the record of one GPU under 1 MB.
const MAX_LEVELS: usize = 256;
const MAX_PROCESSES: usize = 128;

/// It watches nothing under `--no-memory`, or where there is no NVML.
pub struct Watch {
    thread: Option<(Sender<()>, JoinHandle<()>)>,
    /// The thread never holds the lock during a call of NVML, which may hang.
    gpus: Arc<Mutex<Vec<History>>>,
}

impl Watch {
    pub fn start(settings: &Settings) -> Self {
        let gpus = Arc::default();
        if settings.no_memory {
            return Self { thread: None, gpus };
        }
        let ((stop, stopped), shared) = (mpsc::channel(), Arc::clone(&gpus));
        let thread = signals::spawn_undisturbed(move || watch(&shared, &stopped));
        Self { thread: thread.ok().map(|thread| (stop, thread)), gpus }
    }

    /// Gives what has been read so far, without waiting for the thread. The program had no context before `cuda_start`.
    pub fn finish(self, cuda_start: Option<Nanos>) -> Vec<Record> {
        let gpus = self.gpus.lock().map(|mut gpus| std::mem::take(&mut *gpus)).unwrap_or_default();
        gpus.into_iter().filter_map(|gpu| gpu.into_usage(cuda_start)).map(Record::DeviceUsage).collect()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // NVML's exit handlers could wait for a call that hangs, or free what a running call uses.
        if self.thread.take().is_some_and(|(_stop, thread)| !thread.is_finished()) {
            host::exit::skip_handlers();
        }
    }
}

/// A time before which no process of the run had a context. The first process sets the run's opening from inside
/// `cuInit`, unless it waits for `cudaProfilerStart`.
pub fn cuda_start(folder: &Folder, settings: &Settings) -> Option<Nanos> {
    if settings.wait_for_start {
        return None;
    }
    let start = Duration::from_nanos(folder.opening()?.0).checked_sub(settings.delay)?;
    // A later time comes from the clock of another time namespace.
    (start <= clock::monotonic()).then_some(Nanos(start.as_nanos() as u64))
}

fn watch(gpus: &Mutex<Vec<History>>, stopped: &Receiver<()>) {
    let Ok(nvml) = Nvml::init().inspect_err(|error| debug!("GPU memory usage is not monitored: {error}")) else {
        return;
    };
    let open = |index| {
        let device = nvml.device_by_index(index).ok()?;
        let uuid = parse_uuid(&device.uuid().ok()?)?;
        Some((device, History::new(uuid)))
    };
    let (devices, histories): (Vec<Device>, _) = (0..nvml.device_count().unwrap_or(0)).filter_map(open).unzip();
    if let Ok(mut gpus) = gpus.lock() {
        *gpus = histories;
    }
    let began = Instant::now();
    loop {
        for (index, device) in devices.iter().enumerate() {
            if let Some(reading) = read(device)
                && let Ok(mut gpus) = gpus.lock()
                && let Some(gpu) = gpus.get_mut(index)
            {
                gpu.add(reading);
            }
        }
        let period = (began.elapsed() / 100).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        if stopped.recv_timeout(period) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}

fn read(device: &Device) -> Option<UsageReading> {
    let now = || Nanos(clock::monotonic().as_nanos() as u64);
    let start = now();
    // This is `nvmlDeviceGetMemoryInfo_v2`, which leaves out what the driver reserves, as nvidia-smi does.
    let used_bytes = device.memory_info().ok()?.used;
    let lists = [device.running_compute_processes(), device.running_graphics_processes()];
    let mut processes = Vec::new();
    for process in lists.into_iter().flatten().flatten() {
        // A process that both computes and draws is in both lists, with the same bytes.
        if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory
            && !processes.contains(&(process.pid, bytes))
        {
            processes.push((process.pid, bytes));
        }
    }
    processes.sort_by_key(|&(pid, bytes)| (std::cmp::Reverse(bytes), pid));
    processes.truncate(MAX_PROCESSES);
    Some(UsageReading { during: (start, now()), used_bytes, processes })
}

/// From `GPU-01234567-89ab-cdef-0123-456789abcdef`.
fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    let digits = text.strip_prefix("GPU-")?.replace('-', "");
    u128::from_str_radix(&digits, 16).ok().map(u128::to_be_bytes)
}

/// The readings of one GPU.
struct History {
    uuid: [u8; 16],
    levels: Vec<Level>,
}

/// The first and the last of consecutive readings with the same values.
struct Level {
    first: UsageReading,
    last: Option<UsageReading>,
}

impl History {
    fn new(uuid: [u8; 16]) -> Self {
        Self { uuid, levels: Vec::new() }
    }

    fn add(&mut self, reading: UsageReading) {
        match self.levels.last_mut() {
            Some(Level { first, last })
                if first.used_bytes == reading.used_bytes && first.processes == reading.processes =>
            {
                *last = Some(reading);
            }
            _ => self.levels.push(Level { first: reading, last: None }),
        }
        if self.levels.len() > MAX_LEVELS {
            self.drop_one_level();
        }
    }

    /// Drops the level that leaves the shortest gap, but never the first, the last or the highest.
    fn drop_one_level(&mut self) {
        let levels = &self.levels;
        let highest = (0..levels.len()).max_by_key(|index| levels[*index].first.used_bytes);
        let gap = |index: &usize| levels[index + 1].first.during.0.0 - levels[index - 1].first.during.0.0;
        if let Some(index) = (1..levels.len() - 1).filter(|index| Some(*index) != highest).min_by_key(gap) {
            self.levels.remove(index);
        }
    }

    fn into_usage(self, cuda_start: Option<Nanos>) -> Option<DeviceUsage> {
        let first = &self.levels.first()?.first;
        let used_before = cuda_start.is_some_and(|start| first.during.1 <= start).then_some(first.used_bytes);
        let readings = self.levels.into_iter().flat_map(|level| [Some(level.first), level.last]).flatten().collect();
        Some(DeviceUsage { boot_id: clock::boot_id(), uuid: self.uuid, used_before, readings })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_watch_keeps_the_highest_reading_and_covers_the_whole_run() {
        let mut history = History::new([0; 16]);
        for time in 0..10_000 {
            let used_bytes = if time == 1234 { 1000 } else { time % 7 };
            history.add(UsageReading { during: (Nanos(time), Nanos(time)), used_bytes, processes: Vec::new() });
        }
        let readings = history.into_usage(None).unwrap().readings;
        let times: Vec<u64> = readings.iter().map(|reading| reading.during.0.0).collect();
        assert_eq!((times.len(), times[0], times[MAX_LEVELS - 1]), (MAX_LEVELS, 0, 9999));
        assert!(times.contains(&1234));
        assert!(times.windows(2).all(|pair| pair[1] - pair[0] < 100), "{times:?}");
    }
}
