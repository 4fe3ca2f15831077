//! `kerntap try`: runs a command unchanged and with each change, and tells a real difference from noise.
//!
//! The changes themselves are Python files in `launcher/trial_hook`.

mod candidate;
pub mod changes;
pub mod experiment;
mod first_run;
mod hook;
mod log;
mod measurement;
mod noise;
mod process_tree;
pub mod runner;
