use kerntap_analysis::{Note, NoteId, Selection, stats};

use super::cells;
use crate::table::{Cell, Table, table};

pub fn table<'a>(selection: &'a Selection) -> Table<'a> {
    let (profile, rows) = (selection.profile, stats::lines(selection));
    let all = rows.iter().filter_map(|row| row.gpu.total_ns()).reduce(u64::saturating_add);
    table! {
        for row in rows;
        file "File" => cells::file(profile, row.line),
        line "Line" => cells::line(profile, row.line),
        function "Function" => cells::function(profile, row.line),
        gpu_ns "GPU time" => Cell::nanos(row.gpu.total_ns()),
        error_percent "Error" => Cell::error(row.gpu.error_percent()),
        percent "Share" => Cell::share(row.gpu.total_ns(), all),
        kernels "Kernels" => Cell::Count(row.kernels),
    }
}

pub fn note(selection: &Selection) -> Option<Note> {
    let message = if selection.profile.processes.iter().any(|process| process.has_gpu_work()) {
        "this trace has no lines or modules: none of the program's own code was on the stacks, or they were \
         not recorded, as with --no-python\n\
         try: adding NVTX ranges to the program, which kerntap shows as layers"
    } else {
        "this trace has no lines or modules, because it has no GPU work"
    };
    (!selection.has_lines()).then(|| Note::new(NoteId::NoLines, message))
}
