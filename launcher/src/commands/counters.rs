//! Checks a request for hardware counters before the program starts.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use kerntap_analysis::metrics::nvprof_metrics;
use kerntap_trace::Settings;

use crate::commands::doctor::Offer;

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_SCOPES: usize = 64;

/// Refuses a request that cannot work. `is_local` says that the program will use this machine's CUDA libraries.
pub fn check(settings: &Settings, is_local: bool) -> Result<()> {
    let Some(request) = &settings.counters else { return Ok(()) };
    ensure!(
        !(settings.shapes && request.kind.chooses_launches()),
        "--shapes cannot be combined with --metrics or --stalls=exact, which delay the steps whose shapes it \
         records\n\
         try: a separate run for each"
    );
    ensure!(
        request.scopes.len() <= MAX_SCOPES,
        "metrics can have at most {MAX_SCOPES} scopes\ntry: splitting them over several runs"
    );
    let is_perfworks = |name: &str| name.contains("__");
    let has_perfworks = request.scopes.iter().flat_map(|scope| &scope.metrics).any(|metric| is_perfworks(&metric.name));
    // If the GPU cannot be asked here, the program's own CUPTI may still do, and notes say what it lacks.
    let Some(Ok(offer)) = (is_local && has_perfworks).then(|| Offer::for_request(request, PATIENCE)) else {
        return Ok(());
    };
    if let Some((name, nearest)) = offer.plan.missing.iter().find(|(name, _)| is_perfworks(name)) {
        let names: Vec<&str> = nearest.iter().map(String::as_str).chain(["kerntap doctor --list-metrics"]).collect();
        bail!("{} has no metric {name}\ntry: {}", offer.plan.chip, names.join("\nor: "));
    }
    Ok(())
}

/// The first GPU's chip, and the names of those of nvprof's metrics that it has.
pub fn nvprof_metrics_on_this_gpu() -> Result<(String, Vec<String>)> {
    let offer = Offer::for_nvprof_metrics(false, PATIENCE)?;
    let names = nvprof_metrics().into_iter().filter(|known| offer.has(known.name)).map(|known| known.name.to_owned());
    Ok((offer.plan.chip.clone(), names.collect()))
}
