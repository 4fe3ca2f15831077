//! Metrics by kernel and layer.

use std::borrow::Borrow;
use std::hash::Hash;

use foldhash::HashMap;

use super::{MeasuredLaunch, MetricValue, measured_launches};
use crate::metrics::Form;
use crate::{KernelId, LaunchDesc, LayerId, Selection, Tally};

/// One kernel in one layer.
pub struct KernelMetrics<'a> {
    pub kernel: KernelId,
    pub layer: LayerId,
    /// All its selected launches, measured or not.
    pub tally: Tally,
    pub metrics: Vec<MetricStats<'a>>,
}

pub struct MetricStats<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub form: Form,
    /// The launches that were measured for it.
    pub invocations: u64,
    /// Of those that gave one.
    values: Vec<f64>,
}

impl MetricStats<'_> {
    pub fn mean(&self) -> Option<f64> {
        let count = self.values.len() as f64;
        // Dividing first rounds equal values to less than they are, so it serves only for a sum that overflows.
        let mean = self.values.iter().copied().reduce(|a, b| a + b)? / count;
        Some(if mean.is_finite() { mean } else { self.values.iter().map(|value| value / count).sum() })
    }

    pub fn min(&self) -> Option<f64> {
        self.values.iter().copied().reduce(f64::min)
    }

    pub fn max(&self) -> Option<f64> {
        self.values.iter().copied().reduce(f64::max)
    }
}

/// By the time of the launches that were not measured, and then in the order of launch.
pub fn metrics<'a>(selection: &'a Selection) -> Vec<KernelMetrics<'a>> {
    let key = |work: &LaunchDesc| (work.kernel(), work.layer);
    let groups = grouped(measured_launches(selection), key);
    let mut tallies: HashMap<_, Tally> = HashMap::default();
    if !groups.is_empty() {
        for (_, work, tally) in selection.works() {
            tallies.entry(key(work)).or_default().merge(tally);
        }
    }
    let row = |(work, metrics): (&LaunchDesc, _)| {
        let tally = tallies.get(&key(work)).copied().unwrap_or_default();
        Some(KernelMetrics { kernel: work.kernel()?, layer: work.layer, tally, metrics })
    };
    let mut rows: Vec<_> = groups.into_iter().filter_map(row).collect();
    rows.sort_by_key(|row| row.tally.rank());
    rows
}

/// For each kernel on each GPU: by GPU, and then in the order of launch.
pub fn metrics_by_device<'a>(launches: &[&MeasuredLaunch<'a>]) -> Vec<(&'a LaunchDesc, Vec<MetricStats<'a>>)> {
    let mut groups = grouped(launches.iter().copied(), |work| (work.device(), work.kernel()));
    groups.sort_by_key(|(work, _)| work.device());
    groups
}

/// Each group with its first launch's work, in the order of launch.
fn grouped<'a, K: Eq + Hash>(
    launches: impl Iterator<Item = impl Borrow<MeasuredLaunch<'a>>>,
    key: impl Fn(&LaunchDesc) -> K,
) -> Vec<(&'a LaunchDesc, Vec<MetricStats<'a>>)> {
    let (mut groups, mut places) = (Vec::<(_, Vec<MetricStats>)>::new(), HashMap::default());
    for measured in launches {
        let MeasuredLaunch { launch, values, .. } = measured.borrow();
        let place = *places.entry(key(launch.execution.work)).or_insert_with(|| {
            groups.push((launch.execution.work, Vec::new()));
            groups.len() - 1
        });
        let known = &mut groups[place].1;
        for &MetricValue { name, description, form, value } in values {
            let place = known.iter().position(|metric| metric.name == name).unwrap_or_else(|| {
                known.push(MetricStats { name, description, form, invocations: 0, values: Vec::new() });
                known.len() - 1
            });
            known[place].invocations += 1;
            known[place].values.extend(value);
        }
    }
    groups
}
