//! What is made once from a workload's attributes.

use std::collections::BTreeMap;
use std::rc::Rc;

use gaugelet_sdk::{Labels, Setup, Workload};

pub struct AllowLists {
    labels: Vec<String>,
    env: Vec<String>,
}

impl AllowLists {
    pub fn new(labels: Vec<String>, env: Vec<String>, setup: &mut Setup) -> AllowLists {
        env.iter().for_each(|pattern| setup.attributes(&format!("env.{pattern}")));
        AllowLists { labels, env }
    }
}

pub struct Identity {
    pub labels: Labels,
    /// The same for two workloads exactly when their series would be the same.
    pub key: String,
    pub created: Option<f64>,
    pub started: Option<f64>,
    pub restarts: Option<RestartSeries>,
    pub health: Option<f64>,
    pub is_container: bool,
}

/// A container's restart count, and the series that has it through all the container's runs.
pub struct RestartSeries {
    /// The container's id, or in a pod the pod's path and the container's name there.
    pub key: Rc<str>,
    pub labels: Labels,
    pub restarts: f64,
    pub may_restart: bool,
}

impl RestartSeries {
    /// `pairs` are the pairs of the workload's `labels`.
    fn new(
        workload: Workload<'_>,
        pairs: &BTreeMap<String, &str>,
        labels: &Labels,
    ) -> Option<RestartSeries> {
        let restarts = workload.attribute("container.restarts")?.parse().ok()?;
        let Some(name) = workload.attribute("pod.uid").and(workload.attribute("pod.container"))
        else {
            let has_policy = workload.attribute("container.restart_policy").is_some();
            return Some(RestartSeries {
                key: workload.container_id()?.into(),
                labels: labels.clone(),
                restarts,
                may_restart: has_policy || restarts > 0.0,
            });
        };
        // In a pod, each restart is a new container. So the series has the pod's cgroup as `id`, and no `name`.
        let (pod, _) = workload.path().rsplit_once('/')?;
        let mut pairs = pairs.clone();
        pairs.remove("name");
        pairs.insert("id".to_owned(), pod);
        let key = RestartSeries::key_in_pod(pod, name).into();
        Some(RestartSeries { key, labels: Labels::new(pairs), restarts, may_restart: true })
    }

    pub fn key_in_pod(pod_path: &str, container: &str) -> String {
        format!("{pod_path}/{container}")
    }
}

impl Identity {
    pub fn new(workload: Workload<'_>, allowed: &AllowLists) -> Identity {
        let mut labels: BTreeMap<_, _> =
            workload.label_pairs().map(|(label, value)| (label.to_owned(), value)).collect();
        // cAdvisor has no other name for a container of containerd's.
        let runtime = workload.attribute("container.runtime");
        if runtime == Some("containerd") {
            let id = workload.path().rsplit(['/', ':', '-']).next().filter(|id| !id.is_empty());
            labels.extend(id.map(|id| ("name".to_owned(), id.trim_end_matches(".scope"))));
        }
        for (kind, patterns) in [("label", &allowed.labels), ("env", &allowed.env)] {
            // Keys that differ only in punctuation get one label name. The first in sorted order keeps it.
            let attributes: BTreeMap<_, _> = workload.attributes(&format!("{kind}.")).collect();
            for (key, value) in attributes
                .into_iter()
                .filter(|(key, value)| !value.is_empty() && is_allowed(patterns, key))
            {
                let mut key =
                    key.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
                // cAdvisor does this for these two engines alone.
                if kind == "env" && matches!(runtime, Some("docker" | "podman")) {
                    key.make_ascii_lowercase();
                }
                labels.entry(format!("container_{kind}_{key}")).or_insert(value);
            }
        }
        let number = |attribute| workload.attribute(attribute)?.parse().ok();
        let is_followed = workload.attribute("container.runtime").is_some()
            && workload.attribute("container.stale").is_none();
        let health = match workload.attribute("container.health") {
            Some("healthy") => 1.0,
            None | Some("none") => -1.0,
            Some(_) => 0.0,
        };
        let own_labels = Labels::new(labels.clone());
        Identity {
            key: format!("{labels:?}"),
            restarts: RestartSeries::new(workload, &labels, &own_labels),
            labels: own_labels,
            created: number("container.created").or_else(|| number("created")),
            started: number("container.started").or_else(|| number("created")),
            health: is_followed.then_some(health),
            is_container: workload.container_id().is_some(),
        }
    }
}

fn is_allowed(patterns: &[String], key: &str) -> bool {
    patterns.iter().any(|pattern| {
        pattern.strip_suffix('*').map_or(pattern == key, |prefix| key.starts_with(prefix))
    })
}
