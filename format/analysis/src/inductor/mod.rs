//! Finds the source line and the module of each kernel in code from `torch.compile`.
//!
//! Inductor keeps no module's name. But its FX graph has a source line for each node, and the parameters among the
//! graph's inputs name the nodes that use them. So each kernel call of the wrapper is matched to the nodes that it
//! computes, and each node is placed in a module.

mod fusion;
mod fx_graph;
mod graph;
mod module_tree;
mod placement;
mod sources;
mod syntax;
mod wrapper;

pub use graph::{Graph, KernelModules};
pub use module_tree::Tree;
pub use placement::{Owners, Placement};
pub use sources::Sources;
