//! What was alive at the peak of GPU memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;

use kerntap_analysis::stats::{self, LayerGroup, MemoryStats, MemorySummary, category_name};
use kerntap_analysis::{Allocator, Holder, LayerId, MemoryCategory, Note, NoteId, Profile, Selection, command_line};

use super::{cells, memory_summary};
use crate::render::page::Page;
use crate::table::{Cell, Table, table};

/// The text shows this many rows unless `--top` is given.
const TEXT_ROWS: usize = 30;
const GPU_ROWS: usize = 8;

pub fn table<'a>(selection: &'a Selection) -> Table<'a> {
    let profile = selection.profile;
    table! {
        for row @ MemoryStats { holder, .. } in stats::memory(selection);
        rank "Rank" => Cell::id(row.process.rank),
        pid "" => Cell::Id(row.process.pid.into()),
        device "GPU" => Cell::Id(row.device.into()),
        model "" => cells::model(profile, holder.layer),
        layer "Layer" => row.untracked_name().map_or_else(|| cells::layer(profile, holder.layer), Cell::Whole),
        file "File" => cells::file(profile, holder.line),
        line "Line" => cells::line(profile, holder.line),
        category "Category" => Cell::Whole(category_name(row.category)),
        bytes "Size" => Cell::Bytes(row.bytes),
        blocks "Blocks" => row.blocks.map_or(Cell::Null, Cell::Count),
        growth_bytes "Growth/step" => row.growth_bytes.map_or(Cell::Null, Cell::Bytes),
        allocator "Allocator" => Cell::Whole(memory_summary::allocator_name(holder.allocator)),
        block_bytes "Block size" => holder.block_bytes.map_or(Cell::Null, Cell::Bytes),
    }
}

/// The totals by category, and then the largest holders, for one process and GPU.
pub fn text(selection: &Selection, top: Option<usize>, page: &mut Page) -> io::Result<bool> {
    let Some(shown) = stats::memory_summary(selection) else { return Ok(false) };
    let mut rows = stats::memory(selection);
    rows.retain(|row| std::ptr::eq(row.process, shown.process) && row.device == shown.device);
    page.line("", 0)?;
    memory_summary::lines(selection, &shown, page)?;
    page.table(categories(&rows, &shown), None)?;

    // Growth is worth seeing however little the holder had at the peak.
    let (folded, top) = (fold(selection.profile, &rows, shown.allocator), top.unwrap_or(TEXT_ROWS));
    let growing: Vec<_> = folded.iter().skip(top).filter(|row| row.growth_bytes > 0).cloned().collect();
    page.table(holders(selection.profile, folded, shown.peak_bytes), Some(top))?;
    if !growing.is_empty() {
        page.paragraph("These are smaller, but growing:")?;
        page.table(holders(selection.profile, growing, shown.peak_bytes), Some(top))?;
    }
    let gpus = stats::memory_by_gpu(selection);
    if gpus.len() > 1 {
        page.table(by_gpu(gpus), Some(GPU_ROWS))?;
        page.paragraph(
            "Use --rank, --pid or --device to choose another GPU. CSV and JSON include the rows of every GPU.",
        )?;
    }
    Ok(true)
}

fn categories(rows: &[MemoryStats], summary: &MemorySummary) -> Table<'static> {
    let (allocator, peak_bytes) = (summary.allocator, summary.peak_bytes);
    let bytes_of = |passes: &dyn Fn(&MemoryStats) -> bool| -> u64 {
        rows.iter().filter(|row| passes(row)).map(|row| row.bytes).sum()
    };
    let of_category = |category| {
        let bytes = bytes_of(&|row| row.category == category && row.holder.allocator == allocator);
        (category_name(category), bytes, Some(peak_bytes))
    };
    let libraries = ("other libraries, at their own peak", bytes_of(&|row| row.holder.allocator != allocator), None);
    let totals = MemoryCategory::ALL.map(of_category).into_iter().chain([libraries]);
    table! {
        for (name, bytes, whole) in totals.filter(|(_, bytes, _)| *bytes > 0);
        category "Alive at the peak" => Cell::Whole(name),
        bytes "Size" => Cell::Bytes(bytes),
        percent "Share" => Cell::share(Some(bytes), whole),
    }
}

fn by_gpu(mut gpus: Vec<MemorySummary<'_>>) -> Table<'_> {
    gpus.sort_by_key(|gpu| Reverse(gpu.peak_bytes));
    table! {
        for gpu in gpus;
        rank "Rank" => Cell::id(gpu.process.rank),
        pid "Pid" => Cell::Id(gpu.process.pid.into()),
        device "GPU" => Cell::Id(gpu.device.into()),
        peak_bytes "Peak" => Cell::Bytes(gpu.peak_bytes),
        reserved_bytes "Reserved" => gpu.reserved_bytes.map_or(Cell::Null, Cell::Bytes),
        growth_bytes "Growth/step" => gpu.growth_bytes.map_or(Cell::Null, Cell::Bytes),
    }
}

/// The rows of one line and category in layers whose paths differ only in their numbers.
#[derive(Clone)]
pub(super) struct Folded {
    name: String,
    holder: Holder,
    /// `None` for another library's blocks beside PyTorch's.
    category: Option<MemoryCategory>,
    bytes: u64,
    blocks: Option<u64>,
    growth_bytes: u64,
}

/// Largest first. `main` is the allocator that the peak is of.
pub(super) fn fold(profile: &Profile, rows: &[MemoryStats], main: Allocator) -> Vec<Folded> {
    let groups = stats::fold_layers(profile, rows.iter().map(|row| row.holder.layer).collect::<BTreeSet<_>>());
    let group_of: HashMap<_, _> =
        groups.iter().flat_map(|group| group.ids.iter().map(move |id| (*id, group))).collect();
    let mut folded = BTreeMap::new();
    for row in rows {
        let group = group_of[&row.holder.layer];
        let holder = Holder { layer: group.ids[0], ..row.holder };
        let category = (holder.allocator == main).then_some(row.category);
        let name = row.untracked_name().map_or_else(|| own_name(profile, group, row.holder.layer), str::to_owned);
        let empty = Folded { name: name.clone(), holder, category, bytes: 0, blocks: Some(0), growth_bytes: 0 };
        let sum = folded.entry((holder, category, row.untracked_name())).or_insert(empty);
        let components = sum.name.split('.').zip(name.split('.')).map(|(a, b)| if a == b { a } else { "*" });
        sum.name = components.collect::<Vec<_>>().join(".");
        sum.bytes += row.bytes;
        sum.blocks = sum.blocks.zip(row.blocks).map(|(a, b)| a.saturating_add(b));
        sum.growth_bytes = sum.growth_bytes.saturating_add(row.growth_bytes.unwrap_or(0));
    }
    let mut folded: Vec<_> = folded.into_values().collect();
    folded.sort_by_key(|row| Reverse(row.bytes));
    folded
}

/// The group's name with one layer's own numbers in it. A row may have only some of a group's layers.
fn own_name(profile: &Profile, group: &LayerGroup, layer: LayerId) -> String {
    let path = &profile.layer(layer).path;
    if group.ids.len() == 1 || path.is_empty() {
        return group.name.clone();
    }
    let model = group.name.rsplitn(path.split('.').count() + 1, '.').nth(path.split('.').count());
    model.map_or_else(|| path.clone(), |model| format!("{model}.{path}"))
}

/// Shares are of `whole_bytes`.
pub(super) fn holders(profile: &Profile, rows: Vec<Folded>, whole_bytes: u64) -> Table<'_> {
    table! {
        for row in rows;
        layer "Held by" => Cell::Text(row.name.clone().into()),
        line "At" => Cell::text(cells::place(profile, row.holder.line)),
        category "Category" => Cell::Whole(row.category.map_or("other library", category_name)),
        bytes "Size" => Cell::Bytes(row.bytes),
        percent "Share" => Cell::share(Some(row.bytes), row.category.map(|_| whole_bytes)),
        blocks "Blocks" => row.blocks.map_or(Cell::Null, Cell::Count),
        block_bytes "Each" => row.holder.block_bytes.map_or(Cell::Null, Cell::Bytes),
        growth_bytes "Growth/step" => if row.growth_bytes > 0 { Cell::Bytes(row.growth_bytes) } else { Cell::Null },
    }
}

/// Says why there are no rows.
pub fn note(selection: &Selection) -> Option<Note> {
    let message = format!(
        "this trace has no records of GPU memory: the program allocated none, or it was recorded with --no-memory, by an \
         older kerntap, or by torch.profiler without profile_memory=True\ntry: kerntap {}",
        command_line(&selection.profile.command)
    );
    (!has_any_memory(selection.profile)).then(|| Note::new(NoteId::NoMemory, message))
}

pub fn filter_note(selection: &Selection) -> Option<Note> {
    let filter = &selection.filter;
    if !has_any_memory(selection.profile) {
        return None;
    }
    if !stats::has_memory(selection) || filter.layer.is_some() && stats::memory(selection).is_empty() {
        let message = "no memory at the peak matches the filters\n\
             try: --view memory without the filters, to see what the trace contains";
        return Some(Note::new(NoteId::NothingSelected, message));
    }
    let given = [
        ("--kernels", filter.kernels.is_some()),
        ("--steps", filter.steps.is_some()),
        ("--step-kind", filter.step_kind.is_some()),
    ];
    let ignored: Vec<_> = given.into_iter().filter(|(_, is_given)| *is_given).map(|(flag, _)| flag).collect();
    let message = format!(
        "{} cannot filter this view, which shows the peak of the whole run\ntry: --layer, --rank, --pid or --device",
        ignored.join(" and ")
    );
    (!ignored.is_empty()).then(|| Note::new(NoteId::IgnoredOption, message))
}

fn has_any_memory(profile: &Profile) -> bool {
    profile.processes.iter().any(|process| !process.memory.is_empty())
}
