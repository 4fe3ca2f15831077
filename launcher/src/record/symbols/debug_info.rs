//! Looks addresses up in a binary's DWARF, and where that has nothing, in its symbol table.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use addr2line::Context;
use addr2line::gimli::{DwarfSections, EndianSlice, LittleEndian, SectionId};
use cpp_demangle::DemangleOptions;
use kerntap_trace::SourceFrame;
use object::{CompressionFormat, Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::files::{Contents, Elf};

const MAX_SECTION_BYTES: u64 = 2 << 30;
/// A longer name or path is cut. Templates make names of many kilobytes.
const MAX_TEXT_BYTES: usize = 1024;
const MAX_INLINED: usize = 48;
/// The sections that say where variables are, or list types and macros. They are large, and not needed.
const UNUSED: [SectionId; 5] = [
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugTypes,
    SectionId::DebugMacro,
    SectionId::DebugMacinfo,
];

#[derive(Default)]
pub struct Frame {
    /// Mangled, except that DWARF has only the plain name of a function with internal linkage. Empty if unknown.
    pub symbol: String,
    pub source: Option<(String, u32)>,
}

pub struct Found {
    /// Innermost first.
    pub frames: BTreeMap<u64, Vec<Frame>>,
    /// Some of the binary was compiled as CUDA C++, with a launch stub for each kernel.
    pub has_stubs: bool,
}

pub fn look_up(file: &Contents, debug_file: Option<&Contents>, addresses: &BTreeSet<u64>) -> Option<Found> {
    let binary = Elf::parse(file).ok()?;
    let debug_file = debug_file.and_then(|file| Elf::parse(file).ok());
    let with_dwarf = debug_file.as_ref().unwrap_or(&binary);
    let sections = DwarfSections::load(|id| Ok::<_, ()>(section(with_dwarf, id).unwrap_or_default())).ok()?;
    let context = Context::from_dwarf(sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian))).ok();
    let in_dwarf =
        |address: &u64| (*address, context.as_ref().map(|dwarf| frames_at(dwarf, *address)).unwrap_or_default());
    let mut frames: BTreeMap<u64, Vec<Frame>> = addresses.iter().map(in_dwarf).collect();

    let mut has_stubs = false;
    // The names are read whole, as reading them one by one would take a system call for each.
    for (file, is_dynamic) in [(with_dwarf, false), (&binary, true)] {
        let (symbols, names) =
            if is_dynamic { (file.dynamic_symbols(), ".dynstr") } else { (file.symbols(), ".strtab") };
        let names = file.section_by_name(names).and_then(|names| names.data().ok()).unwrap_or_default();
        for symbol in symbols {
            let name = names.get(symbol.elf_symbol().st_name.get(file.endian()) as usize..).unwrap_or_default();
            has_stubs |= name.starts_with(b"__cudaPopCallConfiguration");
            if symbol.kind() != SymbolKind::Text || !symbol.is_definition() {
                continue;
            }
            for (_, frames) in frames.range_mut(symbol.address()..symbol.address().saturating_add(symbol.size())) {
                if frames.is_empty() {
                    frames.push(Frame::default());
                }
                if let Some(outermost) = frames.last_mut().filter(|frame| frame.symbol.is_empty()) {
                    // After a dot comes the name of a clone, such as `.cold`. But Rust has dots within names.
                    let may_be_rust = name.starts_with(b"_ZN");
                    let name =
                        name.split(|byte| *byte == 0 || *byte == b'.' && !may_be_rust).next().unwrap_or_default();
                    outermost.symbol = String::from_utf8_lossy(name).into_owned();
                }
            }
        }
    }
    Some(Found { frames, has_stubs })
}

fn section<'a>(file: &Elf<'a>, id: SectionId) -> Option<Cow<'a, [u8]>> {
    let section =
        file.section_by_name(id.name()).filter(|found| !UNUSED.contains(&id) && found.size() <= MAX_SECTION_BYTES)?;
    let stored = section.compressed_data().ok()?;
    let unpacked: Box<dyn Read> = match stored.format {
        CompressionFormat::None => return Some(stored.data.into()),
        CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(stored.data)),
        CompressionFormat::Zstandard => Box::new(zstd::Decoder::with_buffer(stored.data).ok()?),
        _ => return None,
    };
    let mut bytes = Vec::new();
    unpacked.take(stored.uncompressed_size.min(MAX_SECTION_BYTES)).read_to_end(&mut bytes).ok()?;
    Some(bytes.into())
}

fn frames_at(dwarf: &Context<EndianSlice<LittleEndian>>, address: u64) -> Vec<Frame> {
    // With split DWARF the binary keeps the lines, and the symbol table gives the function.
    let Ok(mut frames) = dwarf.find_frames(address).skip_all_loads() else { return Vec::new() };
    let next = || {
        let frame = frames.next().ok()??;
        let symbol = frame.function.and_then(|function| Some(function.raw_name().ok()?.into_owned()));
        let source = frame.location.and_then(|location| Some((cut(location.file?), location.line.unwrap_or(0))));
        Some(Frame { symbol: symbol.unwrap_or_default(), source })
    };
    let mut frames: Vec<Frame> = std::iter::from_fn(next).collect();
    // The user's own frames are the outer ones.
    frames.drain(..frames.len().saturating_sub(MAX_INLINED));
    frames
}

fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
}

impl Frame {
    pub fn demangled(&self, is_cuda: bool) -> SourceFrame {
        let as_rust = || rustc_demangle::try_demangle(&self.symbol).ok().map(|name| format!("{name:#}"));
        let as_cpp = || {
            // A plain name such as `f` would be read as the mangled name of a type.
            let symbol =
                cpp_demangle::Symbol::new(Some(&self.symbol).filter(|symbol| symbol.starts_with("_Z"))?).ok()?;
            symbol.demangle_with_options(&DemangleOptions::new().no_params().no_return_type()).ok()
        };
        let function = as_rust().or_else(as_cpp);
        SourceFrame { function: cut(function.as_ref().unwrap_or(&self.symbol)), source: self.source.clone(), is_cuda }
    }
}
