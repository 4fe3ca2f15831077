//! The other ranks wait for one.

use super::{Facts, Proposal, Saving};

pub fn check(facts: &Facts) -> Option<Proposal> {
    let straggler = facts.selection.straggler()?;
    let late_ns = straggler.late_ns? as f64;
    let host = Some(&straggler.process.host).filter(|host| !host.is_empty()).map(|host| format!(" on {host}"));
    // A rank whose GPU is idle that long is late because of its host, which can be fixed. A slower GPU cannot.
    let idle_ns = facts.selection.step_summary().and_then(|summary| summary.median).map_or(0, |split| split.idle_ns);
    let is_its_timeline = std::ptr::eq(straggler.process, facts.part.process);
    Some(Proposal {
        id: "straggler",
        finding: format!(
            "the other ranks wait for {}{} for {}",
            straggler.label(),
            host.unwrap_or_default(),
            facts.share(late_ns)
        ),
        action: "Compare the ranks with --view ranks, and give each the same share of data, logging and cores".into(),
        saving: Saving { expected_ns: late_ns, worst_ns: 0.65 * late_ns.min(idle_ns as f64) }
            .certain_if(is_its_timeline),
        line: None,
    })
}
