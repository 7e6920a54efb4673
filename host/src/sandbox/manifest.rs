//! What a plugin says of itself, readable without running it.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::Grants;
use super::settings::Setting;
use crate::toml_text;

/// Paths that the host serves, or keeps for itself, with all that lies beneath them.
const HOST_ROUTES: [&str; 4] = ["metrics", "api", "healthz", "readyz"];

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub name: String,
    pub version: String,
    #[serde(default)]
    pub description: String,
    #[serde(default = "on_request")]
    pub runs: Vec<Occasion>,
    #[serde(default)]
    pub routes: Vec<String>,
    /// Patterns for the tables that it may subscribe to.
    #[serde(default)]
    pub tables: Vec<String>,
    /// The most that it may see of what can hold secrets.
    #[serde(default)]
    pub asks: Grants,
    #[serde(default)]
    pub settings: IndexMap<String, Setting>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Occasion {
    Request,
    Timer,
    /// Between the ticks of `run`, for peaks.
    Sample,
}

fn on_request() -> Vec<Occasion> {
    vec![Occasion::Request]
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Manifest, String> {
        let manifest: Manifest = toml_text::parse(text)?;
        check_name(&manifest.name)?;
        manifest.asks.check()?;
        if manifest.runs.iter().all(|occasion| *occasion == Occasion::Sample) {
            return Err("`runs` needs `request`, `timer` or both".to_owned());
        }
        manifest.routes.iter().try_for_each(|route| check_route(route))?;
        for (key, setting) in &manifest.settings {
            setting
                .default_value()
                .map_err(|error| format!("default of setting `{key}`: {error}"))?;
        }
        Ok(manifest)
    }
}

/// A plugin's name appears in routes, flags and config keys, so it is kept plain.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_plain = (1..=64).contains(&name.len())
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    is_plain
        .then_some(())
        .ok_or_else(|| format!("`{name}` is not a plugin name: use letters, digits, `-` and `_`"))
}

fn check_route(route: &str) -> Result<(), String> {
    let is_plain = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte))
    };
    match route.strip_prefix('/').filter(|path| path.split('/').all(is_plain)) {
        None => Err(format!("route `{route}` is not a plain path such as `/report/daily.json`")),
        Some(path) if path.split('/').next().is_some_and(|first| HOST_ROUTES.contains(&first)) => {
            Err(format!("route `{route}` belongs to the host"))
        }
        Some(_) => Ok(()),
    }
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
