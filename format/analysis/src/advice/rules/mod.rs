//! The rules. Each knows one fault, what fixing it does to the host and to the GPU, and what would defeat that.

mod allocation;
mod code_loading;
mod data_loader;
mod exposed_communication;
mod fp32_gradients;
mod garbage_collection;
pub mod hidden_by_launches;
mod host_work;
mod launch_bound;
mod layout_conversion;
mod matmul_speed;
mod mixed_precision;
mod pageable_copy;
mod small_collectives;
mod straggler;
mod sync_in_step;
mod tf32;
mod unaligned;
mod unfused_attention;
mod unfused_optimizer;
mod unfused_pointwise;
mod unstable_steps;

use super::facts::Facts;
use super::framework::{Driver, Framework};
use super::kernel_kind::KernelKind;
use super::loader_workers::WorkerLimit;
use super::proposal::{Proposal, Saving};
use super::silence::Activity;
use super::timeline::{GpuOp, HostCall};
use super::wait_cause::WaitCause;

/// The worst case of any other change, as a share of the step, when a data loader's workers are near their limit.
const MAX_SAVED_BESIDE_BUSY_WORKERS: f64 = 0.2;

type Rule = fn(&Facts) -> Option<Proposal>;

/// These are about when a step can start. All others make the step itself faster.
const FOR_INPUT: &[Rule] = &[data_loader::check, straggler::check];

const FOR_ANY_RUN: &[Rule] = &[
    exposed_communication::check,
    garbage_collection::check,
    layout_conversion::check,
    mixed_precision::check,
    pageable_copy::check,
    tf32::check,
    unaligned::check,
    unfused_attention::check,
    unfused_optimizer::check,
    unfused_pointwise::check,
];

/// Without a loop, what these rules find cannot be told from start-up.
const FOR_LOOPS: &[Rule] = &[
    allocation::check,
    code_loading::check,
    fp32_gradients::check,
    host_work::check,
    launch_bound::check,
    small_collectives::check,
    sync_in_step::check,
    unstable_steps::check,
];

pub fn propose(facts: &Facts) -> Vec<Proposal> {
    let mut proposals: Vec<_> = FOR_INPUT.iter().filter_map(|rule| rule(facts)).collect();
    let max_worst_ns = match WorkerLimit::of(facts) {
        WorkerLimit::Reached if !proposals.is_empty() => return proposals,
        WorkerLimit::Reached | WorkerLimit::Near => MAX_SAVED_BESIDE_BUSY_WORKERS * facts.wall_ns,
        WorkerLimit::NotSeen => f64::INFINITY,
    };
    let rules = FOR_ANY_RUN.iter().chain(FOR_LOOPS.iter().filter(|_| facts.has_loop));
    for mut proposal in rules.filter_map(|rule| rule(facts)) {
        proposal.saving.worst_ns = proposal.saving.worst_ns.min(max_worst_ns);
        proposals.push(proposal);
    }
    proposals
}
