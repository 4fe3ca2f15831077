//! How to get from a frame to its caller's, reduced from DWARF's call frame information to a few numbers.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, EndianSlice, NativeEndian, Reader, Register, RegisterRule,
    UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow,
};

use crate::os::Memory;

/// DWARF's numbers of the stack pointer, the frame pointer and the return address.
#[cfg(target_arch = "x86_64")]
const NUMBERS: [Register; 3] = [gimli::X86_64::RSP, gimli::X86_64::RBP, gimli::X86_64::RA];
#[cfg(target_arch = "aarch64")]
const NUMBERS: [Register; 3] = [gimli::AArch64::SP, gimli::AArch64::X29, gimli::AArch64::X30];

/// Pointer authentication keeps a signature in the upper bits of a return address.
const ADDRESS_MASK: usize = if cfg!(target_arch = "aarch64") { (1 << 48) - 1 } else { usize::MAX };
/// The version and the encodings with which every linker writes `.eh_frame_hdr`.
const INDEX_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const MAX_ENTRY_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Registers {
    /// An address within the current instruction, which in a caller's frame is the call.
    pub pc: usize,
    pub sp: usize,
    /// Zero if unknown.
    pub fp: usize,
    /// aarch64's link register, in the innermost frame of a sample. Otherwise zero.
    pub lr: usize,
}

/// What the canonical frame address (CFA), which is the caller's stack pointer, is computed from.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Base {
    /// The frame is the outermost, or its rule is missing or not understood.
    #[default]
    None,
    StackPointer,
    FramePointer,
    /// GCC has realigned the stack. The CFA is stored near the frame pointer, which points to the caller's.
    Realigned,
}

#[derive(Clone, Copy, Default)]
pub struct Rule {
    base: Base,
    cfa: i32,
    /// Where these are saved, from the CFA. Zero if they are still in their registers.
    return_address: i32,
    frame_pointer: i32,
}

/// The default is too large for a thread with a small stack.
struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); 32];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

impl Rule {
    /// The caller's registers. `read` gives a word of the stack, and must refuse any other address.
    #[inline(always)]
    pub fn step(&self, frame: Registers, read: impl Fn(usize) -> Option<usize>) -> Option<Registers> {
        let at = |base: usize, offset: i32| base.wrapping_add_signed(offset as isize);
        let cfa = match self.base {
            Base::StackPointer => at(frame.sp, self.cfa),
            Base::FramePointer => at(frame.fp, self.cfa),
            Base::Realigned => read(at(frame.fp, self.cfa))?,
            Base::None => return None,
        };
        let returns_to = if self.return_address == 0 { frame.lr } else { read(at(cfa, self.return_address))? };
        let fp = if self.base == Base::Realigned {
            read(frame.fp)?
        } else if self.frame_pointer == 0 || at(cfa, self.frame_pointer) < frame.sp {
            // In an epilogue the rule still names the slot from which the register has been restored.
            frame.fp
        } else {
            read(at(cfa, self.frame_pointer))?
        };
        let pc = (returns_to & ADDRESS_MASK).checked_sub(1)?;
        (cfa >= frame.sp).then_some(Registers { pc, sp: cfa, fp, lr: 0 })
    }

    /// `index` is the address of the binary's `.eh_frame_hdr`.
    pub fn find(memory: impl Memory, index: usize, pc: usize) -> Option<Self> {
        let fde = search(memory, index, pc)?;
        let entry = |address: usize| {
            let length =
                usize::try_from(memory.int(address)?).ok().filter(|bytes| (4..MAX_ENTRY_BYTES).contains(bytes))?;
            memory.bytes(address, length + 4)
        };
        // The two entries are copied next to each other, as a section of their own.
        let mut bytes = entry((fde + 4).checked_add_signed(-(memory.int(fde + 4)? as isize))?)?;
        let offset = bytes.len();
        bytes.extend(entry(fde)?);
        bytes[offset + 4..offset + 8].copy_from_slice(&(offset as u32 + 4).to_ne_bytes());
        let mut section = EhFrame::new(&bytes, NativeEndian);
        if cfg!(target_arch = "aarch64") {
            section.set_vendor(gimli::Vendor::AArch64);
        }
        let bases = BaseAddresses::default().set_eh_frame(fde.checked_sub(offset)? as u64);
        let fde = section.fde_from_offset(&bases, EhFrameOffset(offset), EhFrame::cie_from_offset).ok()?;
        let mut context = UnwindContext::<usize, Storage>::new_in();
        Self::of_row(fde.unwind_info_for_address(&section, &bases, &mut context, pc as u64).ok()?, &section)
    }

    fn of_row(row: &UnwindTableRow<usize, Storage>, section: &EhFrame<EndianSlice<NativeEndian>>) -> Option<Self> {
        let [sp, fp, return_address] = NUMBERS;
        // The offset of an expression that adds to the frame pointer, and ends with these operations.
        let from_fp = |expression: &UnwindExpression<usize>, rest: &[u8]| {
            let mut bytes = expression.get(section).ok()?.0;
            let (operation, offset) = (bytes.read_u8().ok()?, bytes.read_sleb128().ok()?);
            (operation == gimli::DW_OP_breg0.0 + fp.0 as u8 && bytes.slice() == rest).then_some(offset)
        };
        let (base, cfa) = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } if *register == sp => (Base::StackPointer, *offset),
            CfaRule::RegisterAndOffset { register, offset } if *register == fp => (Base::FramePointer, *offset),
            CfaRule::RegisterAndOffset { .. } => return None,
            CfaRule::Expression(expression) => (Base::Realigned, from_fp(expression, &[gimli::DW_OP_deref.0])?),
        };
        let saved = |register| match row.register(register) {
            None | Some(RegisterRule::SameValue) => Some(0),
            Some(RegisterRule::Offset(offset)) => i32::try_from(offset).ok(),
            Some(_) => None,
        };
        let frame_pointer = match (base, row.register(fp)) {
            (Base::Realigned, Some(RegisterRule::Expression(slot))) if from_fp(&slot, &[]) == Some(0) => 0,
            (Base::Realigned, _) => return None,
            _ => saved(fp)?,
        };
        Some(Self { base, cfa: cfa.try_into().ok()?, return_address: saved(return_address)?, frame_pointer })
    }
}

/// The address of the description (FDE) of the last function that starts at or before `pc`.
fn search(memory: impl Memory, index: usize, pc: usize) -> Option<usize> {
    if memory.array(index)? != INDEX_HEADER {
        return None;
    }
    let field =
        |row: usize, column: usize| index.checked_add_signed(memory.int(index + 12 + 8 * row + 4 * column)? as isize);
    let (mut low, mut high) = (0, usize::try_from(memory.int(index + 8)?).ok()?);
    while low < high {
        let middle = low.midpoint(high);
        if field(middle, 0)? <= pc { low = middle + 1 } else { high = middle }
    }
    field(low.checked_sub(1)?, 1)
}
