//! Reads the memory limit of this process's control group.

use std::{fs, path::Path};

/// cgroup v1 gives a number near 2^63 if there is no limit.
const NO_LIMIT_BYTES: u64 = 1 << 60;

/// The least limit of the process's cgroup and of its ancestors, or `None` if they have none.
pub fn cgroup_memory_limit() -> Option<u64> {
    limit_under(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
}

/// `memberships` has a line `ID:CONTROLLERS:PATH` for each hierarchy. Inside a container only the
/// end of the path is mounted, at the hierarchy's root, which is among the ancestors.
fn limit_under(mount: &Path, memberships: &str) -> Option<u64> {
    let limit_in = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (hierarchy, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &Path| fs::read_to_string(hierarchy.join(group).join(file)).ok();
        let groups = Path::new(path.trim_start_matches('/')).ancestors();
        groups.filter_map(|group| read(group)?.trim().parse().ok()).min()
    };
    memberships.lines().filter_map(limit_in).min().filter(|bytes| *bytes < NO_LIMIT_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(memberships: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = mount.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        limit_under(mount.path(), memberships)
    }

    #[test]
    fn the_least_limit_on_the_way_to_the_root_counts_in_either_version() {
        assert_eq!(limit("0::/\n", &[("memory.max", "512\n")]), Some(512));
        let nested = [("pod/memory.max", "512\n"), ("pod/node/memory.max", "max\n")];
        assert_eq!(limit("0::/pod/node\n", &nested), Some(512));
        assert_eq!(limit("0::/\n", &[("memory.max", "max\n")]), None);

        let version_1 = "5:cpu:/other\n4:memory:/not/mounted\n0::/\n";
        assert_eq!(limit(version_1, &[("memory/memory.limit_in_bytes", "512\n")]), Some(512));
        assert_eq!(
            limit(version_1, &[("memory/memory.limit_in_bytes", "9223372036854771712\n")]),
            None
        );
    }
}
