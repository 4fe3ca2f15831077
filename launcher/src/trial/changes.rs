//! The changes that can be tried, read from the constants at the top of their Python files.

use std::sync::LazyLock;

use include_dir::{Dir, include_dir};
use regex::Regex;
use serde::de::DeserializeOwned;

use super::measurement::Measurement;

pub(super) static HOOK: Dir = include_dir!("$CARGO_MANIFEST_DIR/trial_hook");

/// A change is suggested if the kernels that it is about take this share of the step's GPU time.
const MIN_KERNEL_SHARE: f64 = 0.05;

pub static CHANGES: LazyLock<Vec<Change>> = LazyLock::new(|| {
    let files = HOOK.get_dir("kerntap_try/changes").into_iter().flat_map(Dir::files);
    let mut changes = Vec::from_iter(files.filter_map(|file| {
        let name = file.path().file_name()?.to_str()?.strip_suffix(".py").filter(|name| !name.starts_with('_'))?;
        Some(Change::read(name, file.contents_utf8()?))
    }));
    changes.sort_by_key(|change| change.name);
    changes
});

pub struct Change {
    pub name: &'static str,
    pub about: &'static str,
    pub(super) changes_numerics: bool,
    /// Of the changes in one group, only one can be used at a time.
    pub(super) group: Option<String>,
    /// Whether it can take effect and still run the same kernels.
    pub(super) keeps_kernels: bool,
    /// Whether it has taken effect only if the step launches a CUDA graph.
    pub(super) launches_graphs: bool,
    /// How many steps it takes for its full effect to show.
    pub(super) min_steps: usize,
    /// The reason to give if the hook neither applied it nor said why not.
    pub(super) if_not_applied: String,
    advice: Vec<String>,
    kernels: Option<Regex>,
}

impl Change {
    fn read(name: &'static str, source: &'static str) -> Self {
        let is_set = |constant: &str| literal(source, constant) == Some("True");
        let kernels: Option<String> = value(source, "SUGGESTED_BY_KERNELS");
        Self {
            name,
            about: source.lines().next().unwrap_or_default().trim_matches(['"', '.']),
            changes_numerics: literal(source, "CHANGES_NUMERICS") != Some("False"),
            group: value(source, "GROUP"),
            keeps_kernels: is_set("KEEPS_KERNELS"),
            launches_graphs: is_set("LAUNCHES_GRAPHS"),
            min_steps: value(source, "MIN_STEPS").unwrap_or_default(),
            if_not_applied: value(source, "IF_NOT_APPLIED").unwrap_or_default(),
            advice: value(source, "SUGGESTED_BY_ADVICE").unwrap_or_default(),
            kernels: kernels.and_then(|pattern| Regex::new(&pattern).ok()),
        }
    }

    pub(super) fn is_suggested(&self, advice: &[&str], unchanged: &Measurement) -> bool {
        self.advice.iter().any(|id| advice.contains(&id.as_str()))
            || self.kernels.as_ref().is_some_and(|pattern| unchanged.kernel_share(pattern) >= MIN_KERNEL_SHARE)
    }
}

fn literal<'a>(source: &'a str, constant: &str) -> Option<&'a str> {
    source.lines().find_map(|line| line.strip_prefix(constant)?.strip_prefix(" = "))
}

/// Python's numbers, strings and lists of strings are JSON too.
fn value<T: DeserializeOwned>(source: &str, constant: &str) -> Option<T> {
    serde_json::from_str(literal(source, constant)?).ok()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_constant_of_every_change_is_understood() {
        assert!(!CHANGES.is_empty());
        for change in CHANGES.iter() {
            let file = HOOK.get_file(format!("kerntap_try/changes/{}.py", change.name)).unwrap();
            let has = |constant| literal(file.contents_utf8().unwrap(), constant).is_some();
            assert!(!change.about.is_empty() && !change.if_not_applied.is_empty(), "{}", change.name);
            assert!(has("CHANGES_NUMERICS"), "{}", change.name);
            assert_eq!(has("SUGGESTED_BY_ADVICE"), !change.advice.is_empty(), "{}", change.name);
            assert_eq!(has("SUGGESTED_BY_KERNELS"), change.kernels.is_some(), "{}", change.name);
            assert_eq!(has("GROUP"), change.group.is_some(), "{}", change.name);
        }
    }

    #[test]
    fn the_summary_offers_try_for_exactly_the_advice_that_has_a_change() {
        let with_change = CHANGES.iter().flat_map(|change| &change.advice).map(String::as_str);
        assert_eq!(BTreeSet::from_iter(with_change), kerntap_analysis::advice::MEASURABLE.iter().copied().collect());
    }
}
