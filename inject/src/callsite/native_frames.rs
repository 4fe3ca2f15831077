//! One thread's table of the return addresses that it has met, with their unwind rules.
//!
//! Most functions are called from the same place as last time. So each entry links to the one that followed it, and a
//! walk hashes an address only where it leaves that path. The entries of one stack lie next to each other.

use foldhash::HashMap;

use crate::unwind::Rule;

#[derive(Clone, Copy, Default)]
pub struct Frame {
    pub rule: Rule,
    pub is_users: bool,
}

#[derive(Clone, Copy)]
struct Entry {
    pc: usize,
    frame: Frame,
    caller: u32,
}

#[derive(Default)]
pub struct Frames {
    entries: Vec<Entry>,
    by_pc: HashMap<usize, u32>,
}

/// Where a walk is. A launch's walk always starts at the same address, which is the first entry.
#[derive(Default)]
pub struct Cursor {
    current: u32,
    expected: u32,
}

impl Frames {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.by_pc.clear();
    }

    /// The next frame of a walk. `learn` describes an address that is new.
    #[inline(always)]
    pub fn next(&mut self, cursor: &mut Cursor, pc: usize, learn: impl FnOnce() -> Frame) -> Frame {
        let (current, entry) = match self.entries.get(cursor.expected as usize) {
            Some(entry) if entry.pc == pc => (cursor.expected, entry),
            _ => {
                let index = self.turn(cursor.current, pc, learn);
                (index, &self.entries[index as usize])
            }
        };
        *cursor = Cursor { current, expected: entry.caller };
        entry.frame
    }

    #[inline(never)]
    fn turn(&mut self, callee: u32, pc: usize, learn: impl FnOnce() -> Frame) -> u32 {
        let index = self.by_pc.get(&pc).copied().unwrap_or_else(|| self.add(pc, learn()));
        self.entries[callee as usize].caller = index;
        index
    }

    #[cold]
    fn add(&mut self, pc: usize, frame: Frame) -> u32 {
        let index = self.entries.len() as u32;
        self.entries.push(Entry { pc, frame, caller: 0 });
        self.by_pc.insert(pc, index);
        index
    }
}
