//! How long the GPU waits for the host in one recording, by layer and cause.

use foldhash::HashMap;

use super::side::{Figure, Series, Side};
use crate::{Cause, LayerId, Span, stats};

impl Side<'_> {
    /// `None` if the GPU's idle time is not known. Lines are left out, since an edit moves them.
    pub(super) fn idle_by_layer(&self) -> Option<HashMap<(LayerId, Cause), Figure>> {
        let mut all: HashMap<(LayerId, Cause), Series> = HashMap::default();
        for part in self.parts().iter().filter(|part| !part.process.ops.is_empty()) {
            let mut next_step = 0;
            let has_steps = self.steps() > 0;
            let visit = |span: Span, site: &stats::HostSite, call: usize| {
                let Some(cause) = site.cause else { return };
                let series = all.entry((site.layer, cause)).or_default();
                series.tally.add(Some(span));
                if let Some(step) = part.steps.find(call as u32, &mut next_step)
                    && has_steps
                {
                    series.add_in_step(step, span);
                }
            };
            stats::each_idle_stretch(self.selection, part, visit)?;
        }
        // A stretch of idle time is not a launch, so it gets no allowance for drift.
        let figure = |series: Series| Figure { calls: 0.0, ..series.figure(self.steps()) };
        Some(all.into_iter().map(|(key, series)| (key, figure(series))).collect())
    }
}
