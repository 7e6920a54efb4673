//! Telling what a cgroup is from its path.

/// In order of priority under the cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Container,
    Job,
    Pod,
    Step,
    Unit,
    Cgroup,
}

const HASH_LENGTH: usize = 64;

/// A set of cgroups that share an id.
#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    Pod,
    Job,
}

/// One way in which a runtime names a cgroup.
struct Pattern {
    /// Text that the path before the name must contain. With a leading `/`, the parent's whole path.
    within: &'static str,
    /// What stands before and after the id.
    prefix: &'static str,
    suffix: &'static str,
    is_id: fn(&str) -> bool,
    kind: Kind,
    /// The attribute that takes the id. The cgroups beneath a pod or a job inherit it.
    attribute: &'static str,
}

const fn pattern(
    within: &'static str,
    (prefix, suffix): (&'static str, &'static str),
    is_id: fn(&str) -> bool,
    kind: Kind,
    attribute: &'static str,
) -> Pattern {
    Pattern { within, prefix, suffix, is_id, kind, attribute }
}

const fn container(
    within: &'static str,
    around_id: (&'static str, &'static str),
    is_id: fn(&str) -> bool,
) -> Pattern {
    pattern(within, around_id, is_id, Kind::Container, "container.id")
}

/// The first match wins. Look-alikes such as `libpod-conmon-ID.scope` and `...-ID-shm.mount` are no containers.
#[rustfmt::skip]
const PATTERNS: [Pattern; 21] = [
    // Docker, containerd and Podman without systemd; and then with it.
    container("", ("", ""), is_hash),
    container("", ("libpod-", ""), is_hash),
    container("", ("crio-", ""), is_hash),
    container("", ("docker-", ".scope"), is_hash),
    container("", ("libpod-", ".scope"), is_hash),
    container("", ("cri-containerd-", ".scope"), is_hash),
    container("", ("nerdctl-", ".scope"), is_hash),
    container("", ("crio-", ".scope"), is_hash),
    // Podman inside a service's cgroup, as Quadlet runs it.
    container("", ("libpod-payload-", ""), is_hash),
    // LXC has names and no ids.
    container("/lxc", ("", ""), is_any),
    container("/lxc.payload", ("", ""), is_any),
    container("", ("lxc.payload.", ""), is_any),
    container("mesos", ("", ""), is_uuid),
    // Kubernetes. Under systemd the name repeats its parents', which `pod_part` takes off.
    pattern("kubepods", ("pod", ""), is_pod_uid, Kind::Pod, "pod.uid"),
    pattern("kubepods", ("pod", ".slice"), is_pod_uid, Kind::Pod, "pod.uid"),
    // Slurm. From 26.05 a job has a SLUID in place of its number.
    pattern("slurm", ("uid_", ""), is_number, Kind::Cgroup, "job.uid"),
    pattern("slurm", ("job_", ""), is_number, Kind::Job, "job.id"),
    pattern("slurmstepd.scope", ("", ""), is_sluid, Kind::Job, "job.id"),
    pattern("slurm", ("step_", ""), is_any, Kind::Step, "job.step"),
    pattern("", ("", ".service"), is_any, Kind::Unit, "unit"),
    pattern("", ("", ".scope"), is_any, Kind::Unit, "unit"),
];

fn is_any(id: &str) -> bool {
    !id.is_empty()
}

fn is_number(id: &str) -> bool {
    is_any(id) && id.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_hash(id: &str) -> bool {
    id.len() == HASH_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A static pod's uid has no dashes, and systemd turns them into underscores.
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
    match name.rfind("-pod") {
        Some(dash) if name.contains("kubepods") => &name[dash + 1..],
        _ => name,
    }
}

/// The pattern that the last name in `path` matches, and the id in that name.
fn match_last_name(path: &str) -> Option<(&'static Pattern, &str)> {
    // containerd without systemd's help names a cgroup `SLICE:cri-containerd:ID`.
    let whole_name = path.rsplit(['/', ':']).next()?;
    let name = pod_part(whole_name);
    let before = &path[..path.len() - name.len()];
    PATTERNS.iter().find_map(|pattern| {
        let id = name.strip_prefix(pattern.prefix)?.strip_suffix(pattern.suffix)?;
        if !(pattern.is_id)(id) {
            return None;
        }
        let is_within = if pattern.within.starts_with('/') {
            before.strip_suffix('/') == Some(pattern.within)
        } else {
            before.contains(pattern.within)
        };
        is_within.then_some((pattern, if pattern.kind == Kind::Unit { whole_name } else { id }))
    })
}

/// The id of the container whose own cgroup `path` is.
pub fn container_id(path: &str) -> Option<&str> {
    let (pattern, id) = match_last_name(path.trim_end_matches('/'))?;
    (pattern.kind == Kind::Container).then_some(id)
}

/// What may be a container's id in the last name of `path`, whatever stands around it.
pub fn hash_in(path: &str) -> Option<&str> {
    let name = path.rsplit('/').next().filter(|name| name.len() >= HASH_LENGTH)?;
    let mut runs = name.rsplit(|character: char| !character.is_ascii_hexdigit());
    runs.find(|run| run.len() >= HASH_LENGTH).map(|run| &run[run.len() - HASH_LENGTH..])
}

/// Whether `path` is named as some runtime might name the cgroup of the container `id`.
pub fn ends_in_id(path: &str, id: &str) -> bool {
    let prefix = path.strip_suffix(".scope").unwrap_or(path).strip_suffix(id);
    prefix.is_some_and(|prefix| !prefix.ends_with("conmon-"))
}

/// What a path says of its cgroup.
#[derive(Clone, Debug, PartialEq)]
pub struct Recognised {
    pub kind: Kind,
    pub enclosure: Enclosure,
    /// The offset in the path where the outermost container or unit around it ends.
    pub tenant_end: Option<usize>,
    /// Where an attribute is given twice, as in a cluster inside a container, the innermost counts.
    pub attributes: Vec<(&'static str, String)>,
    /// The enclosures of the cgroups that `pod.uid` and `job.id` came from.
    pod_enclosure: Enclosure,
    job_enclosure: Enclosure,
}

/// What lies around a cgroup, which says who could have made it. The lower the value, the more its name is trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Enclosure {
    /// How many containers and users' service managers. Their tenants can make any cgroup there.
    pub nesting: usize,
    /// Whether there is a unit other than Slurm's, which may be delegated too.
    pub is_in_unit: bool,
}

impl Enclosure {
    pub fn may_be_a_tenants(self) -> bool {
        self != Enclosure::default()
    }
}

impl Recognised {
    pub fn of(path: &str) -> Recognised {
        let mut found = Recognised {
            kind: Kind::Cgroup,
            enclosure: Enclosure::default(),
            tenant_end: None,
            attributes: Vec::new(),
            pod_enclosure: Enclosure::default(),
            job_enclosure: Enclosure::default(),
        };
        for end in path.match_indices(['/', ':']).map(|(end, _)| end).chain([path.len()]) {
            let matched = match_last_name(&path[..end]);
            if let Some((pattern, id)) = matched {
                found.add_name(pattern, id, &path[end..]);
            }
            if path[end..].starts_with('/') {
                found.add_ancestor(&path[..end], matched);
            }
        }
        found
    }

    /// Takes the attribute and the kind from one name of the path. `rest` is what follows that name.
    fn add_name(&mut self, pattern: &Pattern, id: &str, rest: &str) {
        let is_own = rest.is_empty();
        match pattern.kind {
            Kind::Container if is_own && !is_hash(id) && !is_uuid(id) => {
                self.set("container.name", id.to_owned())
            }
            Kind::Container => {}
            Kind::Unit if !is_own => {}
            Kind::Pod => {
                self.pod_enclosure = self.enclosure;
                // containerd keeps `SLICE:cri-containerd:ID` in its own service.
                self.pod_enclosure.is_in_unit &= !rest.starts_with(':');
                self.set(pattern.attribute, id.replace('_', "-"));
            }
            Kind::Job => {
                self.job_enclosure = self.enclosure;
                self.set(pattern.attribute, id.to_owned());
            }
            _ => self.set(pattern.attribute, id.to_owned()),
        }
        self.kind = if is_own { pattern.kind } else { Kind::Cgroup };
    }

    /// Adds an ancestor to the enclosure. `matched` is what the ancestor's name matched.
    fn add_ancestor(&mut self, ancestor: &str, matched: Option<(&Pattern, &str)>) {
        let mut has_tenant = hash_in(ancestor).is_some();
        if let Some((pattern, name)) = matched {
            let is_unit = pattern.kind == Kind::Unit;
            self.enclosure.is_in_unit |= is_unit && !name.ends_with("slurmstepd.scope");
            has_tenant |= pattern.kind == Kind::Container || (is_unit && name.starts_with("user@"));
        }
        self.enclosure.nesting += usize::from(has_tenant);
        if self.enclosure.may_be_a_tenants() {
            self.tenant_end.get_or_insert(ancestor.len());
        }
    }

    /// The id of the pod or job that the cgroup is part of, and what encloses that pod's or job's own cgroup.
    pub fn membership(&self, group: Group) -> Option<(&str, Enclosure)> {
        match group {
            Group::Pod => Some((self.get("pod.uid")?, self.pod_enclosure)),
            Group::Job => Some((self.get("job.id")?, self.job_enclosure)),
        }
    }

    /// Forgets that the cgroup is part of a pod or job.
    pub fn leave(&mut self, group: Group) {
        let prefix = if group == Group::Pod { "pod." } else { "job." };
        self.attributes.retain(|(name, _)| !name.starts_with(prefix));
        if matches!(
            (group, self.kind),
            (Group::Pod, Kind::Pod) | (Group::Job, Kind::Job | Kind::Step)
        ) {
            self.kind = Kind::Cgroup;
        }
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
            ("/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-ID.scope", "Container ID inside"),
            ("/system.slice/web.service/libpod-payload-ID", "Container ID"),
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
                (found.enclosure.nesting > 0).then(|| "inside".to_owned()),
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
}
