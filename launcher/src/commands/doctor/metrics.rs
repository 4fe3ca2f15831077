//! Which metrics the first GPU has: `kerntap doctor --list-metrics`.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use kerntap_analysis::metrics::{Known, nvprof_metrics, sets, wanted};
use kerntap_report::doctor::MetricName;
use kerntap_trace::{CounterKind, CounterRequest, Finding, MetricPlan, OfferedMetric, Scope};

use super::probe::Probe;
use crate::output::console::say;
use crate::record::library;

pub struct Offer {
    pub plan: MetricPlan,
    perfworks: Vec<OfferedMetric>,
}

impl Offer {
    pub fn for_request(request: &CounterRequest, patience: Duration) -> Result<Self> {
        Self::ask(Probe::Metrics, request, patience)
    }

    pub fn for_nvprof_metrics(lists_all: bool, patience: Duration) -> Result<Self> {
        let names: Vec<&str> = nvprof_metrics().iter().map(|known| known.name).collect();
        let scope = Scope { metrics: wanted(&names.join(",")).map_err(|why| anyhow!(why))?, ..Scope::default() };
        let request = CounterRequest { kind: CounterKind::Metrics, scopes: vec![scope], repeat: 1 };
        Self::ask(if lists_all { Probe::AllMetrics } else { Probe::Metrics }, &request, patience)
    }

    fn ask(probe: Probe, request: &CounterRequest, patience: Duration) -> Result<Self> {
        let outcome = probe.ask_about(request, &library::unpack()?.path(), patience);
        let mut perfworks = Vec::new();
        for finding in outcome.findings {
            match finding {
                Finding::Metric(metric) => perfworks.push(metric),
                Finding::MetricPlan(plan) => return Ok(Self { plan, perfworks }),
                Finding::NoDriver(_) => bail!("there is no NVIDIA driver\ntry: kerntap doctor"),
                Finding::NoMetrics(why) => bail!(why),
                _ => {}
            }
        }
        bail!(
            "the process that queries CUPTI {}\ntry: kerntap doctor",
            outcome.mishap.as_deref().unwrap_or("returned no result")
        )
    }

    pub fn has(&self, name: &str) -> bool {
        self.plan.missing.iter().all(|(missing, _)| missing != name)
    }
}

/// Without a GPU to ask, it has the sets and nvprof's names.
pub fn list(patience: Duration) -> Vec<MetricName> {
    let offer = Offer::for_nvprof_metrics(true, patience)
        .inspect_err(|why| say(&format!("the GPU's own metrics are not listed: {why}")))
        .ok();
    let row = |kind| {
        move |known: Known| MetricName { name: known.name.to_owned(), kind, description: known.description.to_owned() }
    };
    let nvprofs = nvprof_metrics().into_iter().filter(|known| offer.as_ref().is_none_or(|offer| offer.has(known.name)));
    let mut rows: Vec<MetricName> = sets().into_iter().map(row("set")).chain(nvprofs.map(row("nvprof"))).collect();
    let mut perfworks = offer.map(|offer| offer.perfworks).unwrap_or_default();
    perfworks.sort_by(|a, b| a.name.cmp(&b.name));
    rows.extend(perfworks.into_iter().map(|OfferedMetric { name, ending, description }| MetricName {
        name: name + &ending,
        kind: "perfworks",
        description,
    }));
    rows
}
