//! What is made once from a workload's attributes.

use std::collections::BTreeMap;

use gaugelet_sdk::{Labels, Result, Setup, Workload};

pub struct AllowLists {
    labels: Vec<String>,
    env: Vec<String>,
}

impl AllowLists {
    pub fn new(labels: Vec<String>, env: Vec<String>, setup: &mut Setup) -> Result<AllowLists> {
        for (setting, patterns) in [("labels", &labels), ("env", &env)] {
            if let Some(pattern) = patterns
                .iter()
                .find(|pattern| pattern.strip_suffix('*').unwrap_or(pattern).contains('*'))
            {
                return Err(
                    format!("setting `{setting}`: `{pattern}` has a `*` before its end").into()
                );
            }
        }
        env.iter().for_each(|pattern| setup.attributes(&format!("env.{pattern}")));
        Ok(AllowLists { labels, env })
    }
}

pub struct Identity {
    pub labels: Labels,
    /// The same for two workloads exactly when their series would be the same.
    pub key: String,
    pub created: Option<f64>,
    pub started: Option<f64>,
    pub restarts: Option<f64>,
    pub health: Option<f64>,
    pub is_container: bool,
}

impl Identity {
    pub fn new(workload: Workload<'_>, allowed: &AllowLists) -> Identity {
        let mut labels: BTreeMap<_, _> =
            workload.label_pairs().map(|(label, value)| (label.to_owned(), value)).collect();
        // cAdvisor has no other name for a container of containerd's.
        if workload.attribute("container.runtime") == Some("containerd") {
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
                let key = key.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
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
        Identity {
            key: format!("{labels:?}"),
            labels: Labels::new(labels),
            created: number("container.created").or_else(|| number("created")),
            started: number("container.started").or_else(|| number("created")),
            restarts: number("container.restarts"),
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
