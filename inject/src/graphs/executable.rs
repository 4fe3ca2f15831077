//! Decides for each replay of an executable graph whether the clone runs in its place, and keeps the launches in order.
//!
//! CUDA runs the launches of one executable graph one after another, on whichever streams they are. It does not know
//! that the clone is the same graph, so an event orders the clone's launch with the one before and the one after.

use std::cell::Cell;

use foldhash::HashMap;
use kerntap_trace::{GraphState, GraphTimes, Record};

use super::budget::Schedule;
use super::model::Model;
use super::refusal::Refusal;
use super::shared::{ContextKey, Shared};
use crate::cuda::{CuResult, CudaEvent, Handle, Launch};
use crate::key::Key;
use crate::os;
use crate::recorder::Recorder;

/// A full table is emptied, and a layout that comes again is defined again.
const MAX_LAYOUTS: usize = 64;
/// What the GPU spends on each timestamp, and on the copy and the event after a clone, rounded up.
const TIMESTAMP_NS: u64 = 1000;
const EPILOGUE_NS: u64 = 20_000;
/// A layout's first measurements may use the last of the budget.
const URGENT_MEASUREMENTS: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum LastLaunch {
    None,
    /// The program's graph, on the stream with this id if that is known.
    OnStream(Option<u64>),
    /// The event was recorded after it, and the next launch must wait for that.
    BeforeEvent,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Original,
    /// The last launch was on another stream. This one is followed by the event, so that the next can be replaced.
    OriginalWithEvent,
    Clone,
}

/// What to do about one replay.
pub struct Plan {
    action: Action,
    /// It is the clone's, or it uploads the program's graph, which an earlier launch would have done but for the clone.
    pub is_slowed: bool,
    stream_id: Option<u64>,
    is_recorded: bool,
    /// How long it has just taken to build the clone.
    built_in_ns: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Layout {
    key: Key,
    /// Zero if the nodes are not known.
    id: u32,
    schedule: Schedule,
}

pub struct Executable {
    pub model: Model,
    /// `None` if it can never be cloned.
    pub context: Option<ContextKey>,
    /// Those that it was instantiated with.
    flags: u64,
    layout: Layout,
    earlier_layouts: HashMap<Key, Layout>,
    /// The layout and the refusal that the trace has.
    announced: Option<(u32, Option<Refusal>)>,
    replays: u64,
    has_run_itself: bool,
    last_launch: LastLaunch,
    event: Option<CudaEvent>,
}

impl Executable {
    pub fn new(model: Model, context: Option<ContextKey>, flags: u64) -> Self {
        let (layout, earlier_layouts, announced, replays, has_run_itself, event) = Default::default();
        Self {
            model,
            context,
            flags,
            layout,
            earlier_layouts,
            announced,
            replays,
            has_run_itself,
            last_launch: LastLaunch::None,
            event,
        }
    }

    /// Makes the stream wait for the clone's last launch, and builds a clone if one is due. `is_recorded` says that
    /// sample mode lists this replay.
    ///
    /// # Safety
    /// The program is about to make this launch, on a stream that is not being captured.
    pub unsafe fn plan(
        &mut self,
        recorder: &Recorder,
        shared: &Shared,
        launch: &Launch,
        is_recorded: bool,
        make_room: &dyn Fn() -> bool,
    ) -> Plan {
        let mut plan =
            Plan { action: Action::Original, is_slowed: false, stream_id: None, is_recorded, built_in_ns: None };
        if self.context.is_some() {
            // SAFETY: the program is launching on this stream.
            plan.stream_id = unsafe { shared.calls.stream_id(launch.stream) };
        }
        let is_ordered = match (self.last_launch, self.event) {
            (LastLaunch::None, _) => true,
            (LastLaunch::OnStream(last), _) => last.is_some() && last == plan.stream_id,
            (_, event) => {
                // SAFETY: the program is launching on this stream, which is not being captured.
                event.and_then(|event| unsafe { shared.calls.wait_for_event(launch.stream, event) }).is_some()
            }
        };
        if !is_recorded {
            return plan;
        }
        self.announce(recorder, shared, launch.target);
        if self.layout.schedule.tick() && self.may_measure(recorder, shared) {
            let prepare = || {
                // SAFETY: the program is launching on this stream.
                shared.events.relaxed(|| unsafe { self.prepare(recorder, shared, launch, is_ordered, make_room) })
            };
            match shared.budgets.building.pay_for(prepare) {
                Ok(prepared) => (plan.action, plan.built_in_ns) = prepared,
                Err(refusal) => self.model.refuse(shared, refusal),
            }
            self.announce(recorder, shared, launch.target);
        }
        plan.is_slowed = plan.action == Action::Clone || !self.has_run_itself && self.last_launch != LastLaunch::None;
        plan
    }

    fn may_measure(&self, recorder: &Recorder, shared: &Shared) -> bool {
        let (Ok(twin), budgets) = (&self.model.twin, &shared.budgets) else { return false };
        let measurements = self.layout.schedule.measurements;
        let is_affordable = budgets.measuring.allows(measurements < URGENT_MEASUREMENTS)
            && (twin.current().is_some() || budgets.building.allows(measurements == 0));
        if self.layout.id == 0 || !is_affordable || recorder.captures.any() {
            return false;
        }
        if twin.is_being_measured() {
            shared.collect(&recorder.sink);
        }
        !twin.is_being_measured()
    }

    /// Also returns how long it took to build the clone, if that was necessary.
    ///
    /// # Safety
    /// The program is about to make this launch.
    #[cold]
    unsafe fn prepare(
        &mut self,
        recorder: &Recorder,
        shared: &Shared,
        launch: &Launch,
        is_ordered: bool,
        make_room: &dyn Fn() -> bool,
    ) -> Result<(Action, Option<u64>), Refusal> {
        // SAFETY: the program is launching on this stream.
        let stream_context = unsafe { shared.calls.stream_context(launch.stream) };
        let context = self.context.filter(|context| stream_context == Some(context.handle()));
        let Some(context) = context.filter(|context| ContextKey::current(&recorder.driver) == Some(*context)) else {
            // Once the graph has been measured, a launch from another context only goes unmeasured.
            let has_times = self.layout.schedule.measurements > 0;
            return if has_times { Ok((Action::Original, None)) } else { Err(Refusal::SeveralContexts) };
        };
        self.event = Some(self.event.or_else(|| shared.events.create()).ok_or(Refusal::CallFailed)?);
        let (Ok(twin), Some(contents), true) = (&mut self.model.twin, &self.model.contents, is_ordered) else {
            return Ok((Action::OriginalWithEvent, None));
        };
        if twin.current().is_some() {
            return Ok((Action::Clone, None));
        }
        let start = os::now();
        twin.build(shared, contents, (context, self.flags), make_room)?;
        let action = if twin.current().is_some() { Action::Clone } else { Action::Original };
        Ok((action, Some(os::now().0.saturating_sub(start.0))))
    }

    /// Tells the trace what the graph runs, if that has changed.
    #[inline]
    fn announce(&mut self, recorder: &Recorder, shared: &Shared, handle: Handle) {
        if std::mem::take(&mut self.model.has_changed) {
            let budgets = &shared.budgets;
            let (start, is_update) = (os::now(), self.announced.is_some());
            self.model.has_changed = self.send_state(recorder, handle).is_none();
            let cost_ns = os::now().0.saturating_sub(start.0);
            if is_update { budgets.updating.spend(cost_ns) } else { budgets.reading.spend(cost_ns) }
        }
    }

    #[cold]
    fn send_state(&mut self, recorder: &Recorder, handle: Handle) -> Option<()> {
        let sink = &recorder.sink;
        if self.earlier_layouts.len() >= MAX_LAYOUTS {
            self.earlier_layouts.clear();
        }
        let earlier = std::mem::take(&mut self.layout);
        self.earlier_layouts.insert(earlier.key, earlier);
        if let Some(contents) = self.model.current_contents() {
            let key = contents.key();
            self.layout = self.earlier_layouts.get(&key).copied().filter(|known| known.id != 0).or_else(|| {
                let id = sink.ids.fresh();
                sink.define(Record::GraphLayout(contents.layout(id)), 64 * contents.entries.len())?;
                Some(Layout { key, id, schedule: Schedule::default() })
            })?;
        }
        let state @ (layout, refusal) = (self.layout.id, self.model.refusal());
        if self.announced != Some(state) {
            let (graph, refusal) = (recorder.kernel_names.graph_id(handle), refusal.map_or("", Refusal::reason).into());
            let record = GraphState { graph, time: os::now(), earlier_replays: self.replays, layout, refusal };
            sink.define(Record::GraphState(record), 0)?;
            self.announced = Some(state);
        }
        Some(())
    }

    /// Launches the clone or the program's graph. `result` is set as soon as one of them has been launched,
    /// so that a panic cannot lead to a second launch.
    ///
    /// # Safety
    /// `plan` was made for `launch`, and `real` launches the graph that it is given on the same stream.
    pub unsafe fn launch(
        &mut self,
        shared: &Shared,
        launch: &Launch,
        plan: &Plan,
        real: &dyn Fn(Handle) -> CuResult,
        result: &Cell<Option<CuResult>>,
    ) {
        if plan.action == Action::Clone {
            // SAFETY: the plan has found the clone current, and the stream in its context.
            unsafe { self.launch_clone(shared, launch.stream, plan, real, result) };
        }
        if result.get().is_none() {
            result.set(Some(real(launch.target)));
            if result.get() != Some(0) {
                return;
            }
            self.has_run_itself = true;
            if plan.action == Action::Clone {
                self.model.refuse(shared, Refusal::CallFailed);
            }
        }
        self.replays += u64::from(plan.is_recorded);
        let event = self.event.filter(|_| plan.action != Action::Original);
        // SAFETY: the program has just launched on this stream.
        let has_event = event.is_some_and(|event| unsafe { shared.events.record(event, launch.stream) });
        self.last_launch = if has_event { LastLaunch::BeforeEvent } else { LastLaunch::OnStream(plan.stream_id) };
    }

    /// # Safety
    /// The program is launching its graph on `stream`, which is in the clone's context.
    #[cold]
    unsafe fn launch_clone(
        &mut self,
        shared: &Shared,
        stream: Handle,
        plan: &Plan,
        real: &dyn Fn(Handle) -> CuResult,
        result: &Cell<Option<CuResult>>,
    ) {
        let Some((clone, instruments)) = self.model.twin.as_ref().ok().and_then(|twin| twin.current()) else {
            return;
        };
        let time = os::now();
        if real(clone.handle()) != 0 {
            return;
        }
        result.set(Some(0));
        // SAFETY: the stream is live, in the slots' context, and not being captured.
        let is_copied = unsafe { instruments.slots.download(&shared.calls, stream) }.is_some();
        let cost_ns = EPILOGUE_NS + TIMESTAMP_NS * instruments.slots.count() as u64;
        shared.budgets.measuring.spend(cost_ns);
        self.layout.schedule.measured(cost_ns + plan.built_in_ns.unwrap_or(0));
        if is_copied {
            let (layout, is_first_launch) = (self.layout.id, plan.built_in_ns.is_some());
            shared.add_pending(instruments.clone(), GraphTimes { layout, time, is_first_launch, ..Default::default() });
        } else {
            // The clone is still to write its slots, so they must never go to another.
            std::mem::forget(instruments.clone());
            self.model.refuse(shared, Refusal::CallFailed);
        }
    }

    /// The program is destroying its graph.
    pub fn destroy(&mut self, shared: &Shared) {
        self.model.forget(shared, Refusal::CallFailed);
        if let Some(event) = self.event.take() {
            shared.events.destroy(event);
        }
    }

    /// Its context has ended.
    pub fn abandon(&mut self, shared: &Shared) {
        if let Ok(twin) = std::mem::replace(&mut self.model.twin, Err(Refusal::SeveralContexts)) {
            twin.abandon(shared);
        }
        self.model.forget(shared, Refusal::SeveralContexts);
        (self.context, self.event) = (None, None);
    }
}
