//! Splits one loop into several kinds of step, where its iterations do clearly different work from the same lines.

use foldhash::HashMap;

use crate::interner::Interner;
use crate::median::median;
use crate::parallel::in_parallel;
use crate::profile::timeline::GpuEvent;
use crate::steps::loops::{Loop, MEDIAN_OF};
use crate::{GpuOpKind, Process};

/// More different graphs than this are one graph that keeps being updated.
const MAX_GRAPHS: usize = 128;
/// A graph with fewer replays does not show that the program has several to choose from.
const MIN_REPLAYS: usize = 3;
/// In a loop whose usual step has this share of familiar launches, a step with less than the second share is of
/// another kind. A launch is familiar if its kernel and grid come about once in each step, or more often.
const USUAL_FAMILIAR_PERCENT: u32 = 60;
const OTHER_FAMILIAR_PERCENT: u32 = 30;

pub fn split(process: &Process, graphs: &[(u32, u64)], trains: bool, one: Loop) -> Vec<Loop> {
    if let Some((variants, is_graph)) = by_graph(graphs, &one) {
        let mut loops = divide(&one, &variants);
        for (one, is_graph) in loops.iter_mut().zip(is_graph) {
            one.is_irregular.fill(false);
            one.graph = is_graph.then_some(0);
        }
        number_graphs(process, &mut loops);
        return loops;
    }
    match (!trains).then(|| by_input_size(process, &one)).flatten() {
        Some(variants) => {
            let mut loops = divide(&one, &variants);
            loops[1].is_irregular.fill(false);
            loops
        }
        None => vec![one],
    }
}

fn divide(one: &Loop, variants: &[u32]) -> Vec<Loop> {
    let (mut loops, empty) = (Vec::new(), || Loop { is_concurrent: one.is_concurrent, ..Loop::default() });
    loops.resize_with(variants.iter().max().map_or(0, |last| *last as usize + 1), empty);
    for ((step, is_irregular), variant) in one.steps.iter().zip(&one.is_irregular).zip(variants) {
        loops[*variant as usize].steps.push(step.clone());
        loops[*variant as usize].is_irregular.push(*is_irregular);
    }
    loops
}

/// Each step's variant, by the first graph that it launches, and for each variant whether it has one.
fn by_graph(graphs: &[(u32, u64)], one: &Loop) -> Option<(Vec<u32>, Vec<bool>)> {
    graphs.first()?;
    let mut contents = Interner::default();
    let mut rest = graphs;
    let mut variants = Vec::with_capacity(one.steps.len());
    for step in &one.steps {
        rest = &rest[rest.iter().take_while(|(call, _)| *call < step.start).count()..];
        variants.push(contents.intern(rest.first().filter(|(call, _)| *call < step.end).map(|(_, content)| *content)));
    }
    let mut counts = vec![0; contents.len()];
    variants.iter().for_each(|variant| counts[*variant as usize] += 1);
    let is_graph: Vec<bool> = contents.iter().map(Option::is_some).collect();
    let common = counts.iter().zip(&is_graph).filter(|(count, is_graph)| **is_graph && **count >= MIN_REPLAYS).count();
    (common >= 2 && contents.len() <= MAX_GRAPHS).then_some((variants, is_graph))
}

/// Numbers the graphs from the one with the least GPU time, which is the order of their batch sizes.
fn number_graphs(process: &Process, loops: &mut [Loop]) {
    let mut times = vec![Vec::new(); loops.len()];
    // A few steps of each are enough, and the first replay is the least typical.
    let examples = |(index, one): (usize, &Loop)| {
        Vec::from_iter(
            one.steps.iter().rev().take(5).flat_map(|step| step.clone().map(move |call| (call, (index, step.start)))),
        )
    };
    let examples: HashMap<u32, (usize, u32)> = loops.iter().enumerate().flat_map(examples).collect();
    let mut sums: HashMap<(usize, u32), u64> = HashMap::default();
    for (op, span) in process.ops.iter().filter_map(|op| Some((op, process.span(op)?))) {
        if let Some(step) = examples.get(&{ op.call }) {
            *sums.entry(*step).or_default() += span.duration();
        }
    }
    sums.into_iter().for_each(|((index, _), sum)| times[index].push(sum));
    let mut order: Vec<_> = times.iter_mut().map(|times| median(times)).zip(loops).collect();
    order.sort_by_key(|(time, _)| *time);
    for (number, graph) in (1..).zip(order.into_iter().filter_map(|(_, one)| one.graph.as_mut())) {
        *graph = number;
    }
}

/// Variant 1 has the steps that launch other and larger grids than the rest, as a prefill does among decodes.
fn by_input_size(process: &Process, one: &Loop) -> Option<Vec<u32>> {
    let mut shapes = Interner::default();
    let shape =
        |job: GpuOpKind| if let GpuOpKind::Kernel { id, grid: Some(grid), .. } = job { Some((id, grid)) } else { None };
    let shape_of: Vec<Option<u32>> = process.works.iter().map(|work| Some(shapes.intern(shape(work.job)?))).collect();
    let each_launch = |ops: &[GpuEvent], visit: &mut dyn FnMut(usize, usize)| {
        let mut step = 0;
        for op in ops {
            let fits = |step: &usize| one.steps.get(*step).is_some_and(|calls| calls.contains(&{ op.call }));
            step =
                (step..step + 2).find(fits).unwrap_or_else(|| one.steps.partition_point(|calls| calls.end <= op.call));
            if let Some(shape) = shape_of[op.work as usize]
                && fits(&step)
            {
                visit(step, shape as usize);
            }
        }
    };
    let count = |ops: &[GpuEvent]| {
        let mut counts = vec![0; shapes.len()];
        each_launch(ops, &mut |_, shape| counts[shape] += 1);
        counts
    };
    let (first, second) = process.ops.split_at(process.ops.len() / 2);
    let (first, second) = in_parallel(|| count(first), || count(second));
    let counts: Vec<usize> = first.into_iter().zip(second).map(|(first, second)| first + second).collect();
    let is_familiar = |shape: usize| 2 * counts[shape] > one.steps.len();
    if (0..shapes.len()).all(|shape| counts[shape] == 0 || is_familiar(shape)) {
        return None;
    }

    // For each step: its launches, the familiar ones, and its thread blocks.
    let mut steps = vec![(0u32, 0u32, 0u64); one.steps.len()];
    each_launch(&process.ops, &mut |step, shape| {
        let blocks = shapes[shape].1.iter().fold(1u64, |blocks, size| blocks.saturating_mul((*size).into()));
        let (launches, familiar, all_blocks) = steps[step];
        steps[step] = (launches + 1, familiar + u32::from(is_familiar(shape)), all_blocks.saturating_add(blocks));
    });
    let percent =
        |(launches, familiar, _): &(u32, u32, u64)| (100 * u64::from(*familiar) / u64::from(*launches).max(1)) as u32;
    let sample = || steps.iter().step_by(steps.len() / MEDIAN_OF + 1);
    let usual_blocks = median(&mut Vec::from_iter(sample().map(|(.., blocks)| *blocks)))?;
    if median(&mut Vec::from_iter(sample().map(percent)))? < USUAL_FAMILIAR_PERCENT.into() {
        return None;
    }
    let is_other = |step: &(u32, u32, u64)| percent(step) < OTHER_FAMILIAR_PERCENT && step.2 > usual_blocks;
    // One such step alone is the first, in which kernels are tuned.
    (steps.iter().filter(|step| is_other(step)).count() >= 2)
        .then(|| steps.iter().map(|step| is_other(step).into()).collect())
}
