//! Gives equal values the same small number.

use std::hash::Hash;
use std::ops::Deref;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use indexmap::set::Slice;

/// Dereferences to the values, in the order of their numbers.
pub struct Interner<T>(IndexSet<T, RandomState>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(IndexSet::default())
    }
}

impl<T: Eq + Hash> Interner<T> {
    #[inline]
    pub fn intern(&mut self, value: T) -> u32 {
        self.0.insert_full(value).0 as u32
    }

    pub fn into_values(self) -> Vec<T> {
        self.0.into_iter().collect()
    }
}

impl<T> Deref for Interner<T> {
    type Target = Slice<T>;

    fn deref(&self) -> &Slice<T> {
        self.0.as_slice()
    }
}
