//! What a probe does in its child.

use std::ffi::{CStr, c_int};
use std::io::{self, Write};
use std::ptr::null_mut;

use anyhow::{Context, Result};
use cudarc::driver::{DriverError, result as cuda, sys};
use kerntap_trace::Finding;
use libloading::Library;
use nix::sys::resource::{Resource, setrlimit};

use super::probe::Probe;
use crate::host::driver;

/// PTX this old compiles on every driver from CUDA 10 on.
const KERNEL: &CStr = c".version 6.3\n.target sm_50\n.address_size 64\n.visible .entry trial()\n{\nret;\n}\n";
/// Sampling takes no time from a kernel's first launch.
const LAUNCHES: usize = 8;

// The library's functions, as inject/src/entry/doctor.rs has them.
type Listen = unsafe extern "C" fn();
type DescribeDriver = unsafe extern "C" fn(extern "C" fn() -> c_int);
type DescribeMetrics = unsafe extern "C" fn(extern "C" fn() -> c_int, bool);

pub fn carry_out(probe: Probe) -> Result<()> {
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    match driver::load() {
        Ok(driver) => std::mem::forget(driver),
        Err(why) => return tell(&Finding::NoDriver(why)),
    }
    let process = Library::from(libloading::os::unix::Library::this());
    let missing = "--probe is for kerntap's internal use\ntry: kerntap doctor";
    // SAFETY: each function is called by its own type, and the library stays loaded.
    unsafe {
        process.get::<Listen>("kerntap_listen").context(missing)?();
        match probe {
            Probe::Driver => process.get::<DescribeDriver>("kerntap_describe_driver").context(missing)?(init),
            Probe::Metrics | Probe::AllMetrics => {
                let describe = process.get::<DescribeMetrics>("kerntap_describe_metrics").context(missing)?;
                describe(init, matches!(probe, Probe::AllMetrics));
            }
            Probe::Recording => tell(&Finding::Launched(launch().map_err(|error| format!("{:?}", error.0))))?,
        }
    }
    Ok(())
}

fn tell(finding: &Finding) -> Result<()> {
    let mut out = io::stdout();
    Ok(out.write_all(&finding.to_bytes()).and_then(|()| out.flush())?)
}

extern "C" fn init() -> c_int {
    driver::load().map_or(-1, driver::start)
}

/// CUPTI may refuse only once there is a context, so nothing short of a kernel shows that tracing works.
fn launch() -> Result<(), DriverError> {
    cuda::init()?;
    // SAFETY: the kernel has no parameters and does nothing. The process then ends, which frees everything.
    unsafe {
        cuda::ctx::set_current(cuda::primary_ctx::retain(cuda::device::get(0)?)?)?;
        let kernel = cuda::module::get_function(cuda::module::load_data(KERNEL.as_ptr().cast())?, c"trial".into())?;
        for _ in 0..LAUNCHES {
            sys::cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, null_mut(), null_mut(), null_mut()).result()?;
        }
    }
    cuda::ctx::synchronize()
}
