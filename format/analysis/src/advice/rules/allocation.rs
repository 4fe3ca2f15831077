//! Memory is allocated or freed in steps that should only reuse it.

use kerntap_trace::ApiClass;

use super::{Facts, Framework, HostCall, Proposal};

pub fn check(facts: &Facts) -> Option<Proposal> {
    let allocates = |call: &HostCall| call.caller.class == Some(ApiClass::Allocation);
    let calls = || facts.timeline.calls.iter().filter(|call| allocates(call));
    calls().next()?;
    let cost = facts.cost(calls().map(|call| (call.caller.line, call.own_ns.max(1.0))));
    let empties_cache = calls().any(|call| facts.has_function(call.caller.stack, &["empty_cache", "free_all_blocks"]));
    // A caching allocator that still allocates is growing, and may stop by itself.
    let (action, is_certain) = match facts.framework {
        Framework::PyTorch if empties_cache => ("Remove torch.cuda.empty_cache() from the loop", true),
        Framework::PyTorch => (
            "Keep tensor sizes the same from step to step, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
            false,
        ),
        Framework::CuPy if empties_cache => ("Remove free_all_blocks() from the loop", true),
        Framework::CuPy => ("Keep CuPy's memory pool on, and reuse arrays with out=", false),
        Framework::Numba => ("Allocate device arrays before the loop, and pass them to the kernels", true),
        Framework::Jax => ("Leave XLA_PYTHON_CLIENT_ALLOCATOR unset, so that JAX reuses its memory", false),
        Framework::Cuda => ("Allocate buffers before the loop and reuse them, or use cudaMallocAsync", true),
        _ => ("Create the session and its buffers once, and keep input shapes the same", false),
    };
    let saving = facts.saving(|replay, outlook| {
        replay.edit_calls(|_, call, times| {
            if allocates(call) {
                times.own_ns *= outlook.pick(0.0, 0.5);
                times.waits = outlook.pick(false, true);
            }
        });
    });
    Some(Proposal {
        id: "allocation",
        finding: format!("allocating and freeing memory ({:.0} calls per step) blocks the host", cost.count.ceil()),
        action: action.into(),
        saving: saving.certain_if(is_certain),
        line: cost.line,
    })
}
