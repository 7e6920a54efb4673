//! The rules for the names of plugins, routes, metrics and labels.

use crate::text::{excerpt, matches};

/// Begins the name of each of the host's own families. No plugin may use this prefix.
pub const HOST_PREFIX: &str = "gaugelet_";
/// The host keeps these paths, and everything beneath them, for itself.
const HOST_ROUTES: [&str; 4] = ["metrics", "api", "healthz", "readyz"];
const MAX_PLUGIN_NAME_BYTES: usize = 64;
const MAX_NAME_BYTES: usize = 256;
/// The metric names of Prometheus itself, node_exporter and kube-state-metrics. Alerts trust them.
pub const RESERVED_METRICS: [&str; 5] = ["up", "ALERTS*", "scrape_*", "node_*", "kube_*"];
/// Has the cgroup path of a series' workload, where the series has no `id`. It is never exported.
pub const WORKLOAD_LABEL: &str = "__id";
/// The most label names that one plugin can set on workloads.
pub const MAX_WORKLOAD_LABELS: usize = 8;
/// A longer value of such a label is cut, since a container may have chosen it.
pub const MAX_WORKLOAD_LABEL_BYTES: usize = 256;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NameError {
    #[error("`{0}` is not a plugin name: use letters, digits, `-` and `_`")]
    InvalidPlugin(String),
    #[error("route `{0}` is not a plain path such as `/report/daily.json`")]
    InvalidRoute(String),
    #[error("route `{0}` belongs to the host")]
    HostRoute(String),
    #[error("`{0}` is not a valid metric name")]
    InvalidMetric(String),
    #[error("`{0}` begins with `{HOST_PREFIX}`, which is the host's")]
    HostMetric(String),
    #[error(
        "the metric name `{name}` is reserved for other exporters; it needs the grant \
         plugins.{plugin}.grants.metrics = [\"{pattern}\"]"
    )]
    ReservedMetric { name: String, plugin: String, pattern: &'static str },
    #[error("the prefix `{0}` does not end with `_`")]
    InvalidPrefix(String),
    #[error("declaring any metric name needs the grant plugins.{0}.grants.metrics = [\"*\"]")]
    AnyMetric(String),
    #[error(
        "`{0}` is declared outside `configure`, and under no prefix that the plugin has claimed"
    )]
    Unclaimed(String),
    #[error("`{0}` is not a valid label name")]
    InvalidLabel(String),
    #[error("the label `{0}` is given twice")]
    RepeatedLabel(String),
    #[error("the label `{0}` has a meaning of its own, and cannot be set on a workload")]
    ReservedLabel(String),
    #[error("over the limit of {MAX_WORKLOAD_LABELS} labels that it can set on workloads")]
    TooManyLabels,
}

/// The plugin interface passes errors as text.
impl From<NameError> for String {
    fn from(error: NameError) -> String {
        error.to_string()
    }
}

/// The pattern of [`RESERVED_METRICS`] that a metric's name falls under.
pub fn reserved_by(name: &str) -> Option<&'static str> {
    RESERVED_METRICS.into_iter().find(|pattern| matches(pattern, name))
}

/// A plugin's name appears in routes, flags, file names and config keys, so few characters are allowed.
pub fn check_plugin_name(name: &str) -> Result<(), NameError> {
    let is_valid = name.len() <= MAX_PLUGIN_NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && is_alphanumeric_or(name, b"-_");
    if !is_valid {
        return Err(NameError::InvalidPlugin(excerpt(name).into()));
    }
    Ok(())
}

pub fn check_route(route: &str) -> Result<(), NameError> {
    let is_plain =
        |part: &str| !matches!(part, "" | "." | "..") && is_alphanumeric_or(part, b"-._~");
    let path = route.strip_prefix('/').unwrap_or_default();
    if path.len() >= MAX_NAME_BYTES || !path.split('/').all(is_plain) {
        return Err(NameError::InvalidRoute(excerpt(route).into()));
    }
    if path.split('/').next().is_some_and(|first| HOST_ROUTES.contains(&first)) {
        return Err(NameError::HostRoute(route.to_owned()));
    }
    Ok(())
}

pub fn check_metric_name(name: &str) -> Result<(), NameError> {
    let is_valid = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| !first.is_ascii_digit())
        && is_alphanumeric_or(name, b"_:");
    if !is_valid {
        return Err(NameError::InvalidMetric(excerpt(name).into()));
    }
    if name.starts_with(HOST_PREFIX) {
        return Err(NameError::HostMetric(name.to_owned()));
    }
    Ok(())
}

pub fn check_prefix(prefix: &str) -> Result<(), NameError> {
    check_metric_name(prefix)?;
    if !prefix.ends_with('_') {
        return Err(NameError::InvalidPrefix(prefix.to_owned()));
    }
    Ok(())
}

/// Checks the names of one series' labels, which must be given in sorted order.
pub fn check_label_names<'a>(sorted: impl IntoIterator<Item = &'a str>) -> Result<(), NameError> {
    let mut previous = None;
    for name in sorted {
        let is_valid = name.starts_with(|first: char| !first.is_ascii_digit())
            && !name.starts_with("__")
            && is_alphanumeric_or(name, b"_");
        if !is_valid {
            return Err(NameError::InvalidLabel(excerpt(name).into()));
        }
        if previous == Some(name) {
            return Err(NameError::RepeatedLabel(excerpt(name).into()));
        }
        previous = Some(name);
    }
    Ok(())
}

/// Checks the name of a label to set on workloads, for a plugin that has `declared` others.
pub fn check_workload_label(name: &str, declared: &[String]) -> Result<(), NameError> {
    check_label_names([name])?;
    if name.len() > MAX_NAME_BYTES {
        Err(NameError::InvalidLabel(excerpt(name).into()))
    } else if ["id", "le", "quantile"].contains(&name) {
        Err(NameError::ReservedLabel(name.to_owned()))
    } else if declared.iter().any(|known| known == name) {
        Err(NameError::RepeatedLabel(name.to_owned()))
    } else if declared.len() == MAX_WORKLOAD_LABELS {
        Err(NameError::TooManyLabels)
    } else {
        Ok(())
    }
}

fn is_alphanumeric_or(text: &str, punctuation: &[u8]) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_routes_cannot_be_taken() {
        for route in [
            "/",
            "/metrics",
            "/metrics/x",
            "/api/v2",
            "/readyz",
            "x",
            "/a/../metrics",
            "/a b",
            "/a?b",
        ] {
            assert!(check_route(route).is_err(), "{route}");
        }
        assert_eq!(check_route("/metrics.json"), Ok(()));
    }
}
