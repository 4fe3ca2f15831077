//! The driver's functions that the collectors follow, by name. A process that is attached to has no hooks, so CUPTI's
//! callbacks stand in for them.

use super::driver::Handle;
use super::launch::{Launch, resolve_stream};
use super::memory::MemoryFunction;
use super::stream_calls::StreamFunction;

#[derive(Clone, Copy)]
pub enum LaunchFunction {
    Kernel,
    WithConfig,
    Graph,
}

#[derive(Clone, Copy)]
pub struct Followed {
    pub launch: Option<LaunchFunction>,
    pub memory: Option<MemoryFunction>,
    pub stream: Option<StreamFunction>,
    pub per_thread: bool,
}

/// Whether the null stream is the thread's own in the function of this name.
pub fn is_per_thread(symbol: &[u8]) -> bool {
    symbol.ends_with(b"_ptsz") || symbol.ends_with(b"_ptds")
}

impl Followed {
    /// By the driver's symbol, with its suffixes.
    pub fn named(symbol: &str) -> Option<Self> {
        let name = kerntap_trace::api_name(symbol);
        let launch = match name {
            "cuLaunchKernel" | "cuLaunchCooperativeKernel" => Some(LaunchFunction::Kernel),
            "cuLaunchKernelEx" => Some(LaunchFunction::WithConfig),
            "cuGraphLaunch" => Some(LaunchFunction::Graph),
            _ => None,
        };
        let (memory, stream) = (MemoryFunction::named(name), StreamFunction::named(symbol));
        let per_thread = is_per_thread(symbol.as_bytes());
        (launch.is_some() || memory.is_some() || stream.is_some()).then_some(Self {
            launch,
            memory,
            stream,
            per_thread,
        })
    }
}

impl LaunchFunction {
    /// The launch, without its shape.
    ///
    /// # Safety
    /// `arguments` is CUPTI's struct of the arguments of a call of this function.
    pub unsafe fn read(self, arguments: *const Handle, per_thread: bool) -> Option<Launch> {
        // SAFETY: the struct holds the arguments in order. A kernel's seven sizes fill four words before its stream.
        let launch = unsafe {
            let word = |index| *arguments.add(index);
            match self {
                Self::Kernel => Launch::of_kernel(word(0), [0; 3], [0; 3], 0, word(5)),
                Self::WithConfig => Launch::of_config(word(1), word(0).cast_const().cast())?,
                Self::Graph => Launch::of_graph(word(0), word(1)),
            }
        };
        Some(Launch { stream: resolve_stream(launch.stream, per_thread), ..launch })
    }
}
