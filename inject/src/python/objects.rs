//! Strings and classes.

use super::interpreter::Python;
use super::layout;
use crate::os::Memory;

const MAX_STRING: usize = 4096;

impl Python {
    /// As UTF-8. The bytes of a file name that were not UTF-8 come back as they were.
    pub fn string(&self, memory: impl Memory, object: usize) -> Option<Vec<u8>> {
        self.start_of_string(memory, object, MAX_STRING)
    }

    /// Up to `limit` characters of it.
    pub(super) fn start_of_string(&self, memory: impl Memory, object: usize, limit: usize) -> Option<Vec<u8>> {
        let [state] = memory.array(object.checked_add(layout::STRING_STATE)?)?;
        let (width, is_compact, is_ascii) =
            (usize::from(state >> 2 & 7), state & layout::STRING_COMPACT != 0, state & layout::STRING_ASCII != 0);
        if !is_compact || !matches!(width, 1 | 2 | 4) {
            return None;
        }
        let length = memory.word(object + layout::OBJECT_LENGTH)?.min(limit);
        if is_ascii {
            return memory.bytes(object + self.layout.string_data.0, length);
        }
        let mut text = Vec::new();
        for unit in memory.bytes(object + self.layout.string_data.1, length * width)?.chunks_exact(width) {
            let point = unit.iter().rfold(0, |point, byte| point << 8 | u32::from(*byte));
            match char::from_u32(point) {
                Some(c) => text.extend(c.encode_utf8(&mut [0; 4]).bytes()),
                None => text.push(point as u8),
            }
        }
        Some(text)
    }

    #[inline]
    pub fn class_of(&self, memory: impl Memory, object: usize) -> Option<usize> {
        memory.pointer(object.wrapping_add(layout::OBJECT_TYPE))
    }

    pub fn class_name(&self, memory: impl Memory, class: usize) -> Option<Vec<u8>> {
        memory.c_string(memory.pointer(class.checked_add(layout::TYPE_NAME)?)?)
    }
}
