//! Whether this machine has a driver and a GPU.

use std::ffi::{c_int, c_uint};

use kerntap_trace::Machine;
use libloading::Library;

/// Where the driver lies on JetPack 4 and 5, on 6, on 7 for Orin and for Thor, and under WSL.
const FOLDERS: [&str; 5] = [
    "/usr/lib/aarch64-linux-gnu/tegra",
    "/usr/lib/aarch64-linux-gnu/nvidia",
    "/opt/nvidia/l4t-gpu-libs/nvgpu",
    "/opt/nvidia/l4t-gpu-libs/openrm",
    "/usr/lib/wsl/lib",
];

/// The driver, or the loader's reason for not having it.
pub fn load() -> Result<Library, String> {
    // SAFETY: the driver's initialisers are safe to run.
    unsafe { Library::new("libcuda.so.1") }
        .map_err(|error| std::error::Error::source(&error).unwrap_or(&error).to_string())
}

/// Returns what `cuInit` does, which fails if there is no device.
pub fn start(driver: Library) -> c_int {
    // SAFETY: this is `cuInit`'s signature.
    let result = unsafe { driver.get::<unsafe extern "C" fn(c_uint) -> c_int>("cuInit").map_or(-1, |init| init(0)) };
    // The driver now has threads of its own, so it stays loaded.
    std::mem::forget(driver);
    result
}

/// For when [`load`] fails: a folder that has a driver all the same. Programs would not find it there either.
pub fn unsearched_folder(machine: &Machine) -> Option<&'static str> {
    // JetPack 7 may install both of its drivers. Images have empty files for the container runtime to mount over.
    let suits = |folder: &&str| !folder.ends_with(if machine.has_nvgpu() { "openrm" } else { "nvgpu" });
    let has_driver =
        |folder: &&str| machine.path(folder).join("libcuda.so.1").metadata().is_ok_and(|file| file.len() > 0);
    FOLDERS.into_iter().filter(suits).find(has_driver)
}

/// Why no GPU can be used, if none can.
pub fn why_no_gpu() -> Option<String> {
    let Ok(driver) = load() else { return Some("there is no NVIDIA driver".to_owned()) };
    let result = start(driver);
    (result != 0).then(|| format!("the NVIDIA driver failed to initialize (cuInit returned error {result})"))
}
