//! Working out from outside what a Mesos agent knows of its containers.

use gaugelet_sdk::{Labels, Workload};
use serde::{Deserialize, Serialize};

const SANDBOX: &str = "/mnt/mesos/sandbox";
const DUEDIL_SANDBOX: &str = "/mesos-sandbox";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    /// Mesos's id for one of its own, and otherwise the runtime's.
    pub container_id: String,
    pub runtime_id: Option<String>,
    pub executor_id: String,
    pub executor_name: String,
    pub framework_id: String,
    pub source: String,
    pub is_mesos: bool,
    /// Mesos itself made the cgroup, and not a runtime.
    pub has_mesos_cgroup: bool,
}

impl Identity {
    /// `None` for a cgroup that is no container.
    pub fn of(workload: Workload<'_>, cgroups_root: &str) -> Option<Identity> {
        if let Some(container_id) = id_in_cgroup(workload.path(), cgroups_root) {
            let own = Identity {
                executor_id: container_id.clone(),
                container_id,
                is_mesos: true,
                has_mesos_cgroup: true,
                ..Identity::default()
            };
            let ids =
                ids_in_environment(workload).or_else(|| ids_in_environment(leaf_of(workload)?));
            return Some(own.with_ids(ids));
        }
        let runtime_id = workload.container_id()?;
        let name = workload.name().unwrap_or_default();
        let plain = Identity {
            container_id: runtime_id.to_owned(),
            runtime_id: Some(runtime_id.to_owned()),
            executor_id: runtime_id.to_owned(),
            executor_name: name.to_owned(),
            ..Identity::default()
        };
        let from_environment = ids_in_environment(workload);
        let ids_in_mount =
            |destination| ids_in_sandbox(workload.attribute(&format!("mount.{destination}"))?);
        if let Some(id) = id_in_docker_name(name) {
            let own = Identity { container_id: id.to_owned(), is_mesos: true, ..plain };
            let from_mount =
                ids_in_mount(workload.attribute("env.MESOS_SANDBOX").unwrap_or(SANDBOX));
            return Some(match (from_environment, from_mount) {
                // Only a command task runs in Docker without the ids in its environment.
                (None, Some((_, task))) => {
                    let command: Vec<_> =
                        workload.attributes("command.").map(|(_, word)| word).collect();
                    Identity {
                        executor_name: command_executor_name(task, &command),
                        source: task.to_owned(),
                        ..own.with_ids(from_mount)
                    }
                }
                _ => own.with_ids(from_environment),
            });
        }
        // The `.executor` helper has its task's ids too, and would stand for that executor twice.
        match from_environment
            .or_else(|| ids_in_mount(DUEDIL_SANDBOX))
            .filter(|_| !name.ends_with(".executor"))
        {
            Some(ids) => {
                let container_id = if name.is_empty() { runtime_id } else { name }.to_owned();
                Some(Identity { container_id, is_mesos: true, ..plain }.with_ids(Some(ids)))
            }
            None => Some(plain),
        }
    }

    fn with_ids(self, ids: Option<(&str, &str)>) -> Identity {
        let Some((framework, executor)) = ids else { return self };
        Identity {
            framework_id: framework.to_owned(),
            executor_id: executor.to_owned(),
            executor_name: String::new(),
            ..self
        }
    }

    /// The keys that name an element of Mesos's list.
    pub fn fields(&self) -> [(&'static str, &str); 4] {
        [
            ("executor_id", &self.executor_id),
            ("executor_name", &self.executor_name),
            ("framework_id", &self.framework_id),
            ("source", &self.source),
        ]
    }

    pub fn labels(&self) -> Labels {
        Labels::new(self.fields().into_iter().chain([("container_id", self.container_id.as_str())]))
    }

    /// Whether `id` is Mesos's id for it, or the runtime's, in full or as `docker ps` shortens it.
    pub fn answers_to(&self, id: &str) -> bool {
        self.container_id == id
            || (id.len() >= 12 && self.runtime_id.as_ref().is_some_and(|full| full.starts_with(id)))
    }
}

/// On v2, Mesos keeps a container's processes in this child of its cgroup.
pub fn leaf_of(workload: Workload<'_>) -> Option<Workload<'_>> {
    workload.children().find(|child| child.path().ends_with("/leaf"))
}

/// `/ROOT/a` is container `a`, and `/ROOT/a/mesos/b` is `a.b`.
fn id_in_cgroup(path: &str, root: &str) -> Option<String> {
    let below = path.strip_prefix('/')?.strip_prefix(root.trim_matches('/'))?.strip_prefix('/')?;
    let ids: Vec<&str> = below.split("/mesos/").collect();
    let is_id = |id: &&str| !id.contains('/') && !matches!(*id, "agent" | "slave" | "leaf");
    ids.iter().all(is_id).then(|| ids.join("."))
}

/// `mesos-UUID` or `mesos-AGENT.UUID`.
fn id_in_docker_name(name: &str) -> Option<&str> {
    let id = name.strip_prefix("mesos-")?.rsplit('.').next()?;
    let is_uuid = id.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && id.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit());
    is_uuid.then_some(id)
}

/// The framework's id and the executor's.
fn ids_in_environment(workload: Workload<'_>) -> Option<(&str, &str)> {
    let ids = workload
        .attribute("env.MESOS_FRAMEWORK_ID")
        .zip(workload.attribute("env.MESOS_EXECUTOR_ID"));
    ids.or_else(|| ids_in_sandbox(workload.attribute("env.MESOS_DIRECTORY")?))
}

/// `WORK_DIR/slaves/AGENT/frameworks/FRAMEWORK/executors/EXECUTOR/runs/CONTAINER`
fn ids_in_sandbox(path: &str) -> Option<(&str, &str)> {
    match path.trim_end_matches('/').split('/').collect::<Vec<_>>()[..] {
        [.., "frameworks", framework, "executors", executor, "runs", _] => {
            Some((framework, executor))
        }
        _ => None,
    }
}

fn command_executor_name(task: &str, command: &[&str]) -> String {
    let shorten = |text: &str| match text.chars().count() {
        ..=15 => text.to_owned(),
        _ => text.chars().take(12).chain("...".chars()).collect(),
    };
    let command = match command {
        [] => return String::new(),
        ["/bin/sh" | "sh", "-c", script] => format!("sh -c '{}'", shorten(script)),
        words => format!("[{}]", shorten(&words.join(", "))),
    };
    format!("Command Executor (Task: {task}) (Command: {command})")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_containers_own_cgroup_has_an_id() {
        for (path, expected) in [
            ("/mesos/a", Some("a")),
            ("/mesos/a/mesos/b", Some("a.b")),
            ("/mesos", None),
            ("/mesos/agent", None),
            ("/mesos/a/leaf", None),
            ("/mesos/a/mesos", None),
            ("/mesos_executors/a", None),
        ] {
            assert_eq!(id_in_cgroup(path, "mesos").as_deref(), expected, "{path}");
        }
    }

    #[test]
    fn a_docker_name_needs_a_uuid() {
        let uuid = "0f6c6fd2-5a3e-4c0b-9d52-7b1c3a4e5f60";
        assert_eq!(id_in_docker_name(&format!("mesos-{uuid}")), Some(uuid));
        assert_eq!(id_in_docker_name(&format!("mesos-2014-S0.{uuid}")), Some(uuid));
        assert_eq!(id_in_docker_name(&format!("mesos-{uuid}.executor")), None);
        assert_eq!(id_in_docker_name("mesos-dns"), None);
    }

    #[test]
    fn a_command_over_fifteen_characters_is_cut_to_twelve() {
        for (command, expected) in [
            (&["/bin/sh", "-c", "sleep 123456789"][..], "sh -c 'sleep 123456789'"),
            (&["/bin/sh", "-c", "sleep 1234567890"], "sh -c 'sleep 123456...'"),
            (&["sleep", "5"], "[sleep, 5]"),
        ] {
            assert_eq!(
                command_executor_name("t", command),
                format!("Command Executor (Task: t) (Command: {expected})")
            );
        }
    }
}
