//! The reasons for ranking one suspect above another.

use std::sync::LazyLock;

use regex::Regex;

use crate::Kernel;
use crate::kernel::Role;
use crate::pattern;

/// Kernels that take indices from a tensor, and those whose purpose is to check their input.
static TAKES_INDICES: LazyLock<Regex> = LazyLock::new(|| {
    let words = "(?i:index(_|Sel|Func|ing|Put|Add)|gather|scatter|embedding|nll_?loss|cross_?entropy|margin_?loss|\
                 multinomial|one_?hot|unpool|assert)|(^|[^A-Za-z])(take|put|index)($|[^a-z])";
    pattern::compile(words)
});
/// The namespaces and prefixes of NVIDIA's and PyTorch's kernels, and those of PyTorch's that are in no namespace.
static WELL_TESTED: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"\b(at|c10d?|at_cuda_detail|cub|thrust|pytorch_flash|flash)::",
        "(?i:cudnn|cublas|cutlass|cusparse|cusolver|nccl|xmma|nvjet|fmha|splitKreduce|softmax_warp_)",
        r"^(void )?(sm\d+|maxwell|volta|turing|ampere|hopper|gemv\w*|gemm(k1|SN)|dot_kernel|reduce_1Block)[_<]",
    ];
    pattern::compile(&patterns.join("|"))
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// Under `CUDA_LAUNCH_BLOCKING`, the launch itself returned the error.
    BlockingLaunch,
    CanAssert,
    /// Its machine code was not seen.
    MayAssert,
    TakesIndices,
    FirstLaunch,
    /// The kernel had run before, but not with this grid and block.
    NewShape,
    /// Neither NVIDIA nor PyTorch wrote it.
    CustomCode,
    /// `torch.compile` wrote it.
    GeneratedCode,
    Collective,
    /// No marker shows that its stream has unfinished work. A call that waits for it is the only sign.
    InferredFromWait,
    /// Another stream stalled on earlier launches, and this one may only be waiting for it.
    MayWaitForStream,
    /// Its stream has had no launch for long before the fault, so it has probably finished.
    OldLaunch,
}

impl Evidence {
    /// For scripts, which rely on these texts.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::BlockingLaunch => "blocking-launch",
            Self::CanAssert => "can-assert",
            Self::MayAssert => "may-assert",
            Self::TakesIndices => "takes-indices",
            Self::FirstLaunch => "first-launch",
            Self::NewShape => "new-shape",
            Self::CustomCode => "custom-code",
            Self::GeneratedCode => "generated-code",
            Self::Collective => "collective",
            Self::InferredFromWait => "inferred-from-wait",
            Self::MayWaitForStream => "may-wait-for-stream",
            Self::OldLaunch => "old-launch",
        }
    }

    /// A suspect's weights are added up. What is known of its stream outweighs all that is known of its kernel.
    pub(super) fn weight(self, is_assert: bool) -> i32 {
        match self {
            Self::CanAssert => 32,
            Self::TakesIndices if is_assert => 16,
            Self::Collective => 16,
            Self::FirstLaunch | Self::CustomCode => 4,
            Self::NewShape => 3,
            Self::GeneratedCode => 2,
            Self::TakesIndices => 1,
            Self::BlockingLaunch | Self::MayAssert => 0,
            Self::MayWaitForStream => -100,
            Self::InferredFromWait | Self::OldLaunch => -200,
        }
    }
}

pub fn is_collective(kernel: &Kernel) -> bool {
    kernel.class.role == Role::Collective
}

pub fn takes_indices(kernel: &Kernel) -> bool {
    // The kernel behind `arange` and `linspace` only passes on the number of its thread.
    !is_collective(kernel)
        && !kernel.name.full.contains("kernel_with_index")
        && TAKES_INDICES.is_match(&kernel.name.full)
}

/// `None` for NVIDIA's and PyTorch's own kernels.
pub fn authorship(kernel: &Kernel) -> Option<Evidence> {
    let name = &kernel.name.full;
    let is_generated = ["poi", "red", "per", "for", "tem", "spl"]
        .iter()
        .any(|kind| name.strip_prefix("triton_").is_some_and(|rest| rest.starts_with(kind)));
    if is_generated {
        Some(Evidence::GeneratedCode)
    } else {
        (!WELL_TESTED.is_match(name)).then_some(Evidence::CustomCode)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::KernelName;

    #[test]
    fn names_tell_who_wrote_a_kernel_and_whether_it_takes_indices() {
        let (custom, generated) = (Some(Evidence::CustomCode), Some(Evidence::GeneratedCode));
        for (name, author, indexes) in [
            ("void at::native::(anonymous namespace)::indexSelectLargeIndex<float, long>()", None, true),
            ("void at::native::vectorized_gather_kernel<16, long>(char*)", None, true),
            ("void at::native::index_elementwise_kernel<128, 4>(long)", None, true),
            ("void at::native::(anonymous namespace)::nll_loss_forward_reduce_cuda_kernel_2d<float>()", None, true),
            ("void at::native::_assert_async_cuda_kernel<bool>(bool const*)", None, true),
            ("void at::native::unrolled_elementwise_kernel<at::native::direct_copy_kernel_cuda>()", None, false),
            ("void at::native::CatArrayBatchedCopy<at::cuda::detail::IndexToOffset<float>>()", None, false),
            ("void (anonymous namespace)::elementwise_kernel_with_index<int, at::native::arange>()", None, false),
            ("void (anonymous namespace)::softmax_warp_forward<float>(float*)", None, false),
            ("ampere_sgemm_128x64_tn", None, false),
            ("nvjet_tst_128x64_64x8_1x2_h_bz_TNT", None, false),
            ("ncclDevKernel_AllGather_RING_LL", None, false),
            ("triton_poi_fused_embedding_0", generated, true),
            ("matmul_kernel", custom, false),
            ("void output_kernel(float*)", custom, false),
        ] {
            let kernel = Kernel::new(KernelName::new(name), &[]);
            assert_eq!((authorship(&kernel), takes_indices(&kernel)), (author, indexes), "{name}");
        }
    }
}
