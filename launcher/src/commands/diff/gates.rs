//! The options that make `kerntap diff` fail when a figure grows.

use kerntap_analysis::diff::Quantity;
use kerntap_report::diff::Gate;

#[derive(clap::Args)]
#[command(next_help_heading = "Gates (exit with 1 if a figure grew by more than PERCENT; 0 allows no growth)")]
pub struct Gates {
    /// Limit the median step time, or the GPU's busy time if there are no steps
    #[arg(long, value_name = "PERCENT", value_parser = percent, allow_negative_numbers = true)]
    fail_over: Option<f64>,
    /// Limit the launches per step. A replay of a CUDA graph is one launch
    #[arg(long, value_name = "PERCENT", value_parser = percent, allow_negative_numbers = true)]
    fail_launches_over: Option<f64>,
    /// Limit the kernels per step, including those inside CUDA graphs
    #[arg(long, value_name = "PERCENT", value_parser = percent, allow_negative_numbers = true)]
    fail_kernels_over: Option<f64>,
    /// Limit the synchronizations per step, such as .item(), cudaStreamSynchronize and cudaMemcpy
    #[arg(long, value_name = "PERCENT", value_parser = percent, allow_negative_numbers = true)]
    fail_syncs_over: Option<f64>,
    /// Limit the bytes copied per step, in all directions
    #[arg(long, value_name = "PERCENT", value_parser = percent, allow_negative_numbers = true)]
    fail_bytes_copied_over: Option<f64>,
    /// Limit the peak of GPU memory
    #[arg(long, value_name = "PERCENT", value_parser = percent, allow_negative_numbers = true)]
    fail_memory_over: Option<f64>,
}

impl Gates {
    pub fn given(&self) -> Vec<Gate> {
        let all = [
            ("--fail-over", None, self.fail_over),
            ("--fail-launches-over", Some(Quantity::Launches), self.fail_launches_over),
            ("--fail-kernels-over", Some(Quantity::Kernels), self.fail_kernels_over),
            ("--fail-syncs-over", Some(Quantity::Syncs), self.fail_syncs_over),
            ("--fail-bytes-copied-over", Some(Quantity::BytesCopied), self.fail_bytes_copied_over),
            ("--fail-memory-over", Some(Quantity::PeakMemory), self.fail_memory_over),
        ];
        all.into_iter()
            .filter_map(|(flag, quantity, limit)| Some(Gate { flag, quantity, limit_percent: limit? }))
            .collect()
    }
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or("expected a percentage of 0 or more, such as 5")
}
