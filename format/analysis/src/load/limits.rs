//! Bounds on what a trace may claim, which keep the loader's arithmetic and memory safe on a corrupt file.

/// No real event lasts a month. The bound also keeps every sum of times far from overflow.
pub const MAX_DURATION: u64 = 30 * 24 * 3600 * 1_000_000_000;
/// No process sees more GPUs than this. The bound limits the work that is done per device.
pub const MAX_DEVICES: usize = 256;
/// The most versions of machine code that are kept for one kernel name.
pub const MAX_VARIANTS: usize = 256;
/// This is years of launches. The bound keeps every sum of counts far from overflow.
pub const MAX_UNLISTED: u64 = 1 << 44;
/// This leaves room to add a duration and the difference between two ranks' clocks.
pub const MAX_TIME: i128 = 1 << 61;
/// No GPU has a petabyte. The bound keeps a sum of a few totals far from overflow.
pub const MAX_BYTES: u64 = 1 << 50;
