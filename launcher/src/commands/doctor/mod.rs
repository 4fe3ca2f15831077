//! `kerntap doctor`: what works on this machine, and the command that mends the rest.

mod cuda;
mod metrics;
mod permissions;
mod platform;
mod probe;
mod trial;

use std::io;
use std::time::Duration;

use anyhow::Result;
use kerntap_report::doctor::{Check, write_checks, write_metric_names};
use kerntap_trace::Machine;

pub use self::metrics::Offer;
use crate::output::console;

#[derive(clap::Args)]
pub struct Arguments {
    /// The output format
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// List the metrics that --metrics accepts on the first GPU, instead of running the checks
    #[arg(long)]
    list_metrics: bool,
    /// The timeout for loading the driver, and again for the trial recording
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Be one of doctor's own children
    #[arg(long, hide = true, value_enum)]
    probe: Option<probe::Probe>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    if let Some(probe) = arguments.probe {
        return trial::carry_out(probe);
    }
    let patience = Duration::from_secs(arguments.timeout.into());
    let format = match arguments.format {
        Format::Text => kerntap_report::Format::Text,
        Format::Json => kerntap_report::Format::Json,
    };
    if arguments.list_metrics {
        let names = metrics::list(patience);
        console::print(io::stdout(), |out| write_metric_names(&names, format, out))
    } else {
        let checks = checks(patience);
        console::print(io::stdout(), |out| write_checks(&checks, format, out))
    }
}

fn checks(patience: Duration) -> Vec<Check> {
    let machine = &Machine::this();
    let mut checks = cuda::checks(machine, patience);
    checks.extend([permissions::counters(machine), permissions::ptrace(machine)]);
    checks.extend([platform::container, platform::jetson, platform::dla, platform::wsl].map(|check| check(machine)));
    checks
}
