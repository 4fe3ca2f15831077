//! The GPU waits for Python's collector.

use super::{Activity, Facts, Proposal};

pub fn check(facts: &Facts) -> Option<Proposal> {
    let cost = Some(facts.silence_cost(|call| call.before.of(Activity::GarbageCollection))).filter(|it| it.ns > 0.0)?;
    Some(Proposal {
        id: "garbage-collection",
        finding: format!("Python's garbage collector takes {}", facts.share(cost.ns)),
        action: "Call gc.freeze() after setup, and gc.collect() only occasionally".into(),
        // Objects made after the freeze are still collected.
        saving: facts
            .saving(|replay, outlook| replay.shorten_activity(Activity::GarbageCollection, outlook.pick(1.0, 0.7))),
        line: cost.line,
    })
}
