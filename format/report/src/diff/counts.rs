//! Shows the launches, kernels, synchronizations, copied bytes and peak memory of a comparison.

use kerntap_analysis::diff::{CountChange, CountComparison, Quantity, Unknown};
use serde_json::{Map, Value, json};

use super::SIDES;
use crate::render::units;
use crate::table::{Cell, Table, table};

/// The figures that are per step if there are steps.
fn counted(counts: &CountComparison) -> [CountChange; 4] {
    [counts.launches, counts.kernels, counts.syncs, counts.bytes_copied]
}

pub fn name(quantity: Quantity) -> &'static str {
    match quantity {
        Quantity::Launches => "launches",
        Quantity::Kernels => "kernels",
        Quantity::Syncs => "syncs",
        Quantity::BytesCopied => "bytes copied",
        Quantity::PeakMemory => "peak memory",
    }
}

pub fn is_per_step(counts: &CountComparison, quantity: Quantity) -> bool {
    counts.steps > 0 && quantity != Quantity::PeakMemory
}

/// A mean keeps enough decimals to show something that happens once in thousands of steps.
pub fn amount(quantity: Quantity, value: f64) -> String {
    let is_size = matches!(quantity, Quantity::BytesCopied | Quantity::PeakMemory);
    if value >= 1000.0 {
        return if is_size { units::bytes(value.round() as u64) } else { units::count(value.round() as u64) };
    }
    let decimals = if value > 0.0 && value < 0.1 { 1 + (-value.log10()).ceil() as usize } else { 2 };
    let number = format!("{value:.decimals$}");
    format!("{}{}", number.trim_end_matches('0').trim_end_matches('.'), if is_size { " B" } else { "" })
}

/// Why a figure is unknown, and what to do about it.
pub fn explain(unknown: Unknown) -> (&'static str, &'static str) {
    match unknown {
        Unknown::NoGpuWork => {
            ("no selected process ran anything on a GPU", "kerntap report on it, with the same filters, to see why")
        }
        Unknown::LostRecords => {
            ("some of its records were lost", "kerntap report on it to see why, and record it again")
        }
        Unknown::OldSample => {
            ("an earlier release sampled it, and recorded only launches", "recording it again with this release")
        }
        Unknown::NoCalls => (
            "it has no CUDA calls other than launches",
            "recording it again without --api none, or with the other tool's API trace switched on",
        ),
        Unknown::WholeGraphs => (
            "its CUDA graphs were recorded without their nodes",
            "recording it again with --mode trace --graphs nodes, or with nsys --cuda-graph-trace node",
        ),
        Unknown::NoCopySizes => ("the file has copies without a size", "recording it with kerntap"),
        Unknown::NoMemory => (
            "it has no memory records",
            "recording it again without --no-memory, or with torch.profiler's profile_memory=True",
        ),
        Unknown::KernelFilter => {
            ("--kernels selects no copies and no synchronizations", "a separate kerntap diff without --kernels")
        }
        Unknown::NothingSelected => (
            "nothing matches the filters",
            "kerntap report --view kernels, layers or steps, to see what the trace contains",
        ),
        _ => (
            "a long sampled recording has only totals for its calls",
            "the same command without --kernels, --layer and --device",
        ),
    }
}

fn verdict(change: &CountChange) -> &'static str {
    match change.grew_over(0.0).zip(change.shrank()) {
        None => "unknown",
        Some((true, _)) => "more",
        Some((_, true)) => "less",
        Some(_) => "same",
    }
}

/// The line on the summary screen. The kernels are left out if they are the same as the launches.
pub fn line(counts: &CountComparison) -> Option<String> {
    let describe = |change: CountChange| {
        let [before, after] =
            change.values().map(|value| value.map_or("unknown".to_owned(), |value| amount(change.quantity, value)));
        let figure = match (verdict(&change), change.values()) {
            (_, [Err(_), Err(_)]) => after,
            ("same", _) => format!("{after} (same)"),
            // The difference is too small to show in the rounded figures.
            (_, [Ok(old), Ok(new)]) if before == after => {
                let sign = if new < old { '-' } else { '+' };
                format!("{after} ({sign}{})", amount(change.quantity, (new - old).abs()))
            }
            _ => format!("{before} → {after}"),
        };
        format!("{} {figure}", name(change.quantity))
    };
    let is_shown = |change: &CountChange| {
        change.quantity != Quantity::Kernels || counts.kernels.values() != counts.launches.values()
    };
    let figures: Vec<String> = counted(counts).into_iter().filter(is_shown).map(describe).collect();
    let has_figure = counted(counts).iter().any(|change| change.values().iter().any(Result::is_ok));
    has_figure.then(|| format!("{}: {}", if counts.steps > 0 { "Per step" } else { "In total" }, figures.join(" · ")))
}

pub fn table<'a>(counts: &CountComparison) -> Table<'a> {
    let value = |value: Result<f64, Unknown>| value.map_or(Cell::Unknown("unknown"), Cell::Mean);
    let reason = |change: &CountChange| change.values().into_iter().find_map(Result::err).map(|why| explain(why).0);
    let with_period = |change: CountChange| (change, if is_per_step(counts, change.quantity) { "step" } else { "run" });
    let rows: Vec<_> = counted(counts).into_iter().chain([counts.peak_memory]).map(with_period).collect();
    table! {
        for (change, period) in rows;
        name "Figure" => Cell::Whole(name(change.quantity)),
        per "Per" => Cell::Whole(period),
        before "Before" => value(change.values()[0]),
        after "After" => value(change.values()[1]),
        change_percent "By" => change.change_percent().map_or(Cell::Null, Cell::Growth),
        verdict "Verdict" => Cell::Whole(verdict(&change)),
        reason "Unknown because" => Cell::text(reason(&change)),
    }
}

/// The keys in JSON's `totals`, such as `before_launches`.
pub fn totals(counts: &CountComparison) -> Map<String, Value> {
    let mut totals = Map::from_iter([("counted_steps".to_owned(), json!(counts.steps))]);
    for change in counted(counts) {
        for (side, value) in SIDES.into_iter().zip(change.values()) {
            totals.insert(format!("{side}_{}", name(change.quantity).replace(' ', "_")), json!(value.ok()));
        }
    }
    totals
}
