//! Tells from its path or its name whose native code something is.

/// Parts of the paths of headers and crates that are compiled into the user's binary.
const LIBRARY_SOURCES: [&str; 14] = [
    "/usr/include/",
    "/usr/lib/gcc/",
    "/usr/local/cuda",
    "/include/c++/",
    "/include/cccl/",
    "/include/thrust/",
    "/include/cub/",
    "/include/cuda/",
    "/include/cutlass/",
    "/include/ATen/",
    "/include/c10/",
    "/rustc/",
    "/rustlib/src/",
    "/.cargo/",
];
/// The same code by its namespace, for a binary without debug information.
const LIBRARY_NAMESPACES: [&str; 8] =
    ["std::", "__gnu_cxx::", "thrust::", "cub::", "cuda::", "cutlass::", "core::", "alloc::"];
const START_UP: [&str; 2] = ["_start", "__libc_csu_init"];

pub(crate) fn is_library_source(file: &str) -> bool {
    !file.ends_with(".py") && LIBRARY_SOURCES.iter().any(|part| file.contains(part))
}

pub(crate) fn is_library_function(function: &str) -> bool {
    let path = function.trim_start_matches('<');
    START_UP.contains(&function) || LIBRARY_NAMESPACES.iter().any(|namespace| path.starts_with(namespace))
}

/// What users call a binary: `libnvrtc`, or for an extension module its package. `None` for Python itself.
pub(crate) fn library_name(path: &str) -> Option<&str> {
    let file = path.rsplit('/').next()?;
    let version = file.trim_start_matches("lib").strip_prefix("python");
    if version.is_some_and(|version| !version.starts_with(|next: char| !next.is_ascii_digit()))
        || path.contains("/lib-dynload/")
    {
        return None;
    }
    let installed = path.rsplit_once("/site-packages/").or_else(|| path.rsplit_once("/dist-packages/"));
    match installed {
        // auditwheel copies the libraries that a package needs into `PACKAGE.libs`.
        Some((_, inside)) if !file.starts_with("lib") || inside.contains(".libs/") => inside.split(['/', '.']).next(),
        _ if file.contains(".so") => file.split('.').next(),
        _ => Some(file),
    }
}

#[cfg(test)]
mod tests {
    use super::library_name;

    #[test]
    fn a_binary_goes_by_the_name_that_users_know() {
        for (path, expected) in [
            ("/v/site-packages/nvidia/cu13/lib/libnvrtc.so.13", Some("libnvrtc")),
            ("/v/site-packages/numpy/_core/_multiarray_umath.cpython-312-x86_64-linux-gnu.so", Some("numpy")),
            ("/v/site-packages/numpy.libs/libscipy_openblas64_-56d6093b.so", Some("numpy")),
            ("/v/site-packages/tokenizers/tokenizers.abi3.so", Some("tokenizers")),
            ("/home/me/solver.v2", Some("solver.v2")),
            ("/usr/bin/python3.12", None),
            ("/opt/lib/libpython3.12.so.1.0", None),
        ] {
            assert_eq!(library_name(path), expected, "{path}");
        }
    }
}
