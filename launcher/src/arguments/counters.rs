//! The options that ask for hardware counters.

use std::num::NonZeroU32;

use kerntap_analysis::Filter;
use kerntap_trace::{CounterKind, CounterRequest, Scope, WantedMetric};

/// One launch has few samples.
const EXACT_REPEAT: u32 = 3;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Hardware counters (one kind per run)")]
pub struct Counters {
    /// Sample why each kernel's warps stall. With =exact, a few launches of each layer are run in isolation
    #[arg(long, group = "counters", value_enum, value_name = "exact", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "continuous", hide_possible_values = true)]
    stalls: Option<Stalls>,
    /// Sample the utilization of the tensor cores and of GPU memory bandwidth over time
    #[arg(long, group = "counters")]
    utilization: bool,
    /// Measure these counters: a comma-separated list of PerfWorks names, nvprof names or sets. See kerntap doctor
    /// --list-metrics
    #[arg(long, group = "counters", value_name = "LIST", value_parser = kerntap_analysis::metrics::wanted)]
    metrics: Option<Metrics>,
    /// How many times to measure each combination of kernel, shape and layer [default: 1, or 3 for --stalls=exact]
    #[arg(long, value_name = "N")]
    metrics_repeat: Option<NonZeroU32>,
    /// In place of `metrics` and the filters.
    #[arg(skip)]
    scopes: Vec<Scope>,
}

/// By its own name, clap would take it for an option that is given several times.
type Metrics = Vec<WantedMetric>;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Stalls {
    Continuous,
    Exact,
}

impl Counters {
    pub fn of_scopes(scopes: Vec<Scope>) -> Self {
        Self { scopes, ..Self::default() }
    }

    pub fn kind(&self) -> Option<CounterKind> {
        match self.stalls {
            Some(Stalls::Continuous) => Some(CounterKind::Stalls),
            Some(Stalls::Exact) => Some(CounterKind::ExactStalls),
            None if self.utilization => Some(CounterKind::Utilization),
            None => (self.metrics.is_some() || !self.scopes.is_empty()).then_some(CounterKind::Metrics),
        }
    }

    pub fn conflict(&self) -> Option<&'static str> {
        let chooses_launches = self.kind().is_some_and(CounterKind::chooses_launches);
        (self.metrics_repeat.is_some() && !chooses_launches)
            .then_some("--metrics-repeat requires --metrics or --stalls=exact")
    }

    pub fn request(&self, filter: &Filter) -> Option<CounterRequest> {
        let kind = self.kind()?;
        let scope = Scope {
            metrics: self.metrics.clone().unwrap_or_default(),
            kernels: filter.kernels.as_ref().map(|regex| regex.as_str().to_owned()),
            layer: filter.layer.as_ref().map(|glob| glob.pattern().to_owned()),
            device: filter.device.map(|device| format!("^{device}$")),
            ..Scope::default()
        };
        let usual = if kind == CounterKind::ExactStalls { EXACT_REPEAT } else { 1 };
        let scopes = if self.scopes.is_empty() { vec![scope] } else { self.scopes.clone() };
        Some(CounterRequest { kind, scopes, repeat: self.metrics_repeat.map_or(usual, NonZeroU32::get) })
    }
}
