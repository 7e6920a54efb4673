//! What plugins, routes, metrics and labels may be called.

use crate::text::{excerpt, matches};

/// Begins the name of each of the host's own families, and of no plugin's.
pub const HOST_PREFIX: &str = "gaugelet_";
/// Paths that the host serves, or keeps for itself, with all that lies beneath them.
const HOST_ROUTES: [&str; 4] = ["metrics", "api", "healthz", "readyz"];
const MAX_NAME_BYTES: usize = 256;
/// The metric names of Prometheus itself, node_exporter and kube-state-metrics. Alerts trust them.
pub const RESERVED_METRICS: [&str; 5] = ["up", "ALERTS*", "scrape_*", "node_*", "kube_*"];

/// The pattern of [`RESERVED_METRICS`] that a metric's name falls under.
pub fn reserved_by(name: &str) -> Option<&'static str> {
    RESERVED_METRICS.into_iter().find(|pattern| matches(pattern, name))
}

/// A plugin's name appears in routes, flags, file names and config keys, so it is kept plain.
pub fn check_plugin_name(name: &str) -> Result<(), String> {
    let is_plain = (1..=64).contains(&name.len())
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    is_plain.then_some(()).ok_or_else(|| {
        format!("`{}` is not a plugin name: use letters, digits, `-` and `_`", excerpt(name))
    })
}

pub fn check_route(route: &str) -> Result<(), String> {
    let is_plain = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte))
    };
    match route
        .strip_prefix('/')
        .filter(|path| path.len() < MAX_NAME_BYTES && path.split('/').all(is_plain))
    {
        None => Err(format!(
            "route `{}` is not a plain path such as `/report/daily.json`",
            excerpt(route)
        )),
        Some(path) if path.split('/').next().is_some_and(|first| HOST_ROUTES.contains(&first)) => {
            Err(format!("route `{route}` belongs to the host"))
        }
        Some(_) => Ok(()),
    }
}

pub fn check_metric_name(name: &str) -> Result<(), String> {
    let is_valid = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b':');
    if !is_valid {
        Err(format!("`{}` is not a valid metric name", excerpt(name)))
    } else if name.starts_with(HOST_PREFIX) {
        Err(format!("`{name}` begins with `{HOST_PREFIX}`, which is the host's"))
    } else {
        Ok(())
    }
}

/// `sorted` are the names of one series' labels.
pub fn check_label_names<'a>(sorted: impl IntoIterator<Item = &'a str>) -> Result<(), String> {
    let mut previous = None;
    for name in sorted {
        let is_valid = name.starts_with(|first: char| !first.is_ascii_digit())
            && !name.starts_with("__")
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_valid {
            return Err(format!("`{}` is not a valid label name", excerpt(name)));
        } else if previous.replace(name) == Some(name) {
            return Err(format!("the label `{}` is given twice", excerpt(name)));
        }
    }
    Ok(())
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
