//! The driver, the GPUs, CUPTI and tracing, as the library finds them.

use std::path::Path;
use std::time::Duration;

use kerntap_analysis::{Filter, Profile, RecordingMode, Selection, stats};
use kerntap_report::doctor::{Check, Status};
use kerntap_trace::{Device, Finding, Machine, NoteId};

use super::platform;
use super::probe::{Outcome, Probe};
use crate::host::driver;
use crate::record::library;

const IDS: [&str; 4] = ["driver", "gpu", "cupti", "tracing"];

pub fn checks(machine: &Machine, patience: Duration) -> Vec<Check> {
    let mut checks = Vec::new();
    let obstacle = examine(machine, patience, &mut checks).err().unwrap_or("the trial recording did not get that far");
    for id in IDS {
        if !checks.iter().any(|check| check.id == id) {
            checks.push(Check::new(id, Status::Unknown, format!("skipped because {obstacle}")));
        }
    }
    checks.sort_by_key(|check| IDS.iter().position(|id| check.id.starts_with(id)));
    checks
}

/// An error says why the rest cannot be tried.
fn examine(machine: &Machine, patience: Duration, checks: &mut Vec<Check>) -> Result<(), &'static str> {
    let library = library::unpack().map(|library| library.path()).map_err(|error| {
        checks.push(Check::explained("tracing", Status::Failed, &error.to_string()));
        "kerntap's library cannot be unpacked"
    })?;
    let outcome = Probe::Driver.ask(&library, None, patience);
    checks.extend(outcome.findings.iter().flat_map(|finding| driver_checks(finding, machine)));
    if let Some(mishap) = outcome.mishap {
        let id = if checks.is_empty() { "driver" } else { "gpu" };
        checks
            .push(Check::new(id, Status::Failed, format!("the driver {mishap}")).remedy("nvidia-smi, and sudo dmesg"));
    }
    if !checks.iter().any(|check| check.id == "gpu" && check.status == Status::Ok) {
        return Err(if checks.len() > 1 { "no GPU can be used" } else { "there is no working driver" });
    }

    // The library's own folder is this user's, and known to be writable.
    let folder = tempfile::tempdir_in(library.parent().unwrap_or(Path::new("/")))
        .or(Err("no temporary folder could be created"))?;
    kerntap_trace::Folder::begin(folder.path()).or(Err("no temporary folder could be created"))?;
    let outcome = Probe::Recording.ask(&library, Some(folder.path()), patience);
    let profile = kerntap_analysis::load(&[folder.path()], |_, _| {}).ok();
    checks.extend(cupti(&outcome, profile.as_ref()));
    checks.extend(outcome.findings.iter().filter_map(passed_over));
    checks.push(tracing(&outcome, profile.as_ref()));
    Ok(())
}

fn driver_checks(finding: &Finding, machine: &Machine) -> Vec<Check> {
    let no_gpu = |why: String| {
        let check = Check::new("gpu", Status::Missing, why);
        vec![match std::env::var("CUDA_VISIBLE_DEVICES") {
            Ok(value) => check.remedy(format!("unset CUDA_VISIBLE_DEVICES, which is {value:?}")),
            Err(_) if machine.container().is_some() => check.remedy(platform::gpu_flags(machine)),
            Err(_) if machine.is_jetson() => check.remedy("sudo usermod -aG video,render \"$USER\", and log in again"),
            Err(_) => check.remedy("nvidia-smi; if the driver was just updated, reboot"),
        }]
    };
    match finding {
        Finding::Driver { path, version } => {
            let cuda =
                version.map_or("unknown".to_owned(), |version| format!("{}.{}", version / 1000, version % 1000 / 10));
            let release = platform::driver_release(machine).map(|release| format!("release {release}, "));
            let place = path.as_ref().map(|path| format!(", in {path}")).unwrap_or_default();
            let message = format!("{}for CUDA {cuda}{place}", release.unwrap_or_default());
            vec![Check { path: path.clone(), ..Check::new("driver", Status::Ok, message) }]
        }
        Finding::NoDriver(why) => vec![Check::new("driver", Status::Missing, why).remedy(driver_remedy(machine))],
        Finding::InitFailed(error) => no_gpu(format!("cuInit failed with {error}")),
        Finding::Devices(devices) if devices.is_empty() => no_gpu("the driver sees no GPU".to_owned()),
        Finding::Devices(devices) => devices.iter().map(gpu).collect(),
        _ => Vec::new(),
    }
}

fn driver_remedy(machine: &Machine) -> String {
    match driver::unsearched_folder(machine) {
        Some(folder) => format!("export LD_LIBRARY_PATH={folder}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"),
        None if machine.container().is_some() => platform::gpu_flags(machine).to_owned(),
        None if machine.is_jetson() => "sudo apt install nvidia-l4t-cuda".to_owned(),
        None if platform::wsl_version(machine).is_some() => {
            "installing NVIDIA's driver in Windows, not in Linux".to_owned()
        }
        None => "installing NVIDIA's driver (on Ubuntu, sudo ubuntu-drivers install); kerntap demo works without it"
            .to_owned(),
    }
}

fn gpu(device: &Device) -> Check {
    let mut parts = vec![format!("{}: {}", device.ordinal, device.name)];
    parts.extend(device.capability.map(|(major, minor)| format!("compute capability {major}.{minor}")));
    parts.extend(device.memory_bytes.map(|bytes| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))));
    Check::new("gpu", Status::Ok, parts.join(", "))
}

fn cupti(outcome: &Outcome, profile: Option<&Profile>) -> Option<Check> {
    let chosen = outcome.findings.iter().find_map(|finding| match finding {
        Finding::ChoseCupti { path, version, why } => {
            let version = if *version == 0 { "unknown".to_owned() } else { version.to_string() };
            Some(
                Check::new("cupti", Status::Ok, format!("{path} (API version {version}), chosen because {why}"))
                    .about(path),
            )
        }
        _ => None,
    });
    let fatal = || match (outcome.findings.last()?, outcome.mishap.as_ref()?) {
        (Finding::TryingCupti(path), mishap) => {
            let check = Check::new("cupti", Status::Failed, format!("loading {path} {mishap}"));
            Some(check.about(path).remedy("KERNTAP_CUPTI=PATH, with another libcupti"))
        }
        _ => None,
    };
    chosen
        .or_else(|| Some(Check::explained("cupti", Status::Missing, cause(profile?, NoteId::NoCupti)?)))
        .or_else(fatal)
}

fn passed_over(finding: &Finding) -> Option<Check> {
    let Finding::PassedOverCupti { path, why } = finding else { return None };
    Some(Check::new("cupti-unused", Status::Info, format!("{path}: {why}")).about(path))
}

/// A note's text, less what it says of the trial itself.
fn cause(profile: &Profile, id: NoteId) -> Option<&str> {
    let message = &profile.health.notes.iter().find(|note| note.is(id))?.message;
    Some(message.strip_prefix("sampled instead of traced because ").unwrap_or(message))
}

fn tracing(outcome: &Outcome, profile: Option<&Profile>) -> Check {
    let check = |status, message: &str| Check::explained("tracing", status, message);
    if let Some(mishap) = &outcome.mishap {
        return check(Status::Failed, &format!("a trial recording {mishap}"))
            .remedy("kerntap --mode sample COMMAND, which does not use CUPTI");
    }
    if let Some(Finding::Launched(Err(error))) = outcome.findings.last() {
        return check(Status::Unknown, &format!("no trial kernel could run on GPU 0: {error}"))
            .remedy("CUDA_VISIBLE_DEVICES=N kerntap doctor, with a GPU that is free");
    }
    let Some(profile) = profile else { return check(Status::Failed, "a trial recording left no trace") };
    let totals = stats::totals(&Selection::new(profile, &Filter::default()));
    let is_timed = totals.kernels > 0 && totals.kernel_ns.is_some();
    let is_sampled = profile.health.mode == Some(RecordingMode::Sample);
    if is_timed && !is_sampled {
        return check(Status::Ok, "a trial kernel was traced and timed on GPU 0");
    }
    let causes = [
        (NoteId::CuptiDenied, Status::Denied),
        (NoteId::CuptiTaken, Status::Failed),
        (NoteId::CuptiFailed, Status::Failed),
    ];
    let known = causes.into_iter().find_map(|(id, status)| Some(check(status, cause(profile, id)?)));
    let note = profile.health.notes.iter().find(|note| !note.is(NoteId::NoGpuWork));
    let mut check = known.unwrap_or_else(|| match (cause(profile, NoteId::NoCupti), note) {
        (Some(_), _) => check(Status::Missing, "there is no CUPTI to trace with"),
        (None, Some(note)) => check(Status::Failed, &note.message),
        (None, None) => {
            check(Status::Failed, "a trial kernel ran but was not timed").remedy("kerntap --mode sample COMMAND")
        }
    });
    if is_sampled {
        let result = if is_timed {
            "and sampling timed a trial kernel"
        } else {
            "but sampling could not time a trial kernel either"
        };
        check.message += &format!("; kerntap samples instead, {result}");
    }
    check
}
