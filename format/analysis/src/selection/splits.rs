//! Splits a step's time into compute, communication, copies and idle.

use super::Part;
use crate::kernel::Role;
use crate::profile::timeline::Union;
use crate::{LaunchDesc, Profile};

/// Each moment goes to the first of the four parts that applies. Work that a filter leaves out is in none of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Split {
    pub wall_ns: u64,
    pub compute_ns: u64,
    pub comm_ns: u64,
    pub copy_ns: u64,
    pub idle_ns: u64,
}

impl Split {
    /// From 0 to 1.
    pub fn busy_share(&self) -> f64 {
        1.0 - self.idle_ns as f64 / self.wall_ns.max(1) as f64
    }
}

/// Each selected step, and where its time went on one GPU.
pub(crate) fn splits<'a>(
    profile: &Profile,
    part: &'a Part,
    device: Option<u32>,
) -> impl Iterator<Item = (usize, Option<Split>)> + use<'a> {
    let process = part.process;
    let level = |work: &LaunchDesc| {
        work.kernel().map_or(2, |id| usize::from(profile.kernel(id).class.role == Role::Collective))
    };
    let level = |(index, work)| if part.has_work(index) { level(work) } else { 3 };
    let level = |entry: (usize, &'a LaunchDesc)| (entry.1.device() == device).then(|| level(entry) as u8);
    let levels: Vec<Option<u8>> = process.works.iter().enumerate().map(level).collect();
    let mut next = 0;
    // Compute alone, with communication, with copies, and with all that is not selected.
    let mut unions = [Union::default(); 4];
    let mut covered_before = move |time: u64| {
        for op in &process.ops[next..] {
            if let Some((level, span)) = levels[op.work as usize].zip(process.span(op)) {
                if span.start >= time {
                    break;
                }
                unions[usize::from(level)..].iter_mut().for_each(|union| union.add(span));
            }
            next += 1;
        }
        unions.map(|union| union.covered - union.extent.map_or(0, |extent| extent.end.saturating_sub(time)))
    };
    part.step_numbers().map(move |step| {
        let split = part.steps.span(step).map(|span| {
            let (before, after) = (covered_before(span.start), covered_before(span.end));
            let [compute, kernels, selected, busy] = std::array::from_fn(|level| after[level] - before[level]);
            Split {
                wall_ns: span.duration(),
                compute_ns: compute,
                comm_ns: kernels - compute,
                copy_ns: selected - kernels,
                idle_ns: span.duration() - busy,
            }
        });
        (step, split)
    })
}
