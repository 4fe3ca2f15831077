//! The launches that a fault or a stall left unfinished, with the threads' stacks and the ranks' collectives.

use std::io::{self, Write};

use kerntap_analysis::stats::{self, Standstill, ThreadStack, Unfinished};
use kerntap_analysis::{Process, Selection};
use serde_json::{Value, json};

use super::{cells, ending, meeting, python_stacks};
use crate::render::json;
use crate::render::page::Page;
use crate::table::{Cell, Table, table};

fn selected<'a>(standstills: &[Standstill<'a>]) -> Vec<Unfinished<'a>> {
    let suspects = standstills.iter().flat_map(Standstill::suspects);
    let queued = standstills.iter().flat_map(|standstill| &standstill.launches[standstill.suspects().len()..]);
    suspects.chain(queued).filter(|launch| launch.is_selected).cloned().collect()
}

pub fn table<'a>(selection: &'a Selection) -> Table<'a> {
    let profile = selection.profile;
    table! {
        for it in selected(&stats::standstills(selection));
        state "State" => Cell::Whole(it.state.as_str()),
        rank "Rank" => Cell::id(it.process.rank),
        pid "" => Cell::Id(it.process.pid.into()),
        device "GPU" => Cell::id(it.device),
        stream "Stream" => Cell::id(it.stream),
        name "Kernel" => it.kernel.map_or(Cell::Null, |id| cells::kernel(profile, id)),
        replay "Replay" => Cell::id(it.replay),
        model "" => cells::model(profile, it.layer),
        layer "Layer" => cells::layer(profile, it.layer),
        backward "Backward" => Cell::Bool(it.backward),
        file "File" => cells::file(profile, it.line),
        line "Line" => cells::line(profile, it.line),
        step "Step" => Cell::index(it.step),
        age_ns "Age" => Cell::Nanos(it.age_ns),
        evidence "Evidence" => Cell::List(it.evidence.iter().map(|evidence| Cell::Text(evidence.as_str().into())).collect()),
    }
}

/// The stacks of each process that faulted or stalled, and of each rank that the others wait for.
fn all_stacks<'e>(ending: &'e stats::Ending) -> impl Iterator<Item = (&'e Process, &'e [ThreadStack])> {
    let ranks = ending.meeting.iter().flat_map(|meeting| &meeting.ranks).map(|rank| (rank.process, &rank.stacks[..]));
    let stalled = ending.standstills.iter().map(|standstill| (standstill.process, &standstill.stacks[..]));
    stalled.chain(ranks).filter(|(_, stacks)| !stacks.is_empty())
}

pub fn text(selection: &Selection, top: Option<usize>, page: &mut Page) -> io::Result<bool> {
    let (profile, ending) = (selection.profile, stats::ending(selection));
    let Some(first) = ending.standstills.first() else {
        let is_whole = profile.processes.iter().all(|process| process.complete);
        let why = if is_whole { "Nothing is unfinished" } else { "Nothing is known to be unfinished" };
        return page.paragraph(&format!("{why}: the trace records no GPU fault and no stalled stream.")).map(|()| true);
    };
    for standstill in &ending.standstills {
        page.paragraph(&ending::headline(profile, &ending, standstill))?;
        ending::caveats(standstill).iter().try_for_each(|caveat| page.line(&format!("  {caveat}"), 2))?;
    }
    page.table(table(selection), top)?;
    ending::graph_kernels(profile, first, top, page)?;
    if let Some(ranks) = &ending.meeting {
        meeting::write(profile, ranks, top, page)?;
    }
    for (process, stacks) in all_stacks(&ending) {
        python_stacks::write_full(profile, process, stacks, page)?;
    }
    Ok(true)
}

/// The keys that its JSON has beside the rows.
pub fn more_json(selection: &Selection, out: &mut dyn Write) -> io::Result<()> {
    let (profile, ending) = (selection.profile, stats::ending(selection));
    json::member("ending", &ending::json(profile, &ending), out)?;
    let (mut waits, mut graph_kernels) = (Vec::new(), Vec::new());
    for standstill in &ending.standstills {
        let (rank, pid) = (standstill.process.rank, standstill.process.pid);
        waits.extend(standstill.blocked.iter().map(|wait| {
            json!({
                "rank": rank, "pid": pid, "thread": wait.thread, "call": wait.call, "age_ns": wait.age_ns,
                "file": cells::file(profile, wait.line), "line": cells::line(profile, wait.line),
            })
        }));
        for graph in standstill.suspects() {
            graph_kernels.extend(graph.graph_kernels.iter().map(|it| {
                json!({
                    "rank": rank, "pid": pid, "graph": graph.kernel.map(|id| cells::kernel(profile, id)),
                    "replay": graph.replay, "name": cells::kernel(profile, it.kernel),
                    "model": cells::model(profile, it.layer), "layer": cells::layer(profile, it.layer),
                    "file": cells::file(profile, it.line), "line": cells::line(profile, it.line),
                })
            }));
        }
    }
    let threads = all_stacks(&ending).flat_map(|(process, stacks)| python_stacks::json(profile, process, stacks));
    json::member("waits", &waits, out)?;
    json::member("threads", &Value::from_iter(threads), out)?;
    json::member("graph_kernels", &graph_kernels, out)?;
    let ranks = ending.meeting.as_ref();
    json::member("ranks", &ranks.map_or(Vec::new(), |ranks| meeting::ranks_json(profile, ranks)), out)?;
    json::member("mismatch", &ranks.and_then(|ranks| meeting::mismatch_json(profile, ranks)), out)
}
