//! Keeps the table of the program's executable graphs, and passes each hooked call to the one that it is about.

use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cudarc::driver::sys::CUgraphInstantiate_flags as Flag;
use foldhash::HashMap;
use kerntap_trace::{GraphNode, Graphs as Choice, Nanos, Note, NoteId, Record};
use parking_lot::{Mutex, MutexGuard};

use super::captured::NO_SHAPE;
use super::executable::Executable;
use super::model::{Model, Update};
use super::refusal::Refusal;
use super::shared::{ContextKey, Shared};
use crate::cuda::{CuResult, Graph, Handle, Launch, Node};
use crate::os;
use crate::recorder::{Recorder, Thread, guard};
use crate::sink::Event;

const MAX_EXECUTABLES: usize = 1 << 14;
/// CUDA has the program serialize its calls on one graph, so this is reached only by one that does not, while a launch
/// is blocked.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// The flags with which the clone is instantiated too. Uploading is not among those that the driver keeps.
const KNOWN_FLAGS: u64 = Flag::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH.0 as u64
    | Flag::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY.0 as u64;
const UPLOAD: u64 = Flag::CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD.0 as u64;

struct Followed {
    /// It is held across the program's launch, so that what it says of the last launch is true.
    state: Mutex<Executable>,
    /// A call went by without the lock, so the state can no longer be trusted.
    has_missed_call: AtomicBool,
}

impl Followed {
    fn lock(&self) -> Option<MutexGuard<'_, Executable>> {
        let state = self.state.try_lock_for(LOCK_TIMEOUT);
        if state.is_none() {
            self.has_missed_call.store(true, Relaxed);
        }
        state
    }
}

#[derive(Default)]
pub struct Graphs {
    shared: OnceLock<Shared>,
    executables: Mutex<HashMap<usize, Arc<Followed>>>,
    has_noted_unknown: AtomicBool,
}

impl Graphs {
    /// A process that is attached to has no hooks on the calls that update a graph.
    #[inline]
    pub fn are_wanted(recorder: &Recorder) -> bool {
        let (status, config) = (&recorder.sink.status, recorder.sink.config);
        status.is_sampling()
            && !status.has_ended()
            && config.settings.graphs != Choice::Whole
            && !config.link.is_attached()
    }

    fn shared(&self) -> &Shared {
        os::get_or_race(&self.shared, Shared::new)
    }

    fn find(&self, handle: Handle) -> Option<(&Shared, Arc<Followed>)> {
        let shared = self.shared.get()?;
        Some((shared, self.executables.lock().get(&(handle as usize))?.clone()))
    }

    /// Records the call site of a kernel that has just become a node.
    ///
    /// # Safety
    /// The driver has just accepted the launch, on a stream that is being captured.
    #[cold]
    pub unsafe fn launch_captured(&self, recorder: &'static Recorder, thread: &mut Thread, launch: &Launch) {
        if !launch.is_graph {
            // SAFETY: the driver has just accepted the launch on this stream.
            unsafe { self.node_captured(recorder, thread, launch.stream, [launch.grid, launch.block]) };
        }
    }

    /// The same for a copy or a memset. It does nothing unless the stream is being captured.
    ///
    /// # Safety
    /// The driver has just accepted the transfer on `stream`.
    #[cold]
    pub unsafe fn transfer_captured(&self, recorder: &'static Recorder, thread: &mut Thread, stream: Handle) {
        // SAFETY: the driver has just accepted the transfer on this stream.
        unsafe { self.node_captured(recorder, thread, stream, NO_SHAPE) };
    }

    /// # Safety
    /// The driver has just accepted a call on `stream`.
    unsafe fn node_captured(
        &self,
        recorder: &'static Recorder,
        thread: &mut Thread,
        stream: Handle,
        shape: [[u32; 3]; 2],
    ) {
        if !Self::are_wanted(recorder) {
            return;
        }
        let Shared { calls, budgets, captured, .. } = self.shared();
        // Following a graph's nodes is worth more than their lines, so this leaves credit for that.
        if !budgets.reading.has_plenty() {
            return;
        }
        budgets.reading.pay_for(|| {
            // SAFETY: the program has just launched on this stream.
            let Some((graph, node)) = (unsafe { calls.last_captured(stream) }) else { return };
            // A transfer of no bytes adds no node, so the last one is an earlier call's.
            if shape == NO_SHAPE && captured.lock().contains(graph, node) {
                return;
            }
            self.record_site(recorder, thread, graph, node, Some(shape));
        });
    }

    /// Records the call site of a node that the program has added by itself, as XLA does.
    pub fn node_added(&self, recorder: &'static Recorder, thread: &mut Thread, graph: Graph, node: Node) {
        if Self::are_wanted(recorder) && self.shared().budgets.reading.has_plenty() {
            self.shared().budgets.reading.pay_for(|| self.record_site(recorder, thread, graph, node, None));
        }
    }

    fn record_site(
        &self,
        recorder: &'static Recorder,
        thread: &mut Thread,
        graph: Graph,
        node: Node,
        shape: Option<[[u32; 3]; 2]>,
    ) {
        let time = os::now();
        let call = thread.describe(recorder, time, time, true);
        let (thread, origin) = (call.thread, call.origin);
        let id = self.shared().captured.lock().add(graph, node, shape, origin.site);
        recorder.sink.send(Event::GraphNode(GraphNode { id, original: 0, thread, time: os::now(), origin }));
    }

    /// The program is about to destroy a graph that is not executable.
    pub fn source_ends(&self, graph: Graph) {
        if let Some(shared) = self.shared.get() {
            shared.captured.lock().forget(graph);
        }
    }

    /// Copies the graph now, as the program may change or destroy it before the first replay.
    ///
    /// # Safety
    /// The driver has just made `handle` from `graph`.
    pub unsafe fn instantiated(&self, recorder: &Recorder, handle: Handle, graph: Graph) {
        self.executable_ends(handle);
        if !Self::are_wanted(recorder) || self.executables.lock().len() >= MAX_EXECUTABLES {
            return;
        }
        let shared = self.shared();
        let refused = |refusal| Executable::new(Model::unknown(refusal), None, 0);
        // SAFETY: the driver has just made the executable graph.
        let flags = unsafe { shared.calls.flags(handle) }.map(|flags| flags & !UPLOAD);
        let executable = match flags.zip(ContextKey::current(&recorder.driver)) {
            _ if !shared.calls.are_offered() => refused(Refusal::OldDriver),
            None => refused(Refusal::CallFailed),
            Some((flags, _)) if flags & !KNOWN_FLAGS != 0 => refused(Refusal::ControlledByDevice),
            Some((flags, context)) => shared.events.relaxed(|| {
                let budget = &shared.budgets.reading;
                let model = match budget.has_credit() {
                    true => budget.pay_for(|| Model::read(recorder, shared, graph)),
                    false => Model::unknown(Refusal::OverBudget),
                };
                // Loading code may wait for the GPU. A program expects that less at a replay than while it sets up.
                if model.twin.is_ok() && !recorder.captures.any() {
                    let _ = shared.timestamps(context);
                }
                Executable::new(model, Some(context), flags)
            }),
        };
        let followed = Followed { state: Mutex::new(executable), has_missed_call: AtomicBool::new(false) };
        self.executables.lock().insert(handle as usize, Arc::new(followed));
    }

    /// # Safety
    /// The program's call that made the update is about to return `result`.
    pub unsafe fn updated(&self, recorder: &Recorder, handle: Handle, update: Update, result: CuResult) {
        let Some((shared, followed)) = self.find(handle) else { return };
        let Some(mut executable) = followed.lock() else { return };
        let Some(context) = executable.context else { return };
        let is_followed = result == 0 && Self::are_wanted(recorder);
        // SAFETY: the update is passed on with the outcome of its call.
        shared.events.relaxed(|| unsafe { executable.model.update(recorder, shared, context, (update, is_followed)) });
    }

    /// The program is about to destroy an executable graph, whose handle may then come back as another.
    pub fn executable_ends(&self, handle: Handle) {
        let Some(shared) = self.shared.get() else { return };
        let followed = self.executables.lock().remove(&(handle as usize));
        if let Some(mut executable) = followed.as_ref().and_then(|followed| followed.lock()) {
            shared.events.relaxed(|| executable.destroy(shared));
        }
    }

    /// A context has been destroyed, or the primary context of a device has been reset.
    pub fn context_ended(&self, recorder: &Recorder, destroyed: Option<Handle>, device: Option<u32>) {
        let Some(shared) = self.shared.get() else { return };
        let has_ended = |context: &ContextKey| {
            // SAFETY: every context that was destroyed has been forgotten, so this one is live or primary.
            let is_another = || unsafe { recorder.driver.context_id(context.handle()) } != Some(context.id);
            destroyed == Some(context.handle()) || device == Some(context.device) && is_another()
        };
        for followed in self.all() {
            if let Some(mut executable) = followed.lock()
                && executable.context.as_ref().is_some_and(has_ended)
            {
                executable.abandon(shared);
                self.executables.lock().retain(|_, other| !Arc::ptr_eq(other, &followed));
            }
        }
        for context in shared.contexts().into_iter().filter(has_ended) {
            shared.forget_context(&recorder.sink, context);
        }
    }

    fn all(&self) -> Vec<Arc<Followed>> {
        self.executables.lock().values().cloned().collect()
    }

    /// Destroys the clone of some graph that is not in use, and returns whether there was one.
    fn make_room(&self, shared: &Shared) -> bool {
        self.all().iter().any(|followed| {
            let Some(mut executable) = followed.state.try_lock() else { return false };
            executable.model.twin.as_mut().is_ok_and(|twin| !twin.is_being_measured() && twin.destroy_clone(shared))
        })
    }

    /// Makes a replay through `record`, which is given the launch and the call that makes it. `None` if the graph is not
    /// followed, and nothing was launched. `is_watched` says that the program runs a profiler of its own.
    ///
    /// # Safety
    /// The program is making `launch`, and `real` launches the graph that it is given on the same stream.
    #[inline]
    pub unsafe fn replay(
        &self,
        recorder: &'static Recorder,
        (launch, is_watched): (Launch, bool),
        real: &dyn Fn(Handle) -> CuResult,
        record: impl FnOnce(Launch, &dyn Fn() -> CuResult) -> CuResult,
    ) -> Option<CuResult> {
        let (shared, followed) = guard::enter(|_| {
            // SAFETY: the program is launching on this stream.
            if recorder.captures.any() && unsafe { recorder.driver.is_capturing(launch.stream) } != Some(false) {
                return None;
            }
            let found = self.find(launch.target);
            if found.is_none() {
                self.note_unknown(recorder);
            }
            found
        })??;
        let (executable, plan) = guard::enter(|_| {
            let mut executable = followed.lock()?;
            let gives_up = followed.has_missed_call.load(Relaxed) || recorder.sink.status.has_ended();
            if gives_up && executable.model.contents.is_some() {
                shared.events.relaxed(|| executable.model.forget(shared, Refusal::ConcurrentUse));
            } else if is_watched && executable.model.twin.is_ok() {
                shared.events.relaxed(|| executable.model.refuse(shared, Refusal::OtherProfiler));
            }
            let (is_recorded, make_room) = (recorder.sink.status.is_recording(), || self.make_room(shared));
            // SAFETY: the program is about to make this launch, and its stream is not being captured.
            let plan = unsafe { executable.plan(recorder, shared, &launch, is_recorded, &make_room) };
            Some((RefCell::new(executable), plan))
        })??;
        let result = Cell::new(None);
        // SAFETY: the plan was made for this launch, and the lock has been held since.
        let run = || os::shielded(|| unsafe { executable.borrow_mut().launch(shared, &launch, &plan, real, &result) });
        // The guard keeps the hooks from following the library's own calls. `record` may be holding it already.
        let guarded = || {
            guard::enter(|_| run()).unwrap_or_else(run);
            result.get().unwrap_or_else(|| real(launch.target))
        };
        Some(record(Launch { is_slowed: plan.is_slowed, ..launch }, &guarded))
    }

    fn note_unknown(&self, recorder: &Recorder) {
        let is_recorded = Self::are_wanted(recorder) && recorder.sink.status.is_recording();
        if is_recorded && !self.has_noted_unknown.load(Relaxed) && !self.has_noted_unknown.swap(true, Relaxed) {
            let message = format!(
                "some graphs were timed as a whole because they were instantiated before sampling began, or while \
                 {MAX_EXECUTABLES} others existed"
            );
            recorder.sink.notify(Record::Note(Note::new(NoteId::GraphsWhole, message)));
        }
    }

    /// Sends the measurements that have finished, and waits until the deadline for the others.
    pub fn collect(&self, recorder: &Recorder, deadline: Nanos) {
        let Some(shared) = self.shared.get() else { return };
        while !shared.collect(&recorder.sink) && os::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}
