use std::io;

use kerntap_analysis::{DlaCore, Note, NoteId, Selection};

use crate::escape::inert;
use crate::render::page::Page;
use crate::render::units::{percent, time};
use crate::table::{Cell, Table, table};

pub fn table<'a>(selection: &'a Selection) -> Table<'a> {
    table! {
        for core in &selection.profile.dla;
        host "Host" => Cell::Text(core.host.as_str().into()),
        core "DLA core" => Cell::Id(core.core.into()),
        active_ns "Active" => Cell::nanos(core.active_ns),
        watched_ns "Of" => Cell::nanos(core.watched_ns),
        percent "Share" => Cell::share(core.active_ns, core.watched_ns),
    }
}

pub fn note(selection: &Selection) -> Option<Note> {
    Some(match selection.profile.dla.is_empty() {
        true => Note::new(
            NoteId::NoDla,
            "no DLA was found during the recording: only Jetson Xavier and some Orin boards have one",
        ),
        false => Note::new(
            NoteId::DlaWholeSystem,
            "this is how long each core was powered on, by any program on the whole system; filters do not apply to it",
        ),
    })
}

/// For the summary screen.
pub fn line(selection: &Selection, page: &mut Page) -> io::Result<()> {
    let cores = &selection.profile.dla;
    let Some(first) = cores.first() else { return Ok(()) };
    let several_hosts = cores.iter().any(|core| core.host != first.host);
    let describe = |core: &DlaCore| {
        let host = if several_hosts { inert(&core.host) + " " } else { String::new() };
        let share =
            |(active, all): (u64, u64)| format!("{} ({})", time(active), percent(100.0 * active as f64 / all as f64));
        format!("{host}core {} {}", core.core, core.active_ns.zip(core.watched_ns).map_or("unknown".to_owned(), share))
    };
    let cores: Vec<_> = cores.iter().map(describe).collect();
    page.paragraph(&format!("DLA active, for the whole system and the whole recording: {}", cores.join(" · ")))
}
