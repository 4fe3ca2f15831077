//! The environment variables of CUDA that change what the library may do.

use std::env::var_os;

/// CUDA's own variables. Programs set these after they start, so they are read when the driver reads them, in `cuInit`.
/// Reading them at a launch would race with another thread's `setenv`.
pub struct CudaVariables {
    pub launches_block: bool,
    /// `CUDA_VISIBLE_DEVICES` shows that the machine has more GPUs than its first.
    pub selects_other_gpus: bool,
    /// PyTorch is told to use `cudaMallocAsync` in place of its caching allocator.
    pub pytorch_allocates_in_stream: bool,
}

impl CudaVariables {
    pub fn read() -> Self {
        Self {
            launches_block: var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value != "0" && !value.is_empty()),
            selects_other_gpus: var_os("CUDA_VISIBLE_DEVICES").is_some_and(|chosen| chosen != "0"),
            pytorch_allocates_in_stream: ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"]
                .into_iter()
                .filter_map(var_os)
                .any(|options| options.to_string_lossy().contains("cudaMallocAsync")),
        }
    }
}
