//! The options that narrow what is shown.

use clap::Args;
use kerntap_analysis::{Filter, LayerGlob, SourceLine, StepFilter};
use regex::Regex;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Filters (they limit what is shown and what counters measure, not what is recorded)")]
pub struct Filters {
    /// Only kernels whose full demangled name matches this regular expression
    #[arg(long, value_name = "REGEX")]
    kernels: Option<Regex>,
    /// Only this layer and its children, by path, such as encoder.layers.*.linear1
    #[arg(long, value_name = "GLOB")]
    layer: Option<LayerGlob>,
    /// Only steps A up to but not including B, counted from 0, or only the steady steps
    #[arg(long, value_name = "A:B|steady", value_parser = steps)]
    steps: Option<StepFilter>,
    /// Only steps of this kind, such as training, validation, prefill or decode
    #[arg(long, value_name = "NAME")]
    step_kind: Option<String>,
    /// Use the loop that runs this line of Python as the steps
    #[arg(long, group = "loop", value_name = "FILE:LINE")]
    step_at: Option<SourceLine>,
    /// Use the loop that launches a kernel matching this regular expression as the steps
    #[arg(long, group = "loop", value_name = "REGEX")]
    step_kernel: Option<Regex>,
    /// Use the NVTX ranges with this name as the steps
    #[arg(long, group = "loop", value_name = "NAME")]
    step_range: Option<String>,
    /// Do not look for steps, and report on the whole run
    #[arg(long, group = "loop", conflicts_with_all = ["steps", "step_kind"])]
    no_steps: bool,
    /// Only the process with this rank
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Only the process with this pid
    #[arg(long, value_name = "N")]
    pid: Option<u32>,
    /// Only the GPU with this device index in its process
    #[arg(long, value_name = "N")]
    device: Option<u32>,
}

impl Filters {
    pub fn to_filter(&self) -> Filter {
        let Self { kernels, layer, steps, step_kind, step_at, step_kernel, step_range, no_steps, rank, pid, device } =
            self.clone();
        Filter { kernels, layer, steps, step_kind, step_at, step_kernel, step_range, no_steps, rank, pid, device }
    }
}

fn steps(text: &str) -> Result<StepFilter, &'static str> {
    let number = |text: &str, default: usize| if text.is_empty() { Some(default) } else { text.parse().ok() };
    let numbers = text.split_once(':').and_then(|(from, to)| Some(number(from, 0)?..number(to, usize::MAX)?));
    match numbers {
        Some(numbers) if !numbers.is_empty() => Ok(StepFilter::Numbers(numbers)),
        _ if text == "steady" => Ok(StepFilter::Steady),
        _ => Err("expected steady, or A:B with A less than B, such as 10:20"),
    }
}
