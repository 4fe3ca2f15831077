//! The tables of a comparison's times and memory.

use kerntap_analysis::RecordingMode;
use kerntap_analysis::diff::{Basis, Change, Comparison, Figure, MemoryComparison};

use crate::table::{Cell, Table, table};
use crate::views;

/// The columns that name a row, and then those of its change.
macro_rules! changes {
    (for ($item:pat, $change:ident) in $rows:expr; $($key:ident $title:literal => $cell:expr,)*) => {
        table! {
            for ($item, $change) in $rows;
            $($key $title => $cell,)*
            before_ns "Before" => nanos($change.times()[0]),
            after_ns "After" => nanos($change.times()[1]),
            change_ns "Change" => $change.change_ns().map_or(Cell::Null, |ns| Cell::Shift(ns.round() as i64)),
            change_percent "By" => $change.change_percent().filter(|_| $change.after.is_some()).map_or(Cell::Null, Cell::Growth),
            noise_ns "Noise" => nanos($change.before.and($change.after).and($change.change_ns()).map(|_| $change.noise_ns)),
            verdict "Verdict" => Cell::Whole($change.verdict().as_str()),
        }
    };
}

fn nanos(time: Option<f64>) -> Cell<'static> {
    Cell::nanos(time.map(|ns| ns.round() as u64))
}

pub fn kernels<'a>(comparison: &'a Comparison, only_changes: bool) -> Table<'a> {
    let calls = |figure: Option<Figure>| Cell::Mean(figure.map_or(0.0, |figure| figure.calls));
    changes! {
        for (name, change) in keep(comparison.kernels(), only_changes);
        name "Kernel" => Cell::Kernel(name),
        mangled "" => Cell::Text(name.mangled.as_str().into()),
        before_calls "" => calls(change.before),
        after_calls "" => calls(change.after),
    }
}

/// On the screen, a layer counts without its children, so that one change is one row.
pub fn layers<'a>(comparison: &'a Comparison, on_screen: bool) -> Table<'a> {
    let itself = if on_screen { " itself" } else { "" };
    changes! {
        for (layer, change) in keep(comparison.layers(!on_screen), on_screen);
        model "" => Cell::text(layer.model.as_deref()),
        layer "Layer" => match layer.model.as_ref().filter(|_| layer.path.is_empty()) {
            Some(model) => Cell::Shown(&layer.path, format!("{model}{itself}").into()),
            None => Cell::Text(layer.path.as_str().into()),
        },
        class "Class" => Cell::text(layer.class.as_deref()),
    }
}

pub fn classes<'a>(comparison: &'a Comparison) -> Table<'a> {
    changes! {
        for (class, change) in comparison.classes();
        class "Class" => views::classes::name(class),
    }
}

pub fn host<'a>(comparison: &'a Comparison, only_changes: bool) -> Table<'a> {
    changes! {
        for ((layer, cause), change) in keep(comparison.host(), only_changes);
        model "" => Cell::text(layer.model.as_deref()),
        layer "The GPU waits for the host in" => Cell::Shown(&layer.path, layer.label().into()),
        cause "Cause" => Cell::Whole(cause.as_str()),
    }
}

pub fn steps<'a>(comparison: &Comparison, on_screen: bool) -> Table<'a> {
    let mut parts = comparison.parts();
    parts.retain(|(_, change)| !on_screen || change.times() != [Some(0.0); 2]);
    changes! {
        for (name, change) in parts;
        part "Part" => Cell::Whole(name),
    }
}

pub fn memory<'a>(MemoryComparison { peak, parts }: MemoryComparison) -> Table<'a> {
    let bytes = |bytes: Option<u64>| bytes.map_or(Cell::Unknown("unknown"), Cell::Bytes);
    table! {
        for change in [peak].into_iter().chain(parts);
        part "Memory" => Cell::Whole(change.part),
        before_bytes "Before" => bytes(change.bytes[0]),
        after_bytes "After" => bytes(change.bytes[1]),
        change_bytes "Change" => change.change_bytes().map_or(Cell::Null, Cell::ByteShift),
        change_percent "By" => change.change_percent().map_or(Cell::Null, Cell::Growth),
    }
}

fn keep<T>(mut rows: Vec<(T, Change)>, only_changes: bool) -> Vec<(T, Change)> {
    rows.retain(|(_, change)| !only_changes || change.verdict().is_change());
    rows
}

/// One row about the whole, for JSON's `totals`.
pub fn whole<'a>(comparison: &'a Comparison) -> Table<'a> {
    let peak = comparison.memory().peak;
    changes! {
        for ((), change) in [((), comparison.whole())];
        basis "" => Cell::Whole(match comparison.basis() {
            Basis::Step => "step",
            Basis::SelectedInStep => "selected",
            Basis::Busy => "busy",
        }),
        before_steps "" => Cell::Count(comparison.sides[0].steps() as u64),
        after_steps "" => Cell::Count(comparison.sides[1].steps() as u64),
        estimated "" => Cell::Bool(comparison.health().mode == Some(RecordingMode::Sample)),
        before_peak_bytes "" => peak.bytes[0].map_or(Cell::Null, Cell::Bytes),
        after_peak_bytes "" => peak.bytes[1].map_or(Cell::Null, Cell::Bytes),
        change_peak_bytes "" => peak.change_bytes().map_or(Cell::Null, Cell::ByteShift),
    }
}
