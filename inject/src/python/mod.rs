//! Reads CPython's own structures, without the GIL and without running any Python.
//!
//! A thread's frames cannot change while it is inside a CUDA call, and they keep their code and their `self` alive, so
//! it may read those directly. All else is read by a copy that cannot fault.

mod interpreter;
mod layout;
mod lines;
mod modules;
mod objects;
mod stack;
mod threads;
mod values;

pub use interpreter::Python;
pub use layout::Layout;
pub use modules::{Children, Entry};
pub use stack::{Frame, Outline, SelfSlot};
pub use threads::PythonThread;
