//! Where CPython keeps things, in bytes, on 64-bit Linux. tests/e2e checks each row against a real interpreter.

pub const OBJECT_TYPE: usize = 8;
/// Of a tuple, a bytes object or a string.
pub const OBJECT_LENGTH: usize = 16;
pub const BYTES_DATA: usize = 32;
pub const INT_DIGITS: usize = 24;
/// The pointer to a list's items.
pub const LIST_ITEMS: usize = 24;
pub const STRING_STATE: usize = 32;
pub const CELL_CONTENTS: usize = 16;
/// The pointer to the values of a split dict follows it.
pub const DICT_KEYS: usize = 32;
pub const TYPE_NAME: usize = 24;
pub const TYPE_BASIC_SIZE: usize = 32;
pub const TYPE_FLAGS: usize = 168;
pub const TYPE_DICT_OFFSET: usize = 288;
pub const TYPE_MRO: usize = 344;
pub const THREAD_NEXT: usize = 8;
pub const THREAD_INTERPRETER: usize = 16;
/// Where in `_Py_DebugOffsets` the offset of an interpreter's first thread state is given.
pub const PUBLISHED_THREADS: usize = 72;

pub const STRING_COMPACT: u8 = 0x20;
pub const STRING_ASCII: u8 = 0x40;
pub const FLAG_INLINE_VALUES: usize = 1 << 2;
pub const FLAG_MANAGED_DICT: usize = 1 << 4;
pub const FLAG_INT_SUBCLASS: usize = 1 << 24;
pub const FLAG_LIST_SUBCLASS: usize = 1 << 25;
pub const FLAG_TUPLE_SUBCLASS: usize = 1 << 26;
pub const FLAG_STRING_SUBCLASS: usize = 1 << 28;
pub const FLAG_DICT_SUBCLASS: usize = 1 << 29;
/// A managed `__dict__` lies this far before its object.
pub const MANAGED_DICT_BEFORE: usize = 24;

pub const COLLECTOR_WITHIN: usize = 2048;
pub const GENERATIONS_BEFORE_POINTER: usize = 72;
pub const COLLECTING_AFTER_POINTER: usize = 104;

#[derive(Clone, Copy)]
pub struct Layout {
    /// In the thread state. Then, if the second is given, in the `_PyCFrame` that this points to.
    pub current_frame: (usize, Option<usize>),
    pub frame_previous: usize,
    pub frame_code: usize,
    pub frame_position: usize,
    pub frame_locals: usize,
    /// The byte that tells the interpreter's own entry frames, which run no code, from Python's.
    pub frame_owner: Option<usize>,
    pub code_argument_count: usize,
    pub code_first_line: usize,
    /// `co_version`, a number that no other code object has had.
    pub code_version: Option<usize>,
    pub code_file: usize,
    pub code_name: usize,
    pub code_qualified_name: Option<usize>,
    /// The tuple of the locals' names, which starts with the arguments.
    pub code_local_names: usize,
    pub code_line_table: usize,
    pub lines: Lines,
    pub cells: Cells,
    pub tuple_items: usize,
    /// The characters of an ASCII string, and of any other.
    pub string_data: (usize, usize),
    /// Whether dict keys have the compact header and entries of 3.11.
    pub compact_keys: bool,
    /// Where an instance without a dict has its attributes' values, and where its class has their names.
    pub values: Option<(Values, usize)>,
    /// The first value in a split dict's array.
    pub split_values: usize,
    pub collector: Collector,
    pub thread_list: ThreadList,
    /// The kernel's id of the thread, in the thread state.
    pub thread_native_id: Option<usize>,
}

/// Where an interpreter's state points to its newest thread state.
#[derive(Clone, Copy)]
pub enum ThreadList {
    At(usize),
    Published,
}

/// The form of the line table, and with it that of a frame's position.
#[derive(Clone, Copy)]
pub enum Lines {
    /// `co_lnotab`; an `int` in bytes.
    Steps,
    /// 3.10's table; an `int` in instructions.
    Ranges,
    /// The location table; a pointer into the instructions, which start here in the code object.
    Locations { instructions: usize },
}

/// Where an argument goes when a closure captures it.
#[derive(Clone, Copy)]
pub enum Cells {
    /// Into a cell after the locals. These are `co_nlocals`, `co_cellvars`, `co_cell2arg` and the size of its entries.
    AfterLocals {
        local_count: usize,
        names: usize,
        arguments: usize,
        width: usize,
    },
    InPlace,
}

#[derive(Clone, Copy)]
pub enum Values {
    /// Behind a pointer, one word before that of the managed dict.
    BeforeDict,
    /// Behind the managed dict's pointer, less one.
    Tagged,
    /// After the object.
    Inline,
}

#[derive(Clone, Copy)]
pub enum Collector {
    Hidden,
    InRuntime,
    InInterpreter,
    /// Where in `_Py_DebugOffsets` the offsets of the collector, and of its flag, are given.
    Published {
        state: usize,
        flag: usize,
    },
}

const V6: Layout = Layout {
    current_frame: (24, None),
    frame_previous: 24,
    frame_code: 32,
    frame_position: 120,
    frame_locals: 376,
    frame_owner: None,
    code_argument_count: 16,
    code_first_line: 36,
    code_version: None,
    code_file: 96,
    code_name: 104,
    code_qualified_name: None,
    code_local_names: 64,
    code_line_table: 112,
    lines: Lines::Steps,
    cells: Cells::AfterLocals { local_count: 24, names: 80, arguments: 88, width: 1 },
    tuple_items: 24,
    string_data: (48, 72),
    compact_keys: false,
    values: None,
    split_values: 0,
    collector: Collector::Hidden,
    thread_list: ThreadList::At(8),
    thread_native_id: None,
};
const V7: Layout = Layout {
    frame_position: 104,
    frame_locals: 360,
    cells: Cells::AfterLocals { local_count: 24, names: 80, arguments: 88, width: 8 },
    ..V6
};
const V8: Layout = Layout {
    code_first_line: 40,
    code_file: 104,
    code_name: 112,
    code_local_names: 72,
    code_line_table: 120,
    cells: Cells::AfterLocals { local_count: 28, names: 88, arguments: 96, width: 8 },
    collector: Collector::InRuntime,
    ..V7
};
const V9: Layout = Layout { collector: Collector::InInterpreter, ..V8 };
const V10: Layout = Layout { frame_position: 96, frame_locals: 352, lines: Lines::Ranges, ..V9 };
const V11: Layout = Layout {
    current_frame: (56, Some(8)),
    frame_previous: 48,
    frame_position: 56,
    frame_locals: 72,
    code_argument_count: 56,
    code_first_line: 72,
    code_file: 112,
    code_name: 120,
    code_qualified_name: Some(128),
    code_local_names: 96,
    code_line_table: 136,
    lines: Lines::Locations { instructions: 184 },
    cells: Cells::InPlace,
    compact_keys: true,
    values: Some((Values::BeforeDict, 872)),
    thread_list: ThreadList::At(16),
    thread_native_id: Some(160),
    ..V10
};
const V12: Layout = Layout {
    current_frame: (56, Some(0)),
    frame_previous: 8,
    frame_code: 0,
    frame_owner: Some(70),
    code_argument_count: 52,
    code_first_line: 68,
    code_version: Some(92),
    lines: Lines::Locations { instructions: 192 },
    string_data: (40, 56),
    values: Some((Values::Tagged, 880)),
    thread_list: ThreadList::At(72),
    thread_native_id: Some(144),
    ..V11
};
const V13: Layout = Layout {
    current_frame: (72, None),
    lines: Lines::Locations { instructions: 200 },
    values: Some((Values::Inline, 880)),
    split_values: 8,
    collector: Collector::Published { state: 80, flag: 576 },
    thread_list: ThreadList::Published,
    thread_native_id: Some(160),
    ..V12
};
const V14: Layout = Layout {
    frame_locals: 80,
    frame_owner: Some(74),
    lines: Lines::Locations { instructions: 208 },
    tuple_items: 32,
    collector: Collector::Published { state: 88, flag: 656 },
    ..V13
};
const V15: Layout = Layout {
    collector: Collector::Published { state: 88, flag: 760 },
    values: Some((Values::Inline, 888)),
    thread_native_id: Some(184),
    ..V14
};

pub const FIRST_MINOR: usize = 6;
/// From that version of Python 3 on.
pub const LAYOUTS: &[Layout] = &[V6, V7, V8, V9, V10, V11, V12, V13, V14, V15];
