//! Reads the modules below one that runs a compiled graph, and finds which of them own the graph's inputs.

use foldhash::{HashMap, HashSet};
use kerntap_trace::{CompiledInput, LayerId, ModuleTree, TreeModule};

use super::tree::DefineLayer;
use crate::os::Batched;
use crate::python::Python;
use crate::pytorch::TensorReader;

/// A larger tree is not recorded.
const MAX_MODULES: usize = 1 << 15;
/// How many objects are read together.
const BATCH: usize = 256;

struct Module {
    class: usize,
    /// Each child's name and address.
    children: Vec<(String, usize)>,
    /// Each parameter or buffer, and whether it is a buffer.
    tensors: Vec<(usize, bool)>,
}

/// A parameter or a buffer.
#[derive(Default)]
struct Owned {
    owners: Vec<u32>,
    is_buffer: bool,
}

pub struct OwnerSearch<'a> {
    pub python: &'a Python,
    pub memory: &'a Batched,
}

impl OwnerSearch<'_> {
    /// `inputs` has each input's name and object. It gives nothing unless the whole tree was read in time.
    pub fn run(
        &self,
        (top, layer): (usize, LayerId),
        inputs: &[(&str, usize)],
        define: DefineLayer,
    ) -> Option<(ModuleTree, Vec<CompiledInput>)> {
        let mut modules = self.read_modules(top)?;
        let classes = Vec::from_iter(HashSet::from_iter(modules.values().map(|module| module.class)));
        let names = self.read_all(&classes, |class| self.python.class_names(self.memory, class));
        let (mut tree, mut class_indices) = (ModuleTree::default(), HashMap::default());
        let mut owned: HashMap<usize, Owned> = HashMap::default();
        // Depth first, and each module once, gives the names that `named_modules` does.
        let mut waiting = vec![(top, 0, String::new())];
        while let Some((address, parent, name)) = waiting.pop() {
            let Some(module) = modules.remove(&address) else { continue };
            let (index, names) = (tree.modules.len() as u32, names.get(&module.class)?);
            let layer = match tree.modules.get(parent as usize) {
                Some(parent) => define(Some((parent.layer, name.as_bytes())), names.first()?.as_bytes())?,
                None => layer,
            };
            let class = *class_indices.entry(module.class).or_insert_with(|| {
                tree.classes.push(names.clone());
                tree.classes.len() as u32 - 1
            });
            tree.modules.push(TreeModule { layer, parent, name, class });
            for (object, is_buffer) in module.tensors {
                let tensor = owned.entry(object).or_default();
                tensor.owners.push(index);
                tensor.is_buffer = is_buffer;
            }
            waiting.extend(module.children.into_iter().rev().map(|(name, child)| (child, index, name)));
        }

        let same_data = self.match_by_data(&owned, inputs);
        let inputs = inputs.iter().map(|(name, object)| {
            let tensor = owned.get(object).or_else(|| owned.get(same_data.get(object)?));
            let (owners, is_buffer) =
                tensor.map(|tensor| (tensor.owners.clone(), tensor.is_buffer)).unwrap_or_default();
            CompiledInput { name: (*name).to_owned(), owners, is_buffer }
        });
        (!self.memory.is_late() && !tree.modules.is_empty()).then(|| (tree, inputs.collect()))
    }

    fn read_modules(&self, top: usize) -> Option<HashMap<usize, Module>> {
        let (mut modules, mut level, mut seen) = (HashMap::default(), vec![top], HashSet::from_iter([top]));
        while !level.is_empty() {
            let read = self.read_all(&level, |module| self.read_module(module));
            let children = read.values().flat_map(|module| &module.children).map(|(_, child)| *child);
            level = children.filter(|child| seen.insert(*child)).collect();
            modules.extend(read);
            if seen.len() > MAX_MODULES {
                return None;
            }
        }
        Some(modules)
    }

    fn read_module(&self, module: usize) -> Option<Module> {
        let Self { python, memory } = *self;
        let [children, parameters] = python.module_dicts(memory, module)?;
        // Every read is started before one is required, so that the batch copies what they all lack in one call.
        let dicts = [Some(children), Some(parameters), python.module_buffers(memory, module)];
        let [children, parameters, buffers] = dicts.map(|dict| python.dict_entries(memory, dict?));
        let children = children?;
        let names = Vec::from_iter(children.iter().map(|child| python.string(memory, child.key)));
        let children =
            names.into_iter().zip(children).map(|(name, child)| Some((String::from_utf8(name?).ok()?, child.value)));
        let parameters = parameters?.into_iter().map(|entry| (entry.value, false));
        let buffers = buffers.into_iter().flatten().map(|entry| (entry.value, true));
        Some(Module {
            class: python.class_of(memory, module)?,
            children: children.collect::<Option<_>>()?,
            tensors: parameters.chain(buffers).collect(),
        })
    }

    /// A graph may get a detached parameter, or the local tensor of a `DTensor`. This gives the parameter for each such
    /// input, unless several lie in its storage.
    fn match_by_data(&self, owned: &HashMap<usize, Owned>, inputs: &[(&str, usize)]) -> HashMap<usize, usize> {
        let tensors = TensorReader::new(self.memory);
        let data = |object: usize| tensors.data(tensors.of_object(object)?);
        let all_data = |object: usize| match tensors.data(tensors.of_object(object)?) {
            Some(own) => Some(vec![own]),
            None => Some(self.python.inner_tensors(self.memory, object).into_iter().filter_map(data).collect()),
        };
        let others = inputs.iter().map(|(_, object)| *object).filter(|object| !owned.contains_key(object));
        let others = self.read_all(&Vec::from_iter(others), data);
        let mut by_data: HashMap<u64, Option<usize>> = HashMap::default();
        for (object, storages) in self.read_all(&Vec::from_iter(owned.keys().copied()), all_data) {
            for storage in storages {
                by_data.entry(storage).and_modify(|only| *only = None).or_insert(Some(object));
            }
        }
        others.into_iter().filter_map(|(input, storage)| Some((input, (*by_data.get(&storage)?)?))).collect()
    }

    /// The result for each object that could be read.
    fn read_all<T>(&self, objects: &[usize], read: impl Fn(usize) -> Option<T>) -> HashMap<usize, T> {
        let read_batch = |batch| self.memory.map(batch, |object: &usize| Some((*object, read(*object)?)));
        objects.chunks(BATCH).flat_map(read_batch).flatten().collect()
    }
}
