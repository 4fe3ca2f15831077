//! What each kernel's machine code holds, learnt as the code is loaded: tensor-core opcodes, asserts, and the trigger
//! of a programmatic dependent launch.

mod fatbin;
mod table;

pub use fatbin::each_cubin;
pub use table::CodeTable;
