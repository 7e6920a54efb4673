//! Telling what a cgroup is from its path.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Container,
    Job,
    Pod,
    Step,
    Unit,
    Cgroup,
}

/// One way in which a runtime names a cgroup.
struct Layout {
    /// Some cgroup around it must have this in its name; a leading `/` means that it must be its parent's whole path.
    within: &'static str,
    /// What stands before and after the id.
    name: (&'static str, &'static str),
    id: fn(&str) -> bool,
    kind: Option<Kind>,
    /// Takes the id. The cgroups beneath inherit those of a pod or a job.
    attribute: &'static str,
}

const fn layout(
    within: &'static str,
    name: (&'static str, &'static str),
    id: fn(&str) -> bool,
    kind: Option<Kind>,
    attribute: &'static str,
) -> Layout {
    Layout { within, name, id, kind, attribute }
}

const fn container(
    within: &'static str,
    name: (&'static str, &'static str),
    id: fn(&str) -> bool,
) -> Layout {
    layout(within, name, id, Some(Kind::Container), "container.id")
}

/// The first that fits wins. Look-alikes such as `libpod-conmon-ID.scope` and `...-ID-shm.mount` are no containers.
#[rustfmt::skip]
const LAYOUTS: [Layout; 20] = [
    // Docker, containerd and Podman without systemd; and then with it.
    container("", ("", ""), is_hash),
    container("", ("libpod-", ""), is_hash),
    container("", ("crio-", ""), is_hash),
    container("", ("docker-", ".scope"), is_hash),
    container("", ("libpod-", ".scope"), is_hash),
    container("", ("cri-containerd-", ".scope"), is_hash),
    container("", ("nerdctl-", ".scope"), is_hash),
    container("", ("crio-", ".scope"), is_hash),
    // LXC has names and no ids.
    container("/lxc", ("", ""), is_any),
    container("/lxc.payload", ("", ""), is_any),
    container("", ("lxc.payload.", ""), is_any),
    container("mesos", ("", ""), is_uuid),
    // Kubernetes. Under systemd the name repeats its parents', which `pod_part` takes off.
    layout("kubepods", ("pod", ""), is_pod_uid, Some(Kind::Pod), "pod.uid"),
    layout("kubepods", ("pod", ".slice"), is_pod_uid, Some(Kind::Pod), "pod.uid"),
    // Slurm. From 26.05 a job has a SLUID in place of its number.
    layout("slurm", ("uid_", ""), is_number, None, "job.uid"),
    layout("slurm", ("job_", ""), is_number, Some(Kind::Job), "job.id"),
    layout("slurmstepd.scope", ("", ""), is_sluid, Some(Kind::Job), "job.id"),
    layout("slurm", ("step_", ""), is_any, Some(Kind::Step), "job.step"),
    layout("", ("", ".service"), is_any, Some(Kind::Unit), "unit"),
    layout("", ("", ".scope"), is_any, Some(Kind::Unit), "unit"),
];

fn is_any(id: &str) -> bool {
    !id.is_empty()
}

fn is_number(id: &str) -> bool {
    is_any(id) && id.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_hash(id: &str) -> bool {
    id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A static pod's has no dashes, and systemd turns them into underscores.
fn is_pod_uid(id: &str) -> bool {
    let digits = id.bytes().filter(|byte| !b"-_".contains(byte));
    digits.clone().count() == 32 && digits.into_iter().all(|byte| byte.is_ascii_hexdigit())
}

fn is_uuid(id: &str) -> bool {
    id.len() == 36 && is_pod_uid(id)
}

fn is_sluid(id: &str) -> bool {
    id.len() == 14
        && id.strip_prefix('s').is_some_and(|rest| {
            rest.bytes().all(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
        })
}

/// `podUID.slice` from `kubepods-burstable-podUID.slice`.
fn pod_part(name: &str) -> &str {
    name.rfind("-pod").filter(|_| name.contains("kubepods")).map_or(name, |dash| &name[dash + 1..])
}

/// The layout of the name that ends at `path`'s end, and its id.
fn last_of(path: &str) -> Option<(&'static Layout, &str)> {
    // containerd without systemd's help names a cgroup `SLICE:cri-containerd:ID`.
    let whole = path.rsplit(['/', ':']).next()?;
    let name = pod_part(whole);
    let before = &path[..path.len() - name.len()];
    LAYOUTS.iter().find_map(|layout| {
        let id = name
            .strip_prefix(layout.name.0)?
            .strip_suffix(layout.name.1)
            .filter(|id| (layout.id)(id))?;
        let is_within = if layout.within.starts_with('/') {
            before.strip_suffix('/') == Some(layout.within)
        } else {
            before.contains(layout.within)
        };
        is_within.then_some((layout, if layout.kind == Some(Kind::Unit) { whole } else { id }))
    })
}

/// The id of the container whose own cgroup `path` is.
pub fn container_id(path: &str) -> Option<&str> {
    last_of(path.trim_end_matches('/'))
        .filter(|(layout, _)| layout.kind == Some(Kind::Container))
        .map(|(_, id)| id)
}

/// What a path says of its cgroup.
#[derive(Debug, PartialEq)]
pub struct Recognised {
    pub kind: Kind,
    pub is_inside_container: bool,
    /// Where one is given twice, as in a cluster inside a container, the innermost counts.
    pub attributes: Vec<(&'static str, String)>,
}

impl Recognised {
    pub fn of(path: &str) -> Recognised {
        let mut found =
            Recognised { kind: Kind::Cgroup, is_inside_container: false, attributes: Vec::new() };
        for end in path.match_indices(['/', ':']).map(|(end, _)| end).chain([path.len()]) {
            let Some((layout, id)) = last_of(&path[..end]) else { continue };
            let is_own = end == path.len();
            let value =
                if layout.kind == Some(Kind::Pod) { id.replace('_', "-") } else { id.to_owned() };
            match layout.kind {
                Some(Kind::Container) if is_own && !is_hash(id) && !is_uuid(id) => {
                    found.set("container.name", value)
                }
                Some(Kind::Container) => found.is_inside_container |= !is_own,
                Some(Kind::Unit) if !is_own => {}
                _ => found.set(layout.attribute, value),
            }
            found.kind = layout.kind.filter(|_| is_own).unwrap_or(Kind::Cgroup);
        }
        found
    }

    pub fn get(&self, attribute: &str) -> Option<&str> {
        self.attributes.iter().find(|(name, _)| *name == attribute).map(|(_, value)| value.as_str())
    }

    fn set(&mut self, attribute: &'static str, value: String) {
        self.attributes.retain(|(name, _)| *name != attribute);
        self.attributes.push((attribute, value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "b3922967-14e1-4867-9388-461bac94b37e";

    #[test]
    fn each_runtimes_paths_are_recognised_and_their_look_alikes_are_not() {
        let id = "ab".repeat(32);
        let fill = |text: &str| {
            text.replace("POD_", &UID.replace('-', "_"))
                .replace("UUID", UID)
                .replace("BARE", &UID.replace('-', ""))
                .replace("ID", &id)
        };
        #[rustfmt::skip]
        let cases = [
            ("/docker/ID", "Container ID"),
            ("/docker/ID/init.scope", "Unit inside unit=init.scope"),
            ("/docker/ID0", "Cgroup"),
            ("/system.slice/docker-ID.scope", "Container ID"),
            ("/system.slice/var-lib-docker-containers-ID-shm.mount", "Cgroup"),
            ("/libpod_parent/libpod-ID", "Container ID"),
            ("/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-ID.scope", "Container ID"),
            ("/machine.slice/libpod-conmon-ID.scope", "Unit unit=libpod-conmon-ID.scope"),
            ("/kubepods.slice/crio-conmon-ID.scope", "Unit unit=crio-conmon-ID.scope"),
            ("/kubepods/burstable/podUUID", "Pod pod.uid=UUID"),
            ("/kubepods/burstable/podUUID/ID", "Container ID pod.uid=UUID"),
            ("/kubepods.slice/kubepods-podBARE.slice/crio-ID.scope", "Container ID pod.uid=BARE"),
            ("/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podPOD_.slice", "Pod pod.uid=UUID"),
            ("/kubelet.slice/kubelet-kubepods-podPOD_.slice/cri-containerd-ID.scope", "Container ID pod.uid=UUID"),
            ("/system.slice/containerd.service/kubepods-burstable-podPOD_.slice:cri-containerd:ID", "Container ID pod.uid=UUID"),
            ("/kubepods/podBARE/ID/kubepods/podUUID/ID", "Container ID inside pod.uid=UUID"),
            ("/podUUID", "Cgroup"),
            ("/slurm/uid_1/job_2", "Job job.uid=1 job.id=2"),
            ("/slurm_node7/uid_1/job_2/step_0/task_3", "Cgroup job.uid=1 job.id=2 job.step=0"),
            ("/system.slice/node7_slurmstepd.scope/job_2/step_batch", "Step job.id=2 job.step=batch"),
            ("/system.slice/slurmstepd.scope/s8FXKTA79XAR00", "Job job.id=s8FXKTA79XAR00"),
            ("/system.slice/slurmstepd.scope/system", "Cgroup"),
            ("/batch/job_2", "Cgroup"),
            ("/lxc/101", "Container 101 container.name=101"),
            ("/lxc.payload/web", "Container web container.name=web"),
            ("/lxc.payload.web", "Container web container.name=web"),
            ("/lxc.payload/web/system.slice/cron.service", "Unit inside unit=cron.service"),
            ("/lxc.monitor/web", "Cgroup"),
            ("/lxc.pivot", "Cgroup"),
            ("/mesos/UUID", "Container UUID"),
            ("/mesos/UUID/leaf", "Cgroup inside"),
        ];
        for (path, expected) in cases {
            let path = fill(path);
            let found = Recognised::of(&path);
            let words = [
                Some(format!("{:?}", found.kind)),
                container_id(&path).map(str::to_owned),
                found.is_inside_container.then(|| "inside".to_owned()),
            ];
            let attributes = found.attributes.iter().map(|(name, value)| format!("{name}={value}"));
            assert_eq!(
                words.into_iter().flatten().chain(attributes).collect::<Vec<_>>().join(" "),
                fill(expected),
                "{path}"
            );
        }
        assert_eq!(container_id(&fill("/machine.slice/libpod-ID.scope/")), Some(id.as_str()));
    }

    #[test]
    fn fuzz_paths() {
        let seeds = [
            "/kubepods.slice/kubepods-podb3922967_14e1_4867_9388_461bac94b37e.slice:cri-containerd:a",
            "/slurm/uid_1/job_2/step_é",
            "/lxc.payload.web/a.scope",
        ];
        crate::fuzz::text(&seeds, |path| drop((Recognised::of(path), container_id(path))));
    }
}
