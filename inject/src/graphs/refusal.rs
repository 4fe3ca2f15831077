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
            Self::ControlledByDevice => "kernels may launch or update it",
            Self::SeveralContexts => "it is used in more than one context",
            Self::TooLarge => "it does not fit kerntap's limits on graph nodes",
            Self::NoMemory => "the GPU had too little free memory for a clone",
            Self::NoTimestampKernel => "the driver did not load kerntap's timestamp kernel, which is PTX",
            Self::CallFailed => "the driver refused a call that cloning it needs",
            Self::UnfollowedUpdate(call) => match call {
                UpdateCall::Whole => "a clone cannot follow its update by cuGraphExecUpdate",
                UpdateCall::Kernel => "a clone cannot follow its update by cuGraphExecKernelNodeSetParams",
                UpdateCall::Copy => "a clone cannot follow its update by cuGraphExecMemcpyNodeSetParams",
                UpdateCall::Memset => "a clone cannot follow its update by cuGraphExecMemsetNodeSetParams",
                UpdateCall::AnyNode => "a clone cannot follow its update by cuGraphExecNodeSetParams",
                UpdateCall::ChildGraph => "a clone cannot follow its update by cuGraphExecChildGraphNodeSetParams",
                UpdateCall::Enabled => "a clone cannot follow its update by cuGraphNodeSetEnabled",
            },
            Self::FailedUpdate => "an update of it failed",
            Self::OverBudget => "the program builds or updates graphs too often to follow them all",
            Self::ConcurrentUse => "another thread held it up for seconds",
            Self::OtherProfiler => "the program runs a profiler of its own, which would see the clone",
        }
    }
}
