//! What a kernel is for, going by the naming habits of cuBLAS, cuDNN, CUTLASS, PyTorch, Triton and XLA.

use std::sync::LazyLock;

use kerntap_trace::is_communication_kernel;
use regex::{Regex, RegexSet};

use crate::pattern;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Matrix,
    /// A product with a vector, which cannot use tensor cores.
    MatrixVector,
    Convolution,
    /// A convolution with one or a few channels in each group.
    Depthwise,
    Attention,
    LayoutConversion,
    /// Pads channels to the multiple that tensor cores need.
    Padding,
    Collective,
    FusedOptimizer,
    Other,
}

impl Role {
    pub fn multiplies_matrices(self) -> bool {
        matches!(self, Self::Matrix | Self::Convolution | Self::Depthwise | Self::Attention)
    }
}

/// The type that a kernel multiplies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    Fp64,
    /// Without tensor cores.
    Fp32,
    Tf32,
    /// fp16 or bf16.
    Half,
    /// fp8, int8 or narrower.
    Eight,
}

impl Precision {
    pub fn of_dtype(dtype: &str) -> Option<Self> {
        match dtype {
            "float64" => Some(Self::Fp64),
            "float32" => Some(Self::Fp32),
            "float16" | "bfloat16" => Some(Self::Half),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelClass {
    pub role: Role,
    /// Only for products, convolutions and attention, and only if the name tells.
    pub precision: Option<Precision>,
    /// A slow variant, chosen because a dimension or an address is not a multiple of 16 bytes.
    pub unaligned: bool,
}

// In all the tables the first match wins, and `«` and `»` stand for the ends of a word, which `_` also parts.

/// Matched against the function's own name, as the arguments of a helper often name the kernel that it serves.
const ROLES: &[(Role, &str)] = &[
    // Inductor names a kernel for the ops around it too. Only its templates multiply matrices.
    (Role::Other, "^triton_(poi|red|per|for|spl)_"),
    (Role::Attention, "^triton_(tem_.*flex|flex)_(attention|decoding)"),
    (Role::Convolution, "^triton_(tem_.*)?convolution"),
    (Role::Matrix, "^triton_(tem|b?mm)»"),
    (
        Role::FusedOptimizer,
        "Fused(Adam|Sgd|Adagrad)|(Adam|SGD|Adagrad|NovoGrad|LAMBStage[12])(Capturable)?(Master)?Functor",
    ),
    // A convolution that converts as it goes has `nhwc2nchw` in its name.
    (Role::Convolution, r"_[dhis]\d*cudnn_"),
    (Role::Padding, "AddPadding|RemovePadding"),
    (
        Role::LayoutConversion,
        r"(?i)nc(d?hw|\d+hw\d*)(to|2)(folded)?nd?hwc|nd?hwc(to|2)ncd?hw|tensorTransform|convertTensor",
    ),
    // The steps before and after a product.
    (Role::Other, "(?i)split_?k_?reduc|ReduceSplitK|split_k_kernel|reduce_wgrad|wgrad.*_reduce|init_device_workspace"),
    (Role::Other, "(?i)offsets|precompute_indices|im2col|col2im|vol2col|col2vol|generateWinogradTiles|scalePacked"),
    (Role::Other, "^winograd(Forward|Wgrad)|fft|flip_filter|«bn_|batch_?norm|pooling|elementwise"),
    (Role::Other, "(?i)combine|dot_do_o|convert_dq|clear_dkv|convert_dkv|(pre|post)process|merge_.*states|cache_flash"),
    (
        Role::Attention,
        "(?i)«flash_?(attn|fwd|bwd|[fb]prop)|«fmha|«sdpa»|attention_?kernel|paged_attention|«attn_(fwd|bwd)",
    ),
    (Role::Attention, "(Prefill|Decode)With(Paged|Ragged)?KVCache"),
    (Role::Depthwise, "(?i)depthwise|c1_k1|grouped_direct"),
    (
        Role::Convolution,
        r"fprop|dgrad|wgrad|convolve|«conv([123]d|Fwd|Bwd\w*)?»|[Cc]onvolution|winograd|implicit_gemm|first_layer",
    ),
    (Role::MatrixVector, "(?i)gemv|^c?dot_kernel|^gemmk1_|^ger_kernel"),
    (Role::Matrix, "(?i)gemm|^nvjet_|matmul|^marlin|^mul_mat"),
];

/// Generic entry points, which are told apart only by their template arguments.
const WRAPPERS: &[&str] = &["Kernel", "Kernel2", "kernel", "device_kernel"];

/// Matched against the whole name. A wide type may be just the accumulator's, so the narrow ones come first.
const PRECISIONS: &[(Precision, &str)] = &[
    // The first letter of nvjet's type code is for the first operand.
    (Precision::Eight, r"^nvjet_(sm\d+_)?[qrbo][a-z]{2,4}_"),
    (Precision::Half, r"^nvjet_(sm\d+_)?[ht][a-z]{2,4}_"),
    (Precision::Tf32, r"^nvjet_(sm\d+_)?sss_"),
    (Precision::Eight, r"e4m3|e5m2|e2m1|«(fp8|int8|i8i8|s8|u8)»|«i\d*(gemm|cudnn)|«i\d{4,}[a-z]"),
    (Precision::Tf32, "tf32|tfloat32"),
    (Precision::Half, r"«(b?f16|fp16)|__half|[Bb][Ff]loat16|«Half»|«half_t»|«h\d*(gemm|cudnn)|«h\d{3,}[a-z]"),
    // With no narrower type named, single precision on tensor cores is TF32.
    (Precision::Tf32, r"tensorop_[sc]1688|^fmha_cutlass._f32_\w*sm80"),
    (Precision::Fp64, r"«f64|«[dz]\d*(gemm|gemv|cudnn)|^[^<]*<((int|bool|true|false|\d+), )*double"),
    (Precision::Fp32, r"«(f32f32|ffma)|«[sc](gemm|gemv|cudnn)|simt_s[a-z]"),
    (Precision::Fp32, r"(_engine|_kernel|gem[mv]|c1_k1|depthwise)\w*(::kernel)?<([^<]*, )?float2?»"),
];

/// What a tensor-core kernel loads at once, when it can.
const ALIGNED_BYTES: u32 = 16;

struct Rules<T: 'static> {
    table: &'static [(T, &'static str)],
    patterns: RegexSet,
}

impl<T: Copy> Rules<T> {
    fn new(table: &'static [(T, &'static str)]) -> Self {
        let expand = |pattern: &str| pattern.replace('«', "(?:^|[^A-Za-z0-9])").replace('»', "(?:$|[^A-Za-z0-9])");
        Self { table, patterns: pattern::compile_set(table.iter().map(|(_, pattern)| expand(pattern))) }
    }

    fn first(&self, text: &str) -> Option<T> {
        self.patterns.matches(text).iter().next().map(|index| self.table[index].0)
    }
}

impl KernelClass {
    /// `full_name` is demangled, with its template arguments.
    pub fn of(full_name: &str) -> Self {
        static ROLE: LazyLock<Rules<Role>> = LazyLock::new(|| Rules::new(ROLES));
        static PRECISION: LazyLock<Rules<Precision>> = LazyLock::new(|| Rules::new(PRECISIONS));
        let role = if is_communication_kernel(full_name.as_bytes()) {
            Role::Collective
        } else {
            ROLE.first(subject(full_name)).unwrap_or(Role::Other)
        };
        let multiplies = role.multiplies_matrices() || role == Role::MatrixVector;
        let precision = multiplies.then(|| PRECISION.first(full_name)).flatten();
        Self { role, precision, unaligned: multiplies && is_unaligned(full_name, precision) }
    }
}

/// The part of a name that says what the kernel does: the function's own name, or the type that a wrapper runs.
fn subject(full_name: &str) -> &str {
    static FUNCTION: LazyLock<Regex> = LazyLock::new(|| pattern::compile(r"(\w+::)?(\w+)[<(]"));
    static FUNCTOR: LazyLock<Regex> = LazyLock::new(|| pattern::compile(r"\w+Functor\b"));
    let signature = full_name.split_once(">::type ").filter(|_| full_name.starts_with("std::enable_if"));
    let signature = signature.map_or(full_name, |(_, rest)| rest);
    let Some(found) = FUNCTION.captures(signature) else { return signature };
    let (Some(whole), Some(function)) = (found.get(0), found.get(2)) else { return signature };
    let arguments = &signature[whole.end()..];
    match function.as_str() {
        "multi_tensor_apply_kernel" => FUNCTOR.find(arguments).map_or(function.as_str(), |functor| functor.as_str()),
        wrapper if WRAPPERS.contains(&wrapper) && whole.as_str().ends_with('<') => {
            // FlashAttention wraps its kernel type once more, in `enable_sm90_or_later`.
            let guarded = arguments.split_once('<').filter(|(outer, _)| outer.contains("enable_sm"));
            let length = guarded.map_or(0, |(outer, _)| outer.len() + 1);
            let end = arguments[length..].find(['<', '>']).map_or(arguments.len(), |end| length + end);
            &signature[whole.start()..whole.end() + end]
        }
        function => function,
    }
}

fn is_unaligned(full_name: &str, precision: Option<Precision>) -> bool {
    // CUTLASS's `align` counts elements. xmma's `aligna` counts bytes; its `alignc` is for the output, and is often
    // low on the fast path too.
    static ALIGNMENT: LazyLock<Regex> = LazyLock::new(|| pattern::compile(r"_align(a)?(\d+)"));
    if full_name.contains("_notaligned") {
        return true;
    }
    let element_bytes = match precision {
        Some(Precision::Tf32) => 4,
        Some(Precision::Half) => 2,
        Some(Precision::Eight) => 1,
        // These load an element at a time, whatever the dimensions are.
        Some(Precision::Fp64 | Precision::Fp32) | None => return false,
    };
    let bytes = ALIGNMENT.captures(full_name).and_then(|found| {
        found[2].parse::<u32>().ok()?.checked_mul(if found.get(1).is_some() { 1 } else { element_bytes })
    });
    bytes.is_some_and(|bytes| bytes < ALIGNED_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line has a role, a precision, `!` if unaligned, and a name. Long argument lists are cut short.
    const NAMES: &str = "\
Matrix Half . nvjet_tst_192x192_64x4_2x1_v_bz_coopB_bias_TNN
Matrix Half . nvjet_sm90_hsh_128x8_64x12_4x1_v_bz_splitK_TNT
Matrix Eight . nvjet_sm90_qqtst_128x160_128x5_2x1_v_bz_TNT
Matrix Half . sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x64x64_execute_segment_k_off_kernel__5x_cublas
Matrix Tf32 . sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x128x32_warpgroupsize1x1x1_execute
Matrix Fp32 . sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize128x128x8_stage3_ffma_aligna4_alignc4_execute
Matrix Fp64 . sm90_xmma_gemm_f64f64_f64f64_f64_nn_n_tilesize64x64x16_stage3_tensor16x8x8_execute
Matrix Eight . sm89_xmma_gemm_e4m3bf16_e4m3f32_f32_tn_n_tilesize128x128x64_stage3
Matrix Fp32 . void cutlass::Kernel2<cutlass_80_simt_sgemm_128x32_8x5_nn_align1>(Params)
Matrix Tf32 . void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_128x128_16x4_nn_align4>(Params)
Matrix Tf32 ! void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_128x128_16x4_nt_align1>(Params)
Matrix Half ! void cutlass::Kernel2<cutlass_75_tensorop_bf16_s1688gemm_bf16_256x128_nn_align1>(Params)
Matrix Half ! void cutlass::Kernel2<cutlass_80_tensorop_s16816gemm_f16_64x64_32x6_tn_align4>(Params)
Matrix Half . void cutlass::Kernel2<cutlass_80_wmma_tensorop_f16_s161616gemm_f16_16x16_128x2_tn_align8>(Params)
Matrix Eight . void cutlass::Kernel2<cutlass_80_tensorop_i16832gemm_s8_128x64_128x3_tn_align16>(Params)
Matrix Fp64 . void cutlass::Kernel2<cutlass_80_tensorop_d884gemm_64x32_16x4_nn_align1>(Params)
Matrix Half . void cutlass::device_kernel<cutlass::gemm::kernel::GemmUniversal<cutlass::half_t, Offsets> >(Params)
Matrix Half . volta_fp16_s884gemm_fp16_128x128_ldg8_f2f_nn
Matrix Half . turing_h1688gemm_128x128_ldg8_nn
Matrix Half . maxwell_fp16_sgemm_fp16_128x64_nn
Matrix Fp32 . ampere_sgemm_128x64_nn
Matrix Fp64 . volta_dgemm_64x64_nn
Matrix Fp32 . void gemmSN_TN_kernel<float, 128, 16, 2, 4, 4, 4, true, cublasGemvTensorStridedBatched<float> >(int)
Matrix - . gemm_fusion_dot_12
Matrix - . triton_tem_fused_addmm_native_batch_norm_0
MatrixVector Fp32 . std::enable_if<!(false), void>::type internal::gemvx::kernel<int, int, float, P<float> >(int)
MatrixVector Half . void gemv2T_kernel_val<int, int, __half, __half, float, 128>(int)
MatrixVector Fp32 . void dot_kernel<float, 128, 0, cublasDotParams<cublasGemvTensor<float const> > >(int)
Convolution Fp32 . cudnn_train_volta_scudnn_128x128_stridedB_splitK_interior_nn_v1
Convolution Fp32 . cudnn_infer_volta_scudnn_winograd_128x128_ldg1_ldg4_relu_tile148t_nt_v1
Convolution Half . volta_fp16_s884cudnn_fp16_128x128_ldg8_relu_f2f_exp_small_nhwc2nchw_tn_v1
Convolution Fp32 . void cudnn::detail::dgrad_engine<float, 512, 6, 5, 3, 3, 3, false>(int, float const*)
Convolution Fp32 . void wgrad_alg0_engine<float, 128, 5, 5, 3, 3, 3, false, 512>(int, float const*)
Convolution Half . void implicit_convolve_sgemm<__half, __half, 1024, 5, 5, 3, 3, 3, 1, false>(int, float)
Convolution Fp64 . void implicit_convolve_dgemm<double, 128, 5, 5, 3, 3, 3, 1, false>(int, double)
Convolution Half . sm80_xmma_fprop_implicit_gemm_indexed_wo_smem_f16f16_f16f16_f16_nhwckrsc_nhwc_alignc8_execute
Convolution Tf32 ! sm80_xmma_fprop_implicit_gemm_indexed_wo_smem_tf32f32_tf32f32_f32_aligna4_alignc8_execute
Convolution Half . void cutlass__5x_cudnn::Kernel<cutlass_tensorop_bf16_s16816fprop_optimized_bf16_nhwc_align8>(P)
Convolution - . triton_tem_fused_convolution_relu_3
Depthwise Half . void at::native::(anonymous namespace)::conv_depthwise2d_forward_kernel<1, c10::Half, int>(int)
Depthwise Fp32 . void at::native::(anonymous namespace)::conv_depthwise2d_grad_weight_kernel<float, unsigned int>(int)
Depthwise Fp32 . void cudnn::cnn::conv2d_grouped_direct_kernel<false, true, 0, 0, int, float, float>(int)
Depthwise Half . void conv2d_c1_k1_nhwc<__half, __half, __half, float, float, 3, 1, true, false>(float)
Attention Half . void pytorch_flash::flash_fwd_kernel<Flash_fwd_kernel_traits<64, cutlass::bfloat16_t> >(Params)
Attention Half . void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<cutlass::half_t> > >(P)
Attention Half . fmha_cutlassF_bf16_aligned_64x64_rf_sm80(PyTorchMemEffAttention::AttentionKernel<int>::Params)
Attention Tf32 . fmha_cutlassB_f32_aligned_64x64_k64_sm80(PyTorchMemEffAttention::AttentionBackwardKernel<float>::Params)
Attention Half ! fmha_cutlassF_f16_notaligned_64x64_rf_sm70(Params)
Attention Half . cudnn_generated_fort_native_sdpa_sm80_flash_fprop_wmma_f16_knob_6_128x64x64_4x1x1_cga1x1x1_kernel0_0
Attention - . triton_tem_fused_flex_attention_0
LayoutConversion - . void cudnn::engines_precompiled::nchwToNhwcKernel<__half, float, (cudnnKernelDataType_t)0>(int)
LayoutConversion - . void cudnn::ops::nhwcToNchwKernel<float, float, float, true, false>(int)
LayoutConversion - . void tensorTransformGeneric<float, float, float, true>(cudnnTensorTransformStruct)
Padding - . void nhwcAddPaddingKernel<__half, __half, float, true, (cudnnKernelDataType_t)0>(int)
Collective - . ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)
Collective - . void vllm::cross_device_reduce_1stage<__nv_bfloat16, 2>(vllm::RankData*, int, int)
FusedOptimizer - . void multi_tensor_apply_kernel<FusedOptimizerTensorListMetadata<4>, FusedAdamMathFunctor<float> >(int)
FusedOptimizer - . void multi_tensor_apply_kernel<TensorListMetadata<4>, AdamFunctor<float>, float>(int)
Other - . void multi_tensor_apply_kernel<TensorListMetadata<2>, BinaryOpListAlphaFunctor<float, 2, 2, 0> >(int)
Other - . void cublasLt::splitKreduce_kernel<32, 16, int, float, __half>(cublasLt::cublasSplitKParams<float>)
Other - . void cutlass::Kernel<cutlass::reduction::kernel::ReduceSplitK<cutlass::gemm::GemmShape<4> > >(Params)
Other - . sm80_xmma_wgrad_implicit_gemm_indexed_f16f16_f16f32_f32_execute_split_k_kernel__5x_cudnn
Other - . cask_cudnn_train::computeWgradBOffsetsKernel(cask_cudnn_train::ComputeWgradBOffsetsParams)
Other - . void cudnn::cnn::reduce_wgrad_nchw_helper<float, float>(void*, void const*, float, int, int)
Other - . void cudnn::winograd_nonfused::winogradWgradData4x4<float, float>(WinogradDataParams<float, float>)
Other - . void cudnn::cnn::im2col4d_kernel<double, long>(cudnn::cnn::im2col4d_params, cudnnConvolutionStruct)
Other - . void pytorch_flash::flash_bwd_dot_do_o_kernel<true, Flash_bwd_kernel_traits<64> >(Flash_bwd_params)
Other - . void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float> >(int)
Other - . triton_poi_fused_convolution_relu_0
Other - . loop_convert_fusion";

    #[test]
    fn library_kernels_are_classified() {
        let describe = |name: &str| {
            let class = KernelClass::of(name);
            let precision = class.precision.map_or("-".to_owned(), |precision| format!("{precision:?}"));
            format!("{:?} {precision} {} {name}", class.role, if class.unaligned { '!' } else { '.' })
        };
        let results = NAMES.lines().map(|line| (line, describe(line.splitn(4, ' ').last().unwrap())));
        let wrong: Vec<String> = results.filter(|(line, found)| line != found).map(|(_, found)| found).collect();
        assert!(wrong.is_empty(), "{wrong:#?}");
    }

    #[test]
    fn odd_names_are_safe() {
        for name in ["", "<", "Kernel<", "kernel<enable_sm<", "é(", "std::enable_if<>::type ", "kernel(int)"] {
            assert_eq!(KernelClass::of(name).role, Role::Other);
        }
        assert!(!KernelClass::of("hgemm_align99999999999").unaligned);
    }
}
