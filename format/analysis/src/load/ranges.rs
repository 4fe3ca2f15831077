//! Makes ranges of NVTX's events, and works out which are open when.

use foldhash::{HashMap, HashSet};
use kerntap_trace::{RangeEvent, RangeKind, ThreadId};

use super::range_names::Families;
use super::shared::Shared;
use super::unclosed_ranges::{self, Context, OPEN};
use super::xla;
use crate::interner::Interner;
use crate::profile::ranges::{Label, Path, PathId, Range, Ranges, Role};
use crate::{NameId, Span};

/// When a thread has so many ranges open, its work is no longer credited to the outer half of them. Giving them up one
/// by one would make new paths for all the others with each range that a program forgets to end.
const MAX_OPEN: usize = 128;

/// Earlier releases recorded no push beyond this depth, and counted each as a dropped event.
const OLD_MAX_DEPTH: usize = 1024;

/// Each open pushed range's depth and index.
type Stack = Vec<(u64, usize)>;

/// Pairs up the events, any of which may be missing.
#[derive(Default)]
pub struct RangeBuilder {
    labels: Interner<Label>,
    ranges: Vec<Range>,
    /// For each range, whether it was pushed or started.
    is_pushed: Vec<bool>,
    marks: Vec<Range>,
    /// For each thread and domain.
    stacks: HashMap<(ThreadId, Option<NameId>), Stack>,
    started: HashMap<u64, usize>,
}

impl RangeBuilder {
    pub fn add(&mut self, event: &RangeEvent, domain: Option<NameId>, label: impl FnOnce() -> Label) {
        let (time, thread) = (event.time.0, event.thread);
        if let RangeKind::Push | RangeKind::Pop = event.kind {
            // Whatever is open at this depth or deeper has ended, even if its pop was dropped.
            let stack = self.stacks.entry((thread, domain)).or_default();
            while let Some((_, index)) = stack.pop_if(|(depth, _)| *depth >= event.key) {
                self.ranges[index].span.end = time;
            }
            if event.kind == RangeKind::Push {
                stack.push((event.key, self.ranges.len()));
            }
        }
        if let RangeKind::Push | RangeKind::Start = event.kind {
            self.is_pushed.push(event.kind == RangeKind::Push);
        }
        let range = |end| Range { span: Span { start: time, end }, label: self.labels.intern(label()), thread };
        match event.kind {
            RangeKind::Mark => self.marks.push(range(time)),
            RangeKind::Push => self.ranges.push(range(OPEN)),
            RangeKind::Start => {
                self.started.insert(event.key, self.ranges.len());
                self.ranges.push(range(OPEN));
            }
            RangeKind::End => {
                if let Some(index) = self.started.remove(&event.key) {
                    self.ranges[index].span.end = time;
                }
            }
            RangeKind::Pop => {}
        }
    }

    /// Whether a thread ended at the depth where earlier releases stopped recording its pushes.
    pub fn stopped_at_old_limit(&self) -> bool {
        let mut depths: HashMap<ThreadId, usize> = HashMap::default();
        for ((thread, _), stack) in &self.stacks {
            *depths.entry(*thread).or_default() +=
                stack.last().map_or(0, |(depth, _)| (*depth).min(u32::MAX.into()) as usize + 1);
        }
        depths.values().any(|depth| *depth == OLD_MAX_DEPTH)
    }

    /// Ranges that are still open, and have no better end, end at `end`.
    pub fn finish(mut self, end: u64, relative: impl Fn(u64) -> u64, context: &Context, shared: &mut Shared) -> Ranges {
        let is_pushed = self.sort();
        for Range { span, .. } in self.ranges.iter_mut().chain(&mut self.marks) {
            let end = if span.end == OPEN { OPEN } else { relative(span.end.max(span.start)) };
            *span = Span { start: relative(span.start), end };
        }
        let (labels, mut ranges) = (self.labels.into_values(), self.ranges);
        let names: Vec<_> = labels.iter().map(|label| (label.domain, shared.text(label.name))).collect();
        let families = Families::new(&names);
        unclosed_ranges::end_nccl_calls(&mut ranges, &labels, context, &shared.names);
        let repeated = unclosed_ranges::end_repeated_pushes(&mut ranges, &is_pushed, &families, context);
        let never_closed: HashSet<usize> =
            unclosed_ranges::never_closed(&ranges, &families, context).into_iter().collect();
        let (mut folded, folded_names) = families.fold(&names, &ranges);
        for (folded, _) in folded.iter_mut().zip(&names).filter(|(_, (_, name))| xla::is_title(name)) {
            *folded = None;
        }
        let folded_names: Vec<NameId> = folded_names.into_iter().map(|name| shared.name(name)).collect();
        let folded: Vec<_> = folded.into_iter().map(|index| Some(folded_names[index? as usize])).collect();

        // A single open range in a library's domain is nothing that the user could mend.
        let own = never_closed.iter().filter(|index| labels[ranges[**index].label as usize].domain.is_none());
        for label in repeated.iter().chain(own).map(|index| ranges[*index].label as usize) {
            shared.unclosed_ranges.add(folded[label].unwrap_or(labels[label].name));
        }

        let mut paths = Interner::default();
        let mut sweeps: HashMap<ThreadId, Sweep> = HashMap::default();
        for (index, range) in ranges.iter_mut().enumerate() {
            let label = labels[range.label as usize];
            let (label, role) = match folded[range.label as usize] {
                Some(name) => (Label { name, ..label }, Role::Folded),
                None if range.span.end == OPEN && never_closed.contains(&index) => (label, Role::NeverClosed),
                None => (label, Role::Ordinary),
            };
            let is_open = range.span.end == OPEN;
            range.span.end = range.span.end.min(relative(end)).max(range.span.start);
            sweeps.entry(range.thread).or_default().open(range.span, is_open, (label, role), &mut paths);
        }
        let finish = |(thread, mut sweep): (ThreadId, Sweep)| {
            sweep.close_until(u64::MAX, &mut paths);
            (thread, sweep.changes)
        };
        let changes = sweeps.into_iter().map(finish).collect();
        Ranges { labels, folded, ranges, marks: self.marks, paths: paths.into_values(), changes }
    }

    /// Sorts the ranges by start, and returns for each whether it was pushed.
    fn sort(&mut self) -> Vec<bool> {
        let mut is_pushed = std::mem::take(&mut self.is_pushed);
        if !self.ranges.is_sorted_by_key(|range| range.span.start) {
            let mut both: Vec<_> = self.ranges.drain(..).zip(is_pushed).collect();
            both.sort_by_key(|(range, _)| range.span.start);
            (self.ranges, is_pushed) = both.into_iter().unzip();
        }
        is_pushed
    }
}

/// Walks one thread's ranges in the order of their starts.
#[derive(Default)]
struct Sweep {
    /// Each open range's end, label with its role, and path, outermost first.
    open: Vec<(u64, (Label, Role), PathId)>,
    changes: Vec<(u64, Option<PathId>)>,
}

impl Sweep {
    fn open(&mut self, span: Span, is_unclosed: bool, key: (Label, Role), paths: &mut Interner<Path>) {
        self.close_until(span.start, paths);
        // Requests in flight are not inside each other, so those of one name are one entry that lasts while any is open.
        let (label, role) = key;
        if let Some((end, ..)) = self.open.iter_mut().rfind(|(_, open, _)| *open == key)
            && (role != Role::Ordinary || is_unclosed || span.end > *end)
        {
            *end = span.end.max(*end);
            return;
        }
        if self.open.len() == MAX_OPEN {
            self.remove(0..MAX_OPEN / 2, paths);
        }
        let path = PathId(paths.intern(Path { outer: self.innermost(), label, role }));
        self.open.push((span.end, key, path));
        self.changes.push((span.start, Some(path)));
    }

    fn close_until(&mut self, time: u64, paths: &mut Interner<Path>) {
        let first_to_end = |open: &[(u64, _, PathId)]| (0..open.len()).rev().min_by_key(|index| open[*index].0);
        while let Some(index) = first_to_end(&self.open).filter(|index| self.open[*index].0 <= time) {
            let end = self.open[index].0;
            self.remove(index..index + 1, paths);
            self.changes.push((end, self.innermost()));
        }
    }

    fn remove(&mut self, places: std::ops::Range<usize>, paths: &mut Interner<Path>) {
        self.open.drain(places.clone());
        for inner in places.start..self.open.len() {
            let outer = inner.checked_sub(1).map(|outer| self.open[outer].2);
            let (label, role) = self.open[inner].1;
            self.open[inner].2 = PathId(paths.intern(Path { outer, label, role }));
        }
    }

    fn innermost(&self) -> Option<PathId> {
        self.open.last().map(|(_, _, path)| *path)
    }
}

#[cfg(test)]
mod tests {
    use kerntap_trace::Nanos;

    use super::*;

    #[test]
    fn ranges_that_never_end_cost_a_few_paths_each() {
        let (mut builder, mut shared) = (RangeBuilder::default(), Shared::default());
        for key in 0..2000 {
            let event = RangeEvent { kind: RangeKind::Start, time: Nanos(key), key, ..RangeEvent::default() };
            builder.add(&event, None, || Label { domain: None, name: shared.name("x".repeat(key as usize)) });
        }
        let context = Context { saw_exit: false, median_call: None, kernel_launches: &Vec::new };
        let ranges = builder.finish(2000, |time| time, &context, &mut shared);
        assert!(ranges.paths.len() <= 2 * 2000, "{}", ranges.paths.len());
        let open = ranges.labels_of(ranges.open_at(ThreadId(0), 1500).unwrap()).map(|label| label.name.0);
        assert!(open.take(MAX_OPEN / 2).eq((0..=1500).rev().take(MAX_OPEN / 2)));
    }
}
