//! Times launches with pairs of events, one launch at a time, and collects the results later on the control thread.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::time::Duration;

use foldhash::HashSet;
use kerntap_trace::{Nanos, ThreadId, Timing, WorkId};
use parking_lot::Mutex;

use super::gate::{Gate, Watchdog, Word};
use crate::cuda::{CuResult, CudaEvent, Elapsed, Events, Handle};
use crate::kernels::{Budget, DueTiming, Need};
use crate::os;
use crate::recorder::{Recorder, spawn};
use crate::sink::Event;

const MAX_CONTEXTS: usize = 64;
/// In each context.
const MAX_PENDING: usize = 2048;
/// A pair around nothing shows what the events themselves take. The first few gated timings have one, and then a few.
const FIRST_BASELINES: u32 = 16;
const BASELINE_EVERY: u32 = 32;
/// Each time that the watchdog has to open a gate, twice as many timings go without one, up to this many doublings.
const MAX_BACK_OFF: u32 = 12;
/// How long the end of a context waits for its timings.
const CONTEXT_END_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Timer {
    /// The stream of the launch that is being timed, plus one.
    stream: AtomicUsize,
    /// Another thread has launched on it meanwhile.
    disturbed: AtomicBool,
    /// Rises whenever a context may be about to end. Older events are never touched again.
    generation: AtomicU32,
    events: OnceLock<Events>,
    watchdog: Watchdog,
    pub budget: Budget,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    contexts: Vec<Context>,
    /// Each context has its own, as its end takes the page from the GPU.
    words: Vec<(usize, Word)>,
    /// Whether gates may be used, once that has been found out.
    has_watchdog: Option<bool>,
    gated: u32,
    back_off: u32,
    ungated_left: u32,
}

struct Context {
    handle: usize,
    id: Option<u64>,
    generation: u32,
    /// `None` until a gate has been tried, and `Some(None)` if the context cannot have one.
    gate: Option<Option<Gate>>,
    /// The streams that last refused its events. They are another context's, which may be unable to read the gate.
    foreign: HashSet<usize>,
    spare: Vec<[CudaEvent; 2]>,
    pending: Vec<Pending>,
}

struct Pending {
    pair: [CudaEvent; 2],
    /// `None` if the timing is not valid.
    timing: Option<Timing>,
    work: Option<WorkId>,
}

impl Timer {
    #[inline]
    pub fn untimed(&self, stream: Handle, real: &mut dyn FnMut() -> CuResult) -> CuResult {
        let is_being_timed = || self.stream.load(Relaxed) == stream as usize + 1;
        let (before, result) = (is_being_timed(), real());
        if before || is_being_timed() {
            self.disturbed.store(true, Relaxed);
        }
        result
    }

    /// Makes the real call between two events, and gives its result and when it returned. `None` if it was not made.
    ///
    /// # Safety
    /// `real` launches on `stream`.
    #[cold]
    #[inline(never)]
    pub unsafe fn time(
        &'static self,
        recorder: &'static Recorder,
        thread: ThreadId,
        stream: Handle,
        due: DueTiming,
        real: &mut dyn FnMut() -> CuResult,
    ) -> Option<(CuResult, Nanos)> {
        let events = os::get_or_race(&self.events, Events::find);
        let state = &mut *self.state.try_lock()?;
        if recorder.sink.status.has_ended() {
            return None;
        }
        // SAFETY: the caller's promise.
        let runs = unsafe { recorder.driver.is_capturing(stream) } == Some(false);
        let is_paid = due.work.is_some() || self.budget.take_extra(Need::Function);
        let index = self.context(recorder, state)?;
        if !runs || !is_paid {
            return None;
        }
        let may_gate = due.may_gate && !state.contexts[index].foreign.contains(&(stream as usize));
        let gate = if may_gate { self.gate(recorder, state, index) } else { None };
        let wants_baseline = gate.is_some() && (state.gated < FIRST_BASELINES || state.gated % BASELINE_EVERY == 0);
        let context = &mut state.contexts[index];

        let mut measure = |work: Option<WorkId>, real: &mut dyn FnMut() -> (CuResult, Nanos)| {
            let pair = context.spare.pop().or_else(|| events.relaxed(|| Some([events.create()?, events.create()?])))?;
            self.disturbed.store(false, SeqCst);
            self.stream.store(stream as usize + 1, SeqCst);
            // SAFETY: the caller's promise, and the lock keeps other gates from closing.
            let (closed, began, recorded) = unsafe {
                let closed = gate.and_then(|gate| self.watchdog.close(gate, events, stream));
                (closed, os::now(), events.record(pair[0], stream))
            };
            let (result, time) = real();
            // SAFETY: the program launches on `stream`.
            let recorded = recorded && unsafe { events.record(pair[1], stream) };
            let slack_ns = if closed.is_some() { 0 } else { (os::now().0 - began.0).max(1) };
            let was_stuck = closed.is_some_and(|closed| !closed.open());
            self.stream.store(0, SeqCst);
            if recorded {
                context.foreign.remove(&(stream as usize));
            } else {
                context.foreign.insert(stream as usize);
            }
            let is_valid = result == 0 && recorded && !was_stuck && !self.disturbed.load(SeqCst);
            let timing = is_valid.then_some(Timing { thread, time, elapsed_ns: 0, slack_ns });
            context.pending.push(Pending { pair, timing, work });
            if gate.is_some() && slack_ns > 0 {
                context.gate = Some(None);
            }
            Some((result, time, was_stuck))
        };
        if wants_baseline {
            measure(None, &mut || (0, Nanos(0)));
        }
        let (result, time, was_stuck) = measure(due.work, &mut || (real(), os::now()))?;
        if was_stuck {
            state.back_off = MAX_BACK_OFF.min(state.back_off + 2);
            state.ungated_left = 1 << state.back_off;
        } else if gate.is_some() {
            (state.gated, state.back_off) = (state.gated.wrapping_add(1), state.back_off.saturating_sub(1));
        }
        Some((result, time))
    }

    /// The place of the calling thread's context, if it has room for another timing.
    fn context(&self, recorder: &Recorder, state: &mut State) -> Option<usize> {
        let (handle, generation) = (recorder.driver.context()?, self.generation.load(SeqCst));
        // SAFETY: it is this thread's context.
        let (id, handle) = (unsafe { recorder.driver.context_id(handle) }, handle as usize);
        state
            .contexts
            .retain(|context| context.generation == generation && (context.handle != handle || context.id == id));
        let index = state.contexts.iter().position(|context| context.handle == handle).or_else(|| {
            let (foreign, spare, pending) = Default::default();
            let new = Context { handle, id, generation, gate: None, foreign, spare, pending };
            if state.contexts.len() >= MAX_CONTEXTS {
                return None;
            }
            state.contexts.push(new);
            Some(state.contexts.len() - 1)
        })?;
        (state.contexts[index].pending.len() < MAX_PENDING).then_some(index)
    }

    fn gate(&'static self, recorder: &'static Recorder, state: &mut State, index: usize) -> Option<Gate> {
        let start_watchdog = || {
            // A thread that takes the lock after the recording has ended closes no gate.
            let may_end = || recorder.sink.status.has_ended() && self.state.try_lock().is_some();
            let has_started = !recorder.cuda_variables.launches_block
                && spawn("kerntap-gate", move || self.watchdog.run(may_end)).is_ok();
            if has_started {
                self.watchdog.wait_until_running();
            }
            has_started
        };
        let backs_off = state.ungated_left > 0;
        state.ungated_left = state.ungated_left.saturating_sub(1);
        if backs_off || !*state.has_watchdog.get_or_insert_with(start_watchdog) || !self.watchdog.is_running() {
            return None;
        }
        let (context, words, events) = (&mut state.contexts[index], &mut state.words, self.events.get()?);
        let handle = context.handle;
        *context.gate.get_or_insert_with(|| {
            let word = words.iter().find(|(owner, _)| *owner == handle).map(|(_, word)| *word).or_else(|| {
                if words.len() >= 16 * MAX_CONTEXTS {
                    return None;
                }
                let word = Word::new()?;
                words.push((handle, word));
                Some(word)
            })?;
            events.relaxed(|| word.share(events))
        })
    }

    /// Sends the timings that have finished, and waits at most so long for the others.
    pub fn collect_timings(&self, recorder: &Recorder, timeout: Duration) {
        let deadline = os::later(os::now(), timeout);
        loop {
            let is_done = match self.state.try_lock_for(os::until(deadline)) {
                Some(mut state) if !recorder.captures.any() => self.collect(recorder, &mut state),
                _ => false,
            };
            if is_done || os::now() >= deadline {
                return;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// True if none is left.
    fn collect(&self, recorder: &Recorder, state: &mut State) -> bool {
        let Some(events) = self.events.get() else { return true };
        let is_alive = |context: &Context| {
            // SAFETY: in this era no context has ended, as far as the hooks have seen.
            context.generation == self.generation.load(SeqCst)
                && unsafe { recorder.driver.context_id(context.handle as Handle) } == context.id
        };
        state.contexts.retain(is_alive);
        for Context { pending, spare, .. } in state.contexts.iter_mut().filter(|context| !context.pending.is_empty()) {
            let mut is_unfinished = |pending: &Pending| {
                match (pending.timing, events.elapsed(pending.pair)) {
                    (_, Elapsed::NotYet) => return true,
                    (Some(timing), Elapsed::Nanos(elapsed_ns)) => {
                        if let Some(work) = pending.work {
                            self.budget.measured(work, elapsed_ns);
                        }
                        recorder.sink.send(Event::Timing(Timing { elapsed_ns, ..timing }));
                    }
                    _ => {}
                }
                spare.push(pending.pair);
                false
            };
            events.relaxed(|| pending.retain(&mut is_unfinished));
        }
        state.contexts.iter().all(|context| context.pending.is_empty())
    }

    /// A context may be about to end, and its events with it. `may_wait` says that the driver will wait for it anyway.
    pub fn context_ends(&self, recorder: &Recorder, may_wait: bool) {
        let Some(events) = self.events.get() else { return };
        self.collect_timings(recorder, if may_wait { CONTEXT_END_TIMEOUT } else { Duration::ZERO });
        let state = self.state.try_lock_for(CONTEXT_END_TIMEOUT);
        let generation = self.generation.fetch_add(1, SeqCst);
        let contexts = state.map(|mut state| std::mem::take(&mut state.contexts)).unwrap_or_default();
        for Context { spare, pending, .. } in contexts.into_iter().filter(|context| context.generation == generation) {
            let pairs = spare.into_iter().chain(pending.into_iter().map(|pending| pending.pair));
            events.relaxed(|| pairs.flatten().for_each(|event| events.destroy(event)));
        }
    }
}
