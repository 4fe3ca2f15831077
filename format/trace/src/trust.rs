//! Whether somebody else could have changed a file, or could swap it.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Below this are the system's groups and the common `users`. A primary group from here on is the user's alone.
const FIRST_PRIVATE_GROUP: u32 = 1000;
/// Debian's `staff`, which owns /usr/local and counts as root there.
const STAFF: u32 = 50;
const NOBODY: u32 = 65534;

/// Root, and the users that were added.
pub struct Trust {
    users: Vec<u32>,
    groups: Vec<u32>,
}

impl Trust {
    pub fn in_root() -> Self {
        // In a user namespace, what belongs to the host's root shows as nobody's.
        let map = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
        let is_mapped = map.split_whitespace().nth(2).is_some_and(|count| count != u32::MAX.to_string());
        let outside = is_mapped.then_some(NOBODY);
        Self {
            users: [0].into_iter().chain(outside).collect(),
            groups: [0, STAFF].into_iter().chain(outside).collect(),
        }
    }

    #[must_use]
    pub fn and(mut self, user: u32, primary_group: u32) -> Self {
        self.users.push(user);
        if primary_group >= FIRST_PRIVATE_GROUP {
            self.groups.push(primary_group);
        }
        self
    }

    /// The user and the group that sudo says it was called by.
    pub fn sudo_caller() -> Option<(u32, u32)> {
        let number = |name| std::env::var(name).ok()?.parse().ok();
        number("SUDO_UID").zip(number("SUDO_GID"))
    }

    /// Looks at every folder on the way, as it is written and as it resolves.
    pub fn check(&self, path: &Path) -> io::Result<()> {
        let (written, resolved) = (std::path::absolute(path)?, path.canonicalize()?);
        resolved.ancestors().chain(written.ancestors()).try_for_each(|step| {
            let (metadata, entry) = (step.metadata()?, step.symlink_metadata()?);
            let others = if self.groups.contains(&metadata.gid()) { 0o002 } else { 0o022 };
            let is_sticky = metadata.is_dir() && metadata.mode() & libc::S_ISVTX != 0;
            let is_owned = self.users.contains(&metadata.uid()) && self.users.contains(&entry.uid());
            match is_owned && (metadata.mode() & others == 0 || is_sticky) {
                true => Ok(()),
                false => Err(io::Error::other(format!("another user can modify {step:?}"))),
            }
        })
    }
}
