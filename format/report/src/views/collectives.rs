use kerntap_analysis::{Selection, stats};

use super::cells;
use crate::table::{Cell, Table, table};

/// Enough of a communicator's hash to tell it from the others on screen.
const SHOWN_GROUP_CHARACTERS: usize = 8;

pub fn table<'a>(selection: &'a Selection) -> Table<'a> {
    let profile = selection.profile;
    let group = |name: &'a str| Cell::Shown(name, name.chars().take(SHOWN_GROUP_CHARACTERS).collect());
    table! {
        for row in stats::collectives(selection);
        rank "Rank" => Cell::id(row.process.rank),
        pid "" => Cell::Id(row.process.pid.into()),
        device "" => Cell::id(row.device),
        op "Op" => Cell::text(row.op),
        group "Group" => row.group.map_or(Cell::Null, group),
        ranks "Ranks" => Cell::id(row.ranks),
        bytes "Size" => row.bytes.map_or(Cell::Null, Cell::Bytes),
        message_bytes "" => row.message_bytes.map_or(Cell::Null, Cell::Bytes),
        calls "Calls" => Cell::Count(row.gpu.count),
        total_ns "Time" => Cell::nanos(row.gpu.total_ns()),
        error_percent "" => Cell::error(row.gpu.error_percent()),
        exposed_ns "Exposed" => Cell::nanos(row.exposed_ns),
        wait_ns "Waiting" => Cell::nanos(row.wait_ns),
        bus_bytes_per_s "Bus B/s" => row.bus_bytes_per_s.map_or(Cell::Null, Cell::Rate),
        model "" => cells::model(profile, row.layer),
        layer "Layer" => cells::layer(profile, row.layer),
        backward "" => Cell::Bool(row.backward),
        file "File" => cells::file(profile, row.line),
        line "Line" => cells::line(profile, row.line),
    }
}
