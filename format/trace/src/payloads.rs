//! The payloads of NVTX ranges, and the schemas that say where their fields are. The numbers are those of
//! nvToolsExtPayload.h.

use bincode::{Decode, Encode};

use crate::TextId;

/// A schema as the program registered it. It is defined before the first payload that has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct PayloadSchema {
    /// The trace's own number for it.
    pub id: u32,
    /// NVTX's number for it, which is unique only within its domain.
    pub registered_id: u64,
    pub domain: Vec<u8>,
    pub name: Vec<u8>,
    /// The most that a field is aligned to, or zero.
    pub pack_align: u64,
    pub entries: Vec<SchemaEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct SchemaEntry {
    pub name: Vec<u8>,
    pub value_type: u64,
    pub flags: u64,
    /// Zero after the first entry means that it follows the entry before.
    pub offset: u64,
}

/// The payload of every range that is pushed with this text. Each pair of a name and a payload has a text of its own.
/// A payload that came with the end of a range has a text that no range refers to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct RangePayload {
    pub text: TextId,
    pub schema: u32,
    /// All but the integers are zeroed, as padding and addresses differ from call to call.
    pub bytes: Vec<u8>,
    /// The registered strings that it points to, each with the index of its entry.
    pub strings: Vec<(u32, TextId)>,
}

/// An entry that is an integer or a registered string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PayloadField {
    pub entry: u32,
    pub offset: u16,
    /// 1, 2, 4 or 8.
    pub size: u8,
    pub is_string: bool,
}

const REGISTERED_STRING: u64 = 80;
/// The flags that make an entry a pointer, an offset or an array.
const INDIRECT: u64 = 0b111_1110;
/// Fields that lie further into a payload are not recorded.
const MAX_BYTES: u64 = 512;

/// On a 64-bit Linux.
fn size_of_type(value_type: u64) -> Option<u8> {
    match value_type {
        1 | 2 | 11 | 12 | 32 => Some(1),
        3 | 4 | 13 | 14 => Some(2),
        5 | 6 | 15 | 16 => Some(4),
        7..=10 | 17 | 18 | 22 | REGISTERED_STRING => Some(8),
        _ => None,
    }
}

impl PayloadSchema {
    /// Other entries are left out, and so are those whose offset depends on the size of another.
    pub fn fields(&self) -> Vec<PayloadField> {
        let (mut fields, mut previous_end) = (Vec::new(), Some(0u64));
        for (index, entry) in (0..).zip(&self.entries) {
            let end = previous_end.take();
            let Some(size) = size_of_type(entry.value_type).filter(|_| entry.flags & INDIRECT == 0) else { continue };
            let align = if self.pack_align == 0 { size.into() } else { self.pack_align.min(size.into()) };
            let offset =
                if entry.offset == 0 { end.map(|end| end.next_multiple_of(align)) } else { Some(entry.offset) };
            if let Some(offset) = offset.filter(|offset| *offset <= MAX_BYTES - u64::from(size)) {
                let is_string = entry.value_type == REGISTERED_STRING;
                fields.push(PayloadField { entry: index, offset: offset as u16, size, is_string });
                previous_end = Some(offset + u64::from(size));
            }
        }
        fields
    }
}

impl PayloadField {
    pub fn range(self) -> std::ops::Range<usize> {
        self.offset.into()..usize::from(self.offset) + usize::from(self.size)
    }

    /// Its bits, without extending a sign. `None` if the payload is too short.
    #[inline]
    pub fn read(self, payload: &[u8]) -> Option<u64> {
        let bytes = payload.get(self.range())?;
        Some(match bytes.try_into() {
            Ok(word) => u64::from_le_bytes(word),
            Err(_) => bytes.iter().rfold(0, |value, byte| value << 8 | u64::from(*byte)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_that_is_left_out_follows_the_entry_before_if_its_size_is_known() {
        let entry = |(value_type, flags, offset)| SchemaEntry { name: Vec::new(), value_type, flags, offset };
        let entries = [(5, 0, 0), (22, 0, 0), (1 << 24, 0, 16), (5, 0, 0), (80, 0, 24), (5, 2, 32), (5, 0, u64::MAX)];
        let schema = PayloadSchema { entries: entries.map(entry).into(), ..PayloadSchema::default() };
        let places = Vec::from_iter(schema.fields().into_iter().map(|field| (field.entry, field.range())));
        assert_eq!(places, [(0, 0..4), (1, 8..16), (4, 24..32)]);
    }
}
