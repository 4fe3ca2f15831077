//! Replaces each replay by its nodes. Where that would take too much memory, or the nodes have no times, the replay
//! stays on the timeline and its nodes are only added to the sums.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use kerntap_trace::{GraphState, Note, NoteId};

use super::layout::{Layout, Node, Timeline};
use crate::load::limits::MAX_UNLISTED;
use crate::load::shared::readable;
use crate::profile::timeline::GpuEvent;
use crate::profile::{ErrorBars, FoldedReplays, Tally};
use crate::{KernelId, LaunchDesc, Process, Span};

/// A process with more executions of nodes has none of them on its timeline, so that all its steps look alike.
const MAX_OPS: usize = 2_000_000;
/// The live view loads its rows again for each refresh.
const MAX_LIVE_OPS: usize = 200_000;
/// A graph's nodes are described once for each call site and stream that it is launched from. Beyond this many
/// descriptions, replays stay whole.
const MAX_DESCRIPTIONS: usize = 1 << 21;
const NAMED_GRAPHS: usize = 6;
const NOT_MEASURED: &str = "no measurement of it had finished, or the time budget for measuring was used up";

pub struct SampledGraphs {
    pub(super) ids: HashMap<KernelId, u32>,
    pub(super) layouts: HashMap<u32, Layout>,
    /// By graph, and each list by time.
    pub(super) states: BTreeMap<u32, Vec<GraphState>>,
}

/// A graph, and the place of one of its states.
type StateKey = (u32, usize);

/// The works of the nodes of one layout, as launched from one call site on one stream.
struct Nodes {
    /// Each with its execution in an average replay.
    works: Vec<(u32, Tally)>,
    /// The work of the replays that stay on the timeline, once there is one.
    folded: Option<u32>,
}

/// The works that nodes add to a process.
#[derive(Default)]
struct NodeWorks {
    /// By the replay's work and the layout.
    nodes: HashMap<(u32, u32), Nodes>,
    descriptions: usize,
    indices: HashMap<LaunchDesc, u32>,
    /// The sum of the errors of each work's nodes, and that of their durations.
    errors: HashMap<u32, (ErrorBars, f64)>,
    means: HashMap<u32, Vec<(u64, ErrorBars)>>,
}

impl NodeWorks {
    fn of(&mut self, process: &mut Process, replay: u32, (id, layout): (u32, &Layout)) -> Option<&mut Nodes> {
        if !self.nodes.contains_key(&(replay, id)) {
            self.descriptions = Some(self.descriptions + layout.nodes.len()).filter(|all| *all <= MAX_DESCRIPTIONS)?;
            let means = self.means.entry(id).or_insert_with(|| layout.means());
            let described = |node: &Node| node.describe(process.works[replay as usize], process);
            let described: Vec<LaunchDesc> = layout.nodes.iter().filter_map(described).collect();
            let mut works = Vec::with_capacity(described.len());
            for (place, work) in described.into_iter().enumerate() {
                let index = *self.indices.entry(work).or_insert_with(|| {
                    process.works.push(work);
                    process.works.len() as u32 - 1
                });
                let mut tally = Tally::default();
                tally.add(means.get(place).map(|(mean, _)| Span { start: 0, end: *mean }));
                works.push((index, tally));
                if let Some((mean, error)) = means.get(place) {
                    let (sum, total) = self.errors.entry(index).or_default();
                    *sum = ErrorBars { variance: sum.variance + error.variance, bias: sum.bias + error.bias };
                    *total += *mean as f64;
                }
            }
            self.nodes.insert((replay, id), Nodes { works, folded: None });
        }
        self.nodes.get_mut(&(replay, id))
    }
}

impl SampledGraphs {
    /// Returns the notes on what could not be done.
    pub fn expand(mut self, process: &mut Process) -> Vec<Note> {
        if self.states.is_empty() {
            return Vec::new();
        }
        let graph_of = |work: &LaunchDesc| self.ids.get(&work.kernel().filter(|_| work.estimated)?).copied();
        let graphs: Vec<Option<u32>> = process.works.iter().map(graph_of).collect();

        let (mut replays, mut node_ops) = (BTreeMap::<StateKey, u64>::new(), 0usize);
        for op in &process.ops {
            let Some((key, time)) = self.state_of(process, op, &graphs) else { continue };
            *replays.entry(key).or_default() += 1;
            if let Some(layout) = self.layouts.get_mut(&self.states[&key.0][key.1].layout) {
                layout.count_replay(time, process.span(op));
                node_ops = node_ops.saturating_add(if layout.has_times() { layout.nodes.len() } else { 0 });
            }
        }
        let fits = node_ops <= if process.recency.is_cut { MAX_LIVE_OPS } else { MAX_OPS };
        let mut works = NodeWorks::default();
        self.expand_listed(process, &graphs, &mut works, fits);
        self.expand_unlisted(process, &graphs, &mut works, &mut replays);
        process.error_bars.resize(process.works.len(), ErrorBars::default());
        for (work, (error, total)) in works.errors {
            process.error_bars[work as usize] = error.scaled(1.0 / total.max(1.0));
        }

        let mut notes = self.refusals(&replays);
        if !fits {
            let message = "there are too many replays to put each graph's kernels on the timeline: the kernels, \
                layers and lines views include them all, but steps, ranges, launches and advice treat a replay as \
                one item, (graph N)\n\
                try: a shorter --duration";
            notes.push(Note::new(NoteId::GraphsFolded, message));
        }
        notes
    }

    /// For a replay, also when it was launched.
    #[inline]
    fn state_of(&self, process: &Process, op: &GpuEvent, graphs: &[Option<u32>]) -> Option<(StateKey, u64)> {
        let graph = graphs[op.work as usize]?;
        let time = process.call(op)?.start;
        let place = self.states.get(&graph)?.partition_point(|state| state.time.0 <= time).checked_sub(1)?;
        Some(((graph, place), time))
    }

    /// A graph that runs nothing has none, so that its replays are still seen.
    fn layout_of(&self, (graph, place): StateKey) -> Option<(u32, &Layout)> {
        let id = self.states[&graph][place].layout;
        Some((id, self.layouts.get(&id).filter(|layout| layout.places_with_jobs().next().is_some())?))
    }

    fn expand_listed(&self, process: &mut Process, graphs: &[Option<u32>], works: &mut NodeWorks, fits: bool) {
        // For each layout, the measurement that its last replay was nearest to.
        let mut timelines = HashMap::<u32, (usize, Timeline)>::default();
        let mut ops = std::mem::take(&mut process.ops);
        let mut node_ops = Vec::new();
        ops.retain_mut(|op| {
            let Some((key, time)) = self.state_of(process, op, graphs) else { return true };
            let Some((id, layout)) = self.layout_of(key) else { return true };
            let Some(nodes) = works.of(process, op.work, (id, layout)) else { return true };
            if !fits || !layout.has_times() {
                op.work = *nodes.folded.get_or_insert_with(|| fold(process, op.work, &nodes.works, layout.has_times()));
                return true;
            }
            let nearest = layout.nearest_measurement(time);
            let (known, timeline) = timelines.entry(id).or_insert_with(|| (nearest, layout.timeline(nearest)));
            if std::mem::replace(known, nearest) != nearest {
                *timeline = layout.timeline(nearest);
            }
            // The nodes keep their durations, and their starts are spread over the time of the whole replay.
            let whole = process.span(op).map_or(timeline.duration, Span::duration);
            let stretch = whole as f64 / timeline.duration.max(1) as f64;
            for (&(work, _), &(start, duration)) in nodes.works.iter().zip(&timeline.nodes) {
                let start = op.start + ((start as f64 * stretch) as u64).min(whole.saturating_sub(duration));
                node_ops.push(GpuEvent { start, duration: process.long_durations.pack(duration), work, call: op.call });
            }
            false
        });
        if !node_ops.is_empty() {
            ops.append(&mut node_ops);
            ops.sort_by_key(|op| (op.start, op.call));
        }
        process.ops = ops;
    }

    /// Each state says how many replays came before it, which gives the number of its own that were only counted.
    fn expand_unlisted(
        &self,
        process: &mut Process,
        graphs: &[Option<u32>],
        works: &mut NodeWorks,
        replays: &mut BTreeMap<StateKey, u64>,
    ) {
        for (work, tally) in std::mem::take(&mut process.unlisted) {
            let graph = graphs[work as usize].and_then(|graph| self.states.get_key_value(&graph));
            let Some((&graph, states)) = graph else {
                process.unlisted.push((work, tally));
                continue;
            };
            let (mut left, mut by_layout) = (tally.count, BTreeMap::<Option<u32>, u64>::new());
            for (place, state) in states.iter().enumerate() {
                let all = states.get(place + 1).map(|next| next.earlier_replays.saturating_sub(state.earlier_replays));
                let counted = replays.entry((graph, place)).or_default();
                let count = all.map_or(left, |all| all.saturating_sub(*counted).min(left));
                (left, *counted) = (left - count, counted.saturating_add(count));
                *by_layout.entry(self.layout_of((graph, place)).map(|(id, _)| id)).or_default() += count;
            }
            let mut whole = 0;
            for (id, count) in by_layout.into_iter().filter(|(_, count)| *count > 0) {
                let fits = |layout: &Layout| count.saturating_mul(layout.nodes.len() as u64) <= MAX_UNLISTED;
                let layout = id.map(|id| (id, &self.layouts[&id])).filter(|(_, layout)| fits(layout));
                let nodes = layout.and_then(|layout| works.of(process, work, layout));
                if nodes.is_none() || layout.is_some_and(|(_, layout)| !layout.has_times()) {
                    whole += count;
                }
                let nodes = nodes.iter().flat_map(|nodes| &nodes.works);
                process.unlisted.extend(nodes.map(|(work, tally)| (*work, tally.repeated(count))));
            }
            if whole > 0 {
                process.unlisted.push((work, tally.repeated(whole)));
            }
        }
    }

    /// One note for each reason why replays have no times for their nodes.
    fn refusals(&self, replays: &BTreeMap<StateKey, u64>) -> Vec<Note> {
        let mut reasons = BTreeMap::<(&str, bool), (BTreeSet<u32>, u64)>::new();
        for (&(graph, place), &count) in replays.iter().filter(|(_, count)| **count > 0) {
            let state = &self.states[&graph][place];
            let layout = self.layouts.get(&state.layout);
            if layout.is_some_and(Layout::has_times) {
                continue;
            }
            let reason = match &state.refusal[..] {
                "" if layout.is_none() => "the records of its nodes were lost",
                "" => NOT_MEASURED,
                refusal => refusal,
            };
            let (graphs, all) = reasons.entry((reason, layout.is_some())).or_default();
            graphs.insert(graph);
            *all = all.saturating_add(count);
        }
        let note = |((reason, has_nodes), (graphs, count)): ((&str, bool), (BTreeSet<u32>, u64))| {
            let numbers = Vec::from_iter(graphs.iter().map(u32::to_string));
            let graphs = match numbers.len() {
                1 => format!("graph {} was", numbers[0]),
                ..=NAMED_GRAPHS => format!("each of graphs {} was", numbers.join(", ")),
                all => format!("each of {all} graphs was"),
            };
            let replays =
                if count == 1 { "1 replay".to_owned() } else { format!("{} replays", crate::units::count(count)) };
            let nodes = if has_nodes {
                "are counted, but their time is in the row"
            } else {
                "are not listed, and their time is in the row"
            };
            let message = format!(
                "{graphs} timed as a whole in {replays}, because {}: its kernels {nodes} (graph N)\n\
                 try: kerntap --mode trace",
                readable(reason.as_bytes())
            );
            Note::new(NoteId::GraphsWhole, message)
        };
        reasons.into_iter().map(note).collect()
    }
}

/// Returns a copy of the replay's work, whose executions stand for those of the nodes.
fn fold(process: &mut Process, replay: u32, nodes: &[(u32, Tally)], has_node_times: bool) -> u32 {
    let work = process.works.len();
    process.works.push(process.works[replay as usize]);
    process.error_bars.resize(work + 1, ErrorBars::default());
    process.error_bars[work] = process.error_bars[replay as usize];
    process.folded.push(FoldedReplays { work: work as u32, has_node_times, nodes: nodes.to_vec() });
    work as u32
}

#[cfg(test)]
mod tests {
    use kerntap_trace::GraphTimes;

    use super::*;
    use crate::GpuOpKind;

    #[test]
    fn replays_that_were_only_counted_get_the_nodes_that_they_ran() {
        let graph = KernelId(0);
        let layout = |kernel, elapsed_ns| {
            let node = Node {
                job: Some(GpuOpKind::shapeless(KernelId(kernel))),
                capture: None,
                fused_layers: None,
                dependencies: Vec::new(),
            };
            (
                kernel,
                Layout::new(vec![node], vec![GraphTimes { elapsed_ns: vec![elapsed_ns], ..GraphTimes::default() }]),
            )
        };
        let state = |(earlier_replays, layout)| GraphState { earlier_replays, layout, ..GraphState::default() };
        let graphs = SampledGraphs {
            ids: [(graph, 1)].into_iter().collect(),
            layouts: [layout(1, 1000), layout(2, 5000)].into_iter().collect(),
            states: [(1, [(0, 1), (30, 2), (50, 0), (55, 1)].map(state).to_vec())].into(),
        };
        let mut process = Process::default();
        process
            .works
            .push(LaunchDesc { estimated: true, ..LaunchDesc::unattributed(GpuOpKind::shapeless(graph), None) });
        process.unlisted.push((0, Tally::default().repeated(100)));
        let notes = graphs.expand(&mut process);
        let row = |(work, tally): &(u32, Tally)| {
            (process.works[*work as usize].kernel().unwrap().0, tally.count, tally.total_ns())
        };
        let rows = Vec::from_iter(process.unlisted.iter().map(row));
        assert_eq!(rows, [(1, 75, Some(75_000)), (2, 20, Some(100_000)), (0, 5, None)]);
        assert!(matches!(&notes[..], [note] if note.message.contains("5 replays")));
    }
}
