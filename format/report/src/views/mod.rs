//! The views. A new one is a file here and a line in [`VIEWS`].

mod advice;
mod api;
pub(crate) mod cells;
pub(crate) mod classes;
mod collectives;
mod counters;
mod dla;
pub(crate) mod ending;
mod gaps;
mod headline;
pub(crate) mod host;
mod kernels;
mod launches;
mod layers;
mod lines;
mod meeting;
mod memory;
mod memory_summary;
mod metrics;
mod needs_trace;
mod ops;
mod out_of_memory;
mod python_stacks;
mod ranges;
mod ranks;
pub(crate) mod screen;
mod screen_counters;
mod stalls;
mod steps;
pub(crate) mod summary;
mod tensor;
mod unfinished;
mod utilization;

use std::io::{self, Write};

use kerntap_analysis::{Note, NoteId, Selection};

use self::needs_trace::{calls_note, timeline_note};
use crate::render::page::Page;
use crate::table::MakeTable;

/// It gets the most rows to show, and returns false if there was nothing to write.
type WriteText = fn(&Selection, Option<usize>, &mut Page) -> io::Result<bool>;

pub struct View {
    pub name: &'static str,
    pub about: &'static str,
    pub(crate) table: MakeTable,
    /// For a view whose text is more than its table.
    text: Option<WriteText>,
    /// Whether its times are sums over the steps, which a reader could take for the summary's times per step.
    is_total: bool,
    /// Writes the keys that its JSON has beside the rows.
    pub(crate) more_json: fn(&Selection, &mut dyn Write) -> io::Result<()>,
    /// Says what the view needs and the trace lacks.
    note: fn(&Selection) -> Option<Note>,
    /// Says that the filters leave nothing for it, or do not apply to it. It takes the place of `note`.
    filter_note: fn(&Selection) -> Option<Note>,
}

const fn view(name: &'static str, about: &'static str, table: MakeTable) -> View {
    View {
        name,
        about,
        table,
        text: None,
        is_total: false,
        more_json: |_, _| Ok(()),
        note: |_| None,
        filter_note: work_filter_note,
    }
}

const fn totals(name: &'static str, about: &'static str, table: MakeTable) -> View {
    View { is_total: true, ..view(name, about, table) }
}

/// The first is the default.
pub static VIEWS: &[View] = &[
    view("summary", "A one-screen summary of why the step is slow", kernels::table),
    totals("kernels", "GPU time by kernel", kernels::table),
    View { note: timeline_note, ..view("launches", "Every kernel launch, in order", launches::table) },
    View { note: layers::note, ..totals("layers", "GPU time by nn.Module or NVTX range", layers::table) },
    View { note: layers::note, ..totals("classes", "GPU time by module class", classes::table) },
    View { note: lines::note, ..totals("lines", "GPU time by Python line", lines::table) },
    View { note: ops::note, ..view("ops", "Shapes, FLOPs and throughput of PyTorch ops; needs --shapes", ops::table) },
    View {
        note: steps::note,
        ..view("steps", "Compute, communication, copy and idle time of each step", steps::table)
    },
    View { note: calls_note, ..totals("gaps", "GPU idle time by cause and line", gaps::table) },
    View {
        note: host::note,
        ..totals("host", "Host time by layer and line, and how long the GPU waits for it", host::table)
    },
    View {
        note: memory::note,
        filter_note: memory::filter_note,
        text: Some(memory::text),
        ..view("memory", "What fills the GPU's memory at its peak, by layer and line", memory::table)
    },
    view("tensor", "Which kernels use tensor cores, and which could", tensor::table),
    View {
        text: Some(advice::text),
        ..view("advice", "What to change, ordered by the time that it would save", advice::table)
    },
    View { note: calls_note, ..view("api", "Host time by CUDA call", api::table) },
    view("ranges", "GPU time by NVTX range", ranges::table),
    View {
        note: stalls::note,
        text: Some(stalls::text),
        ..view("stalls", "Warp stall reasons by kernel and layer; needs --stalls", stalls::table)
    },
    View {
        note: utilization::note,
        text: Some(utilization::text),
        ..view(
            "utilization",
            "Whether kernels are compute-bound or memory-bound; needs --utilization",
            utilization::table,
        )
    },
    View {
        note: metrics::note,
        ..view("metrics", "Hardware counters by kernel and layer; needs --metrics", metrics::table)
    },
    View {
        note: ranks::note,
        ..view("ranks", "Each rank's wait and transfer time, and which rank is the straggler", ranks::table)
    },
    view("collectives", "Communication by op, group, size, layer and line", collectives::table),
    View { note: dla::note, ..view("dla", "How long each DLA core of a Jetson was active", dla::table) },
    View {
        text: Some(unfinished::text),
        more_json: unfinished::more_json,
        ..view("unfinished", "The launches that may have caused a GPU fault or a hang", unfinished::table)
    },
];

/// The recording's notes, and those on the filters.
pub(crate) fn notes(selection: &Selection) -> Vec<Note> {
    VIEWS[0].notes(selection)
}

fn work_filter_note(selection: &Selection) -> Option<Note> {
    let message = "nothing in the trace matches the filters\n\
         try: --view kernels, layers or steps without the filters, to see what the trace contains";
    steps::filter_note(selection)
        .or_else(|| selection.matches_nothing().then(|| Note::new(NoteId::NothingSelected, message)))
}

impl View {
    pub fn is_summary(&self) -> bool {
        std::ptr::eq(self, &VIEWS[0])
    }

    pub(crate) fn write_text(&self, selection: &Selection, top: Option<usize>, page: &mut Page) -> io::Result<bool> {
        let has_rows = match self.text {
            Some(text) => text(selection, top, page)?,
            None => page.table((self.table)(selection), top)?,
        };
        if has_rows && self.is_total && selection.step_count() > 1 {
            page.paragraph("These times are totals, and not per step as in the summary.")?;
        }
        Ok(has_rows)
    }

    /// The recording's notes, and this view's own.
    pub(crate) fn notes(&self, selection: &Selection) -> Vec<Note> {
        let own = (self.filter_note)(selection).or_else(|| (self.note)(selection));
        selection.profile.health.notes.iter().cloned().chain(own).collect()
    }
}
