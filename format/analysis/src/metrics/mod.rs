//! Metrics by nvprof's names and in named sets, and how they are made from PerfWorks metrics.

mod catalogue;
mod form;
mod stall_reason;

use kerntap_trace::WantedMetric;

pub use self::form::Form;
pub use self::stall_reason::StallReason;

const NEAREST: usize = 3;

/// The metrics of a list with commas, whose entries are PerfWorks names, nvprof's names or sets. The error is a message
/// that names the nearest ones. Whether the GPU has a PerfWorks name is not known here.
///
/// Every term of a set's member is optional, so that a set can be measured on any GPU.
pub fn wanted(list: &str) -> Result<Vec<WantedMetric>, String> {
    let names: Vec<&str> = list.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
    if names.is_empty() {
        return Err("no metric was given\n  try: --metrics basic".to_owned());
    }
    let known = |entry: &catalogue::Entry| WantedMetric {
        name: entry.name.to_owned(),
        terms: entry.terms(names.contains(&entry.name)),
    };
    let mut wanted = Vec::new();
    for &name in &names {
        if let Some(entry) = catalogue::metric(name) {
            wanted.push(known(entry));
        } else if let Some(set) = catalogue::sets().find(|set| set.name == name) {
            wanted.extend(set.members().map(known));
        } else if name.contains("__") {
            wanted.push(WantedMetric { name: name.to_owned(), terms: vec![vec![name.to_owned()]] });
        } else {
            return Err(unknown(name));
        }
    }
    let mut seen = foldhash::HashSet::default();
    wanted.retain(|metric| seen.insert(metric.name.clone()));
    Ok(wanted)
}

fn unknown(name: &str) -> String {
    let lower = name.to_lowercase();
    let closeness =
        |known: &str| f64::from(known.contains(&lower)) / 2.0 + strsim::normalized_damerau_levenshtein(&lower, known);
    let mut known: Vec<&str> = catalogue::metrics().chain(catalogue::sets()).map(|entry| entry.name).collect();
    known.sort_by(|a, b| closeness(b).total_cmp(&closeness(a)));
    let what = match name {
        "flop_count_sp_special" => "has no equivalent counter on GPUs that are too new for nvprof",
        _ => "is not a known metric or metric set",
    };
    let nearest = known[..NEAREST].join(", ");
    format!("{name:?} {what}; the closest names are {nearest}\n  try: kerntap doctor --list-metrics")
}

/// A metric's description, form and value. `measured` gives the values of PerfWorks names.
pub(crate) fn evaluate<'a>(name: &'a str, measured: &impl Fn(&str) -> Option<f64>) -> (&'a str, Form, Option<f64>) {
    match catalogue::metric(name) {
        Some(entry) => (entry.description, entry.form(), entry.value(measured)),
        None => (name, Form::of_perfworks(name), measured(name)),
    }
}

pub struct Known {
    pub name: &'static str,
    pub description: &'static str,
}

fn known(entry: &catalogue::Entry) -> Known {
    Known { name: entry.name, description: entry.description }
}

/// nvprof's metrics, by name, with nvprof's descriptions.
pub fn nvprof_metrics() -> Vec<Known> {
    let mut metrics: Vec<_> = catalogue::metrics().map(known).collect();
    metrics.sort_by_key(|metric| metric.name);
    metrics
}

/// The named sets.
pub fn sets() -> Vec<Known> {
    catalogue::sets().map(known).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(list: &str) -> Vec<String> {
        wanted(list).unwrap().into_iter().map(|metric| metric.name).collect()
    }

    #[test]
    fn a_list_keeps_its_order_and_loses_its_duplicates() {
        let expected = ["flop_count_dp", "a__b.sum", "flop_count_sp", "flop_count_hp"];
        assert_eq!(names("flop_count_dp, a__b.sum,flops,a__b.sum,"), expected);
        assert_eq!(names("all,ipc").len(), nvprof_metrics().len());
    }

    #[test]
    fn only_what_is_asked_for_by_name_must_exist() {
        let is_required = |list: &str, name: &str| {
            let metric = wanted(list).unwrap().into_iter().find(|metric| metric.name == name).unwrap();
            metric.terms.iter().filter(|term| !term.contains(&String::new())).count()
        };
        assert_eq!(is_required("memory", "dram_utilization"), 0);
        assert_eq!(is_required("memory,dram_utilization", "dram_utilization"), 1);
        assert_eq!(is_required("stall_sync", "stall_sync"), 2);
    }

    #[test]
    fn an_unknown_name_is_refused_with_the_nearest() {
        for (name, nearest) in [("ipc,acheived_ocupancy", "achieved_occupancy"), ("IPC", "ipc"), ("stall", "stalls")] {
            let error = wanted(name).unwrap_err();
            assert!(error.contains(&format!("the closest names are {nearest},")), "{error}");
        }
        assert!(wanted(" ,").unwrap_err().contains("no metric was given"));
    }
}
