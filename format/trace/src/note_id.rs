//! The ids of notes. Scripts rely on their texts, so none is ever changed. docs/recording.md explains them.

macro_rules! note_ids {
    ($($variant:ident = $text:literal,)*) => {
        /// A note holds its id as text, because a trace from a later version may have others.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum NoteId {
            $($variant,)*
        }

        impl AsRef<str> for NoteId {
            fn as_ref(&self) -> &str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }
    };
}

note_ids! {
    AttachFailed = "attach-failed",
    BadTimestamps = "bad-timestamps",
    ClockOffset = "clock-offset",
    CoarseLayers = "coarse-layers",
    CountersBusy = "counters-busy",
    CountersDenied = "counters-denied",
    CountersEmpty = "counters-empty",
    CountersFailed = "counters-failed",
    CountersSkipped = "counters-skipped",
    CountersUnsupported = "counters-unsupported",
    CudaInitFailed = "cuda-init-failed",
    CudaNeverUsed = "cuda-never-used",
    CuptiDenied = "cupti-denied",
    CuptiFailed = "cupti-failed",
    CuptiLeaks = "cupti-leaks",
    CuptiOutdated = "cupti-outdated",
    CuptiRemains = "cupti-remains",
    CuptiTaken = "cupti-taken",
    CuptiYielded = "cupti-yielded",
    CutShort = "cut-short",
    Damaged = "damaged",
    Disturbed = "disturbed",
    DlaWholeSystem = "dla-whole-system",
    Dropped = "dropped",
    EnvironmentScrubbed = "environment-scrubbed",
    EstimatedTimeline = "estimated-timeline",
    FolderRemoved = "folder-removed",
    GraphsByNode = "graphs-by-node",
    GraphsFolded = "graphs-folded",
    GraphsWhole = "graphs-whole",
    IgnoredOption = "ignored-option",
    InjectionClash = "injection-clash",
    LateStart = "late-start",
    Merged = "merged",
    NeedsTrace = "needs-trace",
    NoCalls = "no-calls",
    NoCupti = "no-cupti",
    NoDla = "no-dla",
    NoDriver = "no-driver",
    NoGpuWork = "no-gpu-work",
    NoLines = "no-lines",
    NoMemory = "no-memory",
    NoMetrics = "no-metrics",
    NoRanks = "no-ranks",
    NoShapes = "no-shapes",
    NoStalls = "no-stalls",
    NoSteps = "no-steps",
    NoUtilization = "no-utilization",
    NotImported = "not-imported",
    NotStarted = "not-started",
    NothingSelected = "nothing-selected",
    NvtxClash = "nvtx-clash",
    OverlappingFiles = "overlapping-files",
    RecorderFailed = "recorder-failed",
    SeveralFolders = "several-folders",
    StallsApportioned = "stalls-apportioned",
    StillRunning = "still-running",
    StuckResolved = "stuck-resolved",
    Timeout = "timeout",
    UnclosedRange = "unclosed-range",
    Ungated = "ungated",
    UnknownMetric = "unknown-metric",
    UnknownPython = "unknown-python",
    UnknownPytorch = "unknown-pytorch",
    UnknownRecords = "unknown-records",
    UnlikeRecordings = "unlike-recordings",
    Unlisted = "unlisted",
    UntimedCollectives = "untimed-collectives",
    UntimedKernels = "untimed-kernels",
    UtilizationBlended = "utilization-blended",
    WindowNeverOpened = "window-never-opened",
    WriteFailed = "write-failed",
}
