//! PerfWorks' stall reasons in plain words. tests/e2e/counters/test_metric_catalogue.py checks that none is missing.

#[derive(Clone, Copy)]
pub struct StallReason<'a> {
    /// In PerfWorks.
    pub name: &'a str,
    /// A word or two. The name, for a reason that is not known.
    pub label: &'a str,
    pub meaning: Option<&'static str>,
    pub action: Option<&'static str>,
}

/// The names, of which PC sampling has its own for some; the label; the meaning; and what to do.
#[rustfmt::skip]
const REASONS: &[(&[&str], &str, &str, Option<&str>)] = &[
    (&["long_scoreboard"], "memory", "waiting for data from global or local memory",
        Some("Move fewer bytes: fuse kernels (torch.compile), use a smaller type, and read contiguous addresses")),
    (&["short_scoreboard"], "shared memory", "waiting for shared memory, or for a special function such as exp",
        Some("Remove bank conflicts, and keep values that are used again in registers")),
    (&["barrier"], "barrier", "waiting at a barrier for the other warps of the block",
        Some("Even out the warps' work before __syncthreads, or use smaller blocks")),
    (&["membar"], "fence", "waiting at a memory fence for earlier writes to be seen",
        Some("Use fewer fences, or ones of a narrower scope")),
    (&["math_pipe_throttle"], "math pipe", "waiting for an arithmetic unit that is fully used",
        Some("Use a cheaper type or tensor cores, or do less arithmetic; in a tensor-core matmul this stall is the \
             goal")),
    (&["wait"], "dependency", "waiting a fixed number of cycles for the result of an earlier instruction",
        Some("This is normal in a well-tuned kernel; unrolling or more warps can hide some of it")),
    (&["gmma", "warpgroup_arrive"], "tensor cores", "waiting for the warp group's tensor-core instructions",
        Some("This is normal in a matmul on Hopper; in your own kernel, keep more of these instructions in flight")),
    (&["lg_throttle"], "memory queue", "waiting for room in the queue of global and local memory instructions",
        Some("Use fewer, wider loads and stores, and avoid register spills")),
    (&["mio_throttle"], "shared queue", "waiting for room in the queue of shared-memory and special instructions",
        Some("Make fewer and wider accesses to shared memory")),
    (&["tex_throttle"], "texture queue", "waiting for room in the queue of texture instructions",
        Some("Make fewer and wider texture reads; on a GPU with few fp64 units, also look for doubles")),
    (&["imc_miss"], "constants", "waiting for a constant or a kernel argument that was not in the cache",
        Some("Every launch starts with this stall, so do more work per launch; otherwise have all threads of a warp \
             read the same constant")),
    (&["no_instruction", "no_instructions"], "instructions", "waiting for the next instruction to be fetched",
        Some("Do more work per launch; in a long kernel, reduce unrolling and branching")),
    (&["branch_resolving"], "branch", "waiting for the target of a branch",
        Some("Branch less, and keep the threads of a warp on one path")),
    (&["dispatch_stall"], "dispatch", "stalled by a conflict in the dispatcher, such as a register conflict", None),
    (&["drain"], "drain", "finished, and waiting for its last writes",
        Some("Write contiguous addresses, and do more work per thread")),
    (&["sleeping"], "sleep", "sleeping or yielding, as in a polling loop",
        Some("Speed up what it waits for, or shorten the sleep")),
    (&["not_selected"], "its turn", "ready, while the scheduler ran another warp",
        Some("There are enough warps, so only executing fewer instructions would help")),
    (&["misc"], "other", "waiting for some other hardware reason", None),
    (&["selected"], "running", "not waiting: it issued an instruction", None),
];

impl<'a> StallReason<'a> {
    pub(crate) fn named(name: &'a str) -> Self {
        match REASONS.iter().find(|(names, ..)| names.contains(&name)) {
            Some(&(_, label, meaning, action)) => Self { name, label, meaning: Some(meaning), action },
            None => Self { name, label: name, meaning: None, action: None },
        }
    }

    pub fn is_stall(&self) -> bool {
        self.name != "selected"
    }
}
