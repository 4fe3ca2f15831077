//! The subscription to CUPTI: its callbacks, its activities and their buffers.

use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use cudarc::cupti::sys::CUpti_ActivityKind as Kind;
use foldhash::HashMap;
use kerntap_trace::{ApiClass, Mode, Note, NoteId, Record};

use super::finalization::Finalization;
use super::graphs::GraphReplays;
use super::leak::LeakWatch;
use super::peer_copies::{self, PeerCopies};
use super::selection;
use crate::cuda::{Driver, Followed, Handle};
use crate::cupti::{Api, Callback, Clock, Complete, Cupti, Execution, FullBuffer, Pool, Request, Subscriber, api};
use crate::sink::{Event, Sink};
use crate::{cupti, os};

const ACTIVITIES: [Kind; 3] =
    [Kind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, Kind::CUPTI_ACTIVITY_KIND_MEMCPY, Kind::CUPTI_ACTIVITY_KIND_MEMSET];

/// A graph may have been replayed since, after which CUPTI must never be finalized in this process.
pub(super) static EVER_DISABLED: AtomicBool = AtomicBool::new(false);

pub struct Tracer {
    pub cupti: Cupti,
    pub(super) subscriber: Subscriber,
    /// The calls that are recorded.
    apis: HashMap<Api, String>,
    /// When attached, the calls that the collectors follow.
    followed: Option<HashMap<Api, Followed>>,
    /// The offset of CUPTI's clock at the start. The writer keeps a copy up to date.
    pub clock: Clock,
    pub pool: Pool,
    peer_copies: PeerCopies,
    pub replays: GraphReplays,
    pub finalization: Finalization,
    pub leak: LeakWatch,
    has_reported_failure: AtomicBool,
}

impl Tracer {
    /// Loads CUPTI and subscribes to it. No callback comes until [`Tracer::enable_callbacks`].
    pub fn subscribe(sink: &Sink, driver: &Driver, callback: Callback) -> Result<Self, Note> {
        let cupti = cupti::load(sink.config.cupti.as_deref(), driver.version())?;
        cupti.check_access()?;
        if sink.config.settings.counters.is_some() {
            cupti::load_counter_libraries(&cupti);
        }
        // A process that kerntap attaches to may have a context on each of its GPUs.
        let contexts = if sink.config.link.is_attached() { driver.device_count().unwrap_or(0) as u32 } else { 0 };
        let subscriber = cupti.subscribe(callback)?;
        Ok(Self {
            apis: selection::choose(&cupti, sink.config.settings.api),
            followed: sink.config.link.is_attached().then(|| selection::followed(&cupti)),
            clock: Clock::start(&cupti),
            cupti,
            subscriber,
            pool: Pool::new(),
            peer_copies: PeerCopies::new(contexts),
            replays: GraphReplays::default(),
            finalization: Finalization::default(),
            leak: LeakWatch::default(),
            has_reported_failure: AtomicBool::new(false),
        })
    }

    /// Switches the callbacks on. The activities stay off until [`Tracer::enable_activities`].
    pub fn enable_callbacks(&self, sink: &Sink, request: Request, complete: Complete) -> Result<(), Note> {
        let cupti = &self.cupti;
        if self.apis.is_empty() {
            let message = format!("cuptiGetCallbackName recognizes no CUDA call in {:?}", cupti.path);
            return Err(Note::new(NoteId::CuptiFailed, message));
        }
        cupti.register_buffers(request, complete)?;
        if sink.config.link.is_attached() {
            // The count runs from when it was last read, which may have been before an earlier recording ended.
            cupti.dropped_records(null_mut(), 0);
        }
        // A CUPTI that is newer than the driver names calls that it then refuses. Every driver has this one.
        for (api, name) in &self.apis {
            cupti
                .enable_callback(self.subscriber, *api)
                .or_else(|why| if name == "cuLaunchKernel" { Err(why) } else { Ok(()) })?;
        }
        if let Some(followed) = &self.followed {
            for api in followed.keys().chain([&api::MODULE_UNLOADING]) {
                let _ = cupti.enable_callback(self.subscriber, *api);
            }
        }
        for api in api::PROFILER_CONTROL.iter().chain(&selection::resources(cupti)) {
            cupti.enable_callback(self.subscriber, *api)?;
        }
        if sink.config.settings.counters.is_some() {
            cupti.enable_callback(self.subscriber, api::CONTEXT_ENDS)?;
        }
        let _ = cupti.enable_callback(self.subscriber, api::FATAL_ERROR);
        self.replays.arm(cupti, sink);
        let cupti_path = cupti.path.as_os_str().as_bytes().to_vec();
        sink.notify(Record::Mode(Mode::Trace { cupti_path, cupti_version: cupti.version }));
        Ok(())
    }

    pub fn executions<'a>(&'a self, sink: &'a Sink, buffer: &'a FullBuffer) -> impl Iterator<Item = Execution<'a>> {
        self.cupti.executions(buffer, move |note| {
            // While CUPTI is finalized, a buffer may end in a record that another thread has only begun.
            if !self.finalization.is_overtaken() {
                self.report_failure(Err(note), sink);
            }
        })
    }

    /// Passes a buffer that CUPTI has completed on to the writer, or counts its records as lost.
    pub fn deliver(&self, sink: &Sink, full: FullBuffer, context: Handle, stream: u32) {
        self.finalization.saw_work(self.executions(sink, &full).map(|execution| execution.activity));
        let admitted = self.pool.admit(full).map_err(Event::Activities);
        if let Err(Event::Activities(full)) = admitted.and_then(|full| sink.try_send(Event::Activities(full))) {
            sink.count_dropped(self.executions(sink, &full).count() as u64);
            self.pool.recycle(full);
        }
        // What is dropped while CUPTI is finalized was launched after the recording.
        let dropped = self.cupti.dropped_records(context, stream);
        sink.count_dropped(if self.finalization.is_overtaken() { 0 } else { dropped });
        // Last, so that a checkpoint that sees no buffer lent finds this one in the channel.
        self.pool.count_returned();
    }

    pub fn synchronize(&self, clock: &mut Clock) {
        // A call after CUPTI has been finalized would start it again.
        clock.synchronize((!self.finalization.has_begun()).then_some(&self.cupti));
    }

    pub fn api_name(&self, api: Api) -> &str {
        self.apis.get(&api).map_or("", String::as_str)
    }

    /// What the collectors follow of this call, and whether it is recorded as well.
    #[inline]
    pub fn followed(&self, api: Api) -> Option<(Followed, bool)> {
        Some((*self.followed.as_ref()?.get(&api)?, self.apis.contains_key(&api)))
    }

    /// Whether the call puts work on the GPU.
    pub fn is_work(&self, api: Api) -> bool {
        matches!(ApiClass::of(self.api_name(api)), Some(ApiClass::Launch | ApiClass::GraphLaunch | ApiClass::Copy))
    }

    pub fn enable_activities(&self) -> Result<(), Note> {
        self.activities().try_for_each(|kind| self.cupti.enable_activity(kind))
    }

    fn activities(&self) -> impl Iterator<Item = Kind> {
        ACTIVITIES.into_iter().chain(self.peer_copies.are_possible().then_some(peer_copies::ACTIVITY))
    }

    pub fn context_was_created(&self, sink: &Sink) {
        if self.peer_copies.add_context() && sink.status.is_recording() {
            self.report_failure(self.cupti.enable_activity(peer_copies::ACTIVITY), sink);
        }
    }

    pub fn disable_activities(&self) {
        EVER_DISABLED.store(true, Release);
        for kind in self.activities() {
            self.cupti.disable_activity(kind);
        }
    }

    /// Does `work` while kernels are not traced. Call while the GPU is idle.
    pub fn without_kernels<T>(&self, sink: &Sink, work: impl FnOnce() -> T) -> T {
        self.flush(sink);
        self.cupti.disable_activity(Kind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
        let result = work();
        if sink.status.is_recording() && sink.status.uses_cupti() {
            self.report_failure(self.cupti.enable_activity(Kind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL), sink);
        }
        result
    }

    /// Switches off all activities, whole graphs too. After this, CUPTI must never be finalized.
    pub fn switch_off(&self) {
        self.disable_activities();
        self.replays.disarm(&self.cupti);
    }

    pub fn unsubscribe(&self) {
        self.cupti.unsubscribe(self.subscriber);
    }

    /// Asks for the buffers whose records are all finished.
    pub fn flush(&self, sink: &Sink) {
        if self.pool.lent() > 0 {
            self.report_failure(self.cupti.flush(false), sink);
        }
    }

    /// Asks for every buffer, after giving the GPU a while to finish. What is then unfinished comes without times.
    pub fn drain(&self, sink: &Sink, timeout: Duration) {
        let deadline = os::later(os::now(), timeout);
        self.flush(sink);
        while self.pool.lent() > 0 && os::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
            self.flush(sink);
        }
        self.report_failure(self.cupti.flush(true), sink);
    }

    /// Reports the first failure that comes too late for the hooks to take over.
    fn report_failure(&self, result: Result<(), Note>, sink: &Sink) {
        if let Err(note) = result
            && !self.has_reported_failure.swap(true, Relaxed)
        {
            sink.notify(Record::Note(Note::new(&note.id, format!("GPU times are missing because {}", note.message))));
        }
    }
}
