//! Recognizes the frames in a user's binary that CUDA's tools have put there.
//!
//! For `kernel<<<...>>>()`, nvcc calls a host function that has the kernel's own name and source line. That calls a
//! `__device_stub_`, which calls the runtime. Any of them may be inlined, or left by a tail call.

use foldhash::HashSet;

use super::debug_info::{Found, Frame};

const STUB: &str = "__device_stub_";
const ANONYMOUS_NAMESPACE: &str = "_GLOBAL__N_1";
/// The functions of the libraries that can be linked statically start with one of these, and then a capital.
const APIS: [&str; 9] = ["cuda", "__cuda", "cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse", "nccl"];

pub struct CudaFrames<'a> {
    stubs: HashSet<&'a str>,
    /// The mangled names of the kernels that ran. `None` if no function of this binary can stand for a kernel.
    kernels: Option<&'a HashSet<Vec<u8>>>,
}

impl<'a> CudaFrames<'a> {
    pub fn new(found: &'a Found, kernels: &'a HashSet<Vec<u8>>) -> Self {
        let symbols = found.frames.values().flatten().map(|frame| frame.symbol.as_str());
        Self {
            stubs: symbols.filter(|symbol| symbol.contains(STUB)).collect(),
            kernels: found.has_stubs.then_some(kernels),
        }
    }

    pub fn contains(&self, Frame { symbol, source }: &Frame) -> bool {
        let is_runtime = match source {
            Some((file, _)) => {
                [".stub.c", "/cuda_runtime.h", "/crt/device_functions.h"].iter().any(|end| file.ends_with(end))
            }
            None => is_api(symbol) || symbol.starts_with("libcu") && symbol.contains("_static_"),
        };
        is_runtime || symbol.contains(STUB) || !symbol.is_empty() && self.stands_for_kernel(symbol)
    }

    /// A stub's name holds its kernel's mangled name.
    fn stands_for_kernel(&self, symbol: &str) -> bool {
        let part = match symbol.rsplit_once(ANONYMOUS_NAMESPACE) {
            // The stub has a longer name for that namespace.
            Some((_, within)) => within.to_owned(),
            None if symbol.starts_with("_Z") => format!("{STUB}{}", symbol.replacen("_ZL", "_Z", 1)),
            None => {
                let name = symbol.split('<').next().unwrap_or(symbol);
                format!("{}{name}", name.len())
            }
        };
        self.kernels.is_some_and(|kernels| kernels.contains(symbol.as_bytes()))
            || self.stubs.iter().any(|stub| stub.find(STUB).is_some_and(|start| stub[start..].contains(&part)))
    }
}

/// This includes the runtime's C++ overloads, such as `cudaMalloc<T>`.
fn is_api(symbol: &str) -> bool {
    let mangled =
        symbol.strip_prefix("_Z").map(|rest| rest.strip_prefix('L').map_or((rest, false), |rest| (rest, true)));
    let overload = mangled.and_then(|(rest, is_static)| {
        let name = rest.trim_start_matches(|next: char| next.is_ascii_digit());
        let length: usize = rest[..rest.len() - name.len()].parse().ok()?;
        let is_template = name.as_bytes().get(length) == Some(&b'I');
        (is_static || is_template).then_some(name)
    });
    let name = overload.unwrap_or(symbol);
    APIS.iter()
        .filter_map(|api| name.strip_prefix(api))
        .any(|rest| rest.starts_with(|next: char| next.is_ascii_uppercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_overloads_of_the_runtime_are_told_from_helpers_of_the_user() {
        let symbols = ["_Z10cudaMallocIcE9cudaErrorPPT_m", "_ZL15cudaEventCreatePP10CUevent_stj", "_Z9cudaCheckPKc"];
        assert_eq!(symbols.map(is_api), [true, true, false]);
    }
}
