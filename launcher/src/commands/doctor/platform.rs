//! What kind of machine this is.

use kerntap_report::doctor::{Check, Status};
use kerntap_trace::Machine;

use crate::record::dla;

/// By the major release of L4T (Jetson Linux).
const JETPACKS: [(&str, u32); 6] = [("32", 4), ("34", 5), ("35", 5), ("36", 6), ("38", 7), ("39", 7)];

pub fn container(machine: &Machine) -> Check {
    let message = machine
        .container()
        .map_or("none was detected".to_owned(), |engine| format!("running in a container, under {engine}"));
    Check::new("container", Status::Info, message)
}

/// How a container gets the GPU.
pub fn gpu_flags(machine: &Machine) -> &'static str {
    if machine.is_jetson() {
        "docker run --runtime nvidia ..."
    } else {
        "docker run --gpus all ... (on a Jetson, --runtime nvidia)"
    }
}

pub fn jetson(machine: &Machine) -> Check {
    if !machine.is_jetson() {
        return Check::new("jetson", Status::Info, "no");
    }
    let model = machine.read("/proc/device-tree/model").unwrap_or_else(|| "an unknown model".to_owned());
    let release = l4t_release(machine).map_or("L4T release unknown".to_owned(), |(major, revision)| {
        let jetpack = JETPACKS.iter().find(|(known, _)| *known == major).map(|(_, jetpack)| jetpack.to_string());
        format!("L4T {major}.{revision}, JetPack {}", jetpack.as_deref().unwrap_or("unknown"))
    });
    Check::new("jetson", Status::Info, format!("{model}, {release}"))
}

/// The file starts like `# R36 (release), REVISION: 4.3, GCID: ...`.
fn l4t_release(machine: &Machine) -> Option<(String, String)> {
    let text = machine.read("/etc/nv_tegra_release")?;
    let (major, rest) = text.strip_prefix("# R")?.split_once(' ')?;
    Some((major.to_owned(), rest.split_once("REVISION: ")?.1.split([',', '\n']).next()?.to_owned()))
}

pub fn dla(machine: &Machine) -> Check {
    let cores: Vec<_> = dla::cores(machine).iter().map(|(core, _)| format!("core {core}")).collect();
    match cores.is_empty() {
        true => Check::new("dla", Status::Info, "none"),
        false => Check::new("dla", Status::Ok, format!("{}, monitored in every recording", cores.join(", "))),
    }
}

pub fn wsl_version(machine: &Machine) -> Option<u32> {
    let kernel = machine.read("/proc/sys/kernel/osrelease")?;
    [("Microsoft", 1), ("microsoft", 2)].into_iter().find(|(word, _)| kernel.contains(word)).map(|(_, version)| version)
}

pub fn wsl(machine: &Machine) -> Check {
    let check = |status, message| Check::new("wsl", status, message);
    match wsl_version(machine) {
        None => check(Status::Info, "no"),
        Some(1) => {
            check(Status::Failed, "WSL 1, which has no GPU").remedy("in Windows, wsl --set-version DISTRIBUTION 2")
        }
        Some(_) if machine.path("/dev/dxg").exists() => check(Status::Ok, "WSL 2, with the GPU's device /dev/dxg"),
        Some(_) => check(Status::Missing, "WSL 2, without the GPU's device /dev/dxg")
            .remedy(machine.container().map_or("in Windows, wsl --update", |_| gpu_flags(machine))),
    }
}

/// Of the kernel's module, such as `580.65.06`.
pub fn driver_release(machine: &Machine) -> Option<String> {
    let is_release = |word: &&str| word.contains('.') && word.chars().all(|c| c.is_ascii_digit() || c == '.');
    machine.field("/proc/driver/nvidia/version", "NVRM version")?.split_whitespace().find(is_release).map(Into::into)
}
