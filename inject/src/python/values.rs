//! Lists, tuples, numbers and long strings, and the local variables of a frame.

use super::interpreter::Python;
use super::layout::{self, Cells};
use super::modules::words;
use super::stack::{Frame, TAG_BITS};
use crate::os::Memory;

const WORD: usize = size_of::<usize>();
/// A longer sequence counts as unreadable.
const MAX_ITEMS: usize = 1 << 16;

impl Python {
    /// The items of a list or a tuple.
    pub fn items(&self, memory: impl Memory, sequence: usize) -> Option<Vec<usize>> {
        let flags = self.class_flags(memory, sequence)?;
        let first = if flags & layout::FLAG_LIST_SUBCLASS != 0 {
            memory.word(sequence + layout::LIST_ITEMS)?
        } else if flags & layout::FLAG_TUPLE_SUBCLASS != 0 {
            sequence + self.layout.tuple_items
        } else {
            return None;
        };
        words(memory, first, memory.word(sequence + layout::OBJECT_LENGTH).filter(|count| *count <= MAX_ITEMS)?)
    }

    /// The value of an `int` that is known to lie between 1 and 2^30.
    pub fn small_int(&self, memory: impl Memory, object: usize) -> Option<u32> {
        if self.class_flags(memory, object)? & layout::FLAG_INT_SUBCLASS == 0 {
            return None;
        }
        memory.int(object + layout::INT_DIGITS)?.try_into().ok()
    }

    /// `None` if the object is not a string, or has more than `limit` characters.
    pub fn whole_string(&self, memory: impl Memory, object: usize, limit: usize) -> Option<String> {
        if self.class_flags(memory, object)? & layout::FLAG_STRING_SUBCLASS == 0
            || memory.word(object + layout::OBJECT_LENGTH)? > limit
        {
            return None;
        }
        let bytes = self.start_of_string(memory, object, limit)?;
        Some(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
    }

    /// The strings that name the frame's local variables, in the order of their slots.
    pub fn local_names(&self, memory: impl Memory, frame: &Frame) -> Option<Vec<usize>> {
        // `co_varnames` comes two words before `co_cellvars`, and `co_localsplusnames` two before `co_filename`.
        let later =
            if let Cells::AfterLocals { names, .. } = self.layout.cells { names } else { self.layout.code_file };
        self.items(memory, memory.pointer(frame.code + later - 2 * WORD)?)
    }

    /// The object in one of those slots. It is `None` before the variable is assigned, and after it is deleted.
    pub fn local(&self, memory: impl Memory, frame: &Frame, slot: usize) -> Option<usize> {
        Some(memory.word(frame.locals + slot * WORD)? & !TAG_BITS).filter(|object| *object != 0)
    }

    fn class_flags(&self, memory: impl Memory, object: usize) -> Option<usize> {
        memory.word(self.class_of(memory, object)?.checked_add(layout::TYPE_FLAGS)?)
    }
}
