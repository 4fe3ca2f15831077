//! Gives every execution its layer, line and op, once the whole process has been read.

use foldhash::HashMap;
use kerntap_trace::{self as trace, ApiClass, ThreadId};

use super::call_sites::{CallSite, CallSiteResolver, Module, Owner};
use super::compiled::CompiledLayers;
use super::range_layers::RangeSite;
use super::range_sites::RangeSites;
use super::shapes;
use super::shared::Shared;
use super::xla::XlaRanges;
use crate::interner::Interner;
use crate::loop_map::LoopMap;
use crate::profile::Caller;
use crate::profile::ranges::PathId;
use crate::{LaunchDesc, LayerId, NameId, Process};

pub struct Gathered {
    pub works: Vec<LaunchDesc>,
    /// What an op's `work` points to so far: one of `works`, and a graph node.
    pub node_works: Vec<(u32, Option<u32>)>,
    /// What a call's `caller` points to, and whether it is a sampled launch.
    pub callers: Vec<(NameId, ThreadId, CallSite, bool)>,
    pub call_sites: CallSiteResolver,
    pub layers: OwnerLayers,
    pub xla: XlaRanges,
}

/// The profile's layer for each module of one process.
pub struct OwnerLayers(HashMap<trace::LayerId, LayerId>, CompiledLayers);

impl OwnerLayers {
    pub fn new(call_sites: &CallSiteResolver, shared: &mut Shared) -> Self {
        let modules = name_modules(&call_sites.modules, shared);
        let compiled = call_sites.compiled.layers(|id| modules.get(&id).copied(), shared);
        Self(modules, compiled)
    }

    /// The layers that a kernel from `torch.compile` does work for, if there are several.
    pub fn fused(&self, call_site: CallSite) -> Option<NameId> {
        self.1.of(call_site.compiled).fused
    }

    pub fn of_module(&self, id: trace::LayerId) -> Option<LayerId> {
        self.0.get(&id).copied()
    }

    pub fn of(&self, call_site: CallSite, call_sites: &CallSiteResolver) -> Option<LayerId> {
        match call_site.owner {
            Owner::Module(id) => self.1.of(call_site.compiled).layer.or_else(|| self.of_module(id)),
            Owner::Optimizer => Some(LayerId::OPTIMIZER),
            Owner::Loss => Some(LayerId::LOSS),
            Owner::Nobody => {
                let has_backward = call_site.inner_line.is_some_and(|line| call_sites.differentiated.contains(&line));
                (has_backward && !self.0.is_empty()).then_some(LayerId::LOSS)
            }
        }
    }
}

pub fn attribute(process: &mut Process, gathered: Gathered, relative: impl Fn(u64) -> u64, shared: &mut Shared) {
    let Gathered { works, node_works, callers, mut call_sites, layers, xla } = gathered;
    process.samples = std::mem::take(&mut call_sites.samples);
    let owner_layer = |call_site: CallSite| layers.of(call_site, &call_sites);
    let caller = |&(name, thread, call_site, is_sampled): &(NameId, ThreadId, CallSite, bool)| {
        let CallSite { forward_thread, line, stack, backward, doing, op, .. } = call_site;
        let layer = owner_layer(call_site).unwrap_or(LayerId::OTHER);
        let class = ApiClass::of(shared.text(name));
        let learning_shapes = op.is_some() && !process.is_resolved;
        let has_backward = stack.is_some_and(|stack| call_sites.differentiated_stacks.contains(&stack));
        Caller {
            name,
            class,
            thread,
            forward_thread,
            line,
            stack,
            layer,
            backward,
            has_backward,
            doing,
            learning_shapes,
            is_sampled,
        }
    };
    process.callers = callers.iter().map(caller).collect();
    let lines = || process.callers.iter().filter_map(|caller| caller.line);
    process.has_python = lines().any(|line| !shared.native_lines.contains(&line));
    process.has_lines = lines().next().is_some();
    process.thread_samples.iter_mut().for_each(|sample| sample.time = relative(sample.time));
    process.thread_samples.sort_by_key(|sample| sample.time);
    process.samples.iter_mut().for_each(|sample| sample.time = relative(sample.time));
    process.samples.sort_by_key(|sample| sample.time);

    let mut range_layers = RangeSites::new(xla);
    let mut attributed = Interner::default();
    let mut known = LoopMap::default();
    let has_ranges = !process.ranges.changes.is_empty();
    let mut ops = std::mem::take(&mut process.ops);
    for op in &mut ops {
        let call = process.call(op);
        let range = call.filter(|_| has_ranges).and_then(|call| process.ranges_around(call));
        let range = range.map_or_else(RangeSite::default, |path| range_layers.of(Some(path), &process.ranges, shared));
        let key = (op.work, call.map(|call| call.caller), range);
        op.work = *known.or_insert_with(key, || {
            let (work, node) = node_works[op.work as usize];
            let launch = (call.map_or_else(CallSite::default, |call| callers[call.caller as usize].2), range);
            // A graph's kernel belongs where it was captured, if anything is known of that.
            let capture = node.map(|node| call_sites.nodes[node as usize]).map(|node| {
                let path = process.ranges.open_at(node.thread, relative(node.time));
                (node.call_site, range_layers.of(path, &process.ranges, shared))
            });
            let layer = |(call_site, range): (CallSite, RangeSite)| {
                owner_layer(call_site).or(range.layer.filter(|_| call_site.owner == Owner::Nobody))
            };
            let (call_site, _) = capture.filter(|(call_site, _)| call_site.line.is_some()).unwrap_or(launch);
            let in_range = capture.map(|(_, range)| range).filter(|range| range.layer.is_some()).unwrap_or(range);
            let layer = capture.and_then(layer).or_else(|| layer(launch)).unwrap_or(LayerId::OTHER);
            attributed.intern(LaunchDesc {
                layer,
                launched_by: layer,
                line: in_range.line.or(call_site.line),
                backward: in_range.backward || call_site.backward,
                fused_layers: layers.fused(call_site),
                op: call_site.op,
                ..works[work as usize]
            })
        });
    }
    process.ops = ops;
    // A range that launches nothing, such as one around loading a batch, still has host time.
    let paths = (0..process.ranges.paths.len() as u32).map(PathId);
    let sites = paths.map(|path| range_layers.of(Some(path), &process.ranges, shared));
    (process.range_layers, process.range_lines) = sites.map(|site| (site.layer, (site.line, site.backward))).unzip();
    // XLA's ranges have Python lines of their own.
    let has_range_lines = process.range_lines.iter().any(|(line, _)| line.is_some());
    process.has_python |= has_range_lines;
    process.has_lines |= attributed.iter().any(|work| work.line.is_some());
    if process.is_resolved {
        shapes::count_calls_once(process, &mut attributed);
    } else {
        shapes::carry(process, &mut attributed);
    }
    process.works = attributed.into_values();
}

fn name_modules(modules: &[Module], shared: &mut Shared) -> HashMap<trace::LayerId, LayerId> {
    let by_id: HashMap<_, _> = modules.iter().map(|module| (module.id, module)).collect();
    let wrapper_of = |module: &Module| {
        let (parent, name) = module.parent?;
        trace::MODULE_WRAPPERS.contains(&(shared.text(by_id.get(&parent)?.class), shared.text(name))).then_some(parent)
    };
    let wrappers: Vec<_> = modules.iter().map(wrapper_of).collect();
    // Children come after their parents, so backwards a class passes up through any number of wrappers.
    let mut classes: HashMap<_, _> = modules.iter().map(|module| (module.id, module.class)).collect();
    for (module, wrapper) in modules.iter().zip(&wrappers).rev() {
        classes.extend(wrapper.map(|wrapper| (wrapper, classes[&module.id])));
    }

    let text = |id: NameId| shared.names[id.0 as usize].as_str();
    let mut layers = HashMap::default();
    let mut models: HashMap<NameId, u32> = HashMap::default();
    for (module, wrapper) in modules.iter().zip(wrappers) {
        let class = text(classes[&module.id]);
        let layer = match module.parent.map(|(parent, name)| (layers.get(&parent).copied(), name)) {
            Some((None, _)) => continue,
            Some((Some(parent), _)) if wrapper.is_some() || parent == LayerId::LOSS => parent,
            Some((Some(parent), name)) => shared.layers.module(parent, text(name), class),
            None if class.ends_with("Loss") => LayerId::LOSS,
            None => shared.layers.root(class, *models.entry(classes[&module.id]).and_modify(|n| *n += 1).or_insert(1)),
        };
        layers.insert(module.id, layer);
    }
    layers
}
