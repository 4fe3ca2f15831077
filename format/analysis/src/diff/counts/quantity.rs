//! The figures that do not vary with timing noise, and the reasons why a recording may lack one.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    /// The host's calls that launch a kernel or replay a CUDA graph.
    Launches,
    /// The kernels that ran, including those inside CUDA graphs.
    Kernels,
    /// The host's calls that wait for the GPU: `*Synchronize`, and synchronous copies to or from the host.
    Syncs,
    /// The bytes of copies in every direction. Memsets are not copies.
    BytesCopied,
    /// The peak of GPU memory in the whole recording.
    PeakMemory,
}

/// Why a quantity is unknown on one side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unknown {
    NoGpuWork,
    LostRecords,
    /// An early release sampled it, and recorded only launches.
    OldSample,
    /// It has no CUDA calls other than launches, as with `--api none`.
    NoCalls,
    /// A graph replay was recorded as one item, without its nodes.
    WholeGraphs,
    /// An imported file has copies without a size.
    NoCopySizes,
    NoMemory,
    /// `--kernels` never selects a copy or a synchronization.
    KernelFilter,
    /// The filters select no GPU work on either side.
    NothingSelected,
    /// A long sampled recording has only totals for most calls, and a filter cannot narrow a total.
    UnlistedCalls,
}
