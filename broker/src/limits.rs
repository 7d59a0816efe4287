//! What clients may use of this process, from its settings and from what the system allows it.

use std::collections::HashMap;
use std::fs;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use rustix::process::{Resource, getrlimit};
use taffrail_metadata::config::list_items;

use crate::net::ConnectionLimits;

const MIN_MEMORY_BYTES: usize = 16 << 20;
const MAX_DEFAULT_MEMORY_BYTES: usize = 512 << 20;

/// From the value of `queued.max.request.bytes`.
pub fn client_memory_bytes(configured: i64) -> Result<usize> {
    if configured == -1 {
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let share = memory_limit_bytes(Path::new("/sys/fs/cgroup"), &groups).map_or(usize::MAX, |bytes| bytes / 4);
        return Ok(share.clamp(MIN_MEMORY_BYTES, MAX_DEFAULT_MEMORY_BYTES));
    }
    ensure!(
        configured >= MIN_MEMORY_BYTES as i64,
        "queued.max.request.bytes must be -1, or at least {MIN_MEMORY_BYTES}"
    );
    Ok(configured as usize)
}

/// The lowest limit of our control group and those above it. A container may see its own group as the root.
fn memory_limit_bytes(root: &Path, groups: &str) -> Option<usize> {
    let limits = groups.lines().filter_map(|line| {
        let (tree, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (root.to_owned(), "memory.max", group),
            [_, "memory", group] => (root.join("memory"), "memory.limit_in_bytes", group),
            _ => return None,
        };
        let read = |group: &Path| fs::read_to_string(tree.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(read).min()
    });
    limits.min()
}

/// The logs need the other half of the descriptors.
pub fn connection_limits(in_all: usize, per_address: usize, overrides: &str) -> Result<ConnectionLimits> {
    let parse = |item: &str| {
        let parsed = item.rsplit_once(':').and_then(|(address, count)| {
            let address: IpAddr = address.trim_matches(['[', ']', ' ']).parse().ok()?;
            Some((address.to_canonical(), count.trim().parse().ok()?))
        });
        parsed.with_context(|| format!("max.connections.per.ip.overrides: {item:?} is not an IP address and a count"))
    };
    let overrides: HashMap<_, _> = list_items(overrides).map(parse).collect::<Result<_>>()?;
    // The soft limit is raised to this as the process starts.
    let descriptors = getrlimit(Resource::Nofile).maximum.map_or(usize::MAX, |count| count as usize);
    Ok(ConnectionLimits { in_all: in_all.min(descriptors / 2), per_address, overrides })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_memory_limit_is_found_under_both_versions_of_control_groups() {
        let root = tempfile::tempdir().unwrap();
        for (path, limit) in
            [("pod/memory.max", "700\n"), ("pod/app/memory.max", "max\n"), ("memory/memory.limit_in_bytes", "900\n")]
        {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), limit).unwrap();
        }
        let found = ["0::/pod/app\n", "5:cpu:/pod\n4:memory:/not/mounted\n0::/\n", "0::/\n"];
        assert_eq!(found.map(|groups| memory_limit_bytes(root.path(), groups)), [Some(700), Some(900), None]);
    }
}
