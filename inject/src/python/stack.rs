//! A thread's frames.

use std::hash::{BuildHasher, Hasher};

use super::interpreter::Python;
use super::layout::{self, Cells, LAYOUTS, Layout, Lines};
use super::lines;
use crate::os::{self, Memory};

/// A deeper stack loses its outermost frames.
const MAX_FRAMES: usize = 512;
const MAX_LINE_TABLE: usize = 4 << 20;
/// So many bytes at each end of a file name and of a line table tell one function from another.
const END_BYTES: usize = 256;
/// From this value of a frame's owner up, it is the interpreter's own.
const OWNED_BY_INTERPRETER: u8 = 3;
/// From 3.14, the low bits of a reference in a frame say how it is counted.
pub(super) const TAG_BITS: usize = 3;

#[derive(Clone, Copy)]
pub struct Frame {
    pub(super) locals: usize,
    pub(super) code: usize,
    function: u64,
    /// From Python 3.12 each code object has a number of its own, so that [`Frame::function`] is never another's.
    is_numbered: bool,
    pub position: usize,
}

impl Frame {
    /// Stands for the function, as long as its code is not freed. See [`Python::identity`].
    #[inline]
    pub fn function(&self) -> u64 {
        self.function
    }
}

/// The index among a function's locals of its first argument, or of the cell that holds it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SelfSlot(pub u16);

/// The addresses of a thread's frames, innermost first, as [`Layout::outline`] has last found them.
pub struct Outline {
    count: usize,
    addresses: Box<[usize; MAX_FRAMES]>,
}

impl Default for Outline {
    fn default() -> Self {
        Self { count: 0, addresses: Box::new([0; MAX_FRAMES]) }
    }
}

impl Layout {
    #[inline(always)]
    fn innermost_frame(&self, memory: impl Memory, thread: usize) -> Option<usize> {
        let (first, then) = self.current_frame;
        let current = memory.pointer(thread + first)?;
        then.map_or(Some(current), |to| memory.pointer(current.wrapping_add(to)))
    }

    /// Finds the frames that [`Python::frames`] would give, and returns a hash of the addresses of their code and their
    /// positions. `None` if there are no frames.
    #[inline(always)]
    pub fn outline(&self, memory: impl Memory, thread: usize, outline: &mut Outline) -> Option<u64> {
        let mut address = self.innermost_frame(memory, thread)?;
        // Each frame leads to the next, so their loads would wait for each other. Most are where they were last time.
        for earlier in outline.addresses.iter().take(outline.count) {
            os::prefetch(earlier.wrapping_add(self.frame_previous) as *const u8);
        }
        let position_bits = if matches!(self.lines, Lines::Locations { .. }) { usize::MAX } else { u32::MAX as usize };
        let (mut hash, mut count) = (0_u64, 0);
        for _ in 0..MAX_FRAMES {
            let owner = self.frame_owner.map_or(Some([0]), |owner| memory.array(address.wrapping_add(owner)))?;
            let code = memory.word(address.wrapping_add(self.frame_code))?;
            if owner[0] < OWNED_BY_INTERPRETER && code != 0 {
                let position = memory.word(address.wrapping_add(self.frame_position))? & position_bits;
                let words = ((code & !TAG_BITS) as u64).rotate_left(29) ^ position as u64;
                hash = (hash.rotate_left(23) ^ words).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                outline.addresses[count % MAX_FRAMES] = address;
                count += 1;
            }
            let Some(previous) = memory.pointer(address.wrapping_add(self.frame_previous)) else { break };
            address = previous;
        }
        outline.count = count;
        (count > 0).then_some(hash | 1)
    }

    /// One frame of an outline that has just been made.
    #[inline(always)]
    pub fn frame_of(&self, memory: impl Memory, outline: &Outline, index: usize) -> Option<Frame> {
        let address = *outline.addresses[..outline.count.min(MAX_FRAMES)].get(index)?;
        self.python_frame(memory, address, memory.word(address.wrapping_add(self.frame_code))?)
    }

    fn each_frame(&self, memory: impl Memory, thread: usize, mut visit: impl FnMut(Frame)) -> Option<()> {
        let mut address = self.innermost_frame(memory, thread)?;
        for _ in 0..MAX_FRAMES {
            if let Some(frame) = self.frame(memory, address) {
                visit(frame);
            }
            address = memory.pointer(address.wrapping_add(self.frame_previous))?;
        }
        Some(())
    }

    #[inline(always)]
    fn frame(&self, memory: impl Memory, address: usize) -> Option<Frame> {
        let field = |offset: usize| address.wrapping_add(offset);
        if let Some(owner) = self.frame_owner
            && memory.array::<1>(field(owner))?[0] >= OWNED_BY_INTERPRETER
        {
            return None;
        }
        self.python_frame(memory, address, memory.pointer(field(self.frame_code))?)
    }

    #[inline(always)]
    fn python_frame(&self, memory: impl Memory, address: usize, tagged_code: usize) -> Option<Frame> {
        let (field, code) = (|offset: usize| address.wrapping_add(offset), tagged_code & !TAG_BITS);
        let position = match self.lines {
            Lines::Steps => memory.int(field(self.frame_position))?.max(0) as usize,
            Lines::Ranges => 2 * memory.int(field(self.frame_position))?.max(0) as usize,
            Lines::Locations { instructions } => {
                memory.word(field(self.frame_position))?.saturating_sub(code.wrapping_add(instructions))
            }
        };
        let of_code = |offset: usize| code.wrapping_add(offset);
        let number = |offset: usize| memory.int(of_code(offset)).map(|number| u64::from(number as u32));
        // Small numbers go into the bits that addresses do not differ in, so that the two cannot cancel out.
        let mark = match self.code_version {
            Some(version) => number(version)?.rotate_left(44),
            None => {
                let file = memory.word(of_code(self.code_file))? as u64;
                file.rotate_left(24) ^ (number(self.code_first_line)? << 44) ^ number(self.code_argument_count)? & 0xf
            }
        };
        let function = (code as u64 ^ mark).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Some(Frame {
            locals: field(self.frame_locals),
            code,
            function,
            is_numbered: self.code_version.is_some(),
            position,
        })
    }

    /// A hash of the code's file name, its own name and its line table.
    #[inline(never)]
    fn contents(&self, memory: impl Memory, frame: &Frame) -> Option<u64> {
        let mut hasher = foldhash::fast::FixedState::default().build_hasher();
        let mut add = |start: usize, length: usize| {
            let mut buffer = [0; END_BYTES];
            let part = &mut buffer[..length.min(END_BYTES)];
            memory.read(start, part)?;
            hasher.write(part);
            if length > END_BYTES {
                memory.read(start.wrapping_add(length - END_BYTES), part)?;
                hasher.write(part);
            }
            hasher.write_usize(length);
            Some(())
        };
        let length = |object: usize| memory.word(object.wrapping_add(layout::OBJECT_LENGTH));
        for field in [self.code_file, self.code_name] {
            let string = memory.pointer(frame.code.wrapping_add(field))?;
            let [state] = memory.array(string.wrapping_add(layout::STRING_STATE))?;
            if state & layout::STRING_COMPACT != 0 {
                let data = if state & layout::STRING_ASCII != 0 { self.string_data.0 } else { self.string_data.1 };
                add(string.wrapping_add(data), length(string)?.wrapping_mul(usize::from(state >> 2 & 7)))?;
            }
        }
        let table = memory.pointer(frame.code.wrapping_add(self.code_line_table))?;
        add(table.wrapping_add(layout::BYTES_DATA), length(table)?)?;
        Some(hasher.finish())
    }
}

impl Python {
    /// Innermost first.
    pub fn frames(&self, memory: impl Memory, thread: usize) -> Vec<Frame> {
        let mut frames = Vec::with_capacity(64);
        self.layout.each_frame(memory, thread, |frame| frames.push(frame));
        frames
    }

    /// Calls `work` with this version's layout. Each version gets a copy of it, in which the offsets are constants.
    #[inline(always)]
    pub fn with_layout<T>(&self, work: impl FnOnce(&Layout) -> T) -> T {
        macro_rules! by_version {
            ($($index:literal)*) => {
                match self.layout_index {
                    $($index => work(const { &LAYOUTS[$index] }),)*
                    _ => work(self.layout),
                }
            };
        }
        by_version!(2 3 4 5 6 7 8 9)
    }

    /// Stands for the function even if its code is freed and another takes its address, as happens with `exec`, `runpy`
    /// and notebook cells.
    #[inline]
    pub fn identity(&self, memory: impl Memory, frame: &Frame) -> u64 {
        if frame.is_numbered {
            return frame.function();
        }
        frame.function() ^ self.layout.contents(memory, frame).unwrap_or(0)
    }

    /// The file and the function's name.
    pub fn describe(&self, memory: impl Memory, frame: &Frame) -> Option<(Vec<u8>, Vec<u8>)> {
        if memory.word(frame.code.checked_add(layout::OBJECT_TYPE)?)? != self.code_type {
            return None;
        }
        let name = self.string(memory, memory.pointer(frame.code + self.layout.code_name)?)?;
        Some((self.string(memory, memory.pointer(frame.code + self.layout.code_file)?)?, name))
    }

    pub fn line(&self, memory: impl Memory, frame: &Frame) -> Option<u32> {
        let table = memory.pointer(frame.code + self.layout.code_line_table)?;
        let length = memory.word(table.wrapping_add(layout::OBJECT_LENGTH))?.min(MAX_LINE_TABLE);
        let table = memory.bytes(table + layout::BYTES_DATA, length)?;
        let distance = match self.layout.lines {
            Lines::Steps => lines::from_steps(&table, frame.position),
            Lines::Ranges => lines::from_ranges(&table, frame.position),
            Lines::Locations { .. } => lines::from_locations(&table, frame.position),
        };
        (i64::from(memory.int(frame.code + self.layout.code_first_line)?) + distance?).try_into().ok()
    }

    /// `None` for a function without arguments.
    pub fn self_slot(&self, memory: impl Memory, frame: &Frame) -> Option<SelfSlot> {
        if memory.int(frame.code + self.layout.code_argument_count)? < 1 {
            return None;
        }
        let Cells::AfterLocals { local_count, names, arguments, width } = self.layout.cells else {
            return Some(SelfSlot(0));
        };
        let Some(arguments) = memory.pointer(frame.code + arguments) else { return Some(SelfSlot(0)) };
        let cells = memory.word(memory.pointer(frame.code + names)? + layout::OBJECT_LENGTH)?;
        let holds_self = |cell: &usize| memory.bytes(arguments + cell * width, width) == Some(vec![0; width]);
        let locals = memory.int(frame.code + local_count)? as usize;
        (0..cells).find(holds_self).map_or(0, |cell| locals + cell).try_into().ok().map(SelfSlot)
    }

    /// Whether the function's first argument is named `self` or, from Python 3.11 on, it was defined in this class or in
    /// one of its bases.
    pub fn is_method_of(&self, memory: impl Memory, frame: &Frame, class: usize) -> bool {
        let first_name = || {
            let names = memory.pointer(frame.code + self.layout.code_local_names)?;
            let has_names = memory.word(names + layout::OBJECT_LENGTH)? > 0;
            self.string(memory, has_names.then(|| memory.pointer(names + self.layout.tuple_items))??)
        };
        let is_in_class = || {
            let name = self.string(memory, memory.pointer(frame.code + self.layout.code_qualified_name?)?)?;
            Some(self.has_base_named(memory, class, name.rsplit(|byte| *byte == b'.').nth(1)?))
        };
        first_name().is_some_and(|name| name == b"self") || is_in_class() == Some(true)
    }

    /// The object in the slot.
    #[inline(always)]
    pub fn first_argument(&self, memory: impl Memory, frame: &Frame, slot: SelfSlot) -> Option<usize> {
        let local = frame.locals + usize::from(slot.0) * size_of::<usize>();
        let object = Some(memory.word(local)? & !TAG_BITS).filter(|object| *object != 0)?;
        let is_cell = memory.word(object + layout::OBJECT_TYPE)? == self.cell_type;
        if is_cell { memory.pointer(object + layout::CELL_CONTENTS) } else { Some(object) }
    }
}
