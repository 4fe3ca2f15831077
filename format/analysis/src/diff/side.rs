//! One recording's figures for a comparison.

use std::hash::Hash;

use foldhash::HashMap;

use crate::median::median;
use crate::selection::{Part, splits};
use crate::{KernelId, LaunchDesc, LayerId, Selection, Span, Split, Tally, stats};

/// Turns a median absolute deviation into the standard error of a median, for one step.
const MEDIAN_ERROR: f64 = 1.4826 * 1.2533;

/// A time for one step, or without steps for the whole recording.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figure {
    /// `None` if it ran and was never timed.
    pub ns: Option<f64>,
    /// The standard error from step to step.
    pub(super) error_ns: f64,
    /// How far out it may be as an estimate.
    pub(super) sampling_error_ns: f64,
    pub calls: f64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Series {
    pub tally: Tally,
    step: usize,
    in_step: f64,
    squares: f64,
}

impl Series {
    /// Notes how the time varies from step to step. It does not add to the tally.
    pub fn add_in_step(&mut self, step: usize, span: Span) {
        if step > self.step {
            self.squares += std::mem::take(&mut self.in_step).powi(2);
            self.step = step;
        }
        self.in_step += span.duration() as f64;
    }

    /// The mean of so many steps. With none, the total.
    pub fn figure(self, steps: usize) -> Figure {
        let (Self { tally, in_step, squares, .. }, steps) = (self, steps.max(1) as f64);
        let mean = tally.total_ns().map(|total| total as f64 / steps);
        let variance = ((squares + in_step.powi(2)) / steps - mean.unwrap_or(0.0).powi(2)).max(0.0);
        Figure {
            ns: mean,
            error_ns: (variance / (steps - 1.0).max(1.0)).sqrt(),
            sampling_error_ns: mean.unwrap_or(0.0) * tally.error_percent().unwrap_or(0.0) / 100.0,
            calls: tally.count as f64 / steps,
        }
    }
}

pub struct Side<'a> {
    pub selection: &'a Selection<'a>,
    /// The steps of one process on one GPU.
    stepped: Option<(Part<'a>, Vec<Split>)>,
}

impl<'a> Side<'a> {
    pub fn new(selection: &'a Selection<'a>) -> Self {
        let stepped = selection.steady().parts.first().and_then(|lead| {
            let whole = selection.parts.iter().find(|part| std::ptr::eq(part.process, lead.process))?;
            let part = whole.compared().on_device(lead.device);
            let splits: Vec<_> = splits(selection.profile, &part, lead.device).filter_map(|(_, split)| split).collect();
            (!splits.is_empty()).then_some((part, splits))
        });
        Self { selection, stepped }
    }

    /// How many are compared. Zero if it is the whole recording.
    pub fn steps(&self) -> usize {
        self.stepped.as_ref().map_or(0, |(_, splits)| splits.len())
    }

    pub(super) fn forget_steps(&mut self) {
        self.stepped = None;
    }

    pub(super) fn parts(&self) -> &[Part<'a>] {
        self.stepped.as_ref().map_or(&self.selection.parts, |(part, _)| std::slice::from_ref(part))
    }

    /// As a share of the time.
    fn relative_sampling_error(&self) -> f64 {
        let mut all = Tally::default();
        let sampled = self.parts().iter().filter(|part| part.process.is_sampled);
        sampled.flat_map(Part::tallies).for_each(|tally| all.merge(*tally));
        all.error_percent().unwrap_or(0.0) / 100.0
    }

    /// The median of one part of the steps. `is_work` says whether it is time on the GPU, which sampling estimates.
    pub(super) fn of_steps(&self, is_work: bool, time: fn(&Split) -> u64) -> Option<Figure> {
        let mut times: Vec<u64> = self.stepped.as_ref()?.1.iter().map(time).collect();
        let middle = median(&mut times)?;
        let deviation = median(&mut times.iter().map(|time| time.abs_diff(middle)).collect::<Vec<_>>())?;
        let error_ns = MEDIAN_ERROR * deviation as f64 / (times.len() as f64).sqrt();
        Some(Figure {
            ns: Some(middle as f64),
            error_ns,
            sampling_error_ns: if is_work { self.relative_sampling_error() * middle as f64 } else { 0.0 },
            calls: 0.0,
        })
    }

    pub(super) fn busy(&self) -> Figure {
        let ns = stats::totals(self.selection).busy_ns.filter(|busy| *busy > 0).map(|busy| busy as f64);
        Figure { ns, sampling_error_ns: self.relative_sampling_error() * ns.unwrap_or(0.0), ..Figure::default() }
    }

    pub(super) fn by_kernel(&self) -> HashMap<KernelId, Figure> {
        self.by(LaunchDesc::kernel)
    }

    pub(super) fn by_layer(&self, with_children: bool) -> HashMap<LayerId, Figure> {
        let (profile, depth) = (self.selection.profile, if with_children { usize::MAX } else { 1 });
        self.by(|work| profile.lineage(work.layer).take(depth))
    }

    pub(super) fn by_class(&self) -> HashMap<Option<&'a str>, Figure> {
        let profile = self.selection.profile;
        self.by(|work| [profile.layer(work.layer).class_or_row()])
    }

    fn by<K: Copy + Eq + Hash, I: IntoIterator<Item = K>>(
        &self,
        keys: impl Fn(&LaunchDesc) -> I,
    ) -> HashMap<K, Figure> {
        let (mut places, mut series) = (HashMap::<K, usize>::default(), Vec::<Series>::new());
        for part in self.parts() {
            let mut places_of = |(work, tally): (&LaunchDesc, &Tally)| -> Vec<usize> {
                if tally.count == 0 {
                    return Vec::new();
                }
                let keys = keys(work).into_iter();
                keys.map(|key| {
                    let place = *places.entry(key).or_insert(series.len());
                    series.resize(series.len().max(place + 1), Series::default());
                    series[place].tally.merge(*tally);
                    place
                })
                .collect()
            };
            let by_work: Vec<_> = part.process.works.iter().zip(part.tallies()).map(&mut places_of).collect();
            let mut next = 0;
            if self.stepped.is_some() {
                for op in part.ops() {
                    let Some((step, span)) = part.steps.find(op.call, &mut next).zip(part.process.span(op)) else {
                        continue;
                    };
                    for place in &by_work[op.work as usize] {
                        series[*place].add_in_step(step, span);
                    }
                }
            }
        }
        places.into_iter().map(|(key, place)| (key, series[place].figure(self.steps()))).collect()
    }
}
