//! A map for the passes over every launch, whose keys come in the same order in each step.

use std::hash::Hash;

use crate::interner::Interner;

/// It guesses the next key as an [`Interner`] does, and keeps its entries in the order in which they were made.
pub struct LoopMap<K, V> {
    keys: Interner<K>,
    values: Vec<V>,
}

impl<K, V> Default for LoopMap<K, V> {
    fn default() -> Self {
        Self { keys: Interner::default(), values: Vec::new() }
    }
}

impl<K: Eq + Hash, V> LoopMap<K, V> {
    /// The entry's place in the order, and its value.
    #[inline(always)]
    pub fn numbered(&mut self, key: K, first: impl FnOnce() -> V) -> (u32, &mut V) {
        let number = self.keys.intern(key);
        if number as usize == self.values.len() {
            self.values.push(first());
        }
        (number, &mut self.values[number as usize])
    }

    #[inline(always)]
    pub fn or_insert_with(&mut self, key: K, first: impl FnOnce() -> V) -> &mut V {
        self.numbered(key, first).1
    }

    #[inline(always)]
    pub fn or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        self.or_insert_with(key, V::default)
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        Some(&self.values[self.keys.number_of(key)? as usize])
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        Some(&mut self.values[self.keys.number_of(key)? as usize])
    }

    pub fn values_mut(&mut self) -> &mut [V] {
        &mut self.values
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.keys.iter().zip(&self.values)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.keys.iter().zip(&mut self.values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_guess_still_finds_the_entry() {
        let mut counts = LoopMap::<char, u32>::default();
        "abcabcabcacbbbdab".chars().for_each(|key| *counts.or_default(key) += 1);
        assert_eq!(Vec::from_iter(counts.iter()), [(&'a', &5), (&'b', &7), (&'c', &4), (&'d', &1)]);
    }
}
