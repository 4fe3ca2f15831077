//! What the rules go by. Every time and count is for one steady step, or for the whole run if it has none.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};

use super::framework::{Driver, Framework};
use super::memory_pressure::MemoryRoom;
use super::proposal::Saving;
use super::replay::{GroupTime, Outlook, Profiler, Replay};
use super::stretches;
use super::timeline::{GpuOp, HostCall, Timeline};
use super::wait_cause::{WaitCause, wait_causes};
use crate::profile::StackId;
use crate::python_file::has_any;
use crate::selection::Part;
use crate::{Device, LayerId, Line, LineId, Profile, Selection};

/// If the unchanged replay misses the recorded time by more, the model does not fit the program.
const MAX_REPLAY_ERROR: f64 = 0.1;
/// Likewise if threads make calls side by side for more than this share of the time.
const MAX_CONCURRENT_SHARE: f64 = 0.2;
/// In a run without a loop, a change also loads other kernels, which can take up to about this long.
const MAX_START_UP_NS: f64 = 1e9;
/// Shapes count as fixed if this share of the steps launch the same kernels with the same grids.
const MIN_ALIKE_SHARE: f64 = 0.75;

/// Some time, how many things took it, and the line that has most of it.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub ns: f64,
    pub count: f64,
    pub line: Option<LineId>,
}

/// What a change does to the times of a replay.
pub type Edit = for<'a> fn(&Facts<'_, 'a>, &mut Replay<'_, 'a>, Outlook);

pub struct Facts<'s, 'a> {
    pub selection: &'s Selection<'a>,
    pub part: &'s Part<'a>,
    pub profile: &'a Profile,
    pub device: Option<&'a Device>,
    pub framework: Framework,
    pub driver: Option<Driver>,
    pub timeline: Timeline<'a>,
    /// For each of the timeline's calls.
    pub wait_causes: Vec<Option<WaitCause>>,
    pub has_loop: bool,
    pub shapes_vary: bool,
    pub memory_room: MemoryRoom,
    /// How many steps the timeline holds, or what part of the run.
    pub steps: f64,
    /// The part of the time in which the GPU has nothing to do.
    pub idle_share: f64,
    pub wall_ns: f64,
    /// A second change, which every saving includes while it is set.
    pub companion: Option<Edit>,
    /// The unchanged replay: for the expected case, as recorded, and without the profiler's cost.
    baselines: [Vec<GroupTime>; 3],
    /// For estimated times, the unchanged replay at each end of their errors.
    error_bounds: Vec<(f64, Vec<GroupTime>)>,
    profiler: Profiler,
    /// Tracing has made the step much longer, so the expected case is that of the program without it.
    is_stretched: bool,
    /// The time of all the timeline's steps, of which shares are given.
    whole_ns: f64,
}

impl<'s, 'a> Facts<'s, 'a> {
    pub fn gather(selection: &'s Selection<'a>) -> Option<Self> {
        let (typical, steps) = selection.typical();
        let (profile, has_loop) = (selection.profile, steps.is_some());
        let part = typical.parts.iter().max_by_key(|part| part.busiest_device().0)?;
        let (process, ordinal) = (part.process, part.busiest_device().1);
        // Counters hold the program up, and only steps tell the disturbed times from the others.
        if !has_loop && !process.counters.disturbances.spans.is_empty() {
            return None;
        }
        let stretches = if has_loop { stretches::of_steps(part) } else { stretches::of_run(part) };
        let timeline = Timeline::new(profile, part, ordinal, &stretches);
        let steps: f64 = timeline.steps.iter().map(|step| step.weight).sum();
        let profiler = match () {
            () if process.is_imported => Profiler::Foreign,
            () if process.is_sampled => Profiler::Sampling,
            () => Profiler::Kerntap,
        };
        let unchanged = Replay::new(&timeline);
        let expected = starting_point(&timeline, has_loop, Outlook::Expected);
        let is_stretched = has_loop && selection.step_summary().is_some_and(|step| step.unprofiled_wall_ns().is_some());
        let baselines =
            [expected.run(is_stretched.then_some(profiler)), unchanged.run(None), unchanged.run(Some(profiler))];
        let signs = if process.is_sampled { &[-1.0, 1.0][..] } else { &[] };
        let error_bounds = signs.iter().map(|sign| (*sign, unchanged.at_error_bound(*sign).run(None))).collect();
        let wall_ns = median(baselines[0].iter().map(GroupTime::step_ns)).filter(|ns| *ns > 0.0)?;
        let recorded_ns = median(baselines[1].iter().map(GroupTime::step_ns))?;
        Some(Self {
            selection,
            part,
            profile,
            device: ordinal.and_then(|ordinal| process.device(ordinal)),
            framework: Framework::of(profile, process, &timeline),
            driver: Driver::of(profile, &timeline),
            wait_causes: wait_causes(profile, &timeline),
            has_loop,
            shapes_vary: has_loop && shapes_vary(&timeline),
            memory_room: MemoryRoom::of(selection, part),
            steps,
            idle_share: median(baselines[0].iter().map(GroupTime::idle_share))?,
            wall_ns,
            companion: None,
            baselines,
            error_bounds,
            profiler,
            is_stretched,
            whole_ns: timeline.measured_ns * if is_stretched { wall_ns / recorded_ns } else { 1.0 },
            timeline,
        })
    }

    /// What an edit saves. It also has to hold for a program that runs without a profiler, and at both ends of
    /// the errors of estimated times.
    pub fn saving(&self, edit: impl Fn(&mut Replay<'_, 'a>, Outlook)) -> Saving {
        let [expected, worst] = [Outlook::Expected, Outlook::Worst].map(|outlook| {
            let mut replay = starting_point(&self.timeline, self.has_loop, outlook);
            edit(&mut replay, outlook);
            if let Some(companion) = self.companion {
                companion(self, &mut replay, outlook);
            }
            replay
        });
        let saved = |before: &[GroupTime], after: Vec<GroupTime>| {
            median(before.iter().zip(after).map(|(before, after)| before.step_ns() - after.step_ns())).unwrap_or(0.0)
        };
        let [for_expected, recorded, unprofiled] = &self.baselines;
        // Even a cost that a GPU-bound step hides would limit the step once the GPU has less to do.
        let expected_ns = match self.has_loop && matches!(self.profiler, Profiler::Kerntap) {
            true => saved(unprofiled, expected.run(Some(self.profiler))),
            false => saved(for_expected, expected.run(self.is_stretched.then_some(self.profiler))),
        };
        let worst_ns = saved(recorded, worst.run(None)).min(saved(unprofiled, worst.run(Some(self.profiler))));
        let at_bounds =
            self.error_bounds.iter().map(|(sign, before)| saved(before, worst.at_error_bound(*sign).run(None)));
        Saving { expected_ns, worst_ns: at_bounds.fold(worst_ns, f64::min) }
    }

    /// Whether the recording is good enough to promise a saving of this size.
    pub fn can_promise(&self, saving_ns: f64) -> bool {
        let Timeline { measured_ns, concurrent_ns, .. } = self.timeline;
        let replayed_ns: f64 = self.baselines[1].iter().map(|group| group.elapsed_ns).sum();
        let process = self.part.process;
        // Some imported files have no calls at all.
        let sees_host = match process.is_sampled {
            true => !process.has_only_launches(),
            false => self.timeline.calls.iter().any(|call| call.own_ns > 0.0),
        };
        sees_host
            && (replayed_ns - measured_ns).abs() <= MAX_REPLAY_ERROR * measured_ns
            && concurrent_ns <= MAX_CONCURRENT_SHARE * measured_ns
            && (self.has_loop || saving_ns > MAX_START_UP_NS)
    }

    /// Whether several threads run the steps at the same time.
    pub fn has_concurrent_steps(&self) -> bool {
        self.part.main_kind().is_some_and(|kind| self.part.steps.kinds[kind].is_concurrent)
    }

    pub fn percent(&self, ns: f64) -> f64 {
        100.0 * ns / self.wall_ns
    }

    /// Such as "12% of the step", for a time that [`Facts::cost`] gave.
    pub fn share(&self, ns: f64) -> String {
        let percent = 100.0 * ns * self.steps / self.whole_ns.max(1.0);
        let amount = if percent < 0.5 { "under 1%".to_owned() } else { format!("{:.0}%", percent.min(100.0)) };
        format!("{amount} of the {}", if self.has_loop { "step" } else { "run" })
    }

    /// Adds up lines and times from all of the timeline.
    pub fn cost(&self, items: impl Iterator<Item = (Option<LineId>, f64)>) -> Cost {
        let (mut cost, mut by_line) = (Cost::default(), HashMap::<_, f64>::default());
        for (line, ns) in items.filter(|(_, ns)| *ns > 0.0) {
            (cost.ns, cost.count) = (cost.ns + ns / self.steps, cost.count + 1.0 / self.steps);
            if let Some(line) = line {
                *by_line.entry(line).or_default() += ns;
            }
        }
        Cost { line: by_line.into_iter().max_by_key(|(line, ns)| (*ns as u64, *line)).map(|(line, _)| line), ..cost }
    }

    pub fn gpu_cost(&self, wanted: impl Fn(&GpuOp) -> bool) -> Cost {
        self.cost(self.timeline.ops.iter().filter(|op| wanted(op)).map(|op| (op.work.line, op.duration_ns())))
    }

    /// `time` says how much of the silence before a call counts.
    pub fn silence_cost(&self, time: impl Fn(&HostCall) -> f64) -> Cost {
        self.cost(self.timeline.calls.iter().map(|call| (call.before.line, time(call))))
    }

    /// How often in a step the host waits for one of these causes.
    pub fn wait_count(&self, wanted: impl Fn(WaitCause) -> bool) -> f64 {
        let causes = self.wait_causes.iter().zip(&self.timeline.calls);
        causes.filter(|(cause, call)| cause.is_some_and(&wanted) && call.awaits.is_some()).count() as f64 / self.steps
    }

    /// The waits inside the forward pass, which break a CUDA graph's capture and split a compiled model.
    pub fn waits_in_model(&self) -> f64 {
        self.wait_count(|cause| matches!(cause, WaitCause::ValueInModel | WaitCause::ResultSize))
    }

    pub fn layer_class(&self, op: &GpuOp) -> &str {
        self.profile.layer(op.work.launched_by).class.as_deref().unwrap_or_default()
    }

    pub fn kernel_name(&self, op: &GpuOp) -> &str {
        op.work.kernel().map_or("", |id| &self.profile.kernel(id).name.full)
    }

    pub fn innermost(&self, stack: Option<StackId>) -> Option<&Line> {
        Some(self.profile.line(self.profile.stack(stack?).line))
    }

    /// Whether any frame's path has one of these parts.
    pub fn has_file(&self, stack: Option<StackId>, parts: &[&str]) -> bool {
        self.lines(stack).any(|line| has_any(self.profile.name(line.file), parts))
    }

    /// Whether any call of the timeline is made under a file whose path has one of these parts.
    pub fn runs_file(&self, parts: &[&str]) -> bool {
        let stacks: HashSet<_> = self.timeline.calls.iter().map(|call| call.caller.stack).collect();
        stacks.into_iter().any(|stack| self.has_file(stack, parts))
    }

    /// Adds a larger batch as a second remedy, if there is the memory for it.
    pub fn or_larger_batch(&self, action: &str) -> String {
        if self.memory_room.for_larger_batch {
            format!("{action}. A larger batch size also helps")
        } else {
            action.into()
        }
    }

    pub fn has_function(&self, stack: Option<StackId>, names: &[&str]) -> bool {
        self.lines(stack).any(|line| names.contains(&self.profile.name(line.function)))
    }

    fn lines(&self, stack: Option<StackId>) -> impl Iterator<Item = &Line> {
        stack.into_iter().flat_map(|stack| self.profile.frames(stack)).map(|line| self.profile.line(line))
    }
}

/// Loading kernels can hide all of a short run's GPU time. Its expected savings are those of a second, warm pass.
fn starting_point<'t, 'a>(timeline: &'t Timeline<'a>, has_loop: bool, outlook: Outlook) -> Replay<'t, 'a> {
    let mut replay = Replay::new(timeline);
    if !has_loop && outlook == Outlook::Expected {
        replay.remove_start_up();
    }
    replay
}

/// The lower of the two in the middle.
fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len().checked_sub(1)? / 2).copied()
}

fn shapes_vary(timeline: &Timeline) -> bool {
    let has_model = timeline.ops.iter().any(|op| op.work.launched_by != LayerId::OTHER);
    let mut counts: HashMap<u64, usize> = HashMap::default();
    for step in &timeline.steps {
        let kernels = timeline.ops[step.ops.clone()].iter().filter(|op| op.work.kernel().is_some());
        // A loop may log or update a target network now and then, so only the model's kernels are compared.
        let hashes = kernels.filter(|op| op.work.layer != LayerId::OTHER || !has_model);
        let hashes = hashes.map(|op| FixedState::default().hash_one(op.work.job));
        *counts.entry(hashes.fold(0, u64::wrapping_add)).or_default() += 1;
    }
    counts.into_values().max().is_some_and(|alike| (alike as f64) < MIN_ALIKE_SHARE * timeline.steps.len() as f64)
}
