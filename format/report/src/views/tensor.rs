use kerntap_analysis::{Selection, stats};

use super::cells;
use crate::table::{Cell, Table, table};

pub fn table<'a>(selection: &'a Selection) -> Table<'a> {
    let profile = selection.profile;
    table! {
        for row in stats::tensor(selection);
        name "Kernel" => cells::kernel(profile, row.kernel),
        mangled "" => cells::mangled(profile, row.kernel),
        model "" => cells::model(profile, row.layer),
        layer "Layer" => cells::layer(profile, row.layer),
        calls "Calls" => Cell::Count(row.tally.count),
        total_ns "Total" => Cell::nanos(row.tally.total_ns()),
        error_percent "Error" => Cell::error(row.tally.error_percent()),
        tensor_cores "Tensor cores" => cells::tensor_cores(profile, row.kernel),
        evidence "Evidence" => Cell::text(profile.kernel(row.kernel).tensor_cores.evidence.as_deref()),
        eligible "" => row.is_eligible(profile).map_or(Cell::Null, Cell::Bool),
        reason "Why not" => Cell::text(row.reason.clone()),
    }
}
