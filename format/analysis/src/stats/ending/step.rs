//! Numbers the step of a launch near the end of a run, where the last step may be too short to have been found.

use std::cell::OnceCell;

use crate::Phase;
use crate::profile::timeline::GpuEvent;
use crate::selection::Part;

pub struct StepFinder<'p, 'a> {
    part: &'p Part<'a>,
    /// The calls that begin a step after the last one that was found.
    later_starts: OnceCell<Vec<u32>>,
}

impl<'p, 'a> StepFinder<'p, 'a> {
    pub fn new(part: &'p Part<'a>) -> Self {
        Self { part, later_starts: OnceCell::new() }
    }

    /// As the steps view numbers it. `None` outside the loop, and if the recording lacks some of the program's steps.
    pub fn of_call(&self, call: u32) -> Option<usize> {
        let last = self.part.steps.len().checked_sub(1).filter(|_| self.part.process.lists_every_step())?;
        self.part.steps.of_call(call).or_else(|| {
            let begun = self.later_starts.get_or_init(|| self.find_later_starts()).partition_point(|at| *at <= call);
            (begun > 0).then_some(last + begun)
        })
    }

    /// The step of the last launch up to this time.
    pub fn at(&self, time: u64) -> Option<usize> {
        let process = self.part.process;
        let is_earlier = |op: &&GpuEvent| process.call(op).is_some_and(|call| call.start <= time);
        self.of_call(process.ops.iter().filter(is_earlier).map(|op| op.call).max()?)
    }

    /// A step begins wherever the first launch of the last regular step is made again, from the same place.
    fn find_later_starts(&self) -> Vec<u32> {
        let (process, steps) = (self.part.process, &self.part.steps);
        let regular = (0..steps.len()).rev().find(|step| steps.phase(*step) != Phase::Irregular);
        let Some(model) = regular.map(|step| steps.calls(step)) else { return Vec::new() };
        let ops = || process.ops.iter().filter(|op| (model.start..process.calls.len()).contains(&(op.call as usize)));
        let identity = |op: &GpuEvent| {
            let caller = process.caller(&process.calls[op.call as usize]);
            // A graph that has no record of its nodes has another name than the replays before it.
            let is_graph = caller.class == Some(kerntap_trace::ApiClass::GraphLaunch);
            (process.work(op).kernel().filter(|_| !is_graph), caller.class, caller.line, caller.layer)
        };
        let Some(first) = ops().min_by_key(|op| op.call).map(identity) else { return Vec::new() };
        let mut calls: Vec<u32> = ops().filter(|op| identity(op) == first).map(|op| op.call).collect();
        calls.sort_unstable();
        calls.dedup();
        let in_a_step = calls.partition_point(|call| (*call as usize) < model.end).max(1);
        let end = steps.calls(steps.len() - 1).end;
        calls.into_iter().filter(|call| *call as usize >= end).step_by(in_a_step).collect()
    }
}
