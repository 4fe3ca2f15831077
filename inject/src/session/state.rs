//! The session, and every change of its [`State`]. docs/architecture.md draws the states and the lock order.

use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::time::Duration;

use kerntap_trace::{self as trace, Mode, ModeChoice, Note, NoteId, Record};
use parking_lot::Mutex;

use super::checkpoints::Checkpoints;
use super::window::Window;
use crate::counters::Counters;
use crate::cuda::Driver;
use crate::cupti::{Callback, Complete, Request};
use crate::graphs::Graphs;
use crate::launcher::Config;
use crate::memory::Memory;
use crate::os;
use crate::progress::Progress;
use crate::recorder::Recorder;
use crate::sampling::Sampling;
use crate::sink::{Sink, Source, State, Status, WriteAccess};
use crate::tracing::Tracer;

/// How long a change waits for another thread's. That thread calls CUPTI, which may be waiting for this one.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(3);
const HAND_OVER_WAIT: Duration = Duration::from_secs(1);
/// How long a thread waits for another that is leaving CUPTI. It is more than that thread's own waits add up to.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(15);

static CURRENT: AtomicPtr<Session> = AtomicPtr::new(null_mut());
/// The program has started a profiler of its own, so no later session may subscribe to CUPTI either.
static PROGRAM_HAS_PROFILER: AtomicBool = AtomicBool::new(false);

/// One recording of this process: the recorder, and the collectors that feed it.
pub struct Session {
    pub recorder: Recorder,
    pub window: Window,
    pub checkpoints: Checkpoints,
    tracer: OnceLock<Tracer>,
    pub sampling: Sampling,
    pub graphs: Graphs,
    pub counters: Option<Box<Counters>>,
    pub memory: Option<Memory>,
    pub progress: Progress,
    access: WriteAccess,
    /// Held while recording resumes, pauses or stops, so that CUPTI's activities follow the state.
    changing: Mutex<()>,
    /// Held while CUPTI is being left. It is taken before `changing`.
    leaving: Mutex<()>,
    why_not_traced: OnceLock<Note>,
    has_failed: AtomicBool,
}

#[derive(Clone, Copy)]
enum Transition {
    Resume,
    Pause,
    /// Ends the recording, but goes on recording launches until the next `Pause`.
    BeginStop,
    Stop,
    LeaveCupti,
    StartSampling,
}

impl Transition {
    fn applied_to(self, state: State) -> State {
        use State::{Paused, Recording, Stopped, Stopping};
        let with_source = |source| match state {
            Paused(_) => Paused(source),
            Recording(_) => Recording(source),
            Stopping(_) => Stopping(source),
            Stopped(_) => Stopped(source),
        };
        let (Paused(source) | Recording(source) | Stopping(source) | Stopped(source)) = state;
        match (self, state) {
            (Self::Resume, Paused(_)) => Recording(source),
            // Another thread ended the recording during the resume. Its `Pause` must still switch the activities off.
            (Self::Resume, Stopped(_)) => Stopping(source),
            (Self::Pause, Recording(_)) => Paused(source),
            (Self::BeginStop, Recording(_)) => Stopping(source),
            (Self::Pause, Stopping(_)) | (Self::BeginStop, Paused(_)) | (Self::Stop, _) => Stopped(source),
            (Self::LeaveCupti, _) if source == Source::Cupti => with_source(Source::Nothing),
            (Self::StartSampling, _) => with_source(Source::Hooks),
            (Self::Resume | Self::Pause | Self::BeginStop | Self::LeaveCupti, _) => state,
        }
    }
}

/// Why CUPTI is left. Each note's message is the cause and its remedy.
pub enum Departure {
    /// It could not be started, or refused to enable an activity.
    Failed(Note),
    /// It has met a fatal error and finalizes itself, so it is not called again.
    FatalError(Note),
    /// It works, but the program's own profiler needs it, or it is not safe to go on with.
    HandedOver(Note),
    /// The program runs on after the recording. The GPU gets this long to finish the recorded work.
    RecordingEnded(Duration),
}

impl Session {
    /// A thread may still be reading an earlier session, so that is never freed. Its large parts are reused.
    pub fn install(
        config: &'static Config,
        driver: Driver,
        window: Window,
        counters: Option<Box<Counters>>,
        progress: Progress,
    ) -> &'static Self {
        let earlier = Self::current();
        let (status, access) = Status::new(State::Paused(Source::Cupti));
        let sink = Sink::new(config, status, earlier.map(Self::sink));
        let session: &Self = Box::leak(Box::new(Self {
            recorder: Recorder::new(sink, driver, earlier.map(|earlier| &earlier.recorder)),
            window,
            checkpoints: Checkpoints::default(),
            tracer: OnceLock::new(),
            sampling: Sampling::default(),
            graphs: Graphs::default(),
            counters,
            memory: (!config.settings.no_memory).then(Memory::new),
            progress,
            access,
            changing: Mutex::new(()),
            leaving: Mutex::new(()),
            why_not_traced: OnceLock::new(),
            has_failed: AtomicBool::new(false),
        }));
        CURRENT.store(std::ptr::from_ref(session).cast_mut(), Release);
        session
    }

    /// For a forked child. The parent's threads may have held the session's locks, so it is never touched again.
    pub fn abandon() {
        CURRENT.store(null_mut(), Release);
    }

    #[inline]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: the pointer is null or a leaked session, which is never freed.
        unsafe { CURRENT.load(Acquire).as_ref() }
    }

    /// The session, while events are wanted.
    #[inline]
    pub fn recording() -> Option<&'static Self> {
        Self::current().filter(|session| session.status().is_recording())
    }

    #[inline]
    pub fn sink(&self) -> &Sink {
        &self.recorder.sink
    }

    #[inline]
    pub fn status(&self) -> &Status {
        &self.recorder.sink.status
    }

    /// The tracer, also after CUPTI has been left, as its last buffers must still be decoded.
    #[inline]
    pub fn tracer(&self) -> Option<&Tracer> {
        self.tracer.get()
    }

    /// The tracer, until CUPTI is left.
    #[inline]
    pub fn tracing(&self) -> Option<&Tracer> {
        self.tracer.get().filter(|_| self.status().uses_cupti())
    }

    pub fn program_has_profiler() -> bool {
        PROGRAM_HAS_PROFILER.load(Acquire)
    }

    pub fn why_not_traced(&self) -> Option<&Note> {
        self.why_not_traced.get()
    }

    fn apply(&self, transition: Transition) {
        self.status().update(&self.access, |state| transition.applied_to(state));
    }

    /// Subscribes to CUPTI with these callbacks, or goes on without it.
    pub fn start_tracing(&'static self, callback: Callback, request: Request, complete: Complete) {
        let start = || {
            if PROGRAM_HAS_PROFILER.load(Acquire) {
                return Err(yielded());
            }
            let tracer = Tracer::subscribe(self.sink(), &self.recorder.driver, callback)?;
            let tracer = self.tracer.get_or_init(|| tracer);
            if let Some(counters) = &self.counters {
                counters.set_tracer(tracer);
            }
            tracer.enable_callbacks(self.sink(), request, complete)
        };
        if let Err(why) = start() {
            self.leave_cupti(Departure::Failed(why));
        }
    }

    pub fn start_sampling(&self) {
        self.apply(Transition::StartSampling);
        self.sink().notify(Record::Mode(Mode::Sample));
        self.sink().notify(Record::SamplesCalls(os::now()));
    }

    /// Resumes recording if its time has come. Returns when the window next opens or closes by the clock.
    pub fn follow_clock(&self) -> Option<trace::Nanos> {
        let (settings, window) = (&self.sink().config.settings, &self.window);
        if !settings.wait_for_start {
            // Without a delay no clock is compared: another time namespace may have set the opening.
            if !settings.delay.is_zero() && os::now() < window.settle_opening() {
                return Some(window.settle_opening());
            }
            self.resume();
            window.settle_opening();
        }
        window.closing()
    }

    /// The program called `cudaProfilerStart`, or else `cudaProfilerStop`.
    pub fn follow_program(&self, is_start: bool) {
        if !self.sink().config.settings.wait_for_start {
            return;
        }
        if is_start {
            self.resume();
            self.window.settle_opening();
        } else {
            self.pause();
        }
    }

    /// Calls are recorded from before the activities are enabled, so that no kernel lacks its launch.
    fn resume(&self) {
        let _changing = self.changing.try_lock_for(CHANGE_TIMEOUT);
        if self.status().is_recording() || self.status().has_ended() {
            return;
        }
        self.sink().notify(Record::Window(trace::Window::Opened(os::now())));
        self.apply(Transition::Resume);
        if let Some(Err(why)) = self.tracing().map(Tracer::enable_activities) {
            self.leave_cupti(Departure::Failed(why));
        }
    }

    /// Calls are recorded until after the activities are disabled, so that no kernel lacks its launch.
    fn pause(&self) {
        let _changing = self.changing.try_lock_for(CHANGE_TIMEOUT);
        if !self.status().is_recording() {
            return;
        }
        if let Some(tracer) = self.tracing() {
            tracer.disable_activities();
        }
        self.apply(Transition::Pause);
        self.sink().notify(Record::Window(trace::Window::Closed(os::now())));
    }

    /// Ends the recording at once, with no lock and no call of CUPTI.
    pub fn stop(&self) {
        self.apply(Transition::Stop);
    }

    /// Ends the recording and writes when it ended, but leaves CUPTI running so that it can be finalized.
    fn stop_calls(&self) {
        let _changing = self.changing.try_lock_for(CHANGE_TIMEOUT);
        if self.status().is_recording() {
            self.sink().notify(Record::Window(trace::Window::Closed(os::now())));
        }
        self.stop();
    }

    /// Ends the recording, and switches off the counters and CUPTI's activities.
    pub fn stop_collectors(&self) {
        self.apply(Transition::BeginStop);
        self.finish_counters();
        self.pause();
    }

    pub fn finish_counters(&self) {
        if let Some(counters) = &self.counters {
            counters.finish(&self.recorder);
        }
    }

    /// Ends the recording after a panic in the library.
    pub fn fail(fault: &str) {
        let Some(session) = Self::current() else { return };
        session.stop();
        if !session.has_failed.swap(true, AcqRel) {
            let message =
                format!("recording stopped after an internal error in kerntap, and the program kept running: {fault}");
            session.sink().notify(Record::Note(Note::new(NoteId::RecorderFailed, message)));
            session.checkpoints.request_last();
        }
    }

    /// Leaves CUPTI to a profiler in the program, which is waiting for this to return.
    pub fn yield_to_profiler() {
        PROGRAM_HAS_PROFILER.store(true, Release);
        if let Some(session) = Self::current()
            && session.tracing().is_some()
        {
            session.leave_cupti(Departure::HandedOver(yielded()));
        }
    }

    /// The only way out of CUPTI. The order in each arm matters: see "Leaving CUPTI" in docs/architecture.md.
    pub fn leave_cupti(&self, departure: Departure) {
        match departure {
            Departure::Failed(why) => {
                self.finish_counters();
                if let Some(tracer) = self.tracing() {
                    tracer.switch_off();
                    tracer.unsubscribe();
                }
                self.fall_back(why);
            }
            Departure::FatalError(why) => self.fall_back(why),
            Departure::HandedOver(why) => {
                let Some(_leaving) = self.leaving.try_lock_for(LEAVE_TIMEOUT) else { return };
                if let Some(tracer) = self.tracing()
                    && !self.status().has_ended()
                {
                    self.finish_counters();
                    tracer.switch_off();
                    self.fall_back(why);
                    tracer.drain(self.sink(), HAND_OVER_WAIT);
                    tracer.unsubscribe();
                }
            }
            Departure::RecordingEnded(timeout) => {
                let Some(_leaving) = self.leaving.try_lock_for(LEAVE_TIMEOUT) else { return self.stop_calls() };
                match self.tracing() {
                    Some(tracer) => self.finalize_or_switch_off(tracer, timeout),
                    None => self.stop_collectors(),
                }
            }
        }
    }

    fn finalize_or_switch_off(&self, tracer: &Tracer, timeout: Duration) {
        let sink = self.sink();
        let obstacle = if let Some(obstacle) = tracer.obstacle_to_finalizing(sink) {
            self.stop_collectors();
            obstacle
        } else {
            self.stop_calls();
            let Err(obstacle) = tracer.finalize(sink, &self.recorder.driver, timeout) else { return };
            obstacle
        };
        tracer.disable_activities();
        tracer.drain(sink, if tracer.finalization.has_begun() { Duration::ZERO } else { timeout });
        tracer.switch_off();
        tracer.unsubscribe();
        let message = format!(
            "CUPTI is disabled but stays loaded in the program because {obstacle}. A launch-bound step stays about \
             10% slower until the program exits, and graphs may stay as slow as they were while traced"
        );
        sink.notify(Record::Note(Note::new(NoteId::CuptiRemains, message)));
    }

    /// Goes on without CUPTI: in sample mode, if that is allowed.
    fn fall_back(&self, why: Note) {
        let may_sample = self.sink().config.settings.mode != ModeChoice::Trace;
        let outcome = if may_sample { "sampled instead of traced" } else { "not traced" };
        let note = Note::new(&why.id, format!("{outcome} because {}", why.message));
        let is_first = self.why_not_traced.set(why).is_ok();
        self.apply(Transition::LeaveCupti);
        if is_first {
            self.sink().notify(Record::Note(note.clone()));
            if let Some(counters) = &self.counters {
                counters.go_without_cupti(&self.recorder, &note);
            }
            if may_sample {
                self.start_sampling();
            }
        }
    }
}

fn yielded() -> Note {
    Note::new(NoteId::CuptiYielded, "the program started its own profiler, and CUPTI supports only one at a time")
}

#[cfg(test)]
mod tests {
    use super::Transition::*;
    use super::*;

    fn after(transitions: &[Transition]) -> State {
        transitions.iter().fold(State::Paused(Source::Cupti), |state, transition| transition.applied_to(state))
    }

    #[test]
    fn launches_are_recorded_until_a_stop_is_complete() {
        assert_eq!(after(&[Resume, BeginStop]), State::Stopping(Source::Cupti));
        assert_eq!(after(&[Resume, BeginStop, Pause]), State::Stopped(Source::Cupti));
        assert_eq!(after(&[BeginStop, Resume, Pause]), State::Stopped(Source::Cupti));
    }

    #[test]
    fn leaving_cupti_again_does_not_end_sampling() {
        assert_eq!(after(&[Resume, LeaveCupti]), State::Recording(Source::Nothing));
        assert_eq!(after(&[Resume, LeaveCupti, StartSampling, LeaveCupti]), State::Recording(Source::Hooks));
    }
}
