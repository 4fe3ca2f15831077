//! Sample mode's view into CUDA graphs. It reads each graph's nodes when that is instantiated, and now and then launches,
//! in place of a replay, a clone with a timestamp kernel between the nodes. docs/sampling.md has the method.

mod budget;
mod captured;
mod collector;
mod contents;
mod executable;
mod instrument;
mod model;
mod refusal;
mod shared;
mod timestamps;
mod twin;

pub use collector::Graphs;
pub use model::Update;
