//! Finds the model and the layer of the modules on a stack, as `named_modules` would name them.

use foldhash::HashMap;
use kerntap_trace::LayerId;

use super::site_cache::{Generations, MAX_MODELS, Stamp};
use super::tree::{DefineLayer, Reader, Search, Tree};
use crate::os::Memory;
use crate::python::Python;

/// Beyond this many modules in all, the largest model is forgotten, and read again as far as it is needed.
const MAX_MODULES: usize = 1 << 19;
/// More models of one class at one line are throwaways that wait for the garbage collector, and share a name.
const MAX_ALIKE: usize = 32;
/// After the program's first change to a model, so many of that model's launches are checked. The number grows with
/// each further change, and from then on new models are checked too.
const FIRST_WATCH: u32 = 1024;
const MAX_WATCH: u32 = 1 << 16;
/// How many modules the first search for a module goes through. The number doubles until a search is finished.
const FIRST_SEARCH: usize = 4096;
/// At a line that keeps calling modules that are in no tree, most searches go through only this many.
const QUICK_SEARCH: usize = 4;
const FREE_MISSES: u32 = 4;
const MAX_LINES: usize = 1 << 14;

/// A module that is the first argument of a function on the stack.
#[derive(Clone, Copy)]
pub struct Caller {
    pub module: usize,
    pub class: usize,
    /// The index of the innermost frame that has it.
    pub frame: u32,
    /// Whether the launch is that module's work, as it is in one of its methods. A function such as
    /// `train(model, loader)` only shows which model the modules that it calls may belong to.
    pub is_running: bool,
}

pub struct Named {
    pub layer: LayerId,
    pub frame: u32,
    /// `None` if the answer must not be cached, because the model has changed lately or was not searched to its end.
    pub stamp: Option<Stamp>,
}

/// The outermost module of a model.
#[derive(Clone, Copy)]
pub struct Root {
    pub module: usize,
    pub layer: LayerId,
    class: usize,
}

impl Root {
    /// A freed object's reference count is zero until something else takes its place.
    pub fn is_alive(&self, python: &Python, memory: impl Memory) -> bool {
        memory.int(self.module).is_some_and(|references| references != 0)
            && python.class_of(memory, self.module) == Some(self.class)
    }
}

struct Model {
    tree: Tree,
    class: usize,
    class_name: Vec<u8>,
    /// The line from which it was first called.
    line: u64,
    /// Higher for a newer model.
    serial: u64,
    /// How many more of its launches are checked.
    watched: u32,
}

/// The searches from one line that did not find their module.
#[derive(Clone, Copy, Default)]
struct Misses {
    finished: u32,
    unfinished: u32,
}

#[derive(Default)]
pub struct Models {
    models: Vec<Model>,
    serials: u64,
    /// How many launches are checked after a change. It is zero until the first.
    watch: u32,
    /// The model that each outermost module was last found in.
    owners: HashMap<usize, usize>,
    misses: HashMap<u64, Misses>,
}

/// What a stack says of where it is.
pub struct Lines {
    /// A hash of all its frames.
    pub stack: u64,
    /// A hash of the line that calls the outermost module.
    pub entry: u64,
}

impl Models {
    /// Names the innermost of the modules that is in the model's tree. `chain` has the innermost first. The model is the
    /// outermost running module, or a module around it that was passed to a function and contains it.
    pub fn name(
        &mut self,
        reader: Reader,
        chain: &[Caller],
        lines: &Lines,
        generations: &Generations,
        define: DefineLayer,
    ) -> Option<Named> {
        let running = chain.iter().rposition(|caller| caller.is_running)?;
        let mut name = |chain: &[Caller], owners| self.name_within(reader, (chain, owners), lines, generations, define);
        let model = (running + 1..chain.len()).rfind(|model| name(&chain[running..=*model], 1).is_some());
        name(&chain[..=model.unwrap_or(running)], running + 1)
    }

    /// Takes the last of the chain as the model. Only the first `owners` of the chain can own the launch.
    fn name_within(
        &mut self,
        reader: Reader,
        (chain, owners): (&[Caller], usize),
        lines: &Lines,
        generations: &Generations,
        define: DefineLayer,
    ) -> Option<Named> {
        let outermost = chain.last()?;
        let index = match self.model_of(reader, outermost) {
            Some(index) => index,
            None => self.add(reader, outermost, lines.entry, generations, define)?,
        };
        if self.owners.len() >= MAX_LINES {
            self.owners.clear();
        }
        self.owners.insert(outermost.module, index);
        let (model, mut is_final) = (&mut self.models[index], true);
        let mut found = None;
        for (depth, caller) in chain.iter().enumerate() {
            // While a large tree is still being searched, its nearest known module stands in for the running one.
            if depth >= owners && is_final {
                break;
            }
            let mut layer = model.tree.layer(reader, caller.module, define);
            if layer.is_none() {
                if self.misses.len() >= MAX_LINES {
                    self.misses.clear();
                }
                let misses = self.misses.entry(lines.stack.wrapping_add(depth as u64)).or_default();
                is_final &= search(&mut model.tree, reader, &chain[depth..], misses);
                layer = model.tree.layer(reader, caller.module, define);
            }
            if let Some(layer) = layer {
                found = Some((layer, caller.frame));
                break;
            }
        }
        model.watched = model.watched.saturating_sub(1);
        if std::mem::take(&mut model.tree.has_changed) {
            generations.advance(index);
            self.watch = (4 * self.watch).clamp(FIRST_WATCH, MAX_WATCH);
            model.watched = self.watch;
        }
        let stamp = (is_final && model.watched == 0).then(|| generations.stamp(index));
        if model.tree.len() > MAX_MODULES {
            model.tree.forget();
        }
        found.map(|(layer, frame)| Named { layer, frame, stamp })
    }

    /// The newest model comes first. Some may have been freed.
    pub fn roots(&self) -> Vec<Root> {
        let mut models: Vec<&Model> = self.models.iter().collect();
        models.sort_by_key(|model| std::cmp::Reverse(model.serial));
        models.into_iter().map(Model::root).collect()
    }

    /// The newest model that has this module.
    fn model_of(&mut self, reader: Reader, caller: &Caller) -> Option<usize> {
        if let Some(&owner) = self.owners.get(&caller.module)
            && self.models[owner].has(reader, caller)
        {
            return Some(owner);
        }
        let mut candidates: Vec<usize> =
            (0..self.models.len()).filter(|index| self.models[*index].tree.may_contain(caller.module)).collect();
        candidates.sort_by_key(|index| std::cmp::Reverse(self.models[*index].serial));
        candidates.into_iter().find(|index| self.models[*index].has(reader, caller))
    }

    fn add(
        &mut self,
        reader: Reader,
        root: &Caller,
        line: u64,
        generations: &Generations,
        define: DefineLayer,
    ) -> Option<usize> {
        let class_name = reader.python.class_name(reader.memory, root.class)?;
        let is_alike =
            |index: &usize| (self.models[*index].line, &self.models[*index].class_name) == (line, &class_name);
        let alike: Vec<usize> = (0..self.models.len()).filter(is_alike).collect();
        self.serials += 1;
        // A model that is made in each step, such as `nn.MSELoss()(a, b)`, takes the place of the one before.
        let shared_id = alike.get(MAX_ALIKE - 1).map(|index| self.models[*index].tree.root_id());
        let mut newest = alike.into_iter().rev().take(MAX_ALIKE);
        let index = match newest.find(|index| self.models[*index].is_gone(reader)) {
            Some(index) => {
                let model = &mut self.models[index];
                (model.class, model.serial) = (root.class, self.serials);
                model.tree.replace_root(root.module);
                index
            }
            None => {
                // What has no `_modules` is some other library's `Module`.
                reader.python.children(reader.memory, root.module)?;
                let tree = Tree::new(root.module, shared_id.or_else(|| define(None, &class_name))?);
                // A wrapper takes over the modules of the model inside it.
                self.owners.retain(|module, owner| self.models[*owner].tree.root == *module);
                let (class, serial) = (root.class, self.serials);
                let model = Model { tree, class, class_name, line, serial, watched: self.watch.min(FIRST_WATCH) };
                let index = self.insert(model);
                generations.advance(index);
                index
            }
        };
        self.models[index].tree.read_from_root(reader);
        Some(index)
    }

    fn insert(&mut self, model: Model) -> usize {
        if self.models.iter().map(|model| model.tree.len()).sum::<usize>() > MAX_MODULES
            && let Some(largest) = self.models.iter_mut().max_by_key(|model| model.tree.len())
        {
            largest.tree.forget();
        }
        if self.models.len() < MAX_MODELS {
            self.models.push(model);
            return self.models.len() - 1;
        }
        let cheapest = (0..MAX_MODELS).min_by_key(|index| (self.models[*index].tree.len(), self.models[*index].serial));
        let index = cheapest.unwrap_or(0);
        self.models[index] = model;
        index
    }
}

impl Model {
    fn has(&mut self, reader: Reader, caller: &Caller) -> bool {
        if self.tree.root != caller.module {
            return self.tree.may_contain(caller.module)
                && self.is_alive(reader)
                && self.tree.verify(reader, caller.module).is_some();
        }
        // A class that is made at run time can be freed too.
        self.class == caller.class
            && reader.python.class_name(reader.memory, caller.class).as_ref() == Some(&self.class_name)
    }

    /// Another instance of the class may have taken the root's address, and then has other children.
    fn is_gone(&self, reader: Reader) -> bool {
        !self.is_alive(reader) || self.tree.root_lost_its_children(reader)
    }

    fn is_alive(&self, reader: Reader) -> bool {
        self.root().is_alive(reader.python, reader.memory)
    }

    fn root(&self) -> Root {
        Root { module: self.tree.root, layer: self.tree.root_id(), class: self.class }
    }
}

/// Looks for the first of the chain under the others. Returns false if a longer search might still find it.
fn search(tree: &mut Tree, reader: Reader, chain: &[Caller], misses: &mut Misses) -> bool {
    let starts: Vec<usize> = chain[1..].iter().map(|caller| caller.module).chain([tree.root]).collect();
    let is_thorough = misses.finished < FREE_MISSES || misses.finished.is_power_of_two();
    let limit = if is_thorough { FIRST_SEARCH << misses.unfinished.min(8) } else { QUICK_SEARCH };
    match tree.search(reader, chain[0].module, &starts, limit) {
        Search::Found => misses.finished = 0,
        Search::Unfinished if is_thorough && misses.unfinished < 8 => {
            misses.unfinished += 1;
            return false;
        }
        Search::Absent | Search::Unfinished => misses.finished = misses.finished.saturating_add(1),
    }
    true
}
