//! Whether a kernel uses tensor cores. The code shows that the instructions are there, not how busy they are.

use std::sync::LazyLock;

use kerntap_trace::{CHECKED_ARCHITECTURES, TENSOR_INSTRUCTIONS};
use regex::Regex;

use super::{KernelClass, Role};
use crate::pattern;

/// Words that libraries put only in the names of tensor-core kernels. `xmma` is not one: it has FFMA kernels too.
static TELLING_WORD: LazyLock<Regex> = LazyLock::new(|| {
    let words = [
        "(?:bs|sp)?tensorop|OpClassTensorOp|MmaTensorOp|wmma|[hiq]?gmma|[hi]mma|nvjet|warpgroupsize",
        // The shape of the instruction, as in `s16816gemm` and `tensor16x8x8`.
        r"[dhisz](?:884|1688|8816|8832|16816|16832|161616)(?:gemm|cudnn|fprop|dgrad|wgrad)|tensor\d+x\d+x\d+",
        "flash_(?:fwd|fwd_splitkv)_kernel|flash_bwd_dq_dk_dv|flash_[fb]prop|FlashAttn(?:Fwd|Bwd)Sm",
    ];
    pattern::compile(&format!("(?:^|[^A-Za-z0-9])({})(?:$|[^a-z])", words.join("|")))
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Yes,
    No,
    Unknown,
}

impl Answer {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Yes => "yes",
            Self::No => "no",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub answer: Answer,
    pub evidence: Option<String>,
}

impl Verdict {
    /// `code` has the architecture and opcodes of each version of the kernel. Any of them may be the one that ran.
    pub(super) fn of(code: &[(u32, Vec<u16>)], full_name: &str) -> Self {
        if code.is_empty() {
            return Self::by_name(full_name);
        }
        let architectures = || code.iter().map(|(architecture, _)| *architecture);
        if let Some(unchecked) = architectures().filter(|number| !CHECKED_ARCHITECTURES.contains(number)).min() {
            return Self::new(Answer::Unknown, format!("kerntap does not know the instructions of sm_{unchecked}"));
        }
        let found: Vec<Vec<&str>> = code.iter().map(|(number, opcodes)| instructions(*number, opcodes)).collect();
        let names = distinct(found.concat()).join(", ");
        if names.is_empty() {
            let targets: Vec<String> = distinct(architectures().collect()).iter().map(|n| format!("sm_{n}")).collect();
            Self::new(Answer::No, format!("no tensor instruction in its {} code", targets.join(" or ")))
        } else if found.iter().any(Vec::is_empty) {
            Self::new(Answer::Unknown, format!("its variants disagree: only some have {names}"))
        } else {
            Self::new(Answer::Yes, names)
        }
    }

    fn by_name(full_name: &str) -> Self {
        // A helper, such as a split-K reduction, may carry the name of the kernel that it serves.
        let word = TELLING_WORD
            .captures(full_name)
            .filter(|_| matches!(KernelClass::of(full_name).role, Role::Matrix | Role::Convolution | Role::Attention));
        match word {
            Some(word) => Self::new(Answer::Yes, format!("name only: {}", &word[1])),
            None => Self { answer: Answer::Unknown, evidence: None },
        }
    }

    fn new(answer: Answer, evidence: String) -> Self {
        Self { answer, evidence: Some(evidence) }
    }
}

fn instructions(architecture: u32, opcodes: &[u16]) -> Vec<&'static str> {
    let rows = TENSOR_INSTRUCTIONS.iter().filter(|row| row.architectures.contains(&architecture));
    rows.filter(|row| row.opcodes.iter().any(|opcode| opcodes.contains(opcode))).map(|row| row.name).collect()
}

fn distinct<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items.dedup();
    items
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(code: &[(u32, &[u16])]) -> String {
        let code: Vec<_> = code.iter().map(|(architecture, opcodes)| (*architecture, opcodes.to_vec())).collect();
        let verdict = Verdict::of(&code, "nvjet_tst_96x64_64x10_1x2_h_bz_bias_TNN");
        format!("{}: {}", verdict.answer.as_str(), verdict.evidence.unwrap())
    }

    #[test]
    fn an_opcode_is_read_by_architecture() {
        assert_eq!(judge(&[(70, &[0x236])]), "yes: HMMA");
        assert_eq!(judge(&[(90, &[0x236])]), "no: no tensor instruction in its sm_90 code");
        assert_eq!(judge(&[(90, &[0x236, 0x23c, 0x9f0, 0xdf0])]), "yes: HGMMA, HMMA");
        for unchecked in [0, 61, 91, 130] {
            assert!(judge(&[(unchecked, &[])]).starts_with("unknown"));
            assert!(judge(&[(90, &[]), (unchecked, &[0x23c])]).starts_with("unknown"));
        }
    }

    #[test]
    fn variants_must_agree() {
        assert_eq!(judge(&[(80, &[0x23c]), (90, &[0x9f0])]), "yes: HGMMA, HMMA");
        assert_eq!(
            judge(&[(90, &[0x236]), (90, &[]), (80, &[])]),
            "no: no tensor instruction in its sm_80 or sm_90 code"
        );
        assert_eq!(judge(&[(90, &[0x23c]), (90, &[])]), "unknown: its variants disagree: only some have HMMA");
    }

    #[test]
    fn a_name_can_only_say_yes() {
        for (name, word) in [
            ("nvjet_sm90_tst_128x64_64x8_1x2_h_bz_TNN", "nvjet"),
            ("volta_fp16_s884gemm_fp16_128x128_ldg8_f2f_nn", "s884gemm"),
            ("void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_64x64_16x6_tn_align4>(Params)", "tensorop"),
            ("sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x64x64_warpgroupsize1x1x1_execute", "warpgroupsize"),
            ("void pytorch_flash::flash_fwd_kernel<Flash_fwd_kernel_traits<64>>(Flash_fwd_params)", "flash_fwd_kernel"),
        ] {
            assert_eq!(Verdict::of(&[], name), Verdict::new(Answer::Yes, format!("name only: {word}")));
        }
        for name in [
            "volta_sgemm_128x64_nn",
            "sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize128x128x8_stage3_warpsize2x2x1_ffma_aligna4_alignc4_execute",
            "sm90_xmma_wgrad_implicit_gemm_f16f16_f16f32_f32_warpgroupsize1x1x1_g1_execute_split_k_kernel__5x_cudnn",
            "void pytorch_flash::flash_fwd_splitkv_combine_kernel<Flash_fwd_kernel_traits<64>>(Flash_fwd_params)",
            "immature_gemm",
            "",
        ] {
            assert_eq!(Verdict::of(&[], name), Verdict { answer: Answer::Unknown, evidence: None }, "{name}");
        }
    }
}
