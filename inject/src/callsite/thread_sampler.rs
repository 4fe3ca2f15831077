//! In a long silence, finds whether each thread that makes CUDA calls is running, and in which library.

use std::time::Duration;

use foldhash::HashMap;
use kerntap_trace::{Nanos, TextId, ThreadId, ThreadSample, ThreadState};
use parking_lot::Mutex;

use crate::os::perf::{self, ClockSampler};
use crate::os::{self, Copied, Memory, task};
use crate::sink::Sink;
use crate::unwind::{Binaries, Owner, Registers};

/// A sample costs a running thread a few interrupts, so a shorter silence has none, and they are at least this far apart.
const PERIOD_NS: u64 = 4_000_000;
/// How long the running threads are watched for one sample.
const WINDOW: Duration = Duration::from_nanos(perf::PERIOD_NS * 3 / 2);
const MAX_THREADS: usize = 8;
/// How far a stack is unwound in search of the code that has called the C or C++ runtime.
const MAX_FRAMES: usize = 16;

/// The first live threads to have made a CUDA call.
#[derive(Default)]
pub struct CallingThreads(Mutex<Vec<ThreadId>>);

impl CallingThreads {
    #[cold]
    pub fn add(&self, thread: ThreadId) {
        let mut threads = self.0.lock();
        threads.retain(|known| *known != thread && os::has_thread(*known));
        if threads.len() < MAX_THREADS {
            threads.push(thread);
        }
    }
}

/// A thread's times at its last sample.
#[derive(Clone, Copy)]
struct Delay {
    cpu_ns: u64,
    run_delay_ns: u64,
    /// The part of the delay that no sample stands for yet.
    unreported_ns: i64,
}

/// It belongs to the sampler thread.
pub struct ThreadSampler {
    binaries: Binaries,
    /// `None` for a thread whose clock was refused.
    clocks: HashMap<ThreadId, Option<ClockSampler>>,
    may_open_clocks: bool,
    /// Of the threads that have been runnable in this silence.
    delays: HashMap<ThreadId, Delay>,
    last_sample: Nanos,
}

impl ThreadSampler {
    /// `None` if the thread cannot have descriptors of its own, as the program might close or reuse any others.
    pub fn new() -> Option<Self> {
        task::leave_descriptor_table().then(|| Self {
            binaries: Binaries::default(),
            clocks: HashMap::default(),
            // A filter may answer `perf_event_open` by killing the process, as systemd's do.
            may_open_clocks: !task::may_be_filtered(),
            delays: HashMap::default(),
            last_sample: Nanos(0),
        })
    }

    /// The silence has lasted `quiet_ns` at `time`.
    pub fn sample(&mut self, sink: &Sink, threads: &CallingThreads, time: Nanos, quiet_ns: u64) -> Vec<ThreadSample> {
        if quiet_ns.min(time.0 - self.last_sample.0) < PERIOD_NS {
            return Vec::new();
        }
        let elapsed_ns = time.0 - std::mem::replace(&mut self.last_sample, time).0;
        if elapsed_ns > quiet_ns {
            self.delays.clear();
        }
        let threads = threads.0.lock().clone();
        self.clocks.retain(|thread, _| threads.contains(thread));
        let (mut samples, mut runnable) = (Vec::new(), Vec::new());
        for thread in threads {
            match task::is_runnable(thread) {
                Some(true) => runnable.push(thread),
                Some(false) => {
                    let binary = self.binary_of_sleeper(sink, thread).unwrap_or(TextId::NONE);
                    samples.push(ThreadSample { thread, time, state: ThreadState::Waiting, binary });
                }
                None => _ = self.clocks.remove(&thread),
            }
        }
        if runnable.is_empty() {
            return samples;
        }
        let cpu_times: Vec<_> = runnable.iter().map(|thread| self.start_watching(*thread)).collect();
        std::thread::sleep(WINDOW);
        let stop =
            |thread| (self.clocks.get(thread).and_then(|clock| clock.as_ref()?.stop()), task::cpu_time_ns(*thread));
        let seen: Vec<_> = runnable.iter().map(stop).collect();
        for ((thread, before), (stack, after)) in runnable.into_iter().zip(cpu_times).zip(seen) {
            let is_descheduled = self.is_descheduled(thread, before.zip(after), elapsed_ns) == Some(true);
            let state = if is_descheduled { ThreadState::Descheduled } else { ThreadState::Running };
            let binary = stack.filter(|_| !is_descheduled).and_then(|perf::StackSample { pc, sp, fp, lr, stack }| {
                let read = |address: usize| stack.get(address.checked_sub(sp)? / size_of::<usize>()).copied();
                self.binary_of(sink, Registers { pc, sp, fp, lr }, read)
            });
            samples.push(ThreadSample { thread, time, state, binary: binary.unwrap_or(TextId::NONE) });
        }
        samples
    }

    /// Whether this sample, which stands for `elapsed_ns`, counts as a wait for a CPU. `cpu_ns` is from around the window.
    ///
    /// The sampler shares the thread's CPU quota, so it tends to run just when the thread does. So after the first sample of
    /// a silence, samples are counted in proportion to the delay that the scheduler has measured.
    fn is_descheduled(&mut self, thread: ThreadId, cpu_ns: Option<(u64, u64)>, elapsed_ns: u64) -> Option<bool> {
        let ((before, cpu_ns), run_delay_ns) = (cpu_ns?, task::run_delay_ns(thread)?);
        let Some(last) = self.delays.get(&thread).copied() else {
            self.delays.insert(thread, Delay { cpu_ns, run_delay_ns, unreported_ns: 0 });
            return Some(before == cpu_ns);
        };
        let owed_ns = last.unreported_ns + run_delay_ns.saturating_sub(last.run_delay_ns) as i64;
        let is_descheduled = last.cpu_ns == cpu_ns || owed_ns > elapsed_ns as i64 / 2;
        let unreported_ns = owed_ns - if is_descheduled { elapsed_ns as i64 } else { 0 };
        self.delays.insert(thread, Delay { cpu_ns, run_delay_ns, unreported_ns });
        Some(is_descheduled)
    }

    /// Returns the thread's CPU time.
    fn start_watching(&mut self, thread: ThreadId) -> Option<u64> {
        if self.may_open_clocks
            && let Some(clock) = self.clocks.entry(thread).or_insert_with(|| ClockSampler::open(thread))
        {
            clock.start();
        }
        task::cpu_time_ns(thread)
    }

    fn binary_of_sleeper(&mut self, sink: &Sink, thread: ThreadId) -> Option<TextId> {
        let ((sp, pc), memory) = (task::sleeps_at(thread)?, Copied::of(sink.pid));
        let frame = Registers { pc: pc.checked_sub(1)?, sp, ..Registers::default() };
        let binary = self.binary_of(sink, frame, |address| memory.word(address))?;
        // If it has woken meanwhile, its stack was read while it changed.
        (task::sleeps_at(thread) == Some((sp, pc))).then_some(binary)
    }

    /// The path of the innermost binary that is not the C or C++ runtime.
    fn binary_of(
        &mut self,
        sink: &Sink,
        mut frame: Registers,
        read: impl Fn(usize) -> Option<usize>,
    ) -> Option<TextId> {
        for _ in 0..MAX_FRAMES {
            let loaded = self.binaries.find(frame.pc)?;
            if loaded.owner != Owner::Runtime {
                return sink.intern(&loaded.binary.path);
            }
            frame = loaded.rule(frame.pc).step(frame, &read)?;
        }
        None
    }
}
