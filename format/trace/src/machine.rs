//! What /proc, /sys, /dev and /etc say about the machine and this process. The library and the launcher both ask
//! here, so that a note and `doctor` give the same remedy.

use std::env::var_os;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A folder that stands for `/`, for tests.
const SYSROOT: &str = "KERNTAP_SYSROOT";
/// One of them exists where the GPU is driven by nvgpu, as on every Jetson up to Orin.
const NVGPU_NODES: [&str; 2] = ["/dev/nvgpu/igpu0/ctrl", "/dev/nvhost-ctrl-gpu"];
/// The nodes through which CUPTI reaches nvgpu, each by its newer and its older name.
const PROFILER_NODES: [[&str; 2]; 2] =
    [["/dev/nvgpu/igpu0/dbg", "/dev/nvhost-dbg-gpu"], ["/dev/nvgpu/igpu0/prof", "/dev/nvhost-prof-gpu"]];

/// With the kernel's numbers.
#[derive(Clone, Copy)]
pub enum Capability {
    DacOverride = 1,
    SysPtrace = 19,
    SysAdmin = 21,
    Perfmon = 38,
}

pub struct Machine {
    root: PathBuf,
}

impl Machine {
    pub fn this() -> Self {
        // Under sudo, root is not led to files that the user chose.
        let root = var_os(SYSROOT).map(PathBuf::from).filter(|root| root.is_absolute() && var_os("SUDO_UID").is_none());
        Self { root: root.unwrap_or_else(|| "/".into()) }
    }

    pub fn path(&self, absolute: &str) -> PathBuf {
        self.root.join(absolute.trim_start_matches('/'))
    }

    /// Without the white space and the NULs around it.
    pub fn read(&self, absolute: &str) -> Option<String> {
        let bytes = std::fs::read(self.path(absolute)).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim_matches(|c: char| c.is_whitespace() || c == '\0').to_owned())
    }

    /// The value in a file of `key: value` lines.
    pub fn field(&self, absolute: &str, key: &str) -> Option<String> {
        self.read(absolute)?.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().to_owned()))
    }

    pub fn is_root(&self) -> bool {
        self.ids("Uid").get(1) == Some(&0)
    }

    /// Within this process's user namespace.
    pub fn has(&self, capability: Capability) -> Option<bool> {
        let effective = u64::from_str_radix(&self.field("/proc/self/status", "CapEff")?, 16).ok()?;
        Some(effective >> capability as u32 & 1 == 1)
    }

    /// What runs the container that this process is in.
    pub fn container(&self) -> Option<&'static str> {
        let groups = self.read("/proc/1/cgroup").unwrap_or_default();
        let exists = |path| self.path(path).exists();
        let signs = [
            ("Kubernetes", exists("/var/run/secrets/kubernetes.io") || groups.contains("kubepods")),
            ("Podman", exists("/run/.containerenv")),
            ("Docker", exists("/.dockerenv") || groups.contains("/docker")),
            ("Apptainer", exists("/.singularity.d")),
            ("another engine", exists("/run/systemd/container") || groups.contains("/lxc")),
        ];
        signs.into_iter().find(|(_, seen)| *seen).map(|(engine, _)| engine)
    }

    /// A container may hide the release file and the device tree, but not the GPU's nodes.
    pub fn is_jetson(&self) -> bool {
        self.path("/etc/nv_tegra_release").exists()
            || self.read("/proc/device-tree/compatible").is_some_and(|chips| chips.contains("nvidia,tegra"))
            || self.has_nvgpu()
    }

    pub fn has_nvgpu(&self) -> bool {
        NVGPU_NODES.iter().any(|node| self.path(node).exists())
    }

    /// Why this process cannot use nvgpu's profiling nodes. `None` if it can, or the GPU has another driver.
    pub fn closed_profiler_node(&self) -> Option<String> {
        let is_closed = |names: &&[&str; 2]| !names.iter().any(|name| self.may_use(&self.path(name)));
        let names = PROFILER_NODES.iter().filter(|_| self.has_nvgpu()).find(is_closed)?;
        Some(match names.iter().find(|name| self.path(name).exists()) {
            Some(name) => format!("this user cannot open {name}"),
            None => format!("there is no {}", names.join(" or ")),
        })
    }

    /// How to get the rights that NVIDIA's driver asks of a profiler.
    pub fn privilege_remedy(&self) -> &'static str {
        match (self.container().is_some(), self.is_root(), self.is_jetson()) {
            (false, false, _) => "kerntap --sudo COMMAND",
            (false, true, _) => {
                "running outside any sandbox or user namespace; on a virtual GPU, asking the administrator to \
                 enable profiling"
            }
            (true, false, false) => "docker run --user root --cap-add SYS_ADMIN ...",
            (true, true, false) => "docker run --cap-add SYS_ADMIN ...",
            (true, false, true) => {
                "docker run --runtime nvidia --user root --cap-add SYS_ADMIN ..., or else --privileged"
            }
            (true, true, true) => "docker run --runtime nvidia --cap-add SYS_ADMIN ..., or else --privileged",
        }
    }

    fn ids(&self, key: &str) -> Vec<u32> {
        self.field("/proc/self/status", key).unwrap_or_default().split_whitespace().flat_map(str::parse).collect()
    }

    /// By its mode, as opening a GPU's node has effects.
    fn may_use(&self, node: &Path) -> bool {
        let Ok(node) = node.metadata() else { return false };
        let in_group = self.ids("Gid").get(1) == Some(&node.gid()) || self.ids("Groups").contains(&node.gid());
        let shift = match self.ids("Uid").get(1) == Some(&node.uid()) {
            true => 6,
            false if in_group => 3,
            false => 0,
        };
        node.mode() >> shift & 0o6 == 0o6 || self.has(Capability::DacOverride) == Some(true)
    }
}
