use kerntap_analysis::{Note, NoteId, Rank, Selection};

use crate::table::{Cell, Table, table};

pub fn table<'a>(selection: &'a Selection) -> Table<'a> {
    of(selection.ranks().iter().filter(|rank| selection.has_rank(rank)).collect())
}

/// The latest first, as only a few fit.
pub fn on_screen<'a>(selection: &'a Selection) -> Table<'a> {
    let mut ranks: Vec<_> = selection.ranks().iter().collect();
    ranks.sort_by_key(|rank| std::cmp::Reverse(rank.late_ns.filter(|_| rank.is_straggler == Some(true))));
    of(ranks)
}

fn of<'a>(ranks: Vec<&'a Rank>) -> Table<'a> {
    table! {
        for rank in ranks;
        rank "Rank" => Cell::id(rank.process.rank),
        host "Host" => Cell::text(Some(rank.process.host.as_str()).filter(|host| !host.is_empty())),
        pid "Pid" => Cell::Id(rank.process.pid.into()),
        device "GPU" => Cell::id(rank.device),
        steps "" => Cell::Count(rank.steps as u64),
        step_ns "Step" => Cell::nanos(rank.step_ns),
        compute_ns "Compute" => Cell::nanos(rank.compute_ns),
        wait_ns "Waiting" => Cell::nanos(rank.wait_ns),
        transfer_ns "Transfer" => Cell::nanos(rank.transfer_ns),
        unpaired_ns "Unpaired" => Cell::nanos(rank.unpaired_ns),
        late_ns "Late by" => Cell::nanos(rank.late_ns),
        straggler "Straggler" => rank.is_straggler.map_or(Cell::Null, Cell::Bool),
        clock_offset_ns "" => rank.clock_offset_ns.map_or(Cell::Null, Cell::Shift),
    }
}

pub fn note(selection: &Selection) -> Option<Note> {
    let ranks = selection.ranks();
    let message = match ranks.len() {
        0 | 1 => {
            "this view compares the ranks of a job, and the trace has fewer than two\n\
             try: putting kerntap in front of torchrun, or of each rank's command under srun or mpirun, and then \
             reporting on all the traces together"
        }
        _ if ranks.iter().any(|rank| rank.wait_ns.is_some()) => return None,
        _ if selection.has_only_launches() => return super::needs_trace::calls_note(selection),
        _ => {
            "wait times are unknown because no collective was found in two ranks at the same time\n\
             try: traces from the same run, recorded over the same steps"
        }
    };
    Some(Note::new(NoteId::NoRanks, message))
}
