//! Where the launching threads spend their time, and how much of it the GPU waits for.

mod idle;
mod native;
mod sample_layer;
mod site;
mod walk;

use std::cmp::Reverse;

use foldhash::HashMap;

use self::idle::IdleSpans;
pub use self::native::NativeActivity;
use self::native::Silences;
pub use self::site::HostSite;
use self::walk::{Stretch, walk};
use crate::events::ProcessEvents;
use crate::selection::Part;
use crate::{LayerId, Selection, Span};

pub struct HostStats {
    pub rank: Option<u32>,
    pub site: HostSite,
    pub native: NativeActivity,
    pub host_ns: u64,
    /// The part of `host_ns` in which the GPU waited for the host. Unknown in sample mode.
    pub idle_ns: Option<u64>,
}

/// By host time.
pub fn host(selection: &Selection) -> Vec<HostStats> {
    let mut rows: HashMap<_, HostStats> = HashMap::default();
    for part in &selection.parts {
        let mut idle = IdleSpans::of(part);
        let mut times: Vec<(u64, u64)> = Vec::new();
        let (mut silences, mut sampled_times) = (Silences::of(part.process), HashMap::<_, (u64, u64)>::default());
        let sites = walk(selection, part, |Stretch { span, site_index, call, .. }| {
            silences.divide(span, call, |span, native| {
                let (host_ns, idle_ns) = match native.state {
                    None => entry(&mut times, site_index),
                    Some(_) => sampled_times.entry((site_index, native)).or_default(),
                };
                *host_ns += span.duration();
                if let Some(idle) = &mut idle {
                    idle.each_within(span, |idle| *idle_ns += idle.duration());
                }
            });
        });
        let rank = part.process.rank;
        let times = times.into_iter().enumerate().map(|(index, time)| ((index, NativeActivity::default()), time));
        for ((index, native), (host_ns, idle_ns)) in times.chain(sampled_times).filter(|(_, (host_ns, _))| *host_ns > 0)
        {
            let site = sites[index];
            let row = rows.entry((rank, site, native)).or_insert(HostStats {
                rank,
                site,
                native,
                host_ns: 0,
                idle_ns: Some(0),
            });
            row.host_ns = row.host_ns.saturating_add(host_ns);
            row.idle_ns = row.idle_ns.filter(|_| idle.is_some()).map(|sum| sum.saturating_add(idle_ns));
        }
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_key(|row| (Reverse(row.host_ns), row.rank, row.site, row.native));
    rows
}

/// Each layer's host time with that of its children, by [`LayerId`].
pub struct HostByLayer(Option<HashMap<LayerId, u64>>);

impl HostByLayer {
    pub fn of(selection: &Selection) -> Self {
        // A layer's GPU time includes the launches that a long sampled run only counted, and its host time could not.
        let is_covered = |part: &Part| has_calls(part) && part.unlisted().next().is_none();
        if !selection.parts.iter().filter(|part| !part.process.ops.is_empty()).all(is_covered) {
            return Self(None);
        }
        let mut by_layer = HashMap::<LayerId, u64>::default();
        for part in &selection.parts {
            let mut times: Vec<u64> = Vec::new();
            let sites =
                walk(selection, part, |stretch| *entry(&mut times, stretch.site_index) += stretch.span.duration());
            for (site, time) in sites.into_iter().zip(times) {
                for layer in selection.profile.lineage(site.layer) {
                    let total = by_layer.entry(layer).or_default();
                    *total = total.saturating_add(time);
                }
            }
        }
        Self(Some(by_layer))
    }

    pub fn total_ns(&self, layer: LayerId) -> Option<u64> {
        Some(self.0.as_ref()?.get(&layer).copied().unwrap_or(0))
    }
}

/// Visits in order the stretches in which one process's GPU waited for the host, with what the host was doing in each.
pub fn host_while_idle(selection: &Selection, process_events: ProcessEvents, mut visit: impl FnMut(Span, HostSite)) {
    let mut open: Option<(Span, HostSite)> = None;
    each_idle_stretch(selection, process_events.part, |span, site, _| match &mut open {
        Some((last, last_site)) if last.end == span.start && last_site == site => last.end = span.end,
        _ => {
            if let Some((span, site)) = open.replace((span, *site)) {
                visit(span, site);
            }
        }
    });
    if let Some((span, site)) = open {
        visit(span, site);
    }
}

/// Each comes with the call that the host was in or about to make. `None` if the GPU's idle time is not known.
pub(crate) fn each_idle_stretch(
    selection: &Selection,
    part: &Part,
    mut visit: impl FnMut(Span, &HostSite, usize),
) -> Option<()> {
    let mut idle = IdleSpans::of(part).filter(|_| has_calls(part))?;
    walk(selection, part, |Stretch { span, site, call, .. }| idle.each_within(span, |span| visit(span, site, call)));
    Some(())
}

/// Whether any selected process has host calls. An imported file may have only the GPU's work.
pub fn has_host_times(selection: &Selection) -> bool {
    selection.parts.iter().any(has_calls)
}

fn has_calls(part: &Part) -> bool {
    part.process.calls.iter().any(|call| part.process.was_made(call))
}

#[inline]
fn entry<T: Clone + Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if list.len() <= index {
        list.resize(index + 1, T::default());
    }
    &mut list[index]
}
