//! The bands that GPU memory is stacked in, wherever it is drawn over time.

use kerntap_analysis::MemoryCategory;
use kerntap_analysis::events::MemorySample;

#[derive(Clone, Copy)]
pub enum Band {
    Tensors(MemoryCategory),
    Cached,
    OtherLibraries,
}

impl Band {
    /// Its name in the Chrome export, and in the HTML page's data.
    pub fn key(self) -> &'static str {
        match self {
            Self::Tensors(MemoryCategory::Parameters) => "parameters",
            Self::Tensors(MemoryCategory::Gradients) => "gradients",
            Self::Tensors(MemoryCategory::OptimizerState) => "optimizer_state",
            Self::Tensors(MemoryCategory::Activations) => "activations",
            Self::Tensors(MemoryCategory::Other) => "other",
            Self::Cached => "cached",
            Self::OtherLibraries => "other_libraries",
        }
    }

    pub fn bytes(self, sample: &MemorySample) -> Option<u64> {
        match self {
            Self::Tensors(category) => Some(sample.tensors[category as usize]),
            Self::Cached => sample.cached_bytes,
            Self::OtherLibraries => sample.driver_bytes,
        }
    }
}

/// From the bottom up. What lives longest lies lowest, so that the activations rise and fall on a flat base.
static BANDS: [Band; 7] = [
    Band::Tensors(MemoryCategory::Parameters),
    Band::Tensors(MemoryCategory::OptimizerState),
    Band::Tensors(MemoryCategory::Other),
    Band::Tensors(MemoryCategory::Gradients),
    Band::Tensors(MemoryCategory::Activations),
    Band::Cached,
    Band::OtherLibraries,
];

/// The bands that hold something at some time.
pub fn used_bands(samples: &[MemorySample]) -> Vec<Band> {
    BANDS.into_iter().filter(|band| samples.iter().any(|sample| band.bytes(sample) > Some(0))).collect()
}
