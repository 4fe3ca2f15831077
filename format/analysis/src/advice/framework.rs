//! Which framework launches the work, so that an action can name its switches.

use foldhash::{HashMap, HashSet};

use super::timeline::Timeline;
use crate::python_file::{Author, has};
use crate::{Process, Profile};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Framework {
    PyTorch,
    Jax,
    TensorFlow,
    OnnxRuntime,
    TensorRt,
    CuPy,
    Numba,
    /// CUDA itself, or a framework that we do not know.
    Cuda,
}

/// A library that drives PyTorch and has switches of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Lightning,
    /// Hugging Face's `Trainer`.
    Trainer,
    /// vLLM or SGLang.
    LlmServer,
}

const PACKAGES: &[(Framework, &[&str])] = &[
    (Framework::Jax, &["/jax/", "/jaxlib/", "/flax/"]),
    (Framework::TensorFlow, &["/tensorflow/"]),
    (Framework::OnnxRuntime, &["/onnxruntime/"]),
    (Framework::TensorRt, &["/tensorrt", "/polygraphy/", "/torch_tensorrt/"]),
    (Framework::CuPy, &["/cupy/", "/cupyx/"]),
    (Framework::Numba, &["/numba/", "/numba_cuda/"]),
    (Framework::PyTorch, &["/torch/"]),
];

/// A call into a compiled extension leaves no frame, but the extension's kernels carry its name.
const KERNELS: &[(Framework, &[&str])] = &[
    (Framework::PyTorch, &["at::native", "at_cuda_detail", "triton_poi_", "triton_red_", "triton_per_"]),
    (Framework::OnnxRuntime, &["onnxruntime"]),
    (Framework::TensorRt, &["_trt", "trt_", "__myl", "nvinfer", "genericReformat", "cuInt8::"]),
    (Framework::TensorFlow, &["tensorflow::"]),
    (Framework::CuPy, &["cupy_", "cupyx_"]),
    (Framework::Numba, &["cudapy"]),
    (Framework::Jax, &["loop_", "input_reduce_fusion", "gemm_fusion", "wrapped_"]),
];

const DRIVERS: &[(Driver, &[&str])] = &[
    (Driver::Lightning, &["/lightning/pytorch/", "/pytorch_lightning/"]),
    (Driver::Trainer, &["/transformers/trainer.py"]),
    (Driver::LlmServer, &["/vllm/", "/sglang/"]),
];

fn find<T: Copy>(table: &[(T, &[&str])], matches: impl Fn(&str) -> bool) -> Option<T> {
    table.iter().find(|(_, parts)| parts.iter().any(|part| matches(part))).map(|(value, _)| *value)
}

impl Framework {
    /// The one with the most launches, as a program may prepare with one framework what it runs with another.
    pub fn of(profile: &Profile, process: &Process, timeline: &Timeline) -> Self {
        let mut launches: HashMap<_, usize> = HashMap::default();
        for call in &timeline.calls {
            for kernel in timeline.ops_of(call).iter().filter_map(|op| op.work.kernel()) {
                *launches.entry((call.caller.stack, kernel)).or_default() += 1;
            }
        }
        let (mut by_stack, mut votes) = (HashMap::default(), HashMap::<Self, usize>::default());
        for ((stack, kernel), count) in launches {
            let package = *by_stack.entry(stack).or_insert_with(|| {
                let files = profile.frames(stack?).map(|line| profile.name(profile.line(line).file));
                // The user's own folder may have a framework's name.
                let mut installed = files.filter(|file| Author::of(file) != Author::User);
                installed.find_map(|file| find(PACKAGES, |part| has(file, part)))
            });
            let name = &profile.kernel(kernel).name.full;
            // XLA's names are everyday words, so they count only in a Python program and where they are not C++ names.
            let is_named = |framework: &Self| *framework != Self::Jax || process.has_python && !name.contains('(');
            if let Some(framework) = package.or_else(|| find(KERNELS, |part| name.contains(part)).filter(is_named)) {
                *votes.entry(framework).or_default() += count;
            }
        }
        let winner = votes.into_iter().max_by_key(|(framework, count)| (*count, *framework));
        // Of the files that can be imported, only torch.profiler's have Python frames or the shapes of ops.
        let is_from_torch_profiler = process.is_resolved && (process.has_python || profile.has_shapes());
        winner.map_or(if is_from_torch_profiler { Self::PyTorch } else { Self::Cuda }, |(framework, _)| framework)
    }

    /// Whether it runs neural networks, which tolerate lower precision.
    pub fn runs_networks(self) -> bool {
        !matches!(self, Self::CuPy | Self::Numba | Self::Cuda)
    }
}

impl Driver {
    pub fn of(profile: &Profile, timeline: &Timeline) -> Option<Self> {
        let mut seen = HashSet::default();
        let stacks = timeline.calls.iter().filter_map(|call| call.caller.stack).filter(|stack| seen.insert(*stack));
        let mut files = HashSet::default();
        let frames = stacks.flat_map(|stack| profile.frames(stack)).map(|line| profile.line(line).file);
        frames.filter(|file| files.insert(*file)).find_map(|file| find(DRIVERS, |part| has(profile.name(file), part)))
    }
}
