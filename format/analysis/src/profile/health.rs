//! How far a recording can be trusted.

use kerntap_trace::Note;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordingMode {
    /// Every process had CUPTI.
    Trace,
    /// At least one process timed only a few of its launches.
    Sample,
}

impl RecordingMode {
    pub fn of(is_sampled: bool) -> Self {
        if is_sampled { Self::Sample } else { Self::Trace }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Trace => "trace",
            Self::Sample => "sample",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Health {
    /// `None` if no process used CUDA.
    pub mode: Option<RecordingMode>,
    pub processes: usize,
    /// Every process reached its end, and every frame was read. Events may still have been dropped.
    pub complete: bool,
    pub dropped: u64,
    /// Kernels that are counted, but that CUPTI gave no usable times for.
    pub untimed: u64,
    pub notes: Vec<Note>,
}
