//! The samplers that are running, and the thread that collects from them.

use std::time::Duration;

use kerntap_trace::{Correlation, CounterKind, Note, NoteId, Record};
use parking_lot::{Mutex, MutexGuard, RwLock};

use super::stalls::PcSampler;
use super::utilization::PmSampler;
use crate::cuda::{Context, Handle};
use crate::cupti::Cupti;
use crate::cupti::counters::Failure;
use crate::recorder::Recorder;

/// CUPTI's own thread decodes PC samples every 100 ms. PM samples must not outgrow one image.
const PC_TICK: Duration = Duration::from_millis(250);
const PM_TICK: Duration = Duration::from_millis(40);
/// The thread that destroys a context holds the driver's locks, for which a collection may be waiting.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
/// Starting a sampler can take seconds, and the threads of eight GPUs may queue for it.
const START_TIMEOUT: Duration = Duration::from_secs(30);

enum Sampler {
    Pc(PcSampler),
    Pm(PmSampler),
}

struct Running {
    context: Context<'static>,
    device: u32,
    sampler: Sampler,
}

#[derive(Default)]
pub struct Samplers {
    /// The contexts for which one was started, or could not be. It is never held for long.
    tried: RwLock<Vec<usize>>,
    running: Mutex<Vec<Running>>,
}

impl Samplers {
    /// CUPTI is called under this lock, so nobody waits for it without a timeout.
    fn running(&self, timeout: Duration) -> Result<MutexGuard<'_, Vec<Running>>, Failure> {
        self.running.try_lock_for(timeout).ok_or(Failure::Other("timed out waiting for a counter collection to finish"))
    }

    #[inline]
    pub fn has_tried(&self, context: Context) -> bool {
        self.tried.read().contains(&(context.handle() as usize))
    }

    /// `context` is the calling thread's, on this device.
    pub fn start(
        &self,
        recorder: &Recorder,
        cupti: &'static Cupti,
        kind: CounterKind,
        context: Context,
        device: u32,
    ) -> Result<(), Failure> {
        // After a timeout, the context's later launches must not wait again.
        let mut running =
            self.running(START_TIMEOUT).inspect_err(|_| self.tried.write().push(context.handle() as usize))?;
        if self.has_tried(context) {
            return Ok(());
        }
        self.tried.write().push(context.handle() as usize);
        // SAFETY: the context is only kept in `running`, and `stop` removes it from there before the program destroys it.
        let context = unsafe { context.extend_lifetime() };
        let sampler = match kind {
            CounterKind::Utilization if running.iter().any(|other| other.device == device) => return Ok(()),
            CounterKind::Utilization => Sampler::Pm(PmSampler::start(recorder, cupti, device)?),
            _ => Sampler::Pc(PcSampler::start(recorder, cupti, context, device, kind == CounterKind::ExactStalls)?),
        };
        running.push(Running { context, device, sampler });
        Ok(())
    }

    /// Samples the launch that `launch` makes and waits for. `None` if the context has no sampler.
    pub fn sample_alone(
        &self,
        recorder: &Recorder,
        context: Context,
        launch: impl FnOnce() -> Correlation,
    ) -> Option<Result<(), Failure>> {
        let with_sampler = |work: &dyn Fn(&mut PcSampler) -> Result<(), Failure>| {
            let mut running = match self.running(START_TIMEOUT) {
                Ok(running) => running,
                Err(failure) => return Some(Err(failure)),
            };
            match &mut running.iter_mut().find(|running| running.context == context)?.sampler {
                Sampler::Pc(sampler) => Some(work(sampler)),
                Sampler::Pm(_) => None,
            }
        };
        if let Err(failure) = with_sampler(&PcSampler::open)? {
            return Some(Err(failure));
        }
        let launch = launch();
        with_sampler(&|sampler| sampler.close(recorder, launch))
    }

    pub fn tick(kind: CounterKind) -> Duration {
        if kind == CounterKind::Utilization { PM_TICK } else { PC_TICK }
    }

    /// Call on a thread of the library's own.
    pub fn collect(&self, recorder: &Recorder) -> Result<(), Failure> {
        // The next round collects what this one skips.
        let Ok(mut running) = self.running(STOP_TIMEOUT) else { return Ok(()) };
        running.iter_mut().try_for_each(|running| match &mut running.sampler {
            Sampler::Pc(sampler) => {
                running.context.make_current(&recorder.driver);
                sampler.collect(recorder)
            }
            Sampler::Pm(sampler) => sampler.collect(recorder),
        })
    }

    /// Those of one context, or all. A later launch starts them again.
    pub fn stop(&self, recorder: &Recorder, context: Option<Handle>) -> Result<(), Failure> {
        let mut running = self.running(STOP_TIMEOUT)?;
        let stop = |Running { sampler, context: its_context, .. }| {
            if context.is_none() && recorder.driver.context().is_none() {
                its_context.make_current(&recorder.driver);
            }
            if let Sampler::Pc(PcSampler { has_lost_samples: true, .. })
            | Sampler::Pm(PmSampler { has_lost_samples: true, .. }) = sampler
            {
                let message = "some counter samples were lost because they arrived faster than they could be read";
                recorder.sink.notify(Record::Note(Note::new(NoteId::CountersSkipped, message)));
            }
            match sampler {
                Sampler::Pc(sampler) => sampler.stop(recorder),
                Sampler::Pm(sampler) => sampler.stop(recorder),
            }
        };
        let ending =
            running.extract_if(.., |running| context.is_none_or(|context| running.context.handle() == context));
        let outcomes: Vec<_> = ending.map(stop).collect();
        *self.tried.write() = running.iter().map(|running| running.context.handle() as usize).collect();
        outcomes.into_iter().collect()
    }
}
