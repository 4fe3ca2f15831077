//! What nvprof's flags ask to be printed.

use super::numbers::TimeUnit;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Summary,
    SummaryPerGpu,
    Trace,
}

/// Whose calls are shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Apis {
    None,
    Runtime,
    Driver,
    All,
}

#[derive(Clone, Copy)]
pub struct Options {
    pub layout: Layout,
    /// Whether the layout has the GPU's work.
    pub gpu: bool,
    /// Whether it has the host's calls.
    pub api: bool,
    pub apis: Apis,
    pub csv: bool,
    pub unit: TimeUnit,
    pub demangle: bool,
    /// The program has just run, and was not read from a file.
    pub live: bool,
    pub wants_metrics: bool,
}
