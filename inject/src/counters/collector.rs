//! The state of the counters in a process, and the samplers that run beside the trace.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kerntap_trace::{Correlation, CounterRequest, CountersAsked, Disturbance, Note, NoteId, Record};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::choice::Chooser;
use super::idle::Waiter;
use super::plan::{self, Plan};
use super::samplers::Samplers;
use crate::cuda::{Context, Handle};
use crate::cupti::counters::Failure;
use crate::os;
use crate::recorder::{Recorder, Thread, guard, spawn};
use crate::tracing::Tracer;

/// The longest that a thread waits for another's measurement, in case that is waiting for it.
pub const EXCLUSIVE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Counters {
    pub(super) request: &'static CounterRequest,
    pub(super) samplers: Samplers,
    has_collector: AtomicBool,
    tracer: OnceLock<&'static Tracer>,
    at_exit: extern "C" fn(),
    pub(super) chooser: Mutex<Chooser>,
    pub(super) measuring: Mutex<Measuring>,
    /// Held for writing while a launch has the GPU to itself.
    pub(super) exclusive: RwLock<()>,
    pub waiter: Waiter,
    pub(super) has_given_up: AtomicBool,
    /// The notes that have been sent.
    sent_notes: Mutex<Vec<Note>>,
}

/// What the measuring thread keeps.
#[derive(Default)]
pub struct Measuring {
    /// By device.
    pub plans: Vec<(u32, Plan)>,
    pub measured: u64,
    pub passes: u32,
    pub failures_in_a_row: u32,
}

impl Counters {
    /// `at_exit` is an exit handler that calls [`Counters::finish`].
    pub fn new(request: &'static CounterRequest, at_exit: extern "C" fn()) -> Self {
        Self {
            request,
            samplers: Samplers::default(),
            has_collector: AtomicBool::new(false),
            tracer: OnceLock::new(),
            at_exit,
            chooser: Mutex::new(Chooser::new(request)),
            measuring: Mutex::default(),
            exclusive: RwLock::default(),
            waiter: Waiter::default(),
            has_given_up: AtomicBool::new(false),
            sent_notes: Mutex::default(),
        }
    }

    pub fn asked(&self) -> Record {
        Record::CountersAsked(CountersAsked { kind: self.request.kind, metrics: plan::asked(self.request) })
    }

    pub fn set_tracer(&self, tracer: &'static Tracer) {
        let _ = self.tracer.set(tracer);
    }

    /// The tracer, until CUPTI is left.
    #[inline]
    pub(super) fn tracing(&self, recorder: &Recorder) -> Option<&'static Tracer> {
        self.tracer.get().copied().filter(|_| recorder.sink.status.uses_cupti())
    }

    /// CUPTI registers destructors as its parts are first used, and sampling must end before they run.
    fn finish_before_exit(&self) {
        os::at_exit(self.at_exit);
    }

    pub fn is_wanted(&self, recorder: &Recorder) -> bool {
        !self.has_given_up.load(Relaxed) && recorder.sink.status.is_recording() && self.tracing(recorder).is_some()
    }

    /// Waits for another thread's measurement to end. None begins while the result lives.
    pub fn between_measurements(&self) -> Option<RwLockReadGuard<'_, ()>> {
        (self.request.kind.chooses_launches() && !guard::is_unrecorded())
            .then(|| self.exclusive.try_read_recursive_for(EXCLUSIVE_TIMEOUT))
            .flatten()
    }

    /// Call from CUPTI's callback for a CUDA call. False if the library itself made the call.
    pub fn sees_call(&self, thread: &mut Thread, is_entering: bool, call: Correlation) -> bool {
        match &mut thread.measured {
            Some(launch) if *launch == Correlation::default() => *launch = call,
            Some(_) => {}
            None if guard::is_unrecorded() => return false,
            // Replay restores the GPU's memory, and would undo another thread's copy.
            None if is_entering && thread.call.is_none() => drop(self.between_measurements()),
            None => {}
        }
        true
    }

    /// `context` is the calling thread's.
    #[inline]
    pub(super) fn start_sampler(&'static self, recorder: &'static Recorder, context: Context) {
        let Some(tracer) = self.tracing(recorder) else { return };
        if self.samplers.has_tried(context) {
            return;
        }
        let (start, device) = (os::now(), recorder.driver.device_of_context().unwrap_or_default());
        let started = self.samplers.start(recorder, &tracer.cupti, self.request.kind, context, device);
        if let Err(failure) = started {
            return self.fail(recorder, failure, self.request.kind.chooses_launches());
        }
        recorder.sink.define(
            Record::Disturbance(Disturbance { launch: None, thread: os::thread_id(), start, end: os::now() }),
            0,
        );
        if !self.has_collector.swap(true, Relaxed) {
            self.finish_before_exit();
            if !self.request.kind.chooses_launches() {
                let _ = spawn("kerntap-counter", move || self.keep_collecting(recorder));
            }
        }
    }

    fn keep_collecting(&self, recorder: &Recorder) {
        let mut is_first_round = true;
        while !recorder.sink.status.has_ended() {
            std::thread::sleep(Samplers::tick(self.request.kind));
            if !self.is_wanted(recorder) {
                // A launch may have started one just as the window closed.
                self.stop(recorder, None);
            } else if let Err(failure) = self.samplers.collect(recorder) {
                self.fail(recorder, failure, true);
            } else if is_first_round {
                self.finish_before_exit();
            }
            is_first_round = false;
        }
    }

    /// Ends the sampling of one context or of all, and sends the last samples. A later launch starts it again.
    pub fn stop(&self, recorder: &Recorder, context: Option<Handle>) {
        let _shared = self.between_measurements();
        if self.tracing(recorder).is_some()
            && let Err(failure) = self.samplers.stop(recorder, context)
        {
            self.fail(recorder, failure, true);
        }
    }

    /// The recording ends.
    pub fn finish(&self, recorder: &Recorder) {
        self.has_given_up.store(true, Relaxed);
        self.stop(recorder, None);
    }

    /// `why` is the reason that the process is not traced.
    pub fn go_without_cupti(&self, recorder: &Recorder, why: &Note) {
        let id = if why.is(NoteId::CuptiDenied) { NoteId::CountersDenied } else { NoteId::CountersUnsupported };
        self.note_once(
            recorder,
            Note::new(id, format!("counters are missing because they need CUPTI: see the note {}", why.id)),
        );
    }

    pub(super) fn fail(&self, recorder: &Recorder, failure: Failure, gives_up: bool) {
        self.has_given_up.fetch_or(gives_up, Relaxed);
        if let Some(tracer) = self.tracer.get() {
            self.note_once(recorder, failure.note(&tracer.cupti, self.request));
        }
    }

    pub(super) fn skip(&self, recorder: &Recorder, message: &str) {
        self.note_once(recorder, Note::new(NoteId::CountersSkipped, message));
    }

    fn note_once(&self, recorder: &Recorder, note: Note) {
        let mut sent_notes = self.sent_notes.lock();
        if !sent_notes.contains(&note) {
            sent_notes.push(note.clone());
            recorder.sink.notify(Record::Note(note));
        }
    }
}
