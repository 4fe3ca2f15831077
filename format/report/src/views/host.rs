use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use kerntap_analysis::stats::{self, HostSite, HostStats};
use kerntap_analysis::{Cause, LayerId, LineId, Note, NoteId, Profile, Selection, ThreadState, command_line};

use super::cells;
use crate::table::{Cell, Table, table};

pub fn table<'a>(selection: &'a Selection) -> Table<'a> {
    let profile = selection.profile;
    table! {
        for row @ HostStats { site, .. } in stats::host(selection);
        rank "Rank" => Cell::id(row.rank),
        model "" => cells::model(profile, site.layer),
        layer "Layer" => cells::layer(profile, site.layer),
        file "File" => file_name(profile, site.line),
        line "Line" => cells::line(profile, site.line),
        inner_file "Inside" => file_name(profile, site.inner),
        inner_line "Line" => cells::line(profile, site.inner),
        inner_function "" => cells::function(profile, site.inner),
        library "Library" => Cell::text(library(profile, &row)),
        cause "Cause" => cause(&row),
        host_ns "Host time" => Cell::Nanos(row.host_ns),
        idle_ns "GPU idle" => Cell::nanos(row.idle_ns),
        thread_state "Thread" => Cell::text(row.native.state.map(|state| state.as_str())),
    }
}

/// The screen has no room for folders, with two files in a row.
fn file_name(profile: &Profile, line: Option<LineId>) -> Cell<'_> {
    let Some(line) = line else { return Cell::Null };
    let path = profile.name(profile.line(line).file);
    Cell::Shown(path, path.rsplit_once('/').map_or(path, |(_, name)| name).into())
}

/// The native library that the thread was seen in, or else the package of the innermost Python frame.
fn library<'a>(profile: &'a Profile, row: &HostStats) -> Option<&'a str> {
    let native = row.native.library.map(|name| profile.name(name));
    native.or_else(|| package(profile.name(profile.line(row.site.inner?).file)))
}

/// The installed package that a file is in.
fn package(file: &str) -> Option<&str> {
    let (_, inside) = file.rsplit_once("/site-packages/").or_else(|| file.rsplit_once("/dist-packages/"))?;
    inside.split(['/', '.']).next()
}

/// A host that is blocked while the GPU works is not holding it back, and the screen says so.
fn cause(row: &HostStats) -> Cell<'static> {
    let Some(cause) = row.site.cause else { return Cell::Null };
    let waits = cause == Cause::BlockingCall && row.idle_ns.is_some_and(|idle| idle < row.host_ns / 2);
    Cell::Shown(cause.as_str(), if waits { "waiting for the GPU" } else { cause.as_str() }.into())
}

/// One row of the summary screen.
struct Folded {
    name: String,
    /// The site that has the most of the time.
    largest: HostSite,
    time_ns: u64,
}

/// What holds the GPU back in one of `steps` steps, with numbered layers folded. Where the GPU's idle time is not
/// known, as in sample mode, it has the host's time.
pub(crate) fn on_screen<'a>(selection: &'a Selection, steps: u64) -> Table<'a> {
    let (profile, rows) = (selection.profile, stats::host(selection));
    let knows_idle = rows.iter().all(|row| row.idle_ns.is_some());
    let mut times: BTreeMap<HostSite, u64> = BTreeMap::new();
    let mut libraries: BTreeMap<_, BTreeMap<_, u64>> = BTreeMap::new();
    let in_any_layer = |site: HostSite| (site.line, site.inner, site.cause);
    for row in rows {
        let add =
            |time: &mut u64| *time = time.saturating_add(row.idle_ns.filter(|_| knows_idle).unwrap_or(row.host_ns));
        add(times.entry(row.site).or_default());
        // Where a descheduled thread was is never known.
        if row.native.state != Some(ThreadState::Descheduled) {
            add(libraries.entry(in_any_layer(row.site)).or_default().entry(row.native.library).or_default());
        }
    }
    // The innermost line, and the native library that has the most of its time, if that is a third or more.
    let inside = move |site: HostSite| {
        let place = cells::place(profile, site.inner.filter(|_| site.inner != site.line));
        let library = libraries.get(&in_any_layer(site)).and_then(|times| {
            let (library, time) = times.iter().filter(|(name, _)| name.is_some()).max_by_key(|(_, time)| **time)?;
            library.filter(|_| *time >= times.values().copied().fold(0, u64::saturating_add) / 3)
        });
        let library = library.map(|name| profile.name(name).to_owned());
        place.into_iter().chain(library).reduce(|place, library| format!("{place}, {library}"))
    };
    times.retain(|_, time| *time >= steps);

    macro_rules! titled {
        ($layer:literal, $time:literal) => {
            table! {
                for Folded { name, largest, time_ns } in fold(profile, times);
                layer $layer => Cell::Text(name.into()),
                time_ns $time => Cell::Nanos(time_ns / steps.max(1)),
                cause "Cause" => Cell::text(largest.cause.map(Cause::as_str)),
                line "At" => Cell::text(cells::place(profile, largest.line)),
                inner "Inside" => Cell::text(inside(largest)),
            }
        };
    }
    if knows_idle { titled!("GPU waits for the host in", "GPU idle") } else { titled!("Host time in", "Time") }
}

/// One row for each cause in each group of layers. Time that is in no layer has a row for each line.
fn fold(profile: &Profile, times: BTreeMap<HostSite, u64>) -> Vec<Folded> {
    let groups = stats::fold_layers(profile, times.keys().map(|site| site.layer).collect::<BTreeSet<_>>());
    let group_of: HashMap<LayerId, usize> =
        groups.iter().enumerate().flat_map(|(index, group)| group.ids.iter().map(move |id| (*id, index))).collect();
    let mut rows: BTreeMap<_, BTreeMap<HostSite, u64>> = BTreeMap::new();
    for (site, time) in times {
        let (group, line) = (group_of[&site.layer], site.line.filter(|_| site.layer == LayerId::OTHER));
        let sites = rows.entry((group, site.cause, line)).or_default();
        let sum = sites.entry(HostSite { layer: groups[group].ids[0], ..site }).or_default();
        *sum = sum.saturating_add(time);
    }
    // The children of a Sequential have the same folded path, and this table has no column for their classes.
    let name = |group: usize| {
        let (own, class) = (&groups[group].name, &profile.layer(groups[group].ids[0]).class);
        let has_namesake = groups.iter().filter(|other| other.name == *own).count() > 1;
        class.as_ref().filter(|_| has_namesake).map_or_else(|| own.clone(), |class| format!("{own} ({class})"))
    };
    let folded = rows.into_iter().filter_map(|((group, ..), sites)| {
        let time_ns = sites.values().copied().fold(0, u64::saturating_add);
        let (largest, _) = sites.into_iter().max_by_key(|(_, time)| *time)?;
        Some(Folded { name: name(group), largest, time_ns })
    });
    let mut folded: Vec<_> = folded.collect();
    folded.sort_by_key(|row| Reverse(row.time_ns));
    folded
}

pub fn note(selection: &Selection) -> Option<Note> {
    let command = command_line(&selection.profile.command);
    if selection.has_only_launches() {
        let message = format!(
            "this sampled recording contains only launches, so the GPU's idle time is unknown, and time in \
             synchronizations and copies cannot be separated from other host time\n\
             try: kerntap --mode trace {command}"
        );
        return Some(Note::new(NoteId::NeedsTrace, message));
    }
    let message = "this file contains GPU work but no CUDA calls, so nothing is known about the host\n\
         try: recording again with the tool's API tracing enabled, or with kerntap";
    (selection.profile.health.processes > 0 && !stats::has_host_times(selection))
        .then(|| Note::new(NoteId::NoCalls, message))
}
