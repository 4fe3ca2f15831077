//! What the charts show, where a view's table would be too long or has too little.

use std::cmp::Reverse;

use kerntap_analysis::stats::{self, StallMix, Subject};
use kerntap_analysis::{LayerId, Profile, Selection, Tally};
use serde_json::{Value, json};

use super::overview::place;
use super::texts::Texts;
use crate::escape::inert;

/// Of all processes. Beyond it, the chart has every second step, or every third, and so on.
const MAX_STEPS: usize = 100_000;
/// The smaller ones, each far below a pixel, are left out.
pub const MAX_LEAVES: usize = 50_000;
const STALL_BARS: usize = 12;

pub fn steps(selection: &Selection) -> Value {
    let stride = selection.step_count().div_ceil(MAX_STEPS).max(1);
    let kept: Vec<_> = stats::steps(selection).filter(|step| step.step % stride == 0).collect();
    let series = kept.chunk_by(|a, b| std::ptr::eq(a.process, b.process) && a.device == b.device).map(|steps| {
        let row = |step: &stats::StepTimes| {
            let parts = step.split.map(|split| [split.compute_ns, split.comm_ns, split.copy_ns, split.idle_ns]);
            let span = step.span.map(|span| [span.start, span.duration()]);
            json!([step.step, step.phase.as_str(), span, parts, inert(step.kind)])
        };
        let (process, rows) = (steps[0].process, steps.iter().map(row).collect::<Vec<_>>());
        json!({
            "name": place(process, steps[0].device), "sampled": process.is_sampled,
            "onlyLaunches": process.has_only_launches(), "rows": rows,
        })
    });
    json!({"stride": stride, "series": series.collect::<Vec<_>>()})
}

/// Like the screen after a run, it is about the steady steps if there are any.
pub fn flame(all: &Selection, texts: &mut Texts) -> Value {
    let (shown, steps) = all.typical();
    let (profile, leaves) = (all.profile, stats::flame(shown));
    let timed = leaves.iter().filter_map(|(leaf, tally)| Some((leaf, tally, tally.total_ns()?)));
    let leaf = |(leaf, tally, ns): (&stats::FlameLeaf, &Tally, u64)| {
        let path: Vec<_> = components(profile, leaf.layer).into_iter().map(|name| texts.id(name)).collect();
        let kernel = texts.id(leaf.kernel.map_or("(copies and memsets)", |id| &profile.kernel(id).name.short));
        json!([path, texts.line(profile, leaf.line), kernel, leaf.backward, ns, tally.is_estimate()])
    };
    let kept: Vec<_> = timed.take(MAX_LEAVES).map(leaf).collect();
    json!({"steps": steps, "leaves": kept, "omitted": leaves.len() - kept.len()})
}

/// From the root down, each layer's own part of the path.
pub fn components(profile: &Profile, id: LayerId) -> Vec<&str> {
    let layers = profile.lineage(id).map(|id| profile.layer(id));
    let names = layers.map(|layer| match layer.parent.map_or("", |parent| &profile.layer(parent).path) {
        "" => layer.label(),
        above => layer.path.get(above.len() + 1..).unwrap_or(&layer.path),
    });
    let mut names: Vec<_> = names.collect();
    names.reverse();
    names
}

/// The kernels and the layers that have the most samples.
pub fn stalls(selection: &Selection) -> Value {
    let profile = selection.profile;
    let mut rows = stats::stalls(selection).into_rows(selection);
    rows.sort_by_key(|(.., mix)| Reverse(mix.samples()));
    let bar = |(subject, _, mix): &(Subject, usize, StallMix)| {
        let name = match *subject {
            Subject::Kernel(id) => &profile.kernel(id).name.short,
            Subject::Layer(id) | Subject::OwnLayer(id) => profile.layer(id).label(),
        };
        let reasons = mix.stalls(profile).into_iter().map(|stall| {
            let reason = stall.reason;
            json!({
                "label": inert(reason.label), "percent": stall.percent,
                "meaning": reason.meaning, "action": reason.action,
            })
        });
        let reasons: Vec<_> = reasons.collect();
        json!({"name": inert(name), "samples": mix.samples(), "apportioned": mix.apportioned, "reasons": reasons})
    };
    let bars = |of_kernels: bool| -> Vec<_> {
        rows.iter().filter(|(subject, ..)| subject.kernel().is_some() == of_kernels).take(STALL_BARS).map(bar).collect()
    };
    json!({"kernels": bars(true), "layers": bars(false)})
}

pub fn roofs(selection: &Selection) -> Value {
    let roofs = stats::roofs(selection);
    let arithmetic = roofs.arithmetic.iter().map(|&(dtype, tensor_cores, rate)| {
        let name = match (dtype, tensor_cores) {
            ("float32", true) => "TF32 tensor cores".to_owned(),
            (_, true) => format!("{} tensor cores", inert(dtype)),
            _ => inert(dtype),
        };
        json!({"name": name, "flopsPerS": rate})
    });
    json!({"bytesPerS": roofs.bytes_per_s, "arithmetic": arithmetic.collect::<Vec<_>>()})
}
