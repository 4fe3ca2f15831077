//! Logs the calls other than launches, and times a few of the copies and memsets among them.

use std::ptr::null_mut;

use kerntap_trace::{CallEffect, Job, Nanos, Origin, Place, Record, SampledCall, SampledFunction, api_name};

use super::Sampling;
use super::transfers::{merge, never_blocks, size_class, split_size};
use crate::cuda::{Batch, CuResult, DriverCall, Handle, Request, Transfer, resolve_stream};
use crate::kernels::{CallKind, DueTiming, Schedule};
use crate::key::Key;
use crate::os;
use crate::recorder::{Recorder, Thread};
use crate::sink::{Event, Sink};

/// A call that has taken this long walks its stack outside a burst too, which adds under a percent to it.
const LONG_CALL_NS: u64 = 200_000;

/// The id of a [`SampledFunction`]. `None` if it could not be defined.
pub fn define_function(sink: &Sink, name: &str, effect: CallEffect, place: Option<Place>) -> Option<u32> {
    let key = Key::of(("function", name, effect, place));
    sink.ids.find(key).or_else(|| {
        let (id, effect) = (sink.ids.fresh(), effect as u8);
        sink.define(Record::SampledFunction(SampledFunction { id, name: name.to_owned(), effect, place }), name.len())?;
        sink.ids.publish(key, id);
        Some(id)
    })
}

/// One call, while it is being made.
struct Hook<'a> {
    sampling: &'static Sampling,
    recorder: &'static Recorder,
    thread: &'a mut Thread,
    call: &'static DriverCall,
    /// `None` if the call is on no stream, or is being captured into a graph.
    stream: Option<Handle>,
    /// It allocates or loads code, which follows no pattern that its line could be inferred from.
    is_setup: bool,
    start: Nanos,
}

impl Sampling {
    /// Makes the real call and logs it.
    ///
    /// # Safety
    /// `request` describes the call that `real` makes.
    pub unsafe fn around_call(
        &'static self,
        recorder: &'static Recorder,
        thread: &mut Thread,
        call: &'static DriverCall,
        request: Request,
        per_thread: bool,
        real: &mut dyn FnMut() -> CuResult,
    ) {
        let is_setup = matches!(request, Request::Setup);
        if recorder.sink.status.is_recording() {
            let stream = match request {
                Request::Transfer(_, stream) => Some(resolve_stream(stream.unwrap_or(null_mut()), per_thread)),
                Request::SynchronizeStream(stream)
                | Request::RecordEvent { stream, .. }
                | Request::WaitForEvent { stream, .. } => Some(resolve_stream(stream, per_thread)),
                // The default stream stands for the thread's context. What runs in another context is not known.
                Request::SynchronizeContext(context) => {
                    (context.is_null() || recorder.driver.context() == Some(context)).then_some(null_mut())
                }
                Request::Setup | Request::Queued | Request::SynchronizeEvent { .. } => None,
            };
            // SAFETY: the program is about to make a call on this stream.
            let runs = |stream: &Handle| unsafe {
                !recorder.captures.any() || recorder.driver.is_capturing(*stream) == Some(false)
            };
            thread.prepare_event(recorder);
            let (stream, start) = (stream.filter(runs), os::now());
            // SAFETY: the caller's promise.
            unsafe { Hook { sampling: self, recorder, thread, call, stream, is_setup, start }.run(request, real) };
        } else {
            real();
        }
        if is_setup {
            self.address_space.may_have_changed();
        }
    }
}

impl Hook<'_> {
    /// # Safety
    /// `request` describes the call that `real` makes.
    unsafe fn run(&mut self, request: Request, real: &mut dyn FnMut() -> CuResult) {
        let hash = |event: u64| Key::of(event).tag() as u32;
        let (effect, target) = match (request, self.stream) {
            (Request::RecordEvent { event, .. }, Some(_)) => (CallEffect::RecordEvent, hash(event)),
            (Request::WaitForEvent { event, .. }, Some(_)) => (CallEffect::WaitForEvent, hash(event)),
            (Request::RecordEvent { .. } | Request::WaitForEvent { .. }, None) => {
                real();
                return;
            }
            (Request::Transfer(transfer, declared), Some(stream)) => {
                self.recorder.call_sites.last_call.call_begins();
                // SAFETY: the caller's promise.
                return unsafe { self.transfer(transfer, stream, declared.is_some(), real) };
            }
            (Request::SynchronizeStream(_), Some(_)) => (CallEffect::SynchronizeStream, 0),
            (Request::SynchronizeContext(_), Some(_)) => (CallEffect::SynchronizeContext, 0),
            (Request::SynchronizeEvent { event }, _) => (CallEffect::SynchronizeEvent, hash(event)),
            _ => (CallEffect::None, 0),
        };
        if effect.is_key_call() {
            self.recorder.call_sites.last_call.call_begins();
        }
        let has_succeeded = real() == 0;
        if effect.is_key_call() {
            // SAFETY: an effect is only given if the driver has accepted the stream.
            unsafe { self.log(if has_succeeded { effect } else { CallEffect::None }, target, os::now()) };
        } else if has_succeeded {
            // SAFETY: the driver has accepted the stream.
            unsafe { self.log(effect, target, self.start) };
        }
    }

    /// # Safety
    /// `real` queues `transfer` on `stream`.
    unsafe fn transfer(
        &mut self,
        transfer: Transfer,
        stream: Handle,
        is_async: bool,
        real: &mut dyn FnMut() -> CuResult,
    ) {
        let (space, timer) = (&self.sampling.address_space, &self.sampling.timer);
        let generation = self.recorder.kernel_names.generation();
        let job = match transfer {
            Transfer::Copy(copy) => Some(space.describe(&mut self.thread.sampling.calls, generation, copy)),
            Transfer::Memset { bytes } => Some(Job::Memset { bytes }),
            // Its arrays are read only once the driver has accepted them.
            Transfer::Batch(_) => None,
        };
        let key = self.key(CallEffect::Transfer, job);
        let due = match self.thread.sampling.calls.get(key) {
            // The first of a kind may load the code that carries it out, and wait for the GPU to do so.
            None => Some(DueTiming { work: None, may_gate: false }),
            Some(kind) => kind.schedule.tick(&timer.budget).then(|| DueTiming {
                work: kind.last.map(|(_, work)| work),
                may_gate: is_async && job.is_some_and(never_blocks),
            }),
        };
        let id = self.thread.id(self.recorder);
        let timed = match due {
            // SAFETY: the caller's promise.
            Some(due) if !self.recorder.captures.any() => unsafe { timer.time(self.recorder, id, stream, due, real) },
            _ => None,
        };
        let (result, end) = timed.unwrap_or_else(|| (timer.untimed(stream, real), os::now()));

        // SAFETY: a job is logged only if the driver has just accepted the stream, and with it a batch's arrays.
        unsafe {
            let has_logged = match (transfer, job) {
                _ if result != 0 => false,
                (Transfer::Batch(batch), _) => self.log_batch(batch, key, end, timed.is_some()),
                (_, job) => job.is_some_and(|job| self.log_job(job, key, CallEffect::Transfer, end, timed.is_some())),
            };
            if !has_logged {
                self.log(CallEffect::None, 0, end);
            }
        }
    }

    /// False if it has logged nothing.
    ///
    /// # Safety
    /// The driver has just accepted the batch and the call's stream.
    #[cold]
    unsafe fn log_batch(&mut self, batch: Batch, mut key: Key, end: Nanos, was_timed: bool) -> bool {
        let (space, generation) = (&self.sampling.address_space, self.recorder.kernel_names.generation());
        // SAFETY: the caller's promise.
        let copies = unsafe { batch.copies(space.pointers()) };
        let mut effect = CallEffect::Transfer;
        for job in merge(copies.map(|copy| space.describe(&mut self.thread.sampling.calls, generation, copy))) {
            // SAFETY: the caller's promise.
            if unsafe { self.log_job(job, key, effect, end, was_timed) } {
                effect = CallEffect::BatchedTransfer;
                key = self.key(effect, None);
            }
        }
        effect == CallEffect::BatchedTransfer
    }

    /// False if it has logged nothing, as for a transfer of no bytes, which does not run.
    ///
    /// # Safety
    /// The driver has just accepted the call's stream.
    #[inline(always)]
    unsafe fn log_job(&mut self, job: Job, key: Key, effect: CallEffect, end: Nanos, was_timed: bool) -> bool {
        if split_size(job).1 == 0 {
            return false;
        }
        let (sink, budget) = (&self.recorder.sink, &self.sampling.timer.budget);
        let is_new = self.thread.sampling.calls.get(key).is_none();
        if is_new {
            // SAFETY: the caller's promise.
            unsafe { self.add_kind(key, effect) };
        }
        let Some(kind) = self.thread.sampling.calls.get(key) else { return false };
        let work = match kind.last {
            Some((last, work)) if last == job => work,
            _ => {
                let Some(work) = sink.define_launch(job, kind.place) else { return false };
                kind.last = Some((job, work));
                work
            }
        };
        // The first timing had no gate, so the next call is timed too.
        if was_timed && !is_new {
            kind.schedule.renew(work, budget);
        }
        let function = kind.function;
        self.send(function, effect, work.0, end, is_new);
        true
    }

    #[inline(always)]
    fn key(&self, effect: CallEffect, job: Option<Job>) -> Key {
        let Recorder { driver, kernel_names, .. } = self.recorder;
        let has_several_gpus = *os::get_or_race(&self.sampling.has_several_gpus, || driver.device_count() != Some(1));
        let stream = self.stream.filter(|_| effect != CallEffect::None).map(|stream| stream as usize);
        let context =
            if has_several_gpus && stream.is_some() { driver.context().unwrap_or_default() as usize } else { 0 };
        let class = job.map_or(0, size_class) << 8 | effect as u64;
        let stream = stream.map_or(0, |stream| stream.wrapping_add(1));
        Key::of((std::ptr::from_ref(self.call), class ^ kernel_names.generation().rotate_left(40), stream, context))
    }

    /// Returns the id of the call's function.
    ///
    /// # Safety
    /// Unless the effect is `None`, the driver has just accepted the call's stream.
    #[cold]
    unsafe fn add_kind(&mut self, key: Key, effect: CallEffect) -> Option<u32> {
        let stream = self.stream.filter(|_| effect != CallEffect::None);
        // SAFETY: the caller's promise.
        let place = stream.and_then(|stream| unsafe { self.recorder.driver.place(stream) });
        let function = define_function(&self.recorder.sink, api_name(self.call.symbol), effect, place)?;
        self.thread.sampling.calls.insert(key, CallKind { function, place, last: None, schedule: Schedule::default() });
        Some(function)
    }

    /// # Safety
    /// Unless the effect is `None`, the driver has just accepted the call's stream.
    unsafe fn log(&mut self, effect: CallEffect, target: u32, end: Nanos) {
        let key = self.key(effect, None);
        let known = self.thread.sampling.calls.get(key).map(|kind| kind.function);
        // SAFETY: the caller's promise.
        match known.or_else(|| unsafe { self.add_kind(key, effect) }) {
            Some(function) => self.send(function, effect, target, end, known.is_none()),
            None => self.recorder.call_sites.last_call.call_ends(end),
        }
    }

    #[inline(always)]
    fn send(&mut self, function: u32, effect: CallEffect, target: u32, end: Nanos, is_new: bool) {
        let (Recorder { sink, call_sites, .. }, bursts) = (self.recorder, &self.sampling.bursts);
        let (thread, start, mut origin) = (self.thread.id(self.recorder), self.start, Origin::default());
        if effect.is_key_call() {
            call_sites.last_call.call_ends(end);
        }
        if effect.is_key_call() && call_sites.reads_stacks() {
            let is_in_burst = !self.is_setup && bursts.walks(&mut self.thread.sampling.unwalked, is_new);
            if is_in_burst || self.is_setup || end.0.saturating_sub(start.0) > LONG_CALL_NS {
                origin = call_sites.of_call(sink, thread, &mut self.thread.stack_walk, end, effect.has_work());
            }
            if is_in_burst {
                bursts.walked(self.thread.stack_walk.was_new, call_sites.is_capturing_shapes());
            }
        }
        let call = SampledCall { function, target, thread, start, end, origin };
        sink.send_through(&mut self.thread.ring, Event::SampledCall(call, effect));
    }
}
