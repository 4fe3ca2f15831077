//! Gathers the calls other than launches of a sampled recording.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use kerntap_trace::{ApiClass, CallEffect, Nanos, Origin, Place, SampledCall, SampledFunction, UnlistedCalls};

use super::call_inference::CallInference;
use super::call_sites::{CallSite, CallSiteResolver};
use super::limits::MAX_UNLISTED;
use super::simulate::{Constraint, ConstraintKind, HostFacts};
use super::slow_launches::SlowLaunches;
use crate::{NameId, Process, Span, Tally};

#[derive(Clone, Copy)]
pub struct Function {
    pub name: NameId,
    pub effect: CallEffect,
    place: Option<Place>,
    /// It allocates or loads code, and each of its calls has a stack.
    is_setup: bool,
    /// A copy returns only when it has been made, or at least staged.
    is_synchronous: bool,
}

#[derive(Default)]
pub struct SampledCalls {
    functions: HashMap<u32, Function>,
    /// A frame has its calls before its launches. They wait here to be merged with those by time.
    pending: VecDeque<SampledCall>,
    /// The same for calls that are not loaded, and only give their call sites.
    pub exemplars: VecDeque<SampledCall>,
    pub inference: CallInference,
    constraints: Vec<Constraint>,
    pub slow_launches: SlowLaunches,
    unlisted: BTreeMap<NameId, Tally>,
}

impl SampledCalls {
    pub fn define(&mut self, function: &SampledFunction, name: NameId) {
        let is_synchronous = !function.name.contains("Async");
        let is_setup =
            is_synchronous && matches!(ApiClass::of(&function.name), Some(ApiClass::Allocation | ApiClass::Load));
        if let Some(effect) = CallEffect::from_number(function.effect) {
            self.functions
                .insert(function.id, Function { name, effect, place: function.place, is_setup, is_synchronous });
        }
    }

    pub fn add(&mut self, calls: Vec<SampledCall>) {
        self.pending.extend(calls);
    }

    pub fn add_unlisted(&mut self, calls: UnlistedCalls) {
        if let Some(function) = self.functions.get(&calls.function) {
            let UnlistedCalls { count, total_ns, min_ns, max_ns, .. } = calls;
            self.count_unlisted(function.name, Tally::of_sum(count.min(MAX_UNLISTED), total_ns, min_ns, max_ns));
        }
    }

    pub fn count_unlisted(&mut self, name: NameId, calls: Tally) {
        let known = self.unlisted.entry(name).or_default();
        if known.count < MAX_UNLISTED {
            known.merge(calls);
        }
    }

    /// The next call that had returned by this time, and that is a call of the profile or has work.
    #[inline]
    pub fn next_before(&mut self, time: Nanos) -> Option<(SampledCall, Function)> {
        while let Some(call) = self.pending.pop_front_if(|call| call.end <= time) {
            let Some(&function) = self.functions.get(&call.function) else { continue };
            self.constrain(&call, function);
            if function.effect.is_key_call() || function.effect.has_work() {
                return Some((call, function));
            }
        }
        None
    }

    fn constrain(&mut self, call: &SampledCall, function: Function) {
        let (event, span) = (call.target, Span { start: call.start.0.min(call.end.0), end: call.end.0 });
        let kind = match (function.effect, function.place) {
            (CallEffect::SynchronizeStream, Some(stream)) => ConstraintKind::SynchronizeStream(stream),
            (CallEffect::SynchronizeContext, Some(stream)) => ConstraintKind::SynchronizeContext(stream),
            (CallEffect::SynchronizeEvent, _) => ConstraintKind::SynchronizeEvent(event),
            (CallEffect::RecordEvent, Some(stream)) => ConstraintKind::RecordEvent(event, stream),
            (CallEffect::WaitForEvent, Some(stream)) => ConstraintKind::WaitForEvent(event, stream),
            (CallEffect::SlowLaunch, _) => return self.slow_launches.announce(call),
            _ => return,
        };
        self.constraints.push(Constraint { span, kind });
    }

    pub fn call_site(&mut self, call: &SampledCall, function: Function, sites: &mut CallSiteResolver) -> CallSite {
        // To the resolver, a launch without a stack is the end of a burst. A call without one may be on another thread.
        let has_stack = call.origin != Origin::default();
        let own = if has_stack { sites.of_sampled(call.thread, call.origin) } else { None };
        match function.is_setup {
            true => own.unwrap_or_else(|| sites.of_site(call.origin.site)),
            false => {
                let work = function.effect.has_work().then_some(call.target);
                self.inference.resolve(call.thread, (call.function, work), own)
            }
        }
    }

    pub fn learn_exemplars_before(&mut self, time: Nanos, sites: &mut CallSiteResolver) {
        while let Some(call) = self.exemplars.pop_front_if(|call| call.end <= time) {
            if let Some(&function) = self.functions.get(&call.function).filter(|it| it.effect.is_key_call()) {
                self.call_site(&call, function, sites);
            }
        }
    }

    pub fn finish(self, process: &mut Process, relative: impl Fn(u64) -> u64) -> HostFacts {
        let Self { functions, mut constraints, slow_launches, unlisted, .. } = self;
        process.unlisted_calls = unlisted.into_iter().collect();
        for Constraint { span, .. } in &mut constraints {
            *span = Span { start: relative(span.start), end: relative(span.end) };
        }
        constraints.sort_by_key(|constraint| constraint.span.start);
        let synchronous = functions.values().filter(|function| function.is_synchronous).map(|function| function.name);
        HostFacts { constraints, slow_launches, synchronous: synchronous.collect() }
    }
}
