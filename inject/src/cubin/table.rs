//! Scans cubins, and keeps what it finds by kernel name.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use kerntap_trace::{CHECKED_ARCHITECTURES, INDIRECT_CALLS, TENSOR_INSTRUCTIONS};
use object::LittleEndian as LE;
use object::elf::{EM_CUDA, FileHeader64};
use object::read::elf::{FileHeader, Rel, Rela, SectionHeader, SectionTable, Sym};

type Header = FileHeader64<LE>;

/// 3.2 MB, and good for about 250,000 kernels.
const SLOTS: usize = 400_000;
/// How many slots in a row the entries for one name may lie in.
const WINDOW: usize = 128;

/// An entry is, from the top, 32 bits of the name's hash, the architecture and a set of opcodes. Zero is a free slot.
const ARCHITECTURE_SHIFT: u32 = 24;

const INSTRUCTION_BYTES: usize = 16;
const OPCODES: usize = 1 << 12;
/// Earlier architectures have another encoding.
const FIRST_ARCHITECTURE: u8 = 70;
/// The flag in a symbol's `st_other` that tells a kernel from a device function.
const STO_CUDA_ENTRY: u8 = 0x10;

/// The opcode of `griddepcontrol.launch_dependents`.
const PREEXIT: usize = 0x82d;
const FIRST_WITH_PREEXIT: u32 = 90;

/// The driver's function that a failed device-side assert calls.
const ASSERT_FUNCTION: &[u8] = b"__assertfail";
/// The format of an attribute in `.nv.info` whose header gives the length of a value that follows it.
const EIFMT_SVAL: u8 = 4;
/// The attribute that lists the symbols of the driver's functions that a function calls.
const EIATTR_EXTERNS: u8 = 0x0f;

/// A set of opcodes, as a union of values from [`BITS`], and [`CALLS_ASSERT`].
type OpcodeSet = u32;
const INDIRECT_CALL: OpcodeSet = 1 << ARCHITECTURE_SHIFT;
const CALLS_ASSERT: OpcodeSet = INDIRECT_CALL >> 1;
const TRIGGERS_DEPENDENTS: OpcodeSet = INDIRECT_CALL >> 2;
const TENSOR_OPCODES: OpcodeSet = TRIGGERS_DEPENDENTS - 1;

/// For each opcode, its bit in an [`OpcodeSet`], or zero if it is of no interest.
static BITS: [OpcodeSet; OPCODES] = {
    let mut bits = [0; OPCODES];
    let (mut rows, mut next) = (TENSOR_INSTRUCTIONS, 1);
    while let [row, rest @ ..] = rows {
        let mut opcodes = row.opcodes;
        while let [opcode, rest @ ..] = opcodes {
            if bits[*opcode as usize] == 0 {
                assert!(next <= TENSOR_OPCODES, "too many opcodes for an entry");
                bits[*opcode as usize] = next;
                next <<= 1;
            }
            opcodes = rest;
        }
        rows = rest;
    }
    let mut calls = INDIRECT_CALLS;
    while let [opcode, rest @ ..] = calls {
        bits[*opcode as usize] = INDIRECT_CALL;
        calls = rest;
    }
    bits[PREEXIT] = TRIGGERS_DEPENDENTS;
    bits
};

/// A hash table of fixed size that takes no lock. Entries are never removed: a kernel's records may come after its
/// module was unloaded.
pub struct CodeTable {
    slots: Box<[AtomicU64]>,
}

impl Default for CodeTable {
    fn default() -> Self {
        // SAFETY: zero is a valid `AtomicU64`. Asking for zeroed memory leaves the pages untouched until they are used.
        Self { slots: unsafe { Box::new_zeroed_slice(SLOTS + WINDOW).assume_init() } }
    }
}

impl CodeTable {
    /// Takes in a module's kernels. An image that is not a sound cubin teaches nothing.
    pub fn learn(&self, cubin: &[u8]) {
        let Some(module) = Module::read(cubin) else { return };
        let device_functions = module.functions.iter().flatten().filter(|function| !function.is_kernel);
        let behind_pointers = device_functions.fold(0, |set, function| set | function.opcodes);
        for function in module.functions.iter().flatten() {
            self.insert(function.name, module.architecture, function.opcodes);
            // A pointer may lead to any device function or to none, so both cases count as variants.
            if function.opcodes & INDIRECT_CALL != 0 {
                self.insert(function.name, module.architecture, function.opcodes | behind_pointers);
            }
        }
    }

    /// Each distinct architecture and set of opcodes that was seen under this mangled name, oldest first.
    pub fn variants(&self, name: &[u8]) -> Vec<(u32, Vec<u16>)> {
        let mut variants = Vec::new();
        for (architecture, set) in self.entries(name) {
            let opcodes = (0..).zip(&BITS).filter(|(_, bit)| set & TENSOR_OPCODES & *bit != 0);
            let variant = (architecture, opcodes.map(|(opcode, _)| opcode).collect());
            if !variants.contains(&variant) {
                variants.push(variant);
            }
        }
        variants
    }

    /// Whether any variant under this name can raise a device-side assert. `None` if its code was not seen.
    pub fn can_assert(&self, name: &[u8]) -> Option<bool> {
        self.entries(name).map(|(_, set)| set & CALLS_ASSERT != 0).reduce(|one, other| one || other)
    }

    /// Whether any variant under this name lets a programmatic dependent launch start early. `None` if its code was not
    /// seen, or is for an architecture whose opcodes are not known.
    pub fn triggers_dependents(&self, name: &[u8]) -> Option<bool> {
        let mut triggers = None;
        for (architecture, set) in self.entries(name) {
            if architecture < FIRST_WITH_PREEXIT {
                triggers.get_or_insert(false);
            } else if CHECKED_ARCHITECTURES.contains(&architecture) {
                *triggers.get_or_insert(false) |= set & TRIGGERS_DEPENDENTS != 0;
            } else {
                return None;
            }
        }
        triggers
    }

    /// The architecture and the set of each entry under this name, oldest first.
    fn entries(&self, name: &[u8]) -> impl Iterator<Item = (u32, OpcodeSet)> {
        let (tag, window) = self.locate(name);
        // A full window may have turned a variant away, and the others alone could give a wrong verdict.
        let used = window.iter().position(|slot| slot.load(Relaxed) == 0).unwrap_or(0);
        let entries = window[..used].iter().map(|slot| slot.load(Relaxed)).filter(move |entry| entry >> 32 == tag);
        entries.map(|entry| (entry as u32 >> ARCHITECTURE_SHIFT, entry as u32 & (INDIRECT_CALL - 1)))
    }

    fn insert(&self, name: &[u8], architecture: u8, opcodes: OpcodeSet) {
        let (tag, window) = self.locate(name);
        let entry = tag << 32 | u64::from(architecture) << ARCHITECTURE_SHIFT | u64::from(opcodes & !INDIRECT_CALL);
        for slot in window {
            match slot.compare_exchange(0, entry, Relaxed, Relaxed) {
                Err(other) if other != entry => {}
                _ => return,
            }
        }
    }

    /// The tag, never zero, that marks a name's entries, and the slots that they can be in.
    fn locate(&self, name: &[u8]) -> (u64, &[AtomicU64]) {
        let hash = foldhash::quality::FixedState::default().hash_one(name);
        ((hash >> 32).max(1), &self.slots[hash as u32 as usize % SLOTS..][..WINDOW])
    }
}

struct Function<'a> {
    name: &'a [u8],
    is_kernel: bool,
    /// Its own, and those of the device functions that it calls by name.
    opcodes: OpcodeSet,
}

struct Module<'a> {
    architecture: u8,
    /// By section index.
    functions: Vec<Option<Function<'a>>>,
}

impl<'a> Module<'a> {
    fn read(cubin: &'a [u8]) -> Option<Self> {
        let header = Header::parse(cubin).ok()?;
        let architecture = architecture(header)?;
        let sections = header.sections(LE, cubin).ok()?;
        let mut functions = Vec::with_capacity(sections.len());
        // Sound sections do not overlap, which bounds the work.
        let mut unread = cubin.len();
        for section in sections.iter() {
            let Some(name) = sections.section_name(LE, section).ok()?.strip_prefix(b".text.") else {
                functions.push(None);
                continue;
            };
            let code = section.data(LE, cubin).ok()?;
            unread = unread.checked_sub(code.len())?;
            let opcodes = if architecture >= FIRST_ARCHITECTURE { scan(code) } else { 0 };
            functions.push((!code.is_empty()).then_some(Function { name, is_kernel: false, opcodes }));
        }
        let mut module = Self { architecture, functions };
        module.find_asserts(&sections, cubin)?;
        module.follow_calls(&sections, cubin)?;
        Some(module)
    }

    /// Relocations cannot tell which function asserts: the whole module shares one, in a bank of constants.
    fn find_asserts(&mut self, sections: &SectionTable<Header>, cubin: &[u8]) -> Option<()> {
        let symbols = sections.symbols(LE, cubin, object::elf::SHT_SYMTAB).ok()?;
        let mut undefined = symbols.enumerate().filter(|(_, symbol)| symbol.is_undefined(LE));
        let Some((assert, _)) = undefined.find(|(_, symbol)| symbols.symbol_name(LE, symbol) == Ok(ASSERT_FUNCTION))
        else {
            return Some(());
        };
        let mut unread = cubin.len();
        for section in sections.iter() {
            if sections.section_name(LE, section).ok()?.starts_with(b".nv.info.")
                && let Some(function) = self.function(section.sh_info(LE) as usize)
            {
                let attributes = section.data(LE, cubin).ok()?;
                unread = unread.checked_sub(attributes.len())?;
                // Attributes that cannot be read do not rule an assert out.
                if lists_extern(attributes, assert.0 as u32).unwrap_or(true) {
                    function.opcodes |= CALLS_ASSERT;
                }
            }
        }
        Some(())
    }

    /// A separately compiled function has a section of its own, and a call to it has a relocation.
    fn follow_calls(&mut self, sections: &SectionTable<Header>, cubin: &[u8]) -> Option<()> {
        let symbols = sections.symbols(LE, cubin, object::elf::SHT_SYMTAB).ok()?;
        let home = |index| symbols.symbol_section(LE, symbols.symbol(index).ok()?, index).ok()?;
        for (index, _) in symbols.enumerate().filter(|(_, symbol)| symbol.st_other().0 & STO_CUDA_ENTRY != 0) {
            if let Some(function) = home(index).and_then(|section| self.function(section.0)) {
                function.is_kernel = true;
            }
        }

        let mut callers = vec![Vec::new(); sections.len()];
        let mut unread = cubin.len();
        for section in sections.iter() {
            let caller = section.sh_info(LE) as usize;
            if self.function(caller).is_none() {
                continue;
            }
            let rel = section.rel(LE, cubin).ok()?.map_or(&[][..], |(entries, _)| entries);
            let rela = section.rela(LE, cubin).ok()?.map_or(&[][..], |(entries, _)| entries);
            unread = unread.checked_sub(size_of_val(rel) + size_of_val(rela))?;
            let targets = rel.iter().map(|rel| rel.symbol(LE)).chain(rela.iter().map(|rela| rela.symbol(LE, false)));
            for callee in targets.flatten().filter_map(home) {
                if self.function(callee.0).is_some_and(|function| !function.is_kernel) {
                    callers[callee.0].push(caller);
                }
            }
        }

        let mut changed: Vec<usize> = (0..callers.len()).filter(|callee| !callers[*callee].is_empty()).collect();
        while let Some(callee) = changed.pop() {
            let opcodes = self.function(callee)?.opcodes;
            for caller in &callers[callee] {
                let function = self.function(*caller)?;
                if opcodes & !function.opcodes != 0 {
                    function.opcodes |= opcodes;
                    changed.push(*caller);
                }
            }
        }
        Some(())
    }

    fn function(&mut self, section: usize) -> Option<&mut Function<'a>> {
        self.functions.get_mut(section)?.as_mut()
    }
}

/// Version 8 of NVIDIA's ELF ABI moved the architecture within `e_flags`, and a later one might move it again.
fn architecture(header: &Header) -> Option<u8> {
    let flags = header.e_flags(LE).0.to_le_bytes();
    match header.e_ident.abi_version {
        _ if !header.is_little_endian() || header.e_machine(LE) != EM_CUDA => None,
        ..=7 => Some(flags[0]),
        8 => Some(flags[1]),
        _ => None,
    }
}

/// Whether a function's `.nv.info` section names this symbol among its external functions.
fn lists_extern(mut attributes: &[u8], symbol: u32) -> Option<bool> {
    while let Some((&[format, attribute, low, high], rest)) = attributes.split_first_chunk() {
        let length = if format == EIFMT_SVAL { u16::from_le_bytes([low, high]) } else { 0 };
        let (value, rest) = rest.split_at_checked(length.into())?;
        if attribute == EIATTR_EXTERNS && value.as_chunks().0.contains(&symbol.to_le_bytes()) {
            return Some(true);
        }
        attributes = rest;
    }
    Some(false)
}

fn scan(code: &[u8]) -> OpcodeSet {
    let (instructions, _) = code.as_chunks::<INSTRUCTION_BYTES>();
    instructions.iter().fold(0, |set, [low, high, ..]| set | BITS[u16::from_le_bytes([*low, *high]) as usize % OPCODES])
}
