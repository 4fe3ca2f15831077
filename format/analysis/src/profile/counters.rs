//! What a process has of hardware counters.

use foldhash::HashMap;
use kerntap_trace::CounterKind;

use super::ids::{KernelId, NameId};
use super::{GpuOpKind, LaunchDesc, LayerId, Span, UtilizationSeries};

#[derive(Default)]
pub(crate) struct Counters {
    pub kind: Option<CounterKind>,
    /// As they were asked for.
    pub metrics: Vec<String>,
    /// By correlation id.
    pub measurements: HashMap<u32, Measurement>,
    pub stalls: HashMap<StallKey, StallSamples>,
    pub utilization: Vec<UtilizationSeries>,
    pub disturbances: Disturbances,
}

impl Counters {
    pub fn has_data(&self) -> bool {
        !(self.measurements.is_empty() && self.stalls.is_empty() && self.utilization.is_empty())
    }
}

pub(crate) struct Measurement {
    pub passes: u32,
    /// Places in [`Counters::metrics`].
    pub metrics: Vec<u32>,
    pub values: Vec<(NameId, f64)>,
}

/// The launches whose PC samples are kept together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct StallKey {
    pub device: u32,
    pub kernel: KernelId,
    /// Continuous sampling cannot tell these apart.
    pub site: Option<LaunchSite>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LaunchSite {
    layer: LayerId,
    grid: Option<[u32; 3]>,
    block: Option<[u32; 3]>,
}

impl StallKey {
    pub fn of(work: &LaunchDesc, is_exact: bool) -> Option<Self> {
        let GpuOpKind::Kernel { id, grid, block, .. } = work.job else { return None };
        let site = is_exact.then_some(LaunchSite { layer: work.launched_by, grid, block });
        Some(Self { device: work.device()?, kernel: id, site })
    }
}

#[derive(Default)]
pub(crate) struct StallSamples {
    pub by_reason: HashMap<NameId, f64>,
    /// How many launches were run alone for them.
    pub launches: u64,
}

/// When the program was held up for counters.
#[derive(Default)]
pub(crate) struct Disturbances {
    /// In order, and apart.
    pub spans: Vec<Span>,
    /// The calls whose launches were held up, in order, each with when that ended.
    pub launches: Vec<(u32, u64)>,
}

impl Disturbances {
    fn within(&self, span: Span) -> impl Iterator<Item = &Span> {
        let from = self.spans.partition_point(|held| held.end <= span.start);
        self.spans[from..].iter().take_while(move |held| held.start < span.end)
    }

    #[inline]
    pub fn overlap(&self, span: Span) -> bool {
        !self.spans.is_empty() && self.within(span).next().is_some()
    }

    pub fn time_within(&self, span: Span) -> u64 {
        self.within(span).map(|held| held.end.min(span.end).saturating_sub(held.start.max(span.start))).sum()
    }

    pub fn has_launch_among(&self, calls: std::ops::Range<usize>) -> bool {
        let first = self.launches.partition_point(|(call, _)| (*call as usize) < calls.start);
        self.launches.get(first).is_some_and(|(call, _)| calls.contains(&(*call as usize)))
    }
}
