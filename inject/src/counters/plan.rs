//! Which PerfWorks metrics stand for the wanted ones on a chip.

use foldhash::HashMap;
use kerntap_trace::{CounterRequest, MetricPlan, WantedMetric};

use super::choice::Scopes;
use crate::cupti::counters::{Chip, Collection, Failure, Host};

const SUGGESTIONS: usize = 3;

pub struct Plan {
    /// For each scope, the wanted metrics that can be had: each one's place in [`asked`], and its PerfWorks names.
    found: Vec<Vec<(u32, Vec<String>)>>,
    missing: Vec<(String, Vec<String>)>,
    collections: HashMap<Scopes, Option<Collection>>,
    chip: Chip,
}

/// The names of all scopes' metrics, each once.
pub fn asked(request: &CounterRequest) -> Vec<String> {
    once_each(request.scopes.iter().flat_map(|scope| &scope.metrics).map(|metric| metric.name.clone()))
}

fn once_each<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut list, item| {
        if !list.contains(&item) {
            list.push(item);
        }
        list
    })
}

impl Plan {
    pub fn new(chip: Chip, request: &CounterRequest) -> Result<Self, Failure> {
        let (host, asked, mut answers, mut missing) = (chip.host()?, asked(request), HashMap::default(), Vec::new());
        let mut find = |metric: &WantedMetric| {
            let mut has =
                |name: &&String| name.is_empty() || *answers.entry(name.to_string()).or_insert_with(|| chip.has(name));
            let names: Option<Vec<&String>> =
                metric.terms.iter().map(|choices| choices.iter().find(&mut has)).collect();
            let names: Vec<String> = names.into_iter().flatten().filter(|name| !name.is_empty()).cloned().collect();
            if names.is_empty() {
                missing.push((metric.name.clone(), nearest(&host, &metric.name)));
                return None;
            }
            Some((asked.iter().position(|name| *name == metric.name)? as u32, names))
        };
        let found = request.scopes.iter().map(|scope| scope.metrics.iter().filter_map(&mut find).collect()).collect();
        Ok(Self { chip, found, missing: once_each(missing.into_iter()), collections: HashMap::default() })
    }

    pub fn describe(&mut self) -> Result<MetricPlan, Failure> {
        let every = Scopes::all(self.found.len());
        let passes = self.collection(every)?.map_or(0, |collection| collection.passes);
        Ok(MetricPlan { chip: self.chip.name(), passes, missing: self.missing.clone() })
    }

    fn of(&self, scopes: Scopes) -> impl Iterator<Item = &(u32, Vec<String>)> {
        self.found.iter().enumerate().filter(move |(index, _)| scopes.contains(*index)).flat_map(|(_, found)| found)
    }

    /// Their places in [`asked`].
    pub fn metrics(&self, scopes: Scopes) -> Vec<u32> {
        once_each(self.of(scopes).map(|(place, _)| *place))
    }

    /// `None` if the chip has none of these scopes' metrics.
    pub fn collection(&mut self, scopes: Scopes) -> Result<Option<&Collection>, Failure> {
        if !self.collections.contains_key(&scopes) {
            let names = once_each(self.of(scopes).flat_map(|(_, names)| names).cloned());
            let collection = (!names.is_empty()).then(|| Collection::new(&self.chip, names)).transpose()?;
            self.collections.insert(scopes, collection);
        }
        Ok(self.collections[&scopes].as_ref())
    }
}

/// Whole PerfWorks names that a misspelt one may have meant.
fn nearest(host: &Host, name: &str) -> Vec<String> {
    let (base, ending) = name.split_at(name.find('.').unwrap_or(name.len()));
    let mut bases = if name.contains("__") { host.bases() } else { Vec::new() };
    bases.sort_by_cached_key(|(known, ..)| strsim::levenshtein(known, base));
    let is_known = bases.first().is_some_and(|(known, ..)| known == base);
    let whole = bases.iter().take(if is_known { 1 } else { SUGGESTIONS }).flat_map(|(known, kind, usual)| {
        let mut endings = host.endings(known, *kind);
        endings.sort_by_cached_key(|other| strsim::levenshtein(other, if ending.is_empty() { usual } else { ending }));
        endings.into_iter().take(if is_known { SUGGESTIONS } else { 1 }).map(move |ending| format!("{known}{ending}"))
    });
    whole.filter(|other| other != name).collect()
}
