//! The tree of an `nn.Module`. Other threads may change it at any time, so all of it is read by copies that cannot fault.

use std::cell::RefCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::interpreter::Python;
use super::layout::{self, Values};
use crate::os::{Copied, Memory, Remembering, Snapshot};

const MAX_ENTRIES: usize = 1 << 20;
const MAX_BASES: usize = 64;
const MAX_SLOTS: usize = 64;
const WORD: usize = size_of::<usize>();

/// The interned string `_modules`, once it has been seen.
static MODULES_KEY: AtomicUsize = AtomicUsize::new(0);
/// The same for `_parameters`.
static PARAMETERS_KEY: AtomicUsize = AtomicUsize::new(0);
/// The same for `_buffers`.
static BUFFERS_KEY: AtomicUsize = AtomicUsize::new(0);

/// An entry of a dict.
#[derive(Clone, Copy)]
pub struct Entry {
    pub key: usize,
    pub value: usize,
    /// Where the value is stored. Unless the dict is split, the key lies just before it.
    slot: usize,
}

impl Entry {
    /// For an entry of `_modules`.
    pub fn add_to(&self, snapshot: &mut Snapshot) {
        snapshot.add(self.slot - WORD, [self.key, self.value].map(usize::to_ne_bytes).as_flattened());
    }
}

/// One reading of a module's `_modules`.
pub struct Children {
    /// Each has the name's string as its key, and the child as its value.
    pub entries: Vec<Entry>,
    /// The pointers that lead from the module to the table of entries.
    pub route: Snapshot,
    /// The count of entries, and the entries.
    pub contents: Snapshot,
}

impl Python {
    pub fn is_module_class(&self, memory: Copied, class: usize) -> bool {
        self.has_base_named(memory, class, b"Module")
    }

    /// The class itself counts too.
    pub(super) fn has_base_named(&self, memory: impl Memory, class: usize, name: &[u8]) -> bool {
        let is_named = |base: usize| self.class_name(memory, base).is_some_and(|own| own == name);
        self.bases(memory, class).is_some_and(|bases| bases.into_iter().rev().any(is_named))
    }

    /// The class and its bases, in the order of method resolution.
    fn bases(&self, memory: impl Memory, class: usize) -> Option<Vec<usize>> {
        let order = memory.pointer(class.checked_add(layout::TYPE_MRO)?)?;
        let count = memory.word(order.checked_add(layout::OBJECT_LENGTH)?)?.min(MAX_BASES);
        words(memory, order + self.layout.tuple_items, count)
    }

    /// A module's `_modules` and `_parameters`.
    pub fn module_dicts(&self, memory: impl Memory, module: usize) -> Option<[usize; 2]> {
        let attributes = self.attributes(memory, memory, module)?;
        let children = self.find_attribute(memory, &attributes, b"_modules", &MODULES_KEY);
        let parameters = self.find_attribute(memory, &attributes, b"_parameters", &PARAMETERS_KEY);
        Some([children?.value, parameters?.value])
    }

    /// A module's `_buffers`.
    pub fn module_buffers(&self, memory: impl Memory, module: usize) -> Option<usize> {
        let attributes = self.attributes(memory, memory, module)?;
        Some(self.find_attribute(memory, &attributes, b"_buffers", &BUFFERS_KEY)?.value)
    }

    /// The values of these attributes in the object's `__dict__`.
    pub fn attributes_named<const N: usize>(
        &self,
        memory: impl Memory,
        object: usize,
        names: [&str; N],
    ) -> Option<[Option<usize>; N]> {
        let attributes = self.attributes(memory, memory, object)?;
        let find = |name: &str| self.find_attribute(memory, &attributes, name.as_bytes(), &AtomicUsize::new(0));
        Some(names.map(|name| Some(find(name)?.value)))
    }

    /// The name of the class, and then those of its bases.
    pub fn class_names(&self, memory: impl Memory, class: usize) -> Option<Vec<String>> {
        let names = Vec::from_iter(self.bases(memory, class)?.into_iter().map(|base| self.class_name(memory, base)));
        names.into_iter().map(|name| Some(String::from_utf8_lossy(&name?).into_owned())).collect()
    }

    /// In the order of insertion. `None` if the object is not a dict.
    pub fn dict_entries(&self, memory: impl Memory, dict: usize) -> Option<Vec<Entry>> {
        self.entries(memory, memory, memory, dict)
    }

    /// The tensors in the `__slots__` and the `__dict__` of an instance of a tensor subclass.
    pub fn inner_tensors(&self, memory: impl Memory, tensor: usize) -> Vec<usize> {
        let Some(class) = self.class_of(memory, tensor) else { return Vec::new() };
        // It is `torch._C.TensorBase`, or `torch._C._TensorBase` in older versions.
        let is_base = |base: &usize| self.class_name(memory, *base).is_some_and(|name| name.ends_with(b"TensorBase"));
        let Some(base) = self.bases(memory, class).and_then(|bases| bases.into_iter().rfind(is_base)) else {
            return Vec::new();
        };
        let slots = || {
            let [start, end] = [base, class].map(|class| memory.word(class + layout::TYPE_BASIC_SIZE));
            words(memory, tensor.checked_add(start?)?, (end?.checked_sub(start?)? / WORD).min(MAX_SLOTS))
        };
        let mut values = slots().unwrap_or_default();
        values.extend(self.attributes(memory, memory, tensor).into_iter().flatten().map(|entry| entry.value));
        values.retain(|value| {
            let bases = self.class_of(memory, *value).and_then(|class| self.bases(memory, class));
            bases.is_some_and(|bases| bases.contains(&base))
        });
        values
    }

    /// `known_key` remembers the interned name, which saves reading the keys of the next object.
    fn find_attribute(
        &self,
        memory: impl Memory,
        attributes: &[Entry],
        name: &[u8],
        known_key: &AtomicUsize,
    ) -> Option<Entry> {
        let known = attributes.iter().find(|entry| entry.key == known_key.load(Relaxed));
        let has_name = |entry: &&Entry| self.string(memory, entry.key).is_some_and(|key| key == name);
        let entry = known.or_else(|| attributes.iter().find(has_name))?;
        known_key.store(entry.key, Relaxed);
        Some(*entry)
    }

    /// `None` if the object has no such dict, or it cannot be read.
    pub fn children(&self, memory: Copied, module: usize) -> Option<Children> {
        let (route, contents) = Default::default();
        let attributes = self.attributes(Remembering(memory, &route), memory, module)?;
        let modules = self.find_attribute(memory, &attributes, b"_modules", &MODULES_KEY)?;
        RefCell::borrow_mut(&route).add(modules.slot, &modules.value.to_ne_bytes());
        let entries =
            self.entries(memory, Remembering(memory, &route), Remembering(memory, &contents), modules.value)?;
        Some(Children { entries, route: route.into_inner(), contents: contents.into_inner() })
    }

    /// What the object's `__dict__` holds. From Python 3.11 there is a real dict only once it has been asked for.
    /// `route` reads the pointers that lead to the table.
    fn attributes(&self, route: impl Memory, memory: impl Memory, object: usize) -> Option<Vec<Entry>> {
        let class = self.class_of(memory, object)?;
        let flags = memory.word(class.checked_add(layout::TYPE_FLAGS)?)?;
        let Some((values, names)) = self.layout.values.filter(|_| flags & layout::FLAG_MANAGED_DICT != 0) else {
            let field = object.checked_add(memory.pointer(class + layout::TYPE_DICT_OFFSET)?)?;
            return self.entries(memory, route, memory, route.pointer(field)?);
        };
        let field = object.checked_sub(layout::MANAGED_DICT_BEFORE)?;
        let values = match (route.word(field)?, values) {
            (0, Values::BeforeDict) => route.pointer(field.checked_sub(WORD)?)?,
            (0, Values::Inline) if flags & layout::FLAG_INLINE_VALUES != 0 => {
                object.checked_add(memory.word(class + layout::TYPE_BASIC_SIZE)?)?
            }
            (tagged, Values::Tagged) if tagged % 2 == 1 => tagged.checked_add(1)?,
            (dict, _) => return self.entries(memory, route, memory, dict),
        };
        self.table(memory, memory.pointer(class + names)?, values)
    }

    /// In the order of insertion. `route` reads the dict's own pointers, and `contents` the table.
    fn entries(
        &self,
        memory: impl Memory,
        route: impl Memory,
        contents: impl Memory,
        dict: usize,
    ) -> Option<Vec<Entry>> {
        let class = self.class_of(memory, dict)?;
        if memory.word(class.checked_add(layout::TYPE_FLAGS)?)? & layout::FLAG_DICT_SUBCLASS == 0 {
            return None;
        }
        let &[keys, values] = &words(route, dict + layout::DICT_KEYS, 2)?[..] else { return None };
        self.table(contents, keys, values)
    }

    /// `split` is the array of values, or zero if they lie with the keys.
    fn table(&self, memory: impl Memory, keys: usize, split: usize) -> Option<Vec<Entry>> {
        // A reference count comes first, then this header, an index table, and the entries. Each entry ends with its
        // key and its value.
        let (count, start, width) = if self.layout.compact_keys {
            let [_, index_bits, kind] = memory.array(keys.checked_add(WORD)?)?;
            let start = 1usize.checked_shl(index_bits.into())?.checked_add(4 * WORD)?;
            (memory.word(keys + 3 * WORD)?, start, if kind == 0 { 3 } else { 2 })
        } else {
            let slots = memory.word(keys.checked_add(WORD)?)?;
            let index_bytes: usize = 1 << [0xff, 0xffff, usize::MAX].iter().position(|most| slots <= *most)?;
            (memory.word(keys + 4 * WORD)?, slots.checked_mul(index_bytes)?.checked_add(5 * WORD)?, 3)
        };
        if count > MAX_ENTRIES {
            return None;
        }
        let (first, first_split) = (keys.checked_add(start)?, split.checked_add(self.layout.split_values)?);
        let entries = words(memory, first, count * width)?;
        let values = if split == 0 { None } else { Some(words(memory, first_split, count)?) };
        let entry = |(index, entry): (usize, &[usize])| {
            let (value, slot) = match &values {
                Some(values) => (values[index], first_split + index * WORD),
                None => (entry[width - 1], first + ((index + 1) * width - 1) * WORD),
            };
            Entry { key: entry[width - 2], value, slot }
        };
        let entries = entries.chunks_exact(width).enumerate().map(entry);
        let mut entries: Vec<Entry> = entries.collect();
        entries.retain(|entry| entry.key != 0 && entry.value != 0);
        Some(entries)
    }
}

pub(super) fn words(memory: impl Memory, address: usize, count: usize) -> Option<Vec<usize>> {
    let bytes = if count == 0 { Vec::new() } else { memory.bytes(address, count * WORD)? };
    Some(bytes.as_chunks().0.iter().map(|word| usize::from_ne_bytes(*word)).collect())
}
