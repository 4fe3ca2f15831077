use std::io;

use kerntap_analysis::stats::{self, Stall, StallMix};
use kerntap_analysis::{CounterKind, Note, NoteId, Profile, Selection};

use super::counters;
use crate::escape::inert;
use crate::render::page::Page;
use crate::render::units::percent;
use crate::table::{Cell, Table, table};

/// The text names this many reasons in a row, and none that is smaller.
const REASONS: usize = 3;
const MIN_PERCENT: f64 = 5.0;

pub fn table<'a>(selection: &'a Selection) -> Table<'a> {
    let profile = selection.profile;
    let rows = stats::stalls(selection).into_rows(selection).into_iter().flat_map(move |(subject, _, mix)| {
        mix.stalls(profile).into_iter().map(move |stall| (subject, stall, mix.apportioned))
    });
    table! {
        for (subject, stall, apportioned) in rows;
        name "Kernel" => counters::name(profile, subject),
        mangled "" => counters::mangled(profile, subject),
        model "" => counters::model(profile, subject),
        layer "Layer" => counters::layer(profile, subject),
        reason "Reason" => Cell::Text(stall.reason.name.into()),
        percent "Share" => Cell::Percent(stall.percent),
        samples "Samples" => Cell::Count(stall.samples),
        apportioned "Apportioned" => Cell::Bool(apportioned),
        meaning "" => Cell::text(stall.reason.meaning),
        action "" => Cell::text(stall.reason.action),
    }
}

fn notable<'a>(mix: &StallMix, profile: &'a Profile, most: usize) -> impl Iterator<Item = Stall<'a>> + use<'a> {
    let is_notable =
        |(index, stall): &(usize, Stall)| *index == 0 || stall.reason.is_stall() && stall.percent >= MIN_PERCENT;
    mix.stalls(profile).into_iter().enumerate().take(most).filter(is_notable).map(|(_, stall)| stall)
}

/// `memory 70%, dependency 20%`
pub fn largest(mix: &StallMix, profile: &Profile, most: usize) -> String {
    let named = notable(mix, profile, most).map(|stall| format!("{} {}", stall.reason.label, percent(stall.percent)));
    named.collect::<Vec<_>>().join(", ")
}

fn explain(stall: &Stall) -> String {
    let meaning = stall.reason.meaning.unwrap_or("waiting for a reason that this version of kerntap does not know");
    let action = stall.reason.action.map(|action| format!(" {action}.")).unwrap_or_default();
    format!("{meaning} ({}).{action}", inert(stall.reason.name))
}

/// A row for each layer and for each kernel, and then what their reasons mean.
pub fn text(selection: &Selection, top: Option<usize>, page: &mut Page) -> io::Result<bool> {
    let profile = selection.profile;
    let rows = stats::stalls(selection).into_rows(selection);
    let (kernels, layers): (Vec<_>, Vec<_>) = rows.into_iter().partition(|(subject, ..)| subject.kernel().is_some());
    let mut named: Vec<Stall> = Vec::new();
    for rows in [layers, kernels] {
        for stall in rows.iter().take(top.unwrap_or(usize::MAX)).flat_map(|(.., mix)| notable(mix, profile, REASONS)) {
            let is_new = named.iter().all(|known| known.reason.name != stall.reason.name);
            if is_new {
                named.push(stall);
            }
        }
        let table = table! {
            for (subject, depth, mix) in rows;
            name "Kernel" => counters::name(profile, subject),
            layer "Layer" => counters::layer(profile, subject).indented(depth),
            samples "Samples" => Cell::Count(mix.samples()),
            reasons "Warps wait for" => Cell::Text(largest(&mix, profile, REASONS).into()),
        };
        page.table(table, top)?;
    }
    for (index, stall) in named.iter().enumerate() {
        let line = format!("{}: {}", inert(stall.reason.label), explain(stall));
        if index == 0 { page.paragraph(&line) } else { page.line(&line, 2) }?;
    }
    Ok(!named.is_empty())
}

/// For the summary screen.
pub fn conclude(all: &StallMix, profile: &Profile, page: &mut Page) -> io::Result<()> {
    let Some(first) = all.stalls(profile).into_iter().find(|stall| stall.reason.is_stall()) else { return Ok(()) };
    let is_continuous = profile.processes.iter().any(|process| process.counter_kind() == Some(CounterKind::Stalls));
    let layers = match is_continuous && profile.has_layers() {
        true => " Stalls are split among layers by time; --stalls=exact measures each layer.",
        false => "",
    };
    page.paragraph(&format!("Warps spend {} of their time {}{layers}", percent(first.percent), explain(&first)))
}

pub fn note(selection: &Selection) -> Option<Note> {
    let rows = stats::stalls(selection).into_rows(selection);
    if rows.is_empty() {
        let kinds = [CounterKind::Stalls, CounterKind::ExactStalls];
        return counters::missing(selection, &kinds, NoteId::NoStalls, "stall reasons", "--stalls");
    }
    let message = "a kernel's samples are split among its layers and steps by time, so it shows the same stalls in \
        all of them\n\
        try: recording with --stalls=exact, which measures each layer's own launches";
    rows.iter().any(|(.., mix)| mix.apportioned).then(|| Note::new(NoteId::StallsApportioned, message))
}
