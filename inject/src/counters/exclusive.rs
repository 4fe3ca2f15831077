//! Measures one chosen launch, with the GPU to itself.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cudarc::driver::sys::CUresult;
use kerntap_trace::{
    Correlation, CounterKind, Disturbance, Job, Measurement, Note, NoteId, Place, Record, SiteId, TextId, ThreadId,
};

use super::choice::{Candidate, Choice};
use super::collector::{Counters, EXCLUSIVE_TIMEOUT, Measuring};
use super::plan::Plan;
use crate::cuda::{Context, CuResult, Launch, PendingLaunch};
use crate::cupti::counters::{Chip, Failure, Replay};
use crate::os;
use crate::recorder::{Recorder, guard};
use crate::sink::{Event, Replayed};
use crate::tracing::Tracer;

/// How long the GPU and the other threads have to finish what they were doing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
/// For the measured kernel itself.
const KERNEL_TIMEOUT: Duration = Duration::from_secs(120);
const SKIPPED_WHILE_BUSY: &str =
    "some launches were not measured because kerntap timed out waiting for other GPU work to finish";
const MAX_FAILURES_IN_A_ROW: u32 = 3;
/// With these, replay has refused before the kernel ran, for instance for want of room to save its memory.
const REFUSALS: [CUresult; 3] =
    [CUresult::CUDA_ERROR_OUT_OF_MEMORY, CUresult::CUDA_ERROR_NOT_PERMITTED, CUresult::CUDA_ERROR_NOT_SUPPORTED];

pub struct ChosenLaunch<'a> {
    counters: &'static Counters,
    recorder: &'static Recorder,
    tracer: &'static Tracer,
    launch: &'a Launch,
    name: Vec<u8>,
    context: Context<'a>,
    place: Place,
    thread: ThreadId,
    choice: Choice,
}

impl<'a> ChosenLaunch<'a> {
    pub fn of(counters: &'static Counters, recorder: &'static Recorder, pending: PendingLaunch<'a>) -> Option<Self> {
        let (tracer, context) = (counters.tracing(recorder)?, pending.context(&recorder.driver)?);
        let place = pending.place(&recorder.driver)?;
        let name = recorder.kernel_names.of_launch(&recorder.driver, pending);
        let place = tracer.cupti.place(context, pending, place);
        let launch = pending.arguments();
        let (thread, choice) = guard::enter(|thread| {
            let now = os::now();
            let call = thread.describe(recorder, now, now, false);
            let layer = recorder.call_sites.layers.as_ref()?.lock().of(call.origin, thread.annotations.open_texts());
            let site =
                if counters.request.kind == CounterKind::ExactStalls { call.origin.site } else { SiteId::default() };
            Some((call.thread, counters.chooser.lock().choose(&Candidate { name: &name, launch, place, layer, site })?))
        })??;
        if kerntap_trace::is_communication_kernel(&name) {
            counters.skip(
                recorder,
                "kernels that wait for other GPUs (NCCL and the like) were not measured, because they cannot run alone",
            );
            return None;
        }
        Some(Self { counters, recorder, tracer, launch, name, context, place, thread, choice })
    }

    /// Makes the real call, unless the launch cannot be measured now. `None` leaves it to the caller.
    pub fn measure(&self, real: &mut dyn FnMut() -> CuResult) -> Option<CuResult> {
        let Self { counters, recorder, .. } = *self;
        let start = os::now();
        let Some(mut measuring) = counters.measuring.try_lock_for(EXCLUSIVE_TIMEOUT) else {
            counters.chooser.lock().take_back(&self.choice);
            counters.skip(recorder, SKIPPED_WHILE_BUSY);
            return None;
        };
        let mut exclusive = counters.exclusive.try_write_for(IDLE_TIMEOUT);
        if recorder.captures.any() {
            // Nothing is measured during a graph capture, so the other threads need not wait.
            exclusive = None;
        }
        let is_alone = exclusive.is_some()
            && counters.is_wanted(recorder)
            && counters.waiter.wait(&recorder.driver, self.context, IDLE_TIMEOUT);
        let mut made = None;
        let mut launch = || {
            guard::enter(|thread| thread.measured = Some(Correlation::default()));
            let result = real();
            let launch = guard::enter(|thread| thread.measured.take()).flatten().unwrap_or_default();
            counters.waiter.wait(&recorder.driver, self.context, KERNEL_TIMEOUT);
            if result == 0 {
                self.send_kernel_record(launch);
            }
            *made.insert((result, launch))
        };
        let outcome = match counters.request.kind {
            _ if !is_alone => None,
            CounterKind::Metrics => self.replay(&mut measuring, &mut launch).transpose(),
            _ => self.tracer.without_kernels(&recorder.sink, || self.sample(&mut || launch().1)),
        };
        let launched = made.filter(|(result, _)| *result == 0).map(|(_, launch)| launch);
        let disturbance = Disturbance { launch: launched, thread: self.thread, start, end: os::now() };
        recorder.sink.define(Record::Disturbance(disturbance), 0);
        match outcome {
            Some(Ok(())) if launched.is_some() => {
                (measuring.measured, measuring.failures_in_a_row) = (measuring.measured + 1, 0);
                self.announce(&measuring);
            }
            Some(Err(failure)) if made.is_none() || launched.is_some() => {
                measuring.failures_in_a_row += 1;
                counters.fail(
                    recorder,
                    failure,
                    failure.is_lasting() || measuring.failures_in_a_row >= MAX_FAILURES_IN_A_ROW,
                );
            }
            None if is_alone => {}
            _ => {
                counters.chooser.lock().take_back(&self.choice);
                if !is_alone && counters.is_wanted(recorder) {
                    counters.skip(recorder, SKIPPED_WHILE_BUSY);
                }
            }
        }
        let (result, _) = made?;
        let was_refused = REFUSALS.iter().any(|refusal| *refusal as CuResult == result);
        if was_refused {
            counters.fail(recorder, Failure::Other("a kernel could not be replayed, and ran once instead"), false);
        }
        (!was_refused).then_some(result)
    }

    fn announce(&self, measuring: &Measuring) {
        if let Some(folder) = self.recorder.sink.config.link.folder() {
            let _ = folder.announce_progress(self.recorder.sink.pid, measuring.passes, measuring.measured);
        }
    }

    fn sample(&self, launch: &mut dyn FnMut() -> Correlation) -> Option<Result<(), Failure>> {
        self.counters.start_sampler(self.recorder, self.context);
        let sampled = self.counters.samplers.sample_alone(self.recorder, self.context, launch);
        // While serialized sampling is enabled, even stopped, CUPTI traces no kernel.
        let stopped = self.counters.samplers.stop(self.recorder, Some(self.context.handle()));
        sampled.map(|sampled| sampled.and(stopped))
    }

    fn plan<'m>(&self, measuring: &'m mut Measuring) -> Result<&'m mut Plan, Failure> {
        let device = self.place.device;
        if let Some(index) = measuring.plans.iter().position(|(known, _)| *known == device) {
            return Ok(&mut measuring.plans[index].1);
        }
        let mut plan =
            Plan::new(Chip::for_range_profiler(&self.tracer.cupti, self.context, device)?, self.counters.request)?;
        let described = plan.describe()?;
        for (name, nearest) in &described.missing {
            let remedy =
                if nearest.is_empty() { "kerntap doctor --list-metrics".to_owned() } else { nearest.join(", ") };
            let message = format!("{} has no metric {name}\ntry: {remedy}", described.chip);
            self.recorder.sink.notify(Record::Note(Note::new(NoteId::UnknownMetric, message)));
        }
        self.counters.has_given_up.fetch_or(described.passes == 0, Relaxed);
        measuring.passes = measuring.passes.max(described.passes);
        self.announce(measuring);
        let index = measuring.plans.len();
        measuring.plans.push((device, plan));
        Ok(&mut measuring.plans[index].1)
    }

    /// `None` if the GPU has none of the metrics.
    fn replay(
        &self,
        measuring: &mut Measuring,
        launch: &mut dyn FnMut() -> (CuResult, Correlation),
    ) -> Result<Option<()>, Failure> {
        let (scopes, plan) = (self.choice.scopes, self.plan(measuring)?);
        let metrics = plan.metrics(scopes);
        let Some(collection) = plan.collection(scopes)? else { return Ok(None) };
        let (launch, values) = self.tracer.without_kernels(&self.recorder.sink, || {
            let replay = Replay::begin(&self.tracer.cupti, self.context, collection)?;
            Ok((launch().1, replay.finish()?))
        })?;
        let named = |(name, value): (&std::ffi::CString, f64)| {
            Some((self.recorder.sink.intern(name.as_bytes())?, value.to_bits()))
        };
        let values: Vec<_> = collection.metric_names().iter().zip(values).filter_map(named).collect();
        let bytes = size_of_val(&values[..]);
        self.recorder
            .sink
            .define(Record::Measurement(Measurement { launch, passes: collection.passes, metrics, values }), bytes);
        Ok(Some(()))
    }

    /// Kernels are not traced while one is measured, but it must still count.
    fn send_kernel_record(&self, correlation: Correlation) {
        let Launch { grid, block, shared: dynamic_shared_bytes, .. } = *self.launch;
        let job = Job::Kernel {
            name: TextId::NONE,
            grid,
            block,
            dynamic_shared_bytes,
            static_shared_bytes: None,
            registers: None,
        };
        self.recorder.sink.send(Event::Replayed(Box::new(Replayed {
            job,
            name: self.name.clone(),
            place: self.place,
            correlation,
        })));
    }
}
