//! What a workload's attributes say of its name, its life and its other runs.

use std::path::Path;

use gaugelet_model::snapshot::{Workload, attribute};

/// Recordings of format 1 have no `uid`, and a number is unique within one of them.
pub fn uid(workload: &Workload) -> String {
    workload.attribute(attribute::UID).map_or_else(|| workload.id.to_string(), str::to_owned)
}

pub fn is_oom_event(workload: &Workload) -> bool {
    workload.attribute("kind") == Some("oom")
}

/// An OOM event has the kind of its victim.
pub fn kind(workload: &Workload) -> &str {
    workload.attribute("oom.of").or(workload.attribute("kind")).unwrap_or_default()
}

pub fn path(workload: &Workload) -> &str {
    workload.attribute("path").unwrap_or_default()
}

/// Whether `inner` is the cgroup `outer`, or is beneath it.
pub fn is_within(inner: &Workload, outer: &Workload) -> bool {
    !path(outer).is_empty() && Path::new(path(inner)).starts_with(path(outer))
}

pub fn number(workload: &Workload, name: &str) -> Option<f64> {
    workload.attribute(name)?.parse().ok().filter(|number: &f64| number.is_finite())
}

pub fn started_at(workload: &Workload) -> Option<f64> {
    number(workload, attribute::STARTED_AT).or_else(|| number(workload, "container.started"))
}

pub fn is_final(workload: &Workload) -> bool {
    workload.attribute(attribute::FINAL) == Some("true")
}

pub fn is_oom_exit(workload: &Workload) -> bool {
    workload.attribute(attribute::EXIT_REASON) == Some("oom")
}

pub fn name(workload: &Workload) -> String {
    let text = |name| workload.attribute(name);
    if text("pod.name").is_some() {
        let parts = ["pod.namespace", "pod.name", "pod.container"].into_iter().filter_map(text);
        return parts.collect::<Vec<_>>().join("/");
    }
    if let Some(name) = text("container.name") {
        return name.to_owned();
    }
    if let Some(id) = text("container.id") {
        return id.chars().take(12).collect();
    }
    if kind(workload) == "job"
        && let Some(id) = text("job.id")
    {
        let owner = text("job.user").map(|user| format!(" of {user}")).unwrap_or_default();
        return format!("job {id}{owner}");
    }
    text("unit").unwrap_or(path(workload)).to_owned()
}

/// The attributes that stay the same through a restart, and that an OOM event has too.
pub fn lasting_attributes(workload: &Workload) -> Vec<(String, String)> {
    let has = |name| kind(workload) == "container" && workload.attribute(name).is_some();
    let names: &[&str] = if has("pod.container") {
        &["pod.namespace", "pod.name", "pod.container"]
    } else if has("container.name") {
        &["container.name"]
    } else {
        &["path"]
    };
    let value = |name: &&str| Some((name.to_string(), workload.attribute(name)?.to_owned()));
    names.iter().filter_map(value).collect()
}

/// Equal for all the runs of one container, unit or cgroup.
pub fn restart_key(workload: &Workload) -> String {
    format!("{} {:?}", kind(workload), lasting_attributes(workload))
}
