//! The tree of layers that work is credited to: modules, NVTX ranges, and five rows for the rest.

use foldhash::HashMap;

/// Bounds what a tree that is absurdly deep can cost.
const MAX_PATH_BYTES: usize = 4096;
/// Each layer has a copy of its name and its class, and a trace may give one long text to all of them.
const MAX_NAME_BYTES: usize = 1024;
/// Ranges that overlap without nesting make a new branch each time that one ends. Once the paths take so much, work is
/// credited to the nearest layer that there is.
const MAX_BYTES_OF_PATHS: usize = if cfg!(test) { 1 << 16 } else { 1 << 26 };

/// The same in every process. A parent's id is lower than its children's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LayerId(u32);

impl LayerId {
    pub const OTHER: Self = Self(0);
    pub(crate) const LOSS: Self = Self(1);
    pub(crate) const OPTIMIZER: Self = Self(2);
    pub const COMMUNICATION: Self = Self(3);
    pub const COPIES: Self = Self(4);

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug)]
pub struct Layer {
    /// The root's class, or `NVTX`. `None` for the five rows that belong to no model.
    pub model: Option<String>,
    /// As `named_modules` gives it, so empty for a root.
    pub path: String,
    pub parent: Option<LayerId>,
    pub class: Option<String>,
}

impl Layer {
    /// Its path. A root has none, and goes by its model.
    pub fn label(&self) -> &str {
        self.model.as_deref().filter(|_| self.path.is_empty()).unwrap_or(&self.path)
    }

    /// Its class. A row that belongs to no model, such as `(optimizer)`, goes by its own name.
    pub(crate) fn class_or_row(&self) -> Option<&str> {
        if self.model.is_some() { self.class.as_deref() } else { Some(&self.path) }
    }
}

const NVTX: &str = "NVTX";

pub(crate) struct Layers {
    layers: Vec<Layer>,
    /// By class, and by the number of the model among those of its class in its process.
    roots: HashMap<(String, u32), LayerId>,
    /// Outermost ranges have no parent.
    children: HashMap<(Option<LayerId>, String), LayerId>,
    bytes_of_paths: usize,
}

impl Default for Layers {
    fn default() -> Self {
        let row = |path: &str| Layer { model: None, path: path.to_owned(), parent: None, class: None };
        let layers = ["(other)", "(loss)", "(optimizer)", "(communication)", "(copies)"].map(row).into();
        Self { layers, roots: HashMap::default(), children: HashMap::default(), bytes_of_paths: 0 }
    }
}

impl Layers {
    pub fn root(&mut self, class: &str, number: u32) -> LayerId {
        let class = short(class);
        *self.roots.entry((class.to_owned(), number)).or_insert_with(|| {
            let class = Some(class.to_owned());
            push(&mut self.layers, Layer { model: class.clone(), path: String::new(), parent: None, class })
        })
    }

    pub fn module(&mut self, parent: LayerId, name: &str, class: &str) -> LayerId {
        self.child(Some(parent), '.', short(name), Some(class))
    }

    pub fn range(&mut self, parent: Option<LayerId>, name: &str, class: Option<&str>) -> LayerId {
        self.child(parent, '/', name, class)
    }

    fn child(&mut self, parent: Option<LayerId>, separator: char, name: &str, class: Option<&str>) -> LayerId {
        let above = parent.map_or("", |parent| &self.layers[parent.index()].path);
        let is_full = above.len() > MAX_PATH_BYTES || self.bytes_of_paths > MAX_BYTES_OF_PATHS;
        let key = (parent, name.to_owned());
        if let Some(known) = self.children.get(&key).copied().or(parent.filter(|_| is_full)) {
            return known;
        }
        let path = if above.is_empty() { name.to_owned() } else { format!("{above}{separator}{name}") };
        self.bytes_of_paths += path.len();
        let layer =
            Layer { model: Some(NVTX.to_owned()), path, parent, class: class.map(|class| short(class).to_owned()) };
        *self.children.entry(key).or_insert(push(&mut self.layers, layer))
    }

    pub fn label(&self, id: LayerId) -> &str {
        self.layers[id.index()].label()
    }

    /// Numbers the models that share a class, and gives each layer its model's name.
    pub fn finish(mut self) -> Vec<Layer> {
        for ((class, number), id) in &self.roots {
            if self.roots.contains_key(&(class.clone(), 2)) {
                self.layers[id.index()].model = Some(format!("{class}#{number}"));
            }
        }
        for index in 0..self.layers.len() {
            if let Some(parent) = self.layers[index].parent {
                self.layers[index].model = self.layers[parent.index()].model.clone();
            }
        }
        self.layers
    }
}

fn short(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_NAME_BYTES)]
}

fn push(layers: &mut Vec<Layer>, layer: Layer) -> LayerId {
    layers.push(layer);
    LayerId(layers.len() as u32 - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_that_keeps_branching_stops_growing_and_keeps_what_it_has() {
        let mut layers = Layers::default();
        let mut branch =
            |first: u32| (first..first + 100).fold(None, |parent, n| Some(layers.range(parent, &n.to_string(), None)));
        let leaves = [0, 1, 2, 3, 4, 5, 6, 0].map(|first| branch(first).unwrap());
        assert_eq!(leaves[0], leaves[7]);
        assert_eq!(layers.finish()[leaves[6].index()].path, "6");
    }

    #[test]
    fn long_names_are_cut_between_characters() {
        let (mut layers, long, cut) = (Layers::default(), "€".repeat(100_000), "€".repeat(341));
        let root = layers.root(&long, 1);
        let child = layers.module(root, &long, &long);
        let layer = layers.finish().swap_remove(child.index());
        assert_eq!([layer.model, Some(layer.path), layer.class].map(Option::unwrap), [cut.as_str(); 3]);
    }
}
