//! Tells models that a program keeps side by side from those that are copies of one model.

use foldhash::{HashMap, HashSet};

use crate::{Process, Profile};

/// The class of a model such as `Net#2`.
pub fn class_of(model: &str) -> &str {
    model.split('#').next().unwrap_or(model)
}

/// The models that are in use for at most half as long as their class, as in a sweep or with a wrapper for each step, and
/// those that each have a thread to themselves.
pub fn interchangeable<'a>(profile: &'a Profile, process: &Process) -> HashSet<&'a str> {
    let model =
        |work: &crate::LaunchDesc| profile.layer(work.launched_by).model.as_deref().filter(|model| model.contains('#'));
    let models: Vec<Option<&str>> = process.works.iter().map(model).collect();
    if models.iter().all(Option::is_none) {
        return HashSet::default();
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
    let replicas = by_thread.into_values().filter(|models| models.len() == 1).flatten();
    let mut spans: HashMap<&str, (u32, u32)> = HashMap::default();
    for (model, calls) in models.into_iter().zip(uses) {
        for name in model.into_iter().flat_map(|model| [model, class_of(model)]) {
            widen(spans.entry(name).or_insert(calls), calls);
        }
    }
    let length = |name: &str| spans[name].1.saturating_sub(spans[name].0);
    spans.keys().copied().filter(|model| length(model) <= length(class_of(model)) / 2).chain(replicas).collect()
}
