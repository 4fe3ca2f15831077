//! Finds where each model's parameters and their gradients lie, by reading the modules' `_parameters`.
//!
//! The modules are read afresh and in batches, as checking each one against its [`tree`](super::tree) would take a
//! system call. A layer's id depends only on its parent, name and class, so both ways give the same ids.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use kerntap_trace::LayerId;

use super::models::Root;
use super::tree::DefineLayer;
use crate::os::Batched;
use crate::python::{Entry, Python};
use crate::pytorch::{TensorImpl, TensorReader};

/// How many modules, or parameters, are read together.
const BATCH: usize = 256;
/// How deep wrapper subclasses may nest, as in a DTensor of a quantized weight.
const MAX_WRAPPERS: usize = 3;

/// A parameter that wraps several tensors gives one of these for each. Views of one buffer have the same address.
#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    /// The module that owns it. For tied weights it is the first, as in `named_parameters`.
    pub layer: LayerId,
    /// The data pointer of the tensor's storage.
    pub address: u64,
    /// The size of the storage.
    pub bytes: Option<u64>,
    /// The data pointer of its `.grad`.
    pub gradient: Option<u64>,
}

struct Module {
    class: usize,
    children: Vec<Entry>,
    parameters: Vec<Entry>,
}

/// A storage's data pointer and size.
type Storage = (u64, Option<u64>);

/// Those of one parameter, and those of its gradient.
struct Storages {
    data: Vec<Storage>,
    gradient: Vec<Storage>,
}

pub struct ParameterSearch<'a> {
    python: &'a Python,
    memory: &'a Batched,
    tensors: TensorReader<&'a Batched>,
    /// These two are by the address of the Python object.
    modules: HashMap<usize, Module>,
    storages: HashMap<usize, Storages>,
    /// The modules' names, by the address of the string.
    names: HashMap<usize, Vec<u8>>,
    class_names: HashMap<usize, Vec<u8>>,
}

/// A module on the path from a root to the module that is being visited.
struct Ancestor {
    name: usize,
    class: usize,
    /// It is defined only once a parameter is found at or below it.
    layer: Option<LayerId>,
}

impl<'a> ParameterSearch<'a> {
    pub fn new(python: &'a Python, memory: &'a Batched) -> Self {
        let (modules, storages, names, class_names) = Default::default();
        Self { python, memory, tensors: TensorReader::new(memory), modules, storages, names, class_names }
    }

    /// A module that is in several models belongs to the first of `roots`.
    pub fn run(mut self, roots: &[Root], define: DefineLayer) -> Vec<Parameter> {
        let alive = self.memory.map(roots, |root| root.is_alive(self.python, self.memory).then_some(*root));
        let roots: Vec<Root> = alive.into_iter().flatten().collect();
        self.read_models(&roots);
        let mut found = Vec::new();
        for root in &roots {
            self.assign_layers(root, define, &mut found);
        }
        found
    }

    /// Reads breadth first. Parameters are read along the way, so that a search that runs out of time has found some.
    fn read_models(&mut self, roots: &[Root]) {
        let (python, memory) = (self.python, self.memory);
        let mut waiting: VecDeque<usize> = roots.iter().map(|root| root.module).collect();
        let mut seen: HashSet<usize> = waiting.iter().copied().collect();
        let (mut parameters, mut names, mut classes) = (Vec::new(), Vec::new(), Vec::new());
        while !waiting.is_empty() && !memory.is_late() {
            let batch: Vec<usize> = waiting.drain(..waiting.len().min(BATCH)).collect();
            let dicts = memory.map(&batch, |module| python.module_dicts(memory, *module));
            let (batch, dicts): (Vec<usize>, Vec<_>) =
                batch.into_iter().zip(dicts).filter_map(|(module, dicts)| Some((module, dicts?))).unzip();
            let modules = memory.map(&Vec::from_iter(batch.iter().zip(dicts)), |(module, dicts)| {
                let class = python.class_of(memory, **module);
                let [children, parameters] = dicts.map(|dict| python.dict_entries(memory, dict));
                Some(Module { class: class?, children: children?, parameters: parameters? })
            });
            for (address, module) in batch.into_iter().zip(modules) {
                let Some(module) = module else { continue };
                let mut is_new = |address: &usize| seen.insert(*address);
                waiting.extend(module.children.iter().map(|child| child.value).filter(&mut is_new));
                names.extend(module.children.iter().map(|child| child.key).filter(&mut is_new));
                parameters.extend(module.parameters.iter().map(|parameter| parameter.value).filter(&mut is_new));
                classes.extend(Some(module.class).filter(is_new));
                self.modules.insert(address, module);
            }
            if parameters.len() >= BATCH || waiting.is_empty() {
                self.names.extend(read_all(memory, &mut names, |name| python.string(memory, name)));
                self.class_names.extend(read_all(memory, &mut classes, |class| python.class_name(memory, class)));
                for batch in std::mem::take(&mut parameters).chunks(BATCH) {
                    self.read_parameters(batch);
                }
            }
        }
    }

    /// It goes in short stages, as a stage starts again each time that it needs more memory copied.
    fn read_parameters(&mut self, objects: &[usize]) {
        let tensors = self.memory.map(objects, |object| self.tensors.of_object(*object));
        let gradients = self.memory.map(&tensors, |tensor| self.tensors.gradient((*tensor)?));
        let [data, gradients] = [tensors, gradients].map(|tensors| {
            self.memory.map(&tensors, |tensor| {
                let mut data = Vec::new();
                self.add_data((*tensor)?, MAX_WRAPPERS, &mut data);
                Some(data)
            })
        });
        for ((object, data), gradient) in objects.iter().zip(data).zip(gradients) {
            if let Some(data) = data {
                self.storages.insert(*object, Storages { data, gradient: gradient.unwrap_or_default() });
            }
        }
    }

    /// A wrapper subclass has no data of its own, and keeps the tensors that do in its attributes.
    fn add_data(&self, tensor: TensorImpl, wrappers_left: usize, data: &mut Vec<Storage>) {
        if let Some(address) = self.tensors.data(tensor) {
            data.push((address, self.tensors.storage_bytes(tensor)));
        } else if wrappers_left > 0
            && let Some(object) = self.tensors.object(tensor)
        {
            for inner in self.python.inner_tensors(self.memory, object) {
                if let Some(inner) = self.tensors.of_object(inner) {
                    self.add_data(inner, wrappers_left - 1, data);
                }
            }
        }
    }

    /// Goes depth first and takes each module and parameter once, which gives the names that `named_parameters` does.
    fn assign_layers(&mut self, root: &Root, define: DefineLayer, found: &mut Vec<Parameter>) {
        let (mut waiting, mut path) = (vec![(root.module, 0, 0)], Vec::new());
        while let Some((address, name, depth)) = waiting.pop() {
            let Some(module) = self.modules.remove(&address) else { continue };
            path.truncate(depth);
            path.push(Ancestor { name, class: module.class, layer: (depth == 0).then_some(root.layer) });
            for parameter in &module.parameters {
                if let Some(Storages { data, gradient }) = self.storages.remove(&parameter.value)
                    && let Some(layer) = self.layer(&mut path, define)
                {
                    for (index, (address, bytes)) in data.into_iter().enumerate() {
                        let gradient = gradient.get(index).map(|(address, _)| *address);
                        found.push(Parameter { layer, address, bytes, gradient });
                    }
                }
            }
            waiting.extend(module.children.iter().rev().map(|child| (child.value, child.key, depth + 1)));
        }
    }

    /// The layer of the last module on the path.
    fn layer(&self, path: &mut [Ancestor], define: DefineLayer) -> Option<LayerId> {
        let defined = path.iter().rposition(|ancestor| ancestor.layer.is_some())?;
        let mut layer = path[defined].layer?;
        for ancestor in &mut path[defined + 1..] {
            layer = define(Some((layer, self.names.get(&ancestor.name)?)), self.class_names.get(&ancestor.class)?)?;
            ancestor.layer = Some(layer);
        }
        Some(layer)
    }
}

/// Empties `addresses`, and gives each that could be read with its result.
fn read_all<T>(memory: &Batched, addresses: &mut Vec<usize>, read: impl Fn(usize) -> Option<T>) -> Vec<(usize, T)> {
    let read_batch = |batch| memory.map(batch, |address: &usize| Some((*address, read(*address)?)));
    let results = addresses.chunks(BATCH).flat_map(read_batch).flatten().collect();
    addresses.clear();
    results
}
