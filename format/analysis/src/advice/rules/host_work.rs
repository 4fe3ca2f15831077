//! The GPU waits through long stretches of the program's own code, or of the program's own waiting.

use super::{Activity, Facts, Framework, HostCall, Proposal};
use crate::python_file::{Author, has_any};

/// A busy machine holds up any program now and then.
const MIN_PERCENT: f64 = 10.0;
/// Below this, the overhead of a thread or a process may eat the gain.
const MIN_PERCENT_TO_PROMISE: f64 = 25.0;
/// A thread in these files waits for a request, a file or another process, and the program cannot hurry that.
const WAITING_FILES: [&str; 8] = [
    "/selectors.py",
    "/threading.py",
    "/queue.py",
    "/socket.py",
    "/asyncio/",
    "/concurrent/futures/",
    "/multiprocessing/",
    "/zmq/",
];

pub fn check(facts: &Facts) -> Option<Proposal> {
    // Without a sampled stack, the program's work cannot be told from a copy that was not recorded.
    let is_seen = |call: &HostCall| call.before.is_sampled || !facts.part.process.has_only_launches();
    let time = |call: &HostCall| if is_seen(call) { call.before.of(Activity::OwnCode) } else { 0.0 };
    let cost = Some(facts.silence_cost(time)).filter(|cost| facts.percent(cost.ns) >= MIN_PERCENT)?;
    let file = |call: &HostCall| {
        let innermost = facts.innermost(call.before.stack).filter(|_| call.before.is_sampled);
        innermost.map(|line| facts.profile.name(line.file))
    };
    let waits_for_others = |call: &HostCall| file(call).is_some_and(|file| has_any(file, &WAITING_FILES));
    let is_movable = |call: &HostCall| {
        file(call).is_some_and(|file| matches!(Author::of(file), Author::User | Author::Library))
            && !waits_for_others(call)
            && !facts.has_file(call.before.stack, &["/torch/nn/modules/module.py", "/jax/", "/onnxruntime/"])
            && call.before.line == cost.line
    };
    let saving = facts.saving(|replay, outlook| {
        replay.edit_calls(|_, call, times| {
            if time(call) > 0.0 {
                times.before_ns -= time(call) * outlook.pick(1.0, if is_movable(call) { 0.5 } else { 0.0 });
            }
        });
    });
    let who = if facts.part.process.has_python { "Python" } else { "the host" };
    let waits = |call: &HostCall| call.before.is_asleep || waits_for_others(call);
    let waiting = facts.silence_cost(|call| if waits(call) { time(call) } else { 0.0 });
    let mostly_waits = waiting.ns > cost.ns / 2.0;
    let (doing, line) = match mostly_waits {
        true => ("waits for a timer, a file, the network or another thread", waiting.line),
        false => ("runs without launching anything", cost.line),
    };
    let action = match facts.framework {
        _ if mostly_waits => {
            "Remove that wait, or fetch the next step's data in the background. If it is a wait for requests, the GPU \
             has capacity to spare"
        }
        Framework::PyTorch => "Vectorize that work, move it to the GPU or into DataLoader workers, or do it less often",
        _ => "Move that work to the GPU, overlap it with the previous step's GPU work, or do it less often",
    };
    (facts.percent(saving.expected_ns) >= MIN_PERCENT).then(|| Proposal {
        id: "host-work",
        finding: format!("the GPU is idle for {} while {who} {doing}", facts.share(saving.expected_ns)),
        action: action.into(),
        saving: saving.certain_if(facts.percent(saving.expected_ns) >= MIN_PERCENT_TO_PROMISE),
        line,
    })
}
