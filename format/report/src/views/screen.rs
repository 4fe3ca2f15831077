//! The screen after a run. With steps, it is about one steady step; without, about the whole recording.

use std::io;

use kerntap_analysis::stats::{self, KernelStats, Subject, Totals};
use kerntap_analysis::{LayerId, Selection, in_parallel};

use super::screen_counters::OnScreen;
use super::{
    advice, api, cells, dla, ending, headline, host, layers, memory_summary, metrics, out_of_memory, ranks, summary,
    utilization,
};
use crate::render::page::Page;
use crate::table::{Cell, Table, table};

const ROWS: usize = 6;
/// The table that has the counters by layer takes the room of the lesser ones.
const COUNTER_ROWS: usize = 10;
const GAP_ROWS: usize = 3;
const ADVICE_ROWS: usize = 4;
/// A GPU that is busy for more of the time than this needs no explaining.
const FULLY_BUSY: f64 = 0.95;
/// Below this share the host sets the pace, so its table leads and those of the GPU are cut short.
const MOSTLY_IDLE: f64 = 0.5;

pub fn write(all: &Selection, totals: &Totals, top: Option<usize>, page: &mut Page) -> io::Result<()> {
    if ending::write(all.profile, &stats::ending(all), top, page)? {
        return Ok(());
    }
    // A selected process that has no GPU work may still have allocated.
    let is_filtered_out = all.matches_nothing() && (all.filter.narrows_work() || all.filter.narrows_steps());
    let memory = stats::memory_summary(all).filter(|_| !is_filtered_out);
    if all.matches_nothing() && memory.is_none() {
        return Ok(());
    }
    let has_died = match &memory {
        Some(memory) => out_of_memory::write(all, memory, top, page)?,
        None => false,
    };
    let step = all.step_summary().filter(|step| step.steady > 0);
    let (shown, steps) = all.typical();
    let steps = steps.unwrap_or(1) as u64;
    let busy = headline::write(all, totals, page)?;
    if let Some(memory) = &memory {
        let has_headline = busy.is_some() || step.is_some();
        if !has_headline {
            page.line("", 0)?;
        }
        memory_summary::lines(all, memory, page)?;
    }
    if has_died {
        return Ok(());
    }
    dla::line(all, page)?;

    let (counters, metrics) = (OnScreen::of(shown), stats::metrics(all));
    let has_counters = !counters.is_empty() || !metrics.is_empty();
    let is_mostly_idle = !has_counters && busy.is_some_and(|busy| busy < MOSTLY_IDLE);
    let has_idle_time = !has_counters && busy.is_some_and(|busy| busy < FULLY_BUSY);
    // Each of these takes passes over the whole trace.
    let ((host_table, gaps_table), (kernel_stats, advice)) = in_parallel(
        || {
            let host_table = is_mostly_idle.then(|| host::on_screen(shown, steps));
            (host_table, (has_idle_time && !is_mostly_idle).then(|| gaps(shown, steps)))
        },
        || (stats::kernels(shown), kerntap_analysis::advice::advice(all)),
    );
    let leads_with_host = host_table.map_or(Ok(false), |table| page.table(table, top.or(Some(ROWS - 1))))?;
    let rows = match (has_counters, leads_with_host) {
        (true, _) => COUNTER_ROWS,
        (_, true) => ROWS / 2,
        _ => ROWS,
    };
    let has_layers = has_layers(shown);
    // The measured launches are in no steady step. Their table takes the place of the layers'.
    if !metrics.is_empty() {
        metrics::on_screen(all.profile, metrics, top.unwrap_or(COUNTER_ROWS), page)?;
    } else if has_layers {
        page.table(folded_layers(shown, steps, &counters), top.or(Some(rows)))?;
    }
    let kernel_rows = match step {
        _ if (has_counters || leads_with_host) && has_layers => ROWS / 2,
        None if !has_counters => 10,
        _ => ROWS,
    };
    page.table(kernels(shown, kernel_stats, steps, &counters), top.or(Some(kernel_rows)))?;
    counters.conclude(page)?;
    if has_idle_time && !leads_with_host {
        page.table(gaps_table.unwrap_or_else(|| gaps(shown, steps)), Some(GAP_ROWS))?;
    }
    if step.is_none() && !has_counters {
        page.table(summary::copies(all), Some(4))?;
    }
    if step.is_none() && !has_counters && !leads_with_host {
        page.table(api::table(all), Some(4))?;
    }
    if all.ranks().len() > 1 {
        page.table(ranks::on_screen(all), Some(ROWS))?;
    } else if all.profile.processes.iter().filter(|process| process.has_gpu_work()).count() > 1 {
        page.table(summary::working_processes(all), Some(8))?;
    }
    advice::write(all, advice, Some(ADVICE_ROWS), page).map(drop)
}

/// A table with no layer but `(other)` and `(copies)` says nothing.
fn has_layers(selection: &Selection) -> bool {
    let is_telling = |row: &stats::FoldedLayer| ![LayerId::OTHER, LayerId::COPIES].iter().any(|id| row.ids == [*id]);
    selection.profile.has_layers() && stats::folded_layers(selection).iter().any(is_telling)
}

/// What `render` makes of the table of layers, if there is one, and of the table of kernels, for one of `steps` steps.
pub fn layers_and_kernels<T: Default>(selection: &Selection, steps: u64, render: impl Fn(Table) -> T) -> [T; 2] {
    let counters = OnScreen::of(selection);
    let layers = has_layers(selection).then(|| render(folded_layers(selection, steps, &counters)));
    [layers.unwrap_or_default(), render(kernels(selection, stats::kernels(selection), steps, &counters))]
}

fn each(total: Option<u64>, steps: u64) -> Cell<'static> {
    Cell::nanos(total.filter(|total| *total > 0).map(|total| total / steps))
}

fn own(row: &stats::FoldedLayer) -> impl Iterator<Item = Subject> {
    row.ids.iter().copied().map(Subject::OwnLayer)
}

fn folded_layers<'a>(selection: &'a Selection, steps: u64, counters: &'a OnScreen) -> Table<'a> {
    let rows = stats::folded_layers(selection);
    let all = rows.iter().filter_map(|row| row.load.both().total_ns()).reduce(u64::saturating_add);
    let is_timed = all.is_some();
    table! {
        for row in rows;
        layer "Layer" => Cell::Text(row.name.clone().into()),
        class "Class" => counters.unless_shown(Cell::text(row.first.class.as_deref())),
        kernels "Kernels" => if is_timed { Cell::Null } else { Cell::Mean(row.load.kernels as f64 / steps as f64) },
        forward_ns "Forward" => each(row.load.forward.total_ns(), steps),
        backward_ns "Backward" => each(row.load.backward.total_ns(), steps),
        error_percent "Error" => Cell::error(row.load.both().error_percent()),
        percent "Share" => Cell::share(row.load.both().total_ns(), all),
        tensor_cores "Tensor cores" => counters.unless_shown(layers::tensor_cores(&row.load)),
        stalls "Warps wait for" => counters.waits_for(own(&row)),
        tensor_percent "Tensor" => counters.usage(own(&row), utilization::tensor),
        dram_percent "DRAM" => counters.usage(own(&row), utilization::dram),
        bound "Bound" => counters.usage(own(&row), utilization::bound),
    }
}

fn kernels<'a>(selection: &'a Selection, rows: Vec<KernelStats>, steps: u64, counters: &'a OnScreen) -> Table<'a> {
    let all = rows.iter().filter_map(|row| row.tally.total_ns()).reduce(u64::saturating_add);
    let profile = selection.profile;
    table! {
        for row in rows;
        name "Kernel" => cells::kernel(profile, row.id),
        calls "Calls" => Cell::Mean(row.tally.count as f64 / steps as f64),
        total_ns "Time" => each(row.tally.total_ns(), steps),
        error_percent "Error" => Cell::error(row.tally.error_percent()),
        percent "Share" => Cell::share(row.tally.total_ns(), all),
        tensor_cores "Tensor cores" => counters.unless_shown(cells::tensor_cores(profile, row.id)),
        stalls "Warps wait for" => counters.waits_for([Subject::Kernel(row.id)]),
        tensor_percent "Tensor" => counters.usage([Subject::Kernel(row.id)], utilization::tensor),
        dram_percent "DRAM" => counters.usage([Subject::Kernel(row.id)], utilization::dram),
        bound "Bound" => counters.usage([Subject::Kernel(row.id)], utilization::bound),
    }
}

fn gaps<'a>(selection: &'a Selection, steps: u64) -> Table<'a> {
    table! {
        for gap in stats::gaps(selection);
        cause "GPU idle for" => Cell::Text(gap.cause.as_str().into()),
        rank "Rank" => Cell::id(gap.rank),
        line "At" => Cell::text(cells::place(selection.profile, gap.line)),
        idle_ns "Time" => each(Some(gap.idle_ns), steps),
    }
}
