//! Picks a few kinds of record out of a part, at little more than the cost of unpacking it.

use std::path::Path;

use crate::decoder::undecoded;
use crate::{Folder, Reader, Record};

impl Folder {
    /// Passes on a part's [`NativeBinary`](crate::NativeBinary) and [`NativeSite`](crate::NativeSite) records.
    pub fn read_native_stacks(part: &Path, each: impl FnMut(Record)) {
        read_kinds(part, [90, 91], each);
    }

    /// Passes on a part's [`Text`](crate::Text) and [`Work`](crate::Work) records.
    pub fn read_works(part: &Path, each: impl FnMut(Record)) {
        read_kinds(part, [5, 7], each);
    }
}

fn read_kinds(part: &Path, kinds: [u16; 2], mut each: impl FnMut(Record)) {
    let Ok(mut reader) = Folder::open_part(part).and_then(|file| Reader::resume(part, file, 0)) else { return };
    while let Ok(Some(frame)) = reader.next_frame() {
        for (kind, payload) in undecoded(&frame.contents).filter(|(kind, _)| kinds.contains(kind)) {
            if let Ok(Some(record)) = Record::decode(kind, payload) {
                each(record);
            }
        }
    }
}
