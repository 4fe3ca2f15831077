//! Shows a profile, and computes nothing about the GPU. A view makes one typed table, and each format renders that table.
//!
//! Each group of modules below uses only the groups above it.
#![forbid(unsafe_code)]

mod escape;
mod lanes;
mod memory_bands;
mod names;
mod table;

mod render;

mod health;
mod views;

// One for each kind of output.
mod alarm;
pub mod diff;
pub mod doctor;
pub mod export;
pub mod html;
pub mod live;
pub mod nvprof;
mod report;
pub mod trials;

pub use alarm::stuck_alarm;
pub use escape::inert;
pub use render::Format;
pub use render::bounded::MIN_BOUND_BYTES;
pub use report::{Request, health_lines, write, write_bounded_json};
pub use views::{VIEWS, View};
