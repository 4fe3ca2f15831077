//! Why a graph's replays are not replaced by an instrumented clone.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    OldDriver,
    HostNode,
    AllocationNode,
    SynchronizationNode,
    ConditionalNode,
    UnknownNode,
    UnknownEdge,
    Collective,
    ControlledByDevice,
    SeveralContexts,
    TooLarge,
    NoMemory,
    NoTimestampKernel,
    CallFailed,
    UnfollowedUpdate(UpdateCall),
    FailedUpdate,
    OverBudget,
    ConcurrentUse,
    OtherProfiler,
}

/// A call that changes an executable graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpdateCall {
    Whole,
    Kernel,
    Copy,
    Memset,
    AnyNode,
    ChildGraph,
    Enabled,
}

impl Refusal {
    /// Completes "the graph was timed whole, because".
    pub fn reason(self) -> &'static str {
        match self {
            Self::OldDriver => "the driver is older than CUDA 12.3",
            Self::HostNode => "it has a host node",
            Self::AllocationNode => "it has a node that allocates or frees memory",
            Self::SynchronizationNode => "it has a node for an event, a semaphore or a stream memory operation",
            Self::ConditionalNode => "it has a conditional node",
            Self::UnknownNode => "it has a node of an unknown type",
            Self::UnknownEdge => "it has an edge that is neither ordinary nor programmatic",
            Self::Collective => "it has a communication kernel, which other GPUs wait for",
            Self::ControlledByDevice => "kernels may launch or update it from the device",
            Self::SeveralContexts => "it is used in more than one context",
            Self::TooLarge => "it exceeds kerntap's limits on graph nodes",
            Self::NoMemory => "the GPU had too little free memory for the clone that kerntap uses to time its kernels",
            Self::NoTimestampKernel => "the driver could not load the PTX of kerntap's timestamp kernel",
            Self::CallFailed => "a driver call failed while kerntap was cloning it",
            Self::UnfollowedUpdate(call) => match call {
                UpdateCall::Whole => "kerntap's clone of it cannot mirror an update by cuGraphExecUpdate",
                UpdateCall::Kernel => "kerntap's clone of it cannot mirror an update by cuGraphExecKernelNodeSetParams",
                UpdateCall::Copy => "kerntap's clone of it cannot mirror an update by cuGraphExecMemcpyNodeSetParams",
                UpdateCall::Memset => "kerntap's clone of it cannot mirror an update by cuGraphExecMemsetNodeSetParams",
                UpdateCall::AnyNode => "kerntap's clone of it cannot mirror an update by cuGraphExecNodeSetParams",
                UpdateCall::ChildGraph => {
                    "kerntap's clone of it cannot mirror an update by cuGraphExecChildGraphNodeSetParams"
                }
                UpdateCall::Enabled => "kerntap's clone of it cannot mirror an update by cuGraphNodeSetEnabled",
            },
            Self::FailedUpdate => "an update of it failed",
            Self::OverBudget => "the program builds or updates graphs too often for kerntap to track them all",
            Self::ConcurrentUse => "another thread blocked it for several seconds",
            Self::OtherProfiler => "the program runs its own profiler, which would see kerntap's clone of the graph",
        }
    }
}
