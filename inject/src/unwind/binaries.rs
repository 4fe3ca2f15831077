//! The binaries that are loaded, from `/proc/self/maps` and from their headers in memory.
//!
//! Asking the loader would take its lock, and a fork that comes meanwhile leaves the child unable to load anything.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use kerntap_trace::Binary;
use object::LittleEndian as LE;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID, PT_GNU_EH_FRAME, PT_INTERP, PT_LOAD, PT_NOTE};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};

use super::owner::Owner;
use super::rule::Rule;
use crate::key::Key;
use crate::os::{Copied, Memory};

/// The ELF header and the program headers lie within this, and nearly always the build id too.
const HEADER_BYTES: usize = 4096;
const MAX_NOTE_BYTES: u64 = 4096;
/// For one binary. A full table is emptied.
const MAX_RULES: usize = 1 << 14;
const DELETED: &[u8] = b" (deleted)";

static UNLOADS: AtomicU32 = AtomicU32::new(0);

/// A library may have been unloaded, so another may take its addresses.
pub fn count_unload() {
    UNLOADS.fetch_add(1, Relaxed);
}

#[inline]
pub fn unloads() -> u32 {
    UNLOADS.load(Relaxed)
}

/// A file whose start is mapped at an address.
#[derive(Clone, PartialEq, Eq, Hash)]
struct MappedFile {
    start: usize,
    inode: u64,
    path: Vec<u8>,
}

pub struct Loaded {
    pub binary: Binary,
    pub owner: Owner,
    /// What the loader has added to the file's addresses.
    pub bias: usize,
    is_executable: bool,
    header: Key,
    eh_frame_index: Option<usize>,
    rules: HashMap<usize, Rule>,
}

#[derive(Default)]
pub struct Binaries {
    /// The executable mappings, in order. Generated code has no file.
    code: Vec<(Range<usize>, Option<MappedFile>)>,
    /// [`unloads`] when they were listed.
    listed_at: u32,
    /// Those in which an address has been looked up.
    loaded: HashMap<MappedFile, Loaded>,
}

impl Binaries {
    /// The binary that has this address in its code.
    pub fn find(&mut self, pc: usize) -> Option<&mut Loaded> {
        let is_replaced = |file: &MappedFile| self.loaded.get(file).is_some_and(|known| !known.is_at(file.start));
        if self.listed_at != unloads() || self.mapping(pc).is_none_or(|file| file.as_ref().is_some_and(is_replaced)) {
            self.list();
        }
        let file = self.mapping(pc)?.clone()?;
        if !self.loaded.contains_key(&file) {
            self.loaded.insert(file.clone(), Loaded::read(&file)?);
        }
        self.loaded.get_mut(&file)
    }

    /// Whether a shared library of the user's that has been on a stack is gone. It takes a system call for each.
    pub fn has_lost_a_library(&self) -> bool {
        let can_be_unloaded = |known: &Loaded| known.owner == Owner::User && !known.is_executable;
        self.loaded.iter().any(|(file, known)| can_be_unloaded(known) && !known.is_at(file.start))
    }

    fn mapping(&self, pc: usize) -> Option<&Option<MappedFile>> {
        let (range, file) = self.code.get(self.code.partition_point(|(range, _)| range.end <= pc))?;
        range.contains(&pc).then_some(file)
    }

    fn list(&mut self) {
        self.listed_at = unloads();
        self.code = code_mappings(&std::fs::read("/proc/self/maps").unwrap_or_default());
        let is_mapped = |file: &MappedFile| self.code.iter().any(|(_, mapped)| mapped.as_ref() == Some(file));
        self.loaded.retain(|file, known| is_mapped(file) && known.is_at(file.start));
    }
}

fn code_mappings(maps: &[u8]) -> Vec<(Range<usize>, Option<MappedFile>)> {
    let (mut code, mut latest) = (Vec::new(), None::<MappedFile>);
    let mut add = |line: &[u8]| {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut next = || str::from_utf8(fields.next()?).ok();
        let (range, permissions, offset, _device, inode) = (next()?, next()?, next()?, next()?, next()?);
        let path = fields.next().unwrap_or_default().trim_ascii_start();
        let hex = |text| usize::from_str_radix(text, 16).ok();
        let (start, end) = range.split_once('-').and_then(|(start, end)| hex(start).zip(hex(end)))?;
        let inode = inode.parse().ok()?;
        let is_of = |file: &MappedFile| file.inode == inode && file.path == path;
        // In a small library that lld has linked, several segments begin in the file's first page.
        if hex(offset)? == 0
            && !path.is_empty()
            && !latest.as_ref().is_some_and(|file| is_of(file) && covers(file, start))
        {
            latest = Some(MappedFile { start, inode, path: path.to_vec() });
        }
        if permissions.contains('x') {
            code.push((start..end, latest.clone().filter(is_of)));
        }
        Some(())
    };
    for line in maps.split(|byte| *byte == b'\n') {
        add(line);
    }
    code
}

/// Whether an address lies within the segments of a loaded binary, and not in another mapping of the same file.
fn covers(file: &MappedFile, address: usize) -> bool {
    let extent = || {
        let header = Copied::new().bytes(file.start, HEADER_BYTES)?;
        let segments = FileHeader64::<LE>::parse(&header[..]).ok()?.program_headers(LE, &header[..]).ok()?;
        let mut loads = segments.iter().filter(|segment| segment.p_type(LE) == PT_LOAD);
        let (first, last) = (loads.next()?, loads.next_back()?);
        last.p_vaddr(LE).checked_add(last.p_memsz(LE))?.checked_sub(first.p_vaddr(LE))
    };
    extent().is_some_and(|bytes| (address.wrapping_sub(file.start) as u64) < bytes)
}

impl Loaded {
    fn read(file: &MappedFile) -> Option<Self> {
        let memory = Copied::new();
        let header = memory.bytes(file.start, HEADER_BYTES)?;
        let segments = FileHeader64::<LE>::parse(&header[..]).ok()?.program_headers(LE, &header[..]).ok()?;
        let of_type = |kind| segments.iter().filter(move |segment| segment.p_type(LE) == kind);
        let first = of_type(PT_LOAD).next()?;
        let bias = file.start.wrapping_sub(first.p_vaddr(LE).wrapping_sub(first.p_offset(LE)) as usize);
        let build_id = of_type(PT_NOTE).find_map(|segment| {
            let address = bias.wrapping_add(segment.p_vaddr(LE) as usize);
            let bytes = memory.bytes(address, segment.p_filesz(LE).min(MAX_NOTE_BYTES) as usize)?;
            let notes = NoteIterator::<FileHeader64<LE>>::new(LE, segment.p_align(LE), &bytes).ok()?;
            let mut notes = notes.map_while(Result::ok);
            Some(notes.find(|note| note.name() == ELF_NOTE_GNU && note.n_type(LE) == NT_GNU_BUILD_ID)?.desc().to_vec())
        });
        let path = file.path.strip_suffix(DELETED).unwrap_or(&file.path);
        // The path of a deleted file may lead to another build by now.
        let needs_stamp = build_id.is_none() && !file.path.ends_with(DELETED);
        let metadata = if needs_stamp { std::fs::metadata(OsStr::from_bytes(path)).ok() } else { None };
        let stamp = metadata.as_ref().map(Binary::stamp_of);
        Some(Self {
            binary: Binary { path: path.to_vec(), build_id: build_id.unwrap_or_default(), stamp },
            owner: Owner::of(&String::from_utf8_lossy(path)),
            bias,
            is_executable: of_type(PT_INTERP).next().is_some(),
            header: Key::of(&header),
            eh_frame_index: of_type(PT_GNU_EH_FRAME).next().map(|index| bias.wrapping_add(index.p_vaddr(LE) as usize)),
            rules: HashMap::default(),
        })
    }

    fn is_at(&self, start: usize) -> bool {
        Copied::new().bytes(start, HEADER_BYTES).is_some_and(|header| Key::of(&header) == self.header)
    }

    pub fn rule(&mut self, pc: usize) -> Rule {
        if self.rules.len() >= MAX_RULES {
            self.rules.clear();
        }
        let find = || self.eh_frame_index.and_then(|index| Rule::find(Copied::new(), index, pc)).unwrap_or_default();
        *self.rules.entry(pc).or_insert_with(find)
    }
}
