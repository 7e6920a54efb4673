//! Where a runtime says that a container's cgroup is.

/// Each path is a suffix of the real path, because a runtime in a container sees only its own subtree.
#[derive(Clone, Debug, PartialEq)]
pub enum CgroupLocation {
    /// Podman's `CgroupPath`, or an OCI `cgroupsPath`: `/kubepods/podUID/ID`, or systemd's `SLICE:PREFIX:ID`.
    Path(String),
    /// Docker's `CgroupParent`: a path, or the name of a slice.
    Parent(String),
}

impl CgroupLocation {
    pub fn matches(&self, path: &str) -> bool {
        match self {
            CgroupLocation::Path(own) => {
                // Without systemd's driver, runc takes the three parts as one directory's name.
                ends_with(path, own) || scope_of(own).is_some_and(|scope| ends_with(path, &scope))
            }
            CgroupLocation::Parent(parent) => {
                path.rsplit_once('/').is_some_and(|(above, _)| ends_with(above, parent))
            }
        }
    }
}

/// Turns `a.slice:crio:ID` into the cgroup `a.slice/crio-ID.scope`.
fn scope_of(cgroups_path: &str) -> Option<String> {
    let (slice, rest) = cgroups_path.split_once(':')?;
    let (prefix, name) = rest.split_once(':')?;
    Some(format!("{slice}/{prefix}-{name}.scope"))
}

fn ends_with(path: &str, end: &str) -> bool {
    std::path::Path::new(path).ends_with(end.trim_start_matches('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_matches_whole_names_at_the_end_of_a_path() {
        let own = |path: &str| CgroupLocation::Path(path.to_owned());
        let parent = |path: &str| CgroupLocation::Parent(path.to_owned());
        let cases = [
            (own("/kubepods/pod1/id"), "/kubepods/pod1/id", true),
            (own("/kubepods/pod1/id"), "/docker/node/kubepods/pod1/id", true),
            (own("/kubepods/pod1/id"), "/notkubepods/pod1/id", false),
            (own("/kubepods/pod1/id"), "/kata_overhead/id", false),
            (own("a-b.slice:crio:id"), "/a.slice/a-b.slice/crio-id.scope", true),
            (own("a-b.slice:crio:id"), "/containerd.service/a-b.slice:crio:id", true),
            (own("a-b.slice:crio:id"), "/a.slice/crio-id.scope", false),
            (parent("a-b.slice"), "/a.slice/a-b.slice/docker-id.scope", true),
            (parent("/jobs/"), "/jobs/id", true),
            (parent("/jobs"), "/jobs/other/id", false),
        ];
        for (location, path, expected) in cases {
            assert_eq!(location.matches(path), expected, "{location:?} and {path}");
        }
    }
}
