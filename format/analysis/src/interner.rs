//! Gives equal values the same small number.

use std::hash::Hash;
use std::ops::Deref;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use indexmap::set::Slice;

/// Dereferences to the values, in the order of their numbers.
///
/// A program's steps repeat, so a value is first compared with the one that followed its predecessor last time. It is
/// hashed only if that guess is wrong.
pub struct Interner<T> {
    values: IndexSet<T, RandomState>,
    /// For each value, the number of the one that last came after it.
    successors: Vec<u32>,
    last: u32,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: IndexSet::default(), successors: Vec::new(), last: 0 }
    }
}

impl<T: Eq + Hash> Interner<T> {
    #[inline(always)]
    pub fn intern(&mut self, value: T) -> u32 {
        self.last = match self.successors.get(self.last as usize) {
            Some(&guess) if self.values[guess as usize] == value => guess,
            _ => self.look_up(value),
        };
        self.last
    }

    #[inline(never)]
    fn look_up(&mut self, value: T) -> u32 {
        let (number, is_new) = self.values.insert_full(value);
        if is_new {
            self.successors.push(number as u32);
        }
        self.successors[self.last as usize] = number as u32;
        number as u32
    }

    pub fn number_of(&self, value: &T) -> Option<u32> {
        Some(self.values.get_index_of(value)? as u32)
    }

    pub fn into_values(self) -> Vec<T> {
        self.values.into_iter().collect()
    }
}

impl<T> Deref for Interner<T> {
    type Target = Slice<T>;

    fn deref(&self) -> &Slice<T> {
        self.values.as_slice()
    }
}
