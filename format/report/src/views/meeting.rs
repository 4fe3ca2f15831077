//! Which collective each rank is in, which rank never came, and whether their orders differ.

use std::io;

use kerntap_analysis::Profile;
use kerntap_analysis::stats::{Collective, Deviation, Meeting, Mismatch, RankState, RankStatus};
use serde_json::{Value, json};

use super::cells;
use crate::escape::inert;
use crate::render::page::Page;
use crate::render::units::{count, time};
use crate::table::{Cell, Table, table};

const NAMED_RANKS: usize = 3;

pub fn write(profile: &Profile, meeting: &Meeting, top: Option<usize>, page: &mut Page) -> io::Result<()> {
    let absent: Vec<_> = meeting.ranks.iter().filter(|rank| rank.never_came).collect();
    let mut findings = Vec::from_iter(meeting.mismatch.as_ref().map(|mismatch| out_of_order(profile, mismatch)));
    findings.extend(absent.iter().take(NAMED_RANKS).map(|rank| never_came(profile, rank)));
    if absent.len() > NAMED_RANKS {
        findings.push(format!("{} more ranks never reached it either.", absent.len() - NAMED_RANKS));
    }
    if findings.is_empty() {
        findings.push(all_came(meeting).to_owned());
    }
    page.line("", 0)?;
    findings.iter().try_for_each(|finding| page.line(&inert(finding), 2))?;
    page.table(ranks(profile, meeting), top).map(drop)
}

fn collective_of<'r, 'a>(rank: &'r RankState<'a>) -> Option<&'r Collective<'a>> {
    if let RankStatus::InCollective(collective) = &rank.status { Some(collective) } else { None }
}

fn all_came(meeting: &Meeting) -> &'static str {
    let mut places = meeting.ranks.iter().map(|rank| collective_of(rank).map(|it| (it.op, it.number, it.line)));
    let first = places.next().flatten();
    if first.is_some() && places.all(|place| place == first) {
        "All recorded ranks are in the same collective. Check that their tensors have the same size, the network, and \
         any rank that is not in this trace."
    } else {
        "The ranks are in different places. With several process groups or a pipeline, that may be as intended."
    }
}

fn capitalized(text: &str) -> String {
    text.chars().take(1).flat_map(char::to_uppercase).chain(text.chars().skip(1)).collect()
}

fn never_came(profile: &Profile, rank: &RankState) -> String {
    let place = cells::place(profile, rank.line);
    let now = place.as_ref().map(|place| format!(" is at {place}, and")).unwrap_or_default();
    let why = match &rank.status {
        RankStatus::Launching => format!("it{now} is still launching other GPU work"),
        RankStatus::Idle(idle_ns) => format!("it{now} has launched nothing for {}", time(*idle_ns)),
        RankStatus::Exited(Some(status)) => format!("it has exited with status {status}"),
        RankStatus::Exited(None) => "it has exited".to_owned(),
        RankStatus::Faulted => "it had a GPU fault".to_owned(),
        RankStatus::Stalled(_) | RankStatus::InCollective(_) => {
            format!(
                "its GPU is stalled in other work{}",
                place.map(|place| format!(", from {place}")).unwrap_or_default()
            )
        }
    };
    format!("{} never reached the collective: {why}.", capitalized(&rank.process.label()))
}

fn out_of_order(profile: &Profile, mismatch: &Mismatch) -> String {
    let name = |collective: &Collective| {
        let place = cells::place(profile, collective.line).map(|place| format!(" at {place}"));
        format!("the {}{}", collective.op, place.unwrap_or_default())
    };
    let (rank, other, expected) = (mismatch.process.label(), mismatch.reference.label(), name(&mismatch.expected));
    let step = mismatch.expected.step.map(|step| format!(" in step {step}")).unwrap_or_default();
    let what = match (mismatch.deviation, mismatch.actual.as_ref().map(name)) {
        (_, None) => format!("{rank} skipped {expected}{step}, which {other} launched"),
        (Some(Deviation::Skipped), Some(actual)) => format!("{rank} skipped {expected}{step}, and went on to {actual}"),
        (Some(Deviation::Swapped), Some(actual)) => {
            format!("{rank} launched {actual} before {expected}{step}, and {other} launched them in the opposite order")
        }
        (Some(Deviation::Added), Some(actual)) => format!("{rank} launched {actual}{step}, which {other} did not"),
        (Some(Deviation::Differs), Some(actual)) => {
            format!("{rank} launched {actual} instead of {expected}{step}, which {other} launched")
        }
        (None, Some(actual)) => format!("{rank} launched {actual} where {other} launched {expected}{step}"),
    };
    format!("Mismatch in the order of collectives: {what}.")
}

fn ranks<'a>(profile: &'a Profile, meeting: &'a Meeting) -> Table<'a> {
    let doing = move |rank: &RankState| match &rank.status {
        RankStatus::InCollective(Collective { op, number: Some(number), .. }) => {
            format!("{op}, its collective {}", count(*number as u64))
        }
        RankStatus::InCollective(collective) => collective.op.to_owned(),
        RankStatus::Stalled(Some(id)) => format!("no collective: stalled in {}", profile.kernel(*id).name.short),
        _ => format!("no collective: {}", state(rank)),
    };
    // The ranks that differ from the rest come first, as the screen has room for only a few.
    let is_deviant =
        |rank: &RankState| meeting.mismatch.as_ref().is_some_and(|it| std::ptr::eq(it.process, rank.process));
    let mut rows: Vec<_> = meeting.ranks.iter().collect();
    rows.sort_by_key(|rank| !rank.never_came && !is_deviant(rank));
    table! {
        for rank in rows;
        rank "Rank" => Cell::id(rank.process.rank),
        pid "Pid" => Cell::Id(rank.process.pid.into()),
        doing "Is in" => Cell::Text(doing(rank).into()),
        line "At" => Cell::text(cells::place(profile, rank.line)),
        launched "Collectives launched" => rank.launched.map_or(Cell::Null, |launched| Cell::Count(launched as u64)),
    }
}

fn state(rank: &RankState) -> &'static str {
    match rank.status {
        RankStatus::InCollective(_) => "collective",
        RankStatus::Stalled(_) => "stalled",
        RankStatus::Faulted => "faulted",
        RankStatus::Launching => "launching",
        RankStatus::Idle(_) => "idle",
        RankStatus::Exited(_) => "exited",
    }
}

pub fn ranks_json(profile: &Profile, meeting: &Meeting) -> Vec<Value> {
    let rank = |rank: &RankState| {
        let collective = collective_of(rank);
        json!({
            "rank": rank.process.rank, "pid": rank.process.pid, "state": state(rank), "never_came": rank.never_came,
            "op": collective.map(|it| it.op), "number": collective.and_then(|it| it.number), "launched": rank.launched,
            "file": cells::file(profile, rank.line), "line": cells::line(profile, rank.line),
        })
    };
    meeting.ranks.iter().map(rank).collect()
}

pub fn mismatch_json(profile: &Profile, meeting: &Meeting) -> Option<Value> {
    let mismatch = meeting.mismatch.as_ref()?;
    let collective = |it: &Collective| {
        json!({
            "op": it.op, "number": it.number, "step": it.step,
            "file": cells::file(profile, it.line), "line": cells::line(profile, it.line),
        })
    };
    let kind = match mismatch.deviation {
        Some(Deviation::Skipped) => "skipped",
        Some(Deviation::Swapped) => "swapped",
        Some(Deviation::Added) => "added",
        Some(Deviation::Differs) => "differs",
        None => "undecided",
    };
    Some(json!({
        "kind": kind, "rank": mismatch.process.rank, "pid": mismatch.process.pid,
        "other_rank": mismatch.reference.rank, "other_pid": mismatch.reference.pid,
        "expected": collective(&mismatch.expected), "actual": mismatch.actual.as_ref().map(collective),
    }))
}
