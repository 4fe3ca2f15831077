//! The modules below the one that runs a compiled graph. A module is its index, and the top is zero.

use kerntap_trace::{LayerId, ModuleTree};

/// It bounds the cost of each question. A deeper tree is not used.
const MAX_DEPTH: u32 = 128;

pub struct Tree(ModuleTree);

impl Tree {
    /// `None` unless each module comes after its parent and has a class.
    pub fn new(tree: ModuleTree) -> Option<Self> {
        let mut depths = vec![0];
        for module in tree.modules.get(1..)? {
            depths.push(depths.get(module.parent as usize).filter(|depth| **depth < MAX_DEPTH)? + 1);
        }
        tree.modules.iter().all(|module| (module.class as usize) < tree.classes.len()).then_some(Self(tree))
    }

    pub fn len(&self) -> u32 {
        self.0.modules.len() as u32
    }

    pub fn layer(&self, module: u32) -> LayerId {
        self.0.modules[module as usize].layer
    }

    pub fn name(&self, module: u32) -> &str {
        &self.0.modules[module as usize].name
    }

    /// The top is its own parent.
    pub fn parent(&self, module: u32) -> u32 {
        if module == 0 { 0 } else { self.0.modules[module as usize].parent }
    }

    /// The module, and then its ancestors.
    pub fn upward(&self, module: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(module), |module| (*module != 0).then(|| self.parent(*module)))
    }

    /// The innermost module that is, or is above, both.
    pub fn common_parent(&self, mut first: u32, mut second: u32) -> u32 {
        while first != second {
            (first, second) = (first.min(second), self.parent(first.max(second)));
        }
        first
    }

    /// `None` if no module is of this class or of a subclass.
    pub fn instances(&self, class: &str) -> Option<Instances> {
        let classes = Vec::from_iter(self.0.classes.iter().map(|names| names.iter().any(|name| name == class)));
        let is_instance = Vec::from_iter(self.0.modules.iter().map(|module| classes[module.class as usize]));
        let mut below = vec![(0, 0); is_instance.len()];
        for instance in (0..self.len()).filter(|module| is_instance[*module as usize]) {
            self.upward(instance).for_each(|it| below[it as usize] = (below[it as usize].0 + 1, instance));
        }
        (below[0].0 > 0).then_some(Instances { is_instance, below })
    }
}

/// Where a class occurs in a tree.
pub struct Instances {
    is_instance: Vec<bool>,
    /// For each module, how many instances it is or has below it, and one of them.
    below: Vec<(u32, u32)>,
}

impl Instances {
    /// The innermost instance that is the module, or is above it.
    pub fn around(&self, tree: &Tree, module: u32) -> Option<u32> {
        tree.upward(module).find(|module| self.is_instance[*module as usize])
    }

    /// The only instance below the nearest ancestor that has any. If that has several, it is that ancestor.
    pub fn near(&self, tree: &Tree, module: u32) -> u32 {
        let ancestor = tree.upward(module).find(|module| self.below[*module as usize].0 > 0).unwrap_or(0);
        match self.below[ancestor as usize] {
            (1, only) => only,
            _ => ancestor,
        }
    }
}
