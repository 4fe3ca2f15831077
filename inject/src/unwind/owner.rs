//! Tells from its path whose code a binary holds.

/// The C and C++ runtimes, which work on behalf of whoever calls them.
const RUNTIMES: &str = "libc libm libmvec libdl librt libpthread libstdc++ libc++ libc++abi libgcc_s ld libjemalloc \
    libtcmalloc libtcmalloc_minimal libmimalloc";
/// The starts of the names of NVIDIA's libraries, after `lib`.
const NVIDIA: &str = "cuda. cudart cudadebugger cupti cublas cudnn cufft curand cusolver cusparse cutensor cufile cudla \
    cudss nccl npp nvrtc nvJitLink nvjpeg nvinfer nvonnxparser nvshmem nvperf nvidia- nvcuvid nvToolsExt nvvm";
/// The same for frameworks, their thread pools and kerntap, wherever they are installed.
const FRAMEWORKS: &str = "torch. torch_cpu torch_cuda torch_python c10 tensorflow xla jax_common onnxruntime gomp omp. \
    iomp5 tbb ffi. kerntap";
const INSTALLED: [&str; 2] = ["/site-packages/", "/dist-packages/"];
const SYSTEM_FOLDERS: [&str; 6] =
    ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/usr/local/cuda", "/memfd:libkerntap"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    User,
    Library,
    Runtime,
}

impl Owner {
    pub fn of(path: &str) -> Self {
        let name = path.rsplit('/').next().unwrap_or(path);
        let stem = name.split(['.', '-']).next().unwrap_or(name);
        if path == "[vdso]" || RUNTIMES.split(' ').any(|known| known == stem) {
            return Self::Runtime;
        }
        let is_known = |rest: &str| NVIDIA.split(' ').chain(FRAMEWORKS.split(' ')).any(|start| rest.starts_with(start));
        let is_python = name
            .trim_start_matches("lib")
            .strip_prefix("python")
            .is_some_and(|version| version.is_empty() || version.starts_with(|first: char| first.is_ascii_digit()));
        let is_library = name.strip_prefix("lib").is_some_and(is_known)
            || is_python
            || path.contains("/lib-dynload/")
            || INSTALLED.iter().any(|folder| path.contains(folder))
            || SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
        if is_library { Self::Library } else { Self::User }
    }
}

#[cfg(test)]
mod tests {
    use super::Owner;

    const PATHS: &str = "\
User /home/me/build/app
User /usr/bin/ffmpeg
User /home/me/build/libcuda_kernels.so
User /home/me/build/libc_api.so
User /usr/local/lib/libggml-cuda.so
User /home/me/python_bridge
Library /opt/nvidia/libcuda.so.580.65
Library /opt/conda/lib/libtorch_cuda.so
Library /opt/conda/bin/python3.12
Library /venv/lib/python3.12/site-packages/jax_plugins/xla_cuda12/xla_cuda_plugin.so
Library /usr/lib/aarch64-linux-gnu/libopencv_core.so.4.5
Runtime /usr/lib64/libc-2.17.so
Runtime /opt/conda/lib/libstdc++.so.6.0.32
Runtime /lib/ld-linux-aarch64.so.1";

    #[test]
    fn a_path_tells_its_owner() {
        for (owner, path) in PATHS.lines().filter_map(|line| line.split_once(' ')) {
            assert_eq!(format!("{:?}", Owner::of(path)), owner, "{path}");
        }
    }
}
