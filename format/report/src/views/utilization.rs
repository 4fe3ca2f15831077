use std::io;

use kerntap_analysis::stats::{self, Bound, Subject, Usage};
use kerntap_analysis::{CounterKind, Note, NoteId, Profile, Selection};

use super::counters;
use crate::render::page::Page;
use crate::render::units::percent;
use crate::table::{Cell, Table, table};

pub fn table<'a>(selection: &'a Selection) -> Table<'a> {
    table_of(selection.profile, stats::utilization(selection).into_rows(selection))
}

fn table_of(profile: &Profile, rows: Vec<(Subject, usize, Usage)>) -> Table<'_> {
    table! {
        for (subject, depth, usage) in rows;
        name "Kernel" => counters::name(profile, subject),
        mangled "" => counters::mangled(profile, subject),
        model "" => counters::model(profile, subject),
        layer "Layer" => counters::layer(profile, subject).indented(depth),
        sampled_ns "Sampled" => Cell::Nanos(usage.sampled_ns()),
        tensor_percent "Tensor" => tensor(&usage),
        dram_percent "DRAM" => dram(&usage),
        dram_read_percent "Read" => share(usage.dram_read_percent()),
        dram_write_percent "Write" => share(usage.dram_write_percent()),
        own_percent "Own" => Cell::Percent(usage.own_percent()),
        blended "" => Cell::Bool(usage.is_blended()),
        bound "Bound" => bound(&usage),
    }
}

fn share(percent: Option<f64>) -> Cell<'static> {
    percent.map_or(Cell::Null, Cell::Percent)
}

pub fn tensor(usage: &Usage) -> Cell<'static> {
    share(usage.tensor_percent())
}

pub fn dram(usage: &Usage) -> Cell<'static> {
    share(usage.dram_percent())
}

pub fn bound(usage: &Usage) -> Cell<'static> {
    if usage.is_blended() { Cell::Unknown("(blended)") } else { Cell::text(usage.bound().map(Bound::as_str)) }
}

pub fn text(selection: &Selection, top: Option<usize>, page: &mut Page) -> io::Result<bool> {
    let rows = stats::utilization(selection).into_rows(selection);
    let (kernels, layers) = rows.into_iter().partition(|(subject, ..)| subject.kernel().is_some());
    let has_layers = page.table(table_of(selection.profile, layers), top)?;
    Ok(page.table(table_of(selection.profile, kernels), top)? || has_layers)
}

/// For the summary screen.
pub fn conclude(all: &Usage, page: &mut Page) -> io::Result<()> {
    let units = [("tensor cores", all.tensor_percent()), ("DRAM", all.dram_percent())];
    let known: Vec<_> =
        units.iter().filter_map(|(unit, share)| Some(format!("{unit} at {}", percent((*share)?)))).collect();
    page.paragraph(&match known.is_empty() {
        true => "The kernels are too short for the sampling interval of --utilization.".to_owned(),
        false => format!("While kernels run: {} of the peak.", known.join(" and ")),
    })
}

pub fn note(selection: &Selection) -> Option<Note> {
    let rows = stats::utilization(selection).into_rows(selection);
    if rows.is_empty() {
        let kinds = [CounterKind::Utilization];
        return counters::missing(selection, &kinds, NoteId::NoUtilization, "utilization samples", "--utilization");
    }
    let message = "a sample covers the whole GPU for about 100 µs. A blended row shared more than half of its samples \
        with other kernels, so its figures partly reflect theirs\n\
        try: recording with --metrics basic, which measures single launches";
    rows.iter().any(|(.., usage)| usage.is_blended()).then(|| Note::new(NoteId::UtilizationBlended, message))
}
