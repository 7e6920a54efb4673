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

const HASH_LENGTH: usize = 64;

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
const LAYOUTS: [Layout; 21] = [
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
    id.len() == HASH_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit())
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
#[derive(Debug, PartialEq)]
pub struct Recognised {
    pub kind: Kind,
    pub enclosure: Enclosure,
    /// Where, in its path, the outermost container or unit around it ends.
    pub tenant_end: Option<usize>,
    /// Where one is given twice, as in a cluster inside a container, the innermost counts.
    pub attributes: Vec<(&'static str, String)>,
    /// Those of the cgroups that gave it `pod.uid` and `job.id`.
    pod_enclosure: Enclosure,
    job_enclosure: Enclosure,
}

/// What lies around a cgroup, which says who could have made it. The less, the more its name is worth.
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
            let last = last_of(&path[..end]);
            if let Some((layout, id)) = last {
                found.take(layout, id, &path[end..]);
            }
            if path[end..].starts_with('/') {
                let unit = last.filter(|(layout, _)| layout.kind == Some(Kind::Unit));
                let unit = unit.map(|(_, name)| name);
                found.enclosure.is_in_unit |=
                    unit.is_some_and(|name| !name.ends_with("slurmstepd.scope"));
                let is_tenants = unit.is_some_and(|name| name.starts_with("user@"))
                    || last.is_some_and(|(layout, _)| layout.kind == Some(Kind::Container))
                    || hash_in(&path[..end]).is_some();
                found.enclosure.nesting += usize::from(is_tenants);
                if found.enclosure.may_be_a_tenants() {
                    found.tenant_end.get_or_insert(end);
                }
            }
        }
        found
    }

    /// Notes one name of the path. `rest` is what follows it.
    fn take(&mut self, layout: &Layout, id: &str, rest: &str) {
        let is_own = rest.is_empty();
        match layout.kind {
            Some(Kind::Container) if is_own && !is_hash(id) && !is_uuid(id) => {
                self.set("container.name", id.to_owned())
            }
            Some(Kind::Container) => {}
            Some(Kind::Unit) if !is_own => {}
            Some(Kind::Pod) => {
                self.pod_enclosure = self.enclosure;
                // containerd keeps `SLICE:cri-containerd:ID` in its own service.
                self.pod_enclosure.is_in_unit &= !rest.starts_with(':');
                self.set(layout.attribute, id.replace('_', "-"));
            }
            Some(Kind::Job) => {
                self.job_enclosure = self.enclosure;
                self.set(layout.attribute, id.to_owned());
            }
            _ => self.set(layout.attribute, id.to_owned()),
        }
        self.kind = layout.kind.filter(|_| is_own).unwrap_or(Kind::Cgroup);
    }

    /// The pod and the job that it is part of: each one's attribute, id and enclosure.
    pub fn memberships(&self) -> impl Iterator<Item = (&'static str, &str, Enclosure)> {
        let both = [("pod.uid", self.pod_enclosure), ("job.id", self.job_enclosure)];
        both.into_iter().filter_map(|(name, enclosure)| Some((name, self.get(name)?, enclosure)))
    }

    /// Takes back one of its [`memberships`](Recognised::memberships).
    pub fn disown(&mut self, attribute: &str) {
        let (prefix, kinds) = match attribute {
            "pod.uid" => ("pod.", &[Kind::Pod][..]),
            _ => ("job.", &[Kind::Job, Kind::Step][..]),
        };
        self.attributes.retain(|(name, _)| !name.starts_with(prefix));
        if kinds.contains(&self.kind) {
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

    #[test]
    fn fuzz_paths() {
        let seeds = [
            "/kubepods.slice/kubepods-podb3922967_14e1_4867_9388_461bac94b37e.slice:cri-containerd:a",
            "/slurm/uid_1/job_2/step_é",
            "/lxc.payload.web/a.scope",
        ];
        gaugelet_util::fuzz::text(&seeds, |path| {
            drop((Recognised::of(path), container_id(path), hash_in(path)))
        });
    }
}
