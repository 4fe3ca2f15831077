//! Checks a comparison against limits on growth, and says why a gate did not pass.

use std::cell::LazyCell;

use kerntap_analysis::diff::{Basis, Comparison, CountComparison, Quantity};

use super::counts::{amount, explain, is_per_step, name};
use crate::render::units;

pub struct Gate {
    /// The option that set it, by which messages name it.
    pub flag: &'static str,
    /// `None` for the gate on time.
    pub quantity: Option<Quantity>,
    pub limit_percent: f64,
}

/// A gate that did not pass, with the message for the user.
pub enum GateFailure {
    OverLimit(String),
    /// A side did not record the figure. Passing the gate then would hide every regression.
    Unknown(String),
}

/// `sources` are the names of the two traces.
pub fn check_gates(comparison: &Comparison, gates: &[Gate], sources: [&str; 2]) -> Vec<GateFailure> {
    let counts = LazyCell::new(|| comparison.counts());
    let check = |gate: &Gate| match gate.quantity {
        None => check_time(comparison, gate),
        Some(quantity) => check_count(&counts, quantity, gate, sources),
    };
    gates.iter().filter_map(check).collect()
}

fn check_time(comparison: &Comparison, gate: &Gate) -> Option<GateFailure> {
    let whole = comparison.whole();
    let ([Some(before), Some(after @ 1.0..)], Some(growth)) = (whole.times(), whole.change_percent()) else {
        let remedy = "kerntap report on each of them, with the same filters, to see which has none";
        return Some(GateFailure::Unknown(format!("{} needs GPU times in both recordings\ntry: {remedy}", gate.flag)));
    };
    let what = match comparison.basis() {
        Basis::Step => "the median step time",
        Basis::SelectedInStep => "the selected GPU time in the median step",
        Basis::Busy => "the GPU's busy time",
    };
    let values = [before, after].map(|ns| units::time(ns as u64));
    (growth > gate.limit_percent).then(|| over_limit(gate, what, values, &units::growth(growth)))
}

fn check_count(counts: &CountComparison, quantity: Quantity, gate: &Gate, sources: [&str; 2]) -> Option<GateFailure> {
    let change = match quantity {
        Quantity::Launches => counts.launches,
        Quantity::Kernels => counts.kernels,
        Quantity::Syncs => counts.syncs,
        Quantity::BytesCopied => counts.bytes_copied,
        Quantity::PeakMemory => counts.peak_memory,
    };
    let unknown = |source: &str, why| {
        let (reason, remedy) = explain(why);
        GateFailure::Unknown(format!("cannot check {} for {source}: {reason}\ntry: {remedy}", gate.flag))
    };
    let (before, after) = match change.values() {
        [Err(why), Err(other)] if why == other => return Some(unknown(&sources.join(" or "), why)),
        [Err(why), _] => return Some(unknown(sources[0], why)),
        [_, Err(why)] => return Some(unknown(sources[1], why)),
        [Ok(before), Ok(after)] => (before, after),
    };
    let what = format!("{}{}", name(quantity), if is_per_step(counts, quantity) { " per step" } else { "" });
    let mut growth = format!("+{}", amount(quantity, after - before));
    growth.extend(change.change_percent().map(|percent| format!(", {}", units::growth(percent))));
    let values = [before, after].map(|value| amount(quantity, value));
    (change.grew_over(gate.limit_percent) == Some(true)).then(|| over_limit(gate, &what, values, &growth))
}

fn over_limit(Gate { flag, limit_percent, .. }: &Gate, what: &str, values: [String; 2], growth: &str) -> GateFailure {
    let [before, after] = values;
    GateFailure::OverLimit(format!(
        "{flag} failed: {what} grew from {before} to {after} ({growth}), which is over the limit of {limit_percent}%"
    ))
}
