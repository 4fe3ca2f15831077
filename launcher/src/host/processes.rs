//! Other processes, as /proc shows them.

use std::{fs, io};

/// `/proc/PID/status`.
pub struct Status(String);

impl Status {
    pub fn of(pid: u32) -> io::Result<Self> {
        Ok(Self(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/status"))?).into_owned()))
    }

    pub fn field(&self, name: &str) -> &str {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or_default().trim()
    }

    /// By a signal, as after Ctrl-Z, or by a debugger.
    pub fn is_stopped(&self) -> bool {
        self.field("State").starts_with(['T', 't'])
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        self.field(name).split_whitespace().next()?.parse().ok()
    }
}

pub fn numbers_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Each with its name.
pub fn threads(pid: u32) -> Vec<(u32, String)> {
    let name = |thread: u32| fs::read_to_string(format!("/proc/{pid}/task/{thread}/comm")).unwrap_or_default();
    numbers_in(&format!("/proc/{pid}/task")).map(|thread| (thread, name(thread))).collect()
}

/// The process and its descendants.
pub fn family(root: u32, container: Option<&str>) -> Vec<u32> {
    let others = numbers_in("/proc").filter(|pid| *pid != std::process::id() && *pid != root);
    let mut others: Vec<_> = others.filter_map(|pid| Some((pid, Status::of(pid).ok()?.number("PPid")?))).collect();
    let (mut family, mut next) = (vec![root], 0);
    if let Some(id) = container {
        let is_inside =
            |pid: u32| fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|groups| groups.contains(id));
        family.extend(others.extract_if(.., |(pid, _)| is_inside(*pid)).map(|(pid, _)| pid));
    }
    while let Some(&parent) = family.get(next) {
        family.extend(others.extract_if(.., |(_, its_parent)| *its_parent == parent).map(|(pid, _)| pid));
        next += 1;
    }
    family
}
