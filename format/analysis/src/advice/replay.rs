//! Plays a timeline again with some of its times changed, to see what limits the step afterwards.

use kerntap_trace::ApiClass;

use super::silence::Activity;
use super::timeline::{GpuOp, HostCall, Timeline};
use crate::LayerId;

/// What kerntap adds to each recorded call, from docs/performance.md.
const CALL_COST_NS: f64 = 3500.0;
/// CUPTI's instrumentation of the nodes is most of a traced graph launch.
const GRAPH_LAUNCH_COST_SHARE: f64 = 0.8;
/// Another profiler's cost is not recorded. With stacks and shapes, torch.profiler can double the host's time.
const FOREIGN_COST_SHARE: f64 = 0.5;
/// The least time from a launch to the start of its kernel.
const MIN_LATENCY_NS: f64 = 5000.0;
/// A launch that takes longer is loading its kernel.
const MAX_WARM_LAUNCH_NS: f64 = 50_000.0;

/// Which end of its range of outcomes a change is replayed at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outlook {
    Expected,
    Worst,
}

impl Outlook {
    pub fn pick<T>(self, expected: T, worst: T) -> T {
        if self == Self::Expected { expected } else { worst }
    }
}

/// The profiler whose cost is taken off the host's time, as the program will run without it.
#[derive(Clone, Copy)]
pub enum Profiler {
    Kerntap,
    /// Sample mode, whose cost is too small to matter.
    Sampling,
    Foreign,
}

#[derive(Clone, Copy)]
pub struct CallTimes {
    pub before_ns: f64,
    pub own_ns: f64,
    pub waits: bool,
}

/// The times of a timeline, for a rule to edit.
#[derive(Clone)]
pub struct Replay<'t, 'a> {
    timeline: &'t Timeline<'a>,
    calls: Vec<CallTimes>,
    op_ns: Vec<f64>,
}

/// A group of steps, added up.
#[derive(Clone, Copy, Default)]
pub struct GroupTime {
    pub elapsed_ns: f64,
    host_ns: f64,
    busy_ns: f64,
    weight: f64,
}

impl GroupTime {
    /// A host that starts with a lead uses it up, so in the long run a step takes at least the host's time.
    pub fn step_ns(&self) -> f64 {
        self.elapsed_ns.max(self.host_ns) / self.weight
    }

    pub fn idle_share(&self) -> f64 {
        (1.0 - self.busy_ns / self.elapsed_ns.max(1.0)).max(0.0)
    }
}

impl<'t, 'a> Replay<'t, 'a> {
    pub fn new(timeline: &'t Timeline<'a>) -> Self {
        let times = |call: &HostCall| CallTimes { before_ns: call.before.total_ns(), own_ns: call.own_ns, waits: true };
        let op_ns = timeline.ops.iter().map(|op| op.busy_ns).collect();
        Self { timeline, calls: timeline.calls.iter().map(times).collect(), op_ns }
    }

    /// `edit` also gets the call's index in the timeline.
    pub fn edit_calls(&mut self, mut edit: impl FnMut(usize, &HostCall<'a>, &mut CallTimes)) {
        for (index, (call, times)) in self.timeline.calls.iter().zip(&mut self.calls).enumerate() {
            edit(index, call, times);
        }
    }

    /// Takes this share off all the time that the host spends on an activity.
    pub fn shorten_activity(&mut self, activity: Activity, share: f64) {
        self.edit_calls(|_, call, times| times.before_ns -= share * call.before.of(activity));
    }

    /// Removes what only a first pass does: loading code, setting libraries up, and filling the allocator's cache.
    pub fn remove_start_up(&mut self) {
        self.edit_calls(|_, call, times| {
            // A library sets itself up in the first layer that uses it, with calls that a trace does not record.
            if call.caller.layer != LayerId::OTHER {
                times.before_ns -= call.before.of(Activity::OwnCode);
            }
        });
        self.shorten_activity(Activity::CodeLoading, 1.0);
        self.edit_calls(|_, call, times| match call.caller.class {
            Some(ApiClass::Load | ApiClass::Allocation) => (times.own_ns, times.waits) = (0.0, false),
            Some(ApiClass::Launch) => times.own_ns = times.own_ns.min(MAX_WARM_LAUNCH_NS),
            _ => {}
        });
    }

    /// `saved_share` gets the operation's index too. A negative share makes the operation longer.
    pub fn shorten_ops(&mut self, saved_share: impl Fn(usize, &GpuOp<'a>) -> f64) {
        for (index, (op, ns)) in self.timeline.ops.iter().zip(&mut self.op_ns).enumerate() {
            *ns -= saved_share(index, op).min(1.0) * op.alone_ns;
        }
    }

    /// The same with each estimated duration at the upper end of its error for a `sign` of 1, and at the lower for -1.
    pub fn at_error_bound(&self, sign: f64) -> Self {
        let mut replay = self.clone();
        for (op, ns) in self.timeline.ops.iter().zip(&mut replay.op_ns) {
            *ns *= (1.0 + sign * op.error).max(0.0);
        }
        replay
    }

    pub fn run(&self, without: Option<Profiler>) -> Vec<GroupTime> {
        let timeline = self.timeline;
        let mut groups = vec![GroupTime::default(); timeline.steps.last().map_or(0, |step| step.group + 1)];
        // When the GPU has finished each number of operations.
        let mut done_by = vec![0.0; timeline.ops.len() + 1];
        let (mut host, mut gpu) = (0.0, 0.0);
        for step in &timeline.steps {
            if let Some(backlog_ns) = step.backlog_ns {
                (host, gpu) = (0.0, backlog_ns);
                done_by[step.ops.start] = gpu;
            }
            let (group, step_start) = (&mut groups[step.group], gpu);
            for (call, times) in timeline.calls[step.calls.clone()].iter().zip(&self.calls[step.calls.clone()]) {
                let (before_ns, own_ns) = host_times(call, times, without);
                host += before_ns;
                for index in call.ops.clone() {
                    let op = &timeline.ops[index];
                    // A slow call holds its kernel back, so what is taken off the call is taken off that delay.
                    let latency_ns = (op.latency_ns - (call.own_ns - own_ns)).max(op.latency_ns.min(MIN_LATENCY_NS));
                    let busy_ns = self.op_ns[index].max(0.0);
                    gpu = f64::max(gpu + op.gap_ns, host + latency_ns) + busy_ns;
                    group.busy_ns += busy_ns;
                    done_by[index + 1] = gpu;
                }
                if let Some(count) = call.awaits
                    && times.waits
                {
                    host = f64::max(host, done_by[count]);
                }
                host += own_ns;
                group.host_ns += before_ns + own_ns;
            }
            group.elapsed_ns += gpu - step_start;
            group.weight += step.weight;
        }
        groups
    }
}

fn host_times(call: &HostCall, times: &CallTimes, without: Option<Profiler>) -> (f64, f64) {
    let (before_ns, own_ns) = (times.before_ns.max(0.0), times.own_ns.max(0.0));
    let dispatch_ns = before_ns.min(call.before.of(Activity::Dispatch));
    match without {
        None | Some(Profiler::Sampling) => (before_ns, own_ns),
        Some(_) if call.caller.class == Some(ApiClass::GraphLaunch) => {
            (before_ns, own_ns * (1.0 - GRAPH_LAUNCH_COST_SHARE))
        }
        Some(Profiler::Kerntap) => {
            let cost = |ns: f64| (ns / 2.0).min(CALL_COST_NS / 2.0);
            (before_ns - cost(dispatch_ns), own_ns - cost(own_ns))
        }
        Some(Profiler::Foreign) => {
            // A loader spends its time in native code or waiting for workers, where a profiler adds little.
            let profiled_ns = before_ns.min(call.before.total_ns() - call.before.of(Activity::DataLoader));
            (before_ns - FOREIGN_COST_SHARE * profiled_ns, own_ns * (1.0 - FOREIGN_COST_SHARE))
        }
    }
}
