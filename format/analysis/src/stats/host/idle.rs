//! The stretches in which a process's GPUs have nothing to run, because the host has not launched it yet.

use crate::profile::timeline::GpuEvent;
use crate::selection::Part;
use crate::{Process, Span};

/// Reads the process's ops once, so it must be asked about spans in the order of time.
pub struct IdleSpans<'a> {
    process: &'a Process,
    device: Option<u32>,
    ops: std::slice::Iter<'a, GpuEvent>,
    busy_until: Option<u64>,
    current: Option<Span>,
}

impl<'a> IdleSpans<'a> {
    /// `None` if copies were not seen.
    pub fn of(&Part { process, device, .. }: &Part<'a>) -> Option<Self> {
        let mut spans = Self { process, device, ops: process.ops.iter(), busy_until: None, current: None };
        spans.current = spans.find_next();
        (!process.has_only_launches() && spans.busy_until.is_some()).then_some(spans)
    }

    #[inline]
    pub fn each_within(&mut self, span: Span, mut visit: impl FnMut(Span)) {
        while let Some(idle) = self.current.filter(|idle| idle.start < span.end) {
            if idle.end > span.start {
                visit(Span { start: idle.start.max(span.start), end: idle.end.min(span.end) });
            }
            if idle.end > span.end {
                return;
            }
            self.current = self.find_next();
        }
    }

    fn find_next(&mut self) -> Option<Span> {
        let process = self.process;
        for op in self.ops.by_ref() {
            let Some(span) = process.span(op) else { continue };
            if self.device.is_some() && process.work(op).device() != self.device {
                continue;
            }
            let idle_from = self.busy_until.unwrap_or(span.start);
            self.busy_until = Some(idle_from.max(span.end));
            // Work that was already queued waited for the driver, an event or another process, and not for the host.
            let launched = || process.call(op).and_then(|call| process.call_span(call));
            if idle_from < span.start && launched().is_some_and(|launch| launch.end > idle_from) {
                return Some(Span { start: idle_from, end: span.start });
            }
        }
        None
    }
}
