//! Tells models that a program keeps side by side from those that are copies of one model.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use crate::{Process, Profile};

/// The class of a model such as `Net#2`.
fn class_of(model: &str) -> &str {
    model.split('#').next().unwrap_or(model)
}

/// Gives one name to the models of a class that are in use for at most half as long as the class, as in a sweep or with a
/// wrapper for each step. So it does to those that run the same layers and each have a thread to themselves.
pub fn interchangeable<'a>(profile: &'a Profile, process: &Process) -> HashMap<&'a str, &'a str> {
    let model =
        |work: &crate::LaunchDesc| profile.layer(work.launched_by).model.as_deref().filter(|model| model.contains('#'));
    let models: Vec<Option<&str>> = process.works.iter().map(model).collect();
    if models.iter().all(Option::is_none) {
        return HashMap::default();
    }
    let widen =
        |(first, last): &mut (u32, u32), other: (u32, u32)| (*first, *last) = (other.0.min(*first), other.1.max(*last));
    let mut uses = vec![(u32::MAX, 0); models.len()];
    let mut threads = vec![None; models.len()];
    for (op, call) in process.ops.iter().filter_map(|op| Some((op, process.call(op)?))) {
        widen(&mut uses[op.work as usize], (op.call, op.call));
        threads[op.work as usize] = Some(process.caller(call)).filter(|it| !it.backward).map(|it| it.thread);
    }
    let mut by_thread: HashMap<_, HashSet<&str>> = HashMap::default();
    for (model, thread) in models.iter().zip(threads).filter_map(|(model, thread)| model.zip(thread)) {
        by_thread.entry((class_of(model), thread)).or_default().insert(model);
    }
    let mut paths: HashMap<&str, BTreeSet<&str>> = HashMap::default();
    for (model, work) in models.iter().zip(&process.works).filter_map(|(model, work)| model.zip(Some(work))) {
        paths.entry(model).or_default().insert(&profile.layer(work.launched_by).path);
    }
    let mut replicas: HashMap<_, BTreeSet<&str>> = HashMap::default();
    for model in by_thread.into_values().filter(|models| models.len() == 1).flatten() {
        replicas.entry((class_of(model), &paths[model])).or_default().insert(model);
    }
    let mut spans: HashMap<&str, (u32, u32)> = HashMap::default();
    for (model, calls) in models.into_iter().zip(uses) {
        for name in model.into_iter().flat_map(|model| [model, class_of(model)]) {
            widen(spans.entry(name).or_insert(calls), calls);
        }
    }
    let length = |name: &str| spans[name].1.saturating_sub(spans[name].0);
    let short_lived = spans.keys().filter(|model| length(model) <= length(class_of(model)) / 2);
    let mut names: HashMap<&str, &str> = short_lived.map(|model| (*model, class_of(model))).collect();
    for models in replicas.into_values() {
        if let Some(&name) = models.iter().find_map(|model| names.get(model)).or(models.first()) {
            names.extend(models.iter().map(|model| (*model, name)));
        }
    }
    names
}
