//! Kernels finish sooner than the host can launch the next.

use kerntap_trace::ApiClass;

use super::{Activity, Driver, Facts, Framework, HostCall, Proposal, Saving, WaitCause};
use crate::LayerId;
use crate::advice::facts::Cost;
use crate::advice::replay::{Outlook, Replay};
use crate::kernel::Role;
use crate::median::median;

const MIN_PERCENT: f64 = 15.0;
/// With fewer, the time between launches is the program's own work, which no graph would take away.
const MIN_LAUNCHES: f64 = 10.0;
/// Outside a model, a longer time between two launches is the program's own work too.
const MAX_DISPATCH_NS: f64 = 50_000.0;
/// What each call of a compiled model costs the host: its guards, the copies of its inputs and the graph's launch.
const COMPILED_CALL_NS: f64 = 100_000.0;
/// Where a graph cannot be captured as the program stands, the other remedies remove about this share of the launches.
const SAVED_WITHOUT_GRAPH: f64 = 0.3;

/// These checks synchronize, which a graph cannot capture.
const NO_ARGUMENT_CHECKS: &str = "First call torch.distributions.Distribution.set_default_validate_args(False). ";

pub fn check(facts: &Facts) -> Option<Proposal> {
    let launches = launches(facts)?;
    let with_graph = facts.saving(|replay, outlook| capture(facts, replay, outlook));
    if facts.percent(with_graph.expected_ns) < MIN_PERCENT {
        return None;
    }
    let (action, saving) = match obstacle(facts) {
        Some(action) => (action, Saving::uncertain(SAVED_WITHOUT_GRAPH * with_graph.expected_ns)),
        None => {
            let (action, is_certain) = complete_graph_action(facts);
            (action, with_graph.certain_if(is_certain))
        }
    };
    let kernels = facts.timeline.ops.iter().filter(|op| op.work.kernel().is_some());
    let mut durations: Vec<u64> = kernels.map(|op| op.span.duration()).collect();
    Some(Proposal {
        id: "launch-bound",
        finding: format!(
            "launching {:.0} short kernels (median {:.1} µs) leaves the GPU idle",
            launches.count,
            median(&mut durations)? as f64 / 1e3
        ),
        action,
        saving,
        line: launches.line,
    })
}

/// How to capture the step in a CUDA graph, unless it has too few launches or cannot be captured.
pub fn how_to_capture(facts: &Facts) -> Option<String> {
    (launches(facts).is_some() && obstacle(facts).is_none()).then(|| complete_graph_action(facts).0)
}

/// `None` if there are too few for a graph to help.
fn launches(facts: &Facts) -> Option<Cost> {
    let is_launch = |call: &&HostCall| call.caller.class == Some(ApiClass::Launch) && !call.ops.is_empty();
    let calls = facts.timeline.calls.iter().filter(is_launch);
    let cost = facts.cost(calls.map(|call| (call.caller.line, 1.0 + call.before.of(Activity::Dispatch))));
    (cost.count >= MIN_LAUNCHES).then_some(cost)
}

/// Takes off the host's time what a CUDA graph would.
pub fn capture<'a>(facts: &Facts<'_, 'a>, replay: &mut Replay<'_, 'a>, outlook: Outlook) {
    let calls = &facts.timeline.calls;
    let is_in_model = |call: &HostCall| call.caller.backward || call.caller.layer != LayerId::OTHER;
    let is_captured = |index: usize| {
        facts.wait_causes[index].is_none()
            && matches!(calls[index].caller.class, Some(ApiClass::Launch | ApiClass::Copy))
    };
    let is_in_module = |call: &HostCall| facts.profile.layer(call.caller.layer).model.is_some();
    let compiles_modules = facts.framework == Framework::PyTorch && calls.iter().any(is_in_module);
    let mut was_in_model = false;
    replay.edit_calls(|index, call, times| {
        // In the worst case only the modules are compiled, and the loss and the optimizer launch as before.
        let is_left_out = call.caller.layer == LayerId::OPTIMIZER || compiles_modules && !is_in_module(call);
        let share = outlook.pick(0.95, if is_left_out { 0.0 } else { 0.7 });
        let is_in_compiled = is_in_module(call) || call.caller.backward;
        if compiles_modules && is_in_compiled && !was_in_model {
            times.before_ns += outlook.pick(0.0, COMPILED_CALL_NS);
        }
        was_in_model = is_in_compiled;
        if is_captured(index) {
            let is_inside = is_in_model(call) && index > 0 && is_in_model(&calls[index - 1]);
            let limit = if is_inside { f64::INFINITY } else { MAX_DISPATCH_NS };
            times.before_ns -= share * call.before.of(Activity::Dispatch).min(limit);
            times.own_ns -= share * call.own_ns.min(MAX_DISPATCH_NS);
        }
    });
}

fn complete_graph_action(facts: &Facts) -> (String, bool) {
    let (action, is_certain) = graph_action(facts);
    let checks_arguments = facts.wait_count(|cause| cause == WaitCause::ArgumentCheck) > 0.0;
    let first = if checks_arguments { NO_ARGUMENT_CHECKS } else { "" };
    (format!("{first}{action}"), is_certain)
}

/// What to do instead, if something keeps the step from being captured.
fn obstacle(facts: &Facts) -> Option<String> {
    let waits = facts.waits_in_model();
    let loads = facts.timeline.calls.iter().filter(|call| call.caller.class == Some(ApiClass::Load)).count() as f64;
    let has_new_shapes = facts.shapes_vary || loads >= facts.steps / 2.0;
    let is_decoding =
        facts.runs_file(&["/transformers/cache_utils.py"]) && !facts.timeline.ops.iter().any(|op| op.work.backward);
    let merge = facts.or_larger_batch("Combine small operations into batched ones");
    // An inference engine launches a whole model in one call, during which it releases the GIL.
    let is_eager = matches!(facts.framework, Framework::PyTorch | Framework::CuPy | Framework::Numba);
    let shares_gil = is_eager && facts.part.process.has_python && facts.has_concurrent_steps();
    if facts.driver == Some(Driver::LlmServer) || facts.framework == Framework::Jax {
        None
    } else if shares_gil && is_training(facts) {
        Some("Train in several processes instead of threads, because Python's threads share the GIL".into())
    } else if shares_gil {
        Some(
            "Batch the threads' inputs into one call. Python's threads share the GIL, so more of them do not help"
                .into(),
        )
    } else if facts.framework == Framework::PyTorch && !facts.memory_room.for_graph {
        Some(format!("{merge}. The GPU has too little free memory for a CUDA graph of the step"))
    } else if is_decoding {
        Some(facts.or_larger_batch(
            "Use a static cache (cache_implementation=\"static\") with torch.compile(mode=\"reduce-overhead\")",
        ))
    } else if waits >= 0.5 {
        Some(format!(
            "{merge}. A CUDA graph cannot capture the model's synchronizations ({:.0} per step)",
            waits.ceil()
        ))
    } else if has_new_shapes {
        Some(format!("{merge}. Shapes vary, so a CUDA graph would need padding to fixed sizes"))
    } else {
        None
    }
}

fn is_training(facts: &Facts) -> bool {
    facts.timeline.ops.iter().any(|op| op.work.layer == LayerId::OPTIMIZER)
}

fn graph_action(facts: &Facts) -> (&'static str, bool) {
    // A capture fails on a copy from pageable memory, as on a synchronization.
    let mut waits = facts.wait_causes.iter().zip(&facts.timeline.calls);
    let waits_inside = waits.any(|(cause, call)| {
        cause.is_some_and(|cause| !matches!(cause, WaitCause::Internal | WaitCause::ArgumentCheck))
            && facts.profile.layer(call.caller.layer).model.is_some()
    });
    let communicates = facts.timeline.ops.iter().any(|op| op.role() == Some(Role::Collective));
    let replays = facts.timeline.calls.iter().any(|call| call.caller.class == Some(ApiClass::GraphLaunch));
    // Each wait between launches would split the graph, and what the host does with the result stays.
    let is_one_piece = facts
        .wait_count(|cause| !matches!(cause, WaitCause::Upload | WaitCause::LoggedValue | WaitCause::ArgumentCheck))
        <= 4.0;
    let is_plain = !waits_inside && !communicates && !replays && is_one_piece;
    let scales = facts.wait_count(|cause| cause == WaitCause::GradScaler) > 0.0;
    let ops = &facts.timeline.ops;
    let is_recurrent = ops.iter().any(|op| ["LSTM", "GRU", "RNN"].contains(&facts.layer_class(op)));
    let directions = ops.iter().filter(|op| !facts.layer_class(op).is_empty()).map(|op| op.work.backward);
    let backward_passes = directions.clone().zip(directions.skip(1)).filter(|pair| *pair == (false, true)).count();
    let has_several_passes = backward_passes as f64 > 1.5 * facts.steps;
    let uses_cublas = ops.iter().any(|op| matches!(op.role(), Some(Role::Matrix | Role::MatrixVector)));
    match (facts.framework, facts.driver) {
        (_, Some(Driver::LlmServer)) => ("Keep CUDA graphs enabled in the server", false),
        // The graphs overwrite gradients that the Trainer may still be accumulating.
        (_, Some(Driver::Trainer)) => ("Set torch_compile_mode=\"reduce-overhead\" in TrainingArguments", false),
        // torch.compile leaves cuDNN's recurrent layers as they are.
        (Framework::PyTorch, _) if is_recurrent && !replays => {
            ("Capture the model with torch.cuda.graph or torch.cuda.make_graphed_callables", is_plain)
        }
        // Under reduce-overhead, each pass overwrites the outputs and gradients of the one before, which is an error.
        (Framework::PyTorch, _) if has_several_passes && !replays => (
            "Capture the whole step with torch.cuda.graph (Adam needs capturable=True). With several passes per \
             step, torch.compile's reduce-overhead mode can fail",
            is_plain && !scales,
        ),
        (_, Some(Driver::Lightning)) => {
            ("Wrap the network in torch.compile(mode=\"reduce-overhead\") before trainer.fit", is_plain)
        }
        (Framework::PyTorch, _) if replays => ("Capture the rest of the step in the CUDA graph too", false),
        (Framework::PyTorch, _) if is_training(facts) && !scales => (
            "Use torch.compile(model, mode=\"reduce-overhead\"), or capture the step with torch.cuda.graph (Adam needs capturable=True)",
            is_plain,
        ),
        (Framework::PyTorch, _) => {
            ("Use torch.compile(model, mode=\"reduce-overhead\"), or capture the model with torch.cuda.graph", is_plain)
        }
        (Framework::Jax, _) => (
            "Put the whole step under one jax.jit, with jax.lax.scan for its Python loops",
            is_plain && !facts.shapes_vary,
        ),
        (Framework::TensorFlow, _) => ("Put the whole step under tf.function(jit_compile=True)", false),
        (Framework::OnnxRuntime, _) => (
            "Set the CUDA provider's option enable_cuda_graph, with inputs and outputs bound through io_binding()",
            is_plain,
        ),
        (Framework::TensorRt, _) => ("Capture the enqueue call in a CUDA graph, and replay that", is_plain),
        // CuPy refuses to call cuBLAS during a capture.
        (Framework::CuPy, _) if uses_cublas => ("Fuse operations with cupy.fuse or an ElementwiseKernel", false),
        (Framework::CuPy, _) => {
            ("Fuse operations with cupy.fuse, or capture the step with Stream.begin_capture()", is_plain)
        }
        (Framework::Numba, _) => ("Fuse the kernels, or give each launch more work", false),
        (Framework::Cuda, _) => (
            "Capture the step with cudaStreamBeginCapture and replay it with cudaGraphLaunch, or fuse the kernels",
            is_plain,
        ),
    }
}
