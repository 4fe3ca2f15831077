//! Follows pointers from many objects at once, with one system call for each step instead of one for each read.

use std::cell::{Cell, RefCell};

use foldhash::HashMap;
use kerntap_trace::Nanos;

use super::memory::{Copied, Memory};
use super::time::now;

/// Memory is copied in aligned chunks of this size. One holds most objects, and never reaches into another page.
const CHUNK: usize = 256;
/// The kernel takes at most 1,024 pieces in one call.
const CHUNKS_PER_CALL: usize = 1024;
/// With more bytes than this, the copies are discarded before the next batch.
const MAX_KEPT: usize = 1 << 19;
/// A longer read can only come from a stale count.
const MAX_READ: usize = 1 << 20;
/// A value outside this range is no pointer, and is not worth a system call.
const ADDRESSES: std::ops::Range<usize> = 1 << 12..1 << 56;

/// Reads as [`Copied`] does, but only inside [`Batched::map`].
pub struct Batched {
    memory: Copied,
    deadline: Nanos,
    /// By the chunk's address: where its copy starts in `bytes`, or `None` if it is not mapped.
    chunks: RefCell<HashMap<usize, Option<usize>>>,
    bytes: RefCell<Vec<u8>>,
    /// The addresses of the chunks that were asked for and have not been copied yet.
    missing: RefCell<Vec<usize>>,
    is_late: Cell<bool>,
}

impl Batched {
    pub fn new(memory: Copied, deadline: Nanos) -> Self {
        let (chunks, bytes, missing, is_late) = Default::default();
        Self { memory, deadline, chunks, bytes, missing, is_late }
    }

    /// Whether a batch was cut short by the deadline.
    pub fn is_late(&self) -> bool {
        self.is_late.get()
    }

    /// Gives the result of `read` for each item, or `None` for those that were not finished by the deadline.
    ///
    /// A read of memory that has not been copied yet fails. The result for that item is then discarded, and `read` is
    /// called for it again once all that was missing has been copied. So it must not remember a failure.
    pub fn map<I, T>(&self, items: &[I], read: impl Fn(&I) -> Option<T>) -> Vec<Option<T>> {
        if self.bytes.borrow().len() > MAX_KEPT {
            self.bytes.borrow_mut().clear();
            self.chunks.borrow_mut().clear();
        }
        let mut results: Vec<Option<T>> = items.iter().map(|_| None).collect();
        let mut unfinished: Vec<usize> = (0..items.len()).collect();
        while !unfinished.is_empty() && !self.is_late() {
            unfinished.retain(|&index| {
                let missing_before = self.missing.borrow().len();
                let result = read(&items[index]);
                let is_finished = self.missing.borrow().len() == missing_before;
                if is_finished {
                    results[index] = result;
                }
                !is_finished
            });
            let mut missing = self.missing.take();
            missing.sort_unstable();
            missing.dedup();
            missing.chunks(CHUNKS_PER_CALL).for_each(|addresses| self.copy(addresses));
        }
        results
    }

    /// Where the copy of this byte lies in `bytes`. If its chunk has not been copied yet, the next call copies it.
    fn find(&self, address: usize) -> Option<usize> {
        let within = address % CHUNK;
        let Some(start) = self.chunks.borrow().get(&(address - within)).copied() else {
            self.missing.borrow_mut().push(address - within);
            return None;
        };
        Some(start? + within)
    }

    /// It goes on after a missing chunk, so that the next call copies them all.
    fn read_across_chunks(&self, address: usize, into: &mut [u8]) -> Option<()> {
        let (first, rest) = into.split_at_mut(CHUNK - address % CHUNK);
        let (mut next, mut is_complete) = (address, true);
        for piece in std::iter::once(first).chain(rest.chunks_mut(CHUNK)) {
            is_complete &= self.read(next, piece).is_some();
            next += piece.len();
        }
        is_complete.then_some(())
    }

    /// One chunk that is not mapped fails the whole call, so it is found by bisection.
    fn copy(&self, addresses: &[usize]) {
        if now() >= self.deadline {
            return self.is_late.set(true);
        }
        let mut pieces: Vec<(usize, usize)> = Vec::with_capacity(addresses.len());
        for &address in addresses {
            match pieces.last_mut() {
                Some((start, length)) if *start + *length == address => *length += CHUNK,
                _ => pieces.push((address, CHUNK)),
            }
        }
        let mut bytes = self.bytes.borrow_mut();
        let start = bytes.len();
        bytes.resize(start + addresses.len() * CHUNK, 0);
        if self.memory.gather(&pieces, &mut bytes[start..]).is_some() {
            let offsets = (start..).step_by(CHUNK).map(Some);
            return self.chunks.borrow_mut().extend(addresses.iter().copied().zip(offsets));
        }
        bytes.truncate(start);
        drop(bytes);
        if let [address] = addresses {
            self.chunks.borrow_mut().insert(*address, None);
        } else {
            let (first, second) = addresses.split_at(addresses.len() / 2);
            self.copy(first);
            self.copy(second);
        }
    }
}

impl Memory for &Batched {
    #[inline]
    fn read(self, address: usize, into: &mut [u8]) -> Option<()> {
        if !ADDRESSES.contains(&address) || into.len() > MAX_READ {
            return None;
        }
        if address % CHUNK + into.len() > CHUNK {
            return self.read_across_chunks(address, into);
        }
        let start = self.find(address)?;
        into.copy_from_slice(&self.bytes.borrow()[start..][..into.len()]);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_to_unmapped_memory_costs_only_its_own_item() {
        let values: Vec<Box<[usize; 100]>> = (0..3000).map(|value| Box::new([value; 100])).collect();
        let mut pointers: Vec<usize> = values.iter().map(|value| value.as_ptr() as usize).collect();
        (pointers[7], pointers[2000]) = (1 << 12, 0);
        let items: Vec<usize> = pointers.iter().map(|pointer| std::ptr::from_ref(pointer) as usize).collect();
        let memory = &Batched::new(Copied::new(), Nanos(u64::MAX));
        let read = memory.map(&items, |item| memory.bytes(memory.pointer(*item)?, 800));
        for (index, bytes) in read.into_iter().enumerate() {
            assert_eq!(bytes, (index != 7 && index != 2000).then(|| index.to_ne_bytes().repeat(100)));
        }
    }

    #[test]
    fn nothing_is_read_after_the_deadline() {
        let (value, memory) = (7usize, &Batched::new(Copied::new(), now()));
        assert_eq!(memory.map(&[&raw const value as usize], |address| memory.word(*address)), [None]);
        assert!(memory.is_late());
    }
}
