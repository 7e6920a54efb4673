//! Recognising containers by the names of their cgroups.

/// What runtimes write before and after a container's id. Look-alikes such as
/// `libpod-conmon-ID.scope` and `...-ID-shm.mount` match no line.
const LAYOUTS: [(&str, &str); 8] = [
    ("", ""),
    ("docker-", ".scope"),
    ("libpod-", ".scope"),
    ("libpod-", ""),
    ("cri-containerd-", ".scope"),
    ("nerdctl-", ".scope"),
    ("crio-", ".scope"),
    ("crio-", ""),
];

/// The id of the container whose own cgroup `path` is.
pub fn container_id(path: &str) -> Option<&str> {
    // containerd without systemd's help names a cgroup `SLICE:cri-containerd:ID`.
    let name = path.rsplit(['/', ':']).next()?;
    LAYOUTS.iter().find_map(|(before, after)| {
        let id = name.strip_prefix(before)?.strip_suffix(after)?;
        (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_in_the_name_is_not_enough() {
        let id = "ab".repeat(32);
        for (path, is_container) in [
            ("/docker/ID", true),
            ("/system.slice/docker-ID.scope", true),
            ("/machine.slice/libpod-ID.scope", true),
            ("/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:ID", true),
            ("/machine.slice/libpod-conmon-ID.scope", false),
            ("/kubepods.slice/crio-conmon-ID.scope", false),
            ("/system.slice/var-lib-docker-containers-ID-shm.mount", false),
            ("/docker/ID/init.scope", false),
            ("/docker/ID0", false),
        ] {
            let expected = is_container.then_some(id.as_str());
            assert_eq!(container_id(&path.replace("ID", &id)), expected, "{path}");
        }
    }
}
