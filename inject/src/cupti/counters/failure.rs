//! Why counters cannot be had, and what to do about it.

use kerntap_trace::{Capability, CounterKind, CounterRequest, Machine, Note, NoteId};

use crate::cupti::Cupti;

/// `CUPTI_ERROR_INSUFFICIENT_PRIVILEGES`, and the same on a virtual GPU.
const DENIED: [u32; 2] = [35, 40];
/// `DISABLED`, `HARDWARE_BUSY` and `OLD_PROFILER_API_INITIALIZED`.
const BUSY: [u32; 3] = [23, 26, 36];
/// `INVALID_OPERATION`, which from this function means that the GPU is being sampled already.
const ALREADY_SAMPLED: Failure = Failure::Returned("cuptiPmSamplingEnable", 7);
/// `NOT_SUPPORTED` in general, and on virtual, confidential, CMP, MIG, SLI and WSL GPUs; `INVALID_CHIP_NAME`.
const UNSUPPORTED: [u32; 8] = [27, 33, 41, 42, 43, 44, 45, 46];
pub const OUT_OF_MEMORY: u32 = 8;
const TOO_OLD: &str = "this CUPTI is too old for them";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// This CUPTI is too old to have the function.
    Missing(&'static str),
    /// It has the functions, and a defect that NVIDIA's release notes list as mended later.
    Defect {
        what: &'static str,
        remedy: &'static str,
    },
    Returned(&'static str, u32),
    Other(&'static str),
}

impl Failure {
    /// Whether another launch would fare no better.
    pub fn is_lasting(self) -> bool {
        match self {
            Self::Missing(_) | Self::Defect { .. } => true,
            Self::Returned(_, code) => [&DENIED[..], &BUSY, &UNSUPPORTED].concat().contains(&code),
            Self::Other(_) => false,
        }
    }

    pub fn cause(self, cupti: &Cupti) -> String {
        match self {
            Self::Missing(function) => format!("{:?} has no {function}", cupti.path),
            Self::Defect { what, .. } => format!("{:?} {what}", cupti.path),
            Self::Returned(function, code) => format!("{function} returned {code} {}", cupti.result_name(code)),
            Self::Other(what) => what.to_owned(),
        }
    }

    pub fn note(self, cupti: &Cupti, request: &CounterRequest) -> Note {
        let machine = Machine::this();
        let is = |codes: &[u32]| matches!(self, Self::Returned(_, code) if codes.contains(&code));
        let (id, what, remedy) = match self {
            Self::Missing(_) => {
                let release = match request.kind {
                    CounterKind::ExactStalls => "11.3",
                    CounterKind::Utilization => "12.6",
                    CounterKind::Metrics => "12.6 Update 2",
                    CounterKind::Stalls => "12.8 Update 1",
                };
                let remedy =
                    format!("the libcupti of CUDA {release} or later; with this toolkit, {}", nvprof_command(request));
                (NoteId::CountersUnsupported, TOO_OLD, remedy)
            }
            Self::Defect { remedy, .. } => (NoteId::CountersUnsupported, TOO_OLD, remedy.to_owned()),
            _ if is(&BUSY) || self == ALREADY_SAMPLED => (
                NoteId::CountersBusy,
                "another process is using them",
                "running again without the other profiler or rank; with DCGM, run dcgmi profile --pause first"
                    .to_owned(),
            ),
            _ if is(&UNSUPPORTED) => (
                NoteId::CountersUnsupported,
                "this GPU does not support them",
                format!("a whole GPU (not a partition), Turing or newer; on an older one, {}", nvprof_command(request)),
            ),
            // Some of the functions report a refusal as an unknown error.
            Self::Returned(..) if is(&DENIED) || is_for_admins(&machine) => (
                NoteId::CountersDenied,
                "this user lacks permission to read them",
                format!("{}; kerntap doctor shows how to enable them for all users", machine.privilege_remedy()),
            ),
            _ => (
                NoteId::CountersFailed,
                "CUPTI failed",
                "kerntap doctor, and check that no other profiler is using this GPU".to_owned(),
            ),
        };
        Note::new(id, format!("counters are missing because {what}: {}\ntry: {remedy}", self.cause(cupti)))
    }
}

fn is_for_admins(machine: &Machine) -> bool {
    machine.field("/proc/driver/nvidia/params", "RmProfilingAdminOnly").is_some_and(|value| value != "0")
        && [Capability::SysAdmin, Capability::Perfmon].into_iter().all(|right| machine.has(right) == Some(false))
}

/// What the real nvprof, or for PerfWorks names Nsight Compute, calls the same thing.
fn nvprof_command(request: &CounterRequest) -> String {
    let names: Vec<&str> = request.scopes.iter().flat_map(|scope| &scope.metrics).map(|metric| &*metric.name).collect();
    let list = match request.kind {
        CounterKind::Metrics => names.join(","),
        CounterKind::Utilization => "tensor_precision_fu_utilization,dram_utilization".to_owned(),
        _ => "stall_memory_dependency,stall_exec_dependency,stall_sync,stall_pipe_busy,stall_inst_fetch".to_owned(),
    };
    format!("{} --metrics {list} COMMAND", if list.contains("__") { "ncu" } else { "nvprof" })
}
