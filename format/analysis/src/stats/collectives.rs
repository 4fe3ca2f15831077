//! Communication by operation, group, size, layer and line.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::kernel::Role;
use crate::profile::collectives::CollectiveOp;
use crate::selection::Part;
use crate::{LaunchDesc, LayerId, LineId, Process, Profile, Selection, Span, Tally};

pub struct CollectiveStats<'a> {
    pub process: &'a Process,
    pub device: Option<u32>,
    pub op: Option<&'static str>,
    pub group: Option<&'a str>,
    pub ranks: Option<u32>,
    /// The whole buffer of one call.
    pub bytes: Option<u64>,
    /// One rank's part of that buffer, if it has parts.
    pub message_bytes: Option<u64>,
    /// The layer that launched it.
    pub layer: LayerId,
    pub line: Option<LineId>,
    pub backward: bool,
    pub gpu: Tally,
    /// The time in which this process computed nothing on the GPU.
    pub exposed_ns: Option<u64>,
    /// The time before the last rank arrived, in the calls that were paired with another rank's.
    pub wait_ns: Option<u64>,
    /// From the time after the last rank arrived.
    pub bus_bytes_per_s: Option<f64>,
}

/// The sums over some executions.
#[derive(Clone, Copy, Default)]
struct Times {
    gpu: Tally,
    exposed_ns: Option<u64>,
    paired: u64,
    wait_ns: u64,
    transfer_ns: u64,
}

impl Times {
    fn merge(&mut self, other: Self) {
        self.gpu.merge(other.gpu);
        self.exposed_ns = self.exposed_ns.into_iter().chain(other.exposed_ns).reduce(u64::saturating_add);
        self.paired += other.paired;
        self.wait_ns = self.wait_ns.saturating_add(other.wait_ns);
        self.transfer_ns = self.transfer_ns.saturating_add(other.transfer_ns);
    }
}

pub fn collectives<'a>(selection: &Selection<'a>) -> Vec<CollectiveStats<'a>> {
    let mut rows = Vec::from_iter(selection.parts.iter().flat_map(|part| of_part(selection, part)));
    rows.sort_by_key(|row| row.gpu.rank());
    rows
}

fn is_collective(profile: &Profile, work: &LaunchDesc) -> bool {
    work.kernel().is_some_and(|id| profile.kernel(id).class.role == Role::Collective)
}

fn of_part<'a>(selection: &Selection<'a>, part: &Part<'a>) -> Vec<CollectiveStats<'a>> {
    let (profile, process) = (selection.profile, part.process);
    let works = process.works.iter().zip(part.tallies()).zip(0u32..);
    let works = works.filter(|((work, tally), _)| tally.count > 0 && is_collective(profile, work));
    let mut by_work: HashMap<u32, Times> =
        works.map(|((_, tally), index)| (index, Times { gpu: *tally, ..Times::default() })).collect();
    if by_work.is_empty() {
        return Vec::new();
    }
    let own_ranks = selection.ranks().iter().filter(|rank| std::ptr::eq(rank.process, process));
    let transfers: HashMap<usize, u64> = own_ranks.flat_map(|rank| rank.transfers.iter().copied()).collect();
    let compute = compute_by_device(profile, process);
    for (index, op) in process.ops.iter().enumerate().filter(|(_, op)| part.has(op)) {
        let Some((times, span)) = by_work.get_mut(&{ op.work }).zip(process.span(op)) else { continue };
        let hidden_ns = compute.get(&process.work(op).device()).map_or(0, |busy| busy.within(span));
        let transfer_ns = transfers.get(&index).copied();
        times.merge(Times {
            gpu: Tally::default(),
            exposed_ns: Some(span.duration().saturating_sub(hidden_ns)),
            paired: transfer_ns.is_some().into(),
            wait_ns: transfer_ns.map_or(0, |transfer_ns| span.duration().saturating_sub(transfer_ns)),
            transfer_ns: transfer_ns.unwrap_or(0),
        });
    }

    let mut rows = BTreeMap::<_, Times>::new();
    for (index, times) in by_work {
        let work = &process.works[index as usize];
        let call = process.collective(work);
        let op = call.and_then(|call| call.op).or_else(|| op_of_kernel(&profile.kernel(work.kernel()?).name.full));
        let call = call.map(|call| (call.group.as_deref(), call.ranks, call.bytes, call.message_bytes));
        let key = (work.device(), op, call.unwrap_or_default(), work.launched_by, work.line, work.backward);
        rows.entry(key).or_default().merge(times);
    }
    let mut stats = Vec::new();
    for ((device, op, (group, ranks, bytes, message_bytes), layer, line, backward), times) in rows {
        let carried = op.and_then(|op| Some(op.bus_factor(ranks)? * bytes? as f64 * times.paired as f64));
        stats.push(CollectiveStats {
            process,
            device,
            op: op.map(CollectiveOp::name),
            group,
            ranks,
            bytes,
            message_bytes,
            layer,
            line,
            backward,
            gpu: times.gpu,
            exposed_ns: times.exposed_ns,
            wait_ns: (times.paired > 0).then_some(times.wait_ns),
            bus_bytes_per_s: carried.filter(|_| times.transfer_ns > 0).map(|all| 1e9 * all / times.transfer_ns as f64),
        });
    }
    stats
}

/// Older releases of NCCL run any operation in the kernel that is named for sending and receiving.
fn op_of_kernel(name: &str) -> Option<CollectiveOp> {
    let function = name.split(['(', '<']).next()?;
    CollectiveOp::named_in(function).filter(|_| !function.contains("ncclKernel_SendRecv"))
}

/// Spans that do not overlap, each with the time that those before it cover.
#[derive(Default)]
struct Busy(Vec<(Span, u64)>);

impl Busy {
    /// Spans must come by start.
    fn add(&mut self, span: Span) {
        match self.0.last_mut() {
            Some((last, _)) if span.start <= last.end => last.end = last.end.max(span.end),
            _ => self.0.push((span, self.before(span.start))),
        }
    }

    fn before(&self, time: u64) -> u64 {
        let last = self.0[..self.0.partition_point(|(span, _)| span.start < time)].last();
        last.map_or(0, |(span, before)| before + span.end.min(time) - span.start)
    }

    fn within(&self, span: Span) -> u64 {
        self.before(span.end).saturating_sub(self.before(span.start))
    }
}

/// Compute that a filter leaves out still hides communication.
fn compute_by_device(profile: &Profile, process: &Process) -> HashMap<Option<u32>, Busy> {
    let computes = |work: &LaunchDesc| work.kernel().is_some() && !is_collective(profile, work);
    let computes = Vec::from_iter(process.works.iter().map(computes));
    let mut by_device = HashMap::<_, Busy>::default();
    for op in process.ops.iter().filter(|op| computes[op.work as usize]) {
        if let Some(span) = process.span(op) {
            by_device.entry(process.work(op).device()).or_default().add(span);
        }
    }
    by_device
}
