//! Kernels are compiled or loaded again in step after step.

use kerntap_trace::ApiClass;

use super::{Activity, Facts, Framework, HostCall, Proposal};
use crate::kernel::Role;

/// A new kernel's first launch comes within so many calls of its load.
const MAX_CALLS_TO_LAUNCH: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum CodeProducer {
    CudnnAttention,
    TorchCompile,
    Triton,
    Graph,
    Other,
}

pub fn check(facts: &Facts) -> Option<Proposal> {
    let calls = &facts.timeline.calls;
    let in_call = |call: &HostCall| if call.caller.class == Some(ApiClass::Load) { call.own_ns } else { 0.0 };
    let time = |call: &HostCall| call.before.of(Activity::CodeLoading) + in_call(call);
    let sources: Vec<_> =
        calls.iter().enumerate().map(|(index, call)| (time(call) > 0.0).then(|| source(facts, index))).collect();
    let cost_of = |wanted: CodeProducer| {
        let loads = calls.iter().zip(&sources).filter(|(_, source)| **source == Some(wanted));
        (wanted, facts.cost(loads.map(|(call, _)| (call.before.line, time(call)))))
    };
    let all = [
        CodeProducer::CudnnAttention,
        CodeProducer::TorchCompile,
        CodeProducer::Triton,
        CodeProducer::Graph,
        CodeProducer::Other,
    ];
    let (source, cost) =
        all.map(cost_of).into_iter().max_by(|a, b| a.1.ns.total_cmp(&b.1.ns)).filter(|it| it.1.ns > 0.0)?;
    let (what, action, is_certain) = match (source, facts.framework) {
        (CodeProducer::CudnnAttention, Framework::PyTorch) => (
            "cuDNN recompiles attention for each new sequence length",
            "Call torch.backends.cuda.enable_cudnn_sdp(False), or pad to a few fixed lengths",
            true,
        ),
        (CodeProducer::TorchCompile, _) => (
            "torch.compile keeps recompiling",
            "Pass dynamic=True or pad to a few fixed shapes; TORCH_LOGS=recompiles shows what changes",
            true,
        ),
        (CodeProducer::Triton, _) => (
            "Triton keeps compiling kernels",
            "Do not pass values that change as tl.constexpr or as autotune keys",
            true,
        ),
        (CodeProducer::Graph, _) => (
            "CUDA graphs are instantiated repeatedly",
            "Capture each graph once and replay it, with inputs copied into fixed buffers",
            false,
        ),
        (_, Framework::Jax) => (
            "JAX keeps compiling",
            "Call jax.jit once outside the loop, and pad inputs to a few fixed shapes; JAX_LOG_COMPILES=1 shows what changes",
            true,
        ),
        (_, Framework::CuPy | Framework::Numba) => (
            "kernels are compiled or loaded repeatedly",
            "Define each kernel once outside the loop, and pass values that change as arguments",
            true,
        ),
        (_, Framework::Cuda) => {
            ("kernels are compiled or loaded repeatedly", "Compile and load each module once, before the loop", false)
        }
        // Libraries load each kernel on first use, so this may die down in a longer run.
        _ => ("new shapes keep loading new kernels", "Pad inputs to a few fixed shapes", false),
    };
    let saving = facts.saving(|replay, outlook| {
        replay.edit_calls(|index, call, times| {
            if sources[index] == Some(source) {
                // Padding or a dynamic kernel costs some time too.
                let share = outlook.pick(1.0, 0.65);
                times.before_ns -= share * call.before.of(Activity::CodeLoading);
                times.own_ns -= share * in_call(call);
            }
        });
    });
    Some(Proposal {
        id: "code-loading",
        finding: format!("{what}, which takes {}", facts.share(cost.ns)),
        action: action.into(),
        saving: saving.certain_if(is_certain),
        line: cost.line,
    })
}

fn source(facts: &Facts, index: usize) -> CodeProducer {
    let calls = &facts.timeline.calls;
    let following = calls[index..].iter().take(MAX_CALLS_TO_LAUNCH).flat_map(|call| facts.timeline.ops_of(call));
    let mut kernels = following.filter(|op| op.work.kernel().is_some()).take(4);
    let stack = calls[index].before.stack;
    if facts.has_file(stack, &["/torch/_dynamo/convert_frame.py", "/torch/_inductor/compile_fx.py"]) {
        CodeProducer::TorchCompile
    } else if facts.has_file(stack, &["/triton/compiler/", "/triton/runtime/autotuner.py"]) {
        CodeProducer::Triton
    } else if facts.profile.name(calls[index].caller.name).contains("GraphInstantiate") {
        CodeProducer::Graph
    } else if kernels.any(|op| op.role() == Some(Role::Attention) && facts.kernel_name(op).contains("cudnn")) {
        CodeProducer::CudnnAttention
    } else {
        CodeProducer::Other
    }
}
