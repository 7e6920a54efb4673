//! A plugin in words, for `plugin list` and `plugin inspect`.

use gaugelet_manifest::units::format_size;
use gaugelet_manifest::{IDENTITY_LABELS, Manifest, Occasion};
use serde_json::Value;

use crate::config::PluginSpec;
use gaugelet_sandbox::Package;

fn fact(title: &str, text: impl AsRef<str>) -> Option<String> {
    Some(format!("  {title:9}{}", text.as_ref())).filter(|_| !text.as_ref().trim().is_empty())
}

/// As the operator has set it up.
pub fn spec(plugin: &PluginSpec, exported_labels: &[String]) -> Vec<String> {
    let PluginSpec { name, package, config, routes, withheld } = plugin;
    let mut lines = heading(name, package, routes);
    lines.extend(fact("grants", config.grants.as_toml().join(", ")));
    lines.extend(withheld.iter().filter_map(|line| fact("lacks", line)));
    if package.file.is_some() {
        let given: Vec<_> = config.grants.label_patterns(exported_labels).collect();
        if given.contains(&"*") {
            lines.extend(fact("labels", "all"));
        } else {
            lines.extend(fact("labels", given.join(", ")));
            let others =
                format!("  it is not given any other key; plugins.{name}.grants.labels adds more");
            lines.extend(fact("", others));
        }
    }
    let values: Value = serde_json::from_str(&config.settings).unwrap_or_default();
    lines.extend(settings(&package.manifest, |key| values.get(key).map(Value::to_string)));
    lines
}

/// As its file has it.
pub fn package(package: &Package) -> Vec<String> {
    let manifest = &package.manifest;
    let mut wasi: Vec<_> = package
        .imports
        .iter()
        .filter_map(|name| Some(name.strip_prefix("wasi:")?.split_once('/')?.0))
        .collect();
    wasi.sort_unstable();
    wasi.dedup();
    let own: Vec<_> = package
        .imports
        .iter()
        .filter(|name| !name.starts_with("wasi:"))
        .map(String::as_str)
        .collect();
    let asks = manifest.asks.as_toml();
    let secrets = if asks.is_empty() { "none" } else { "each only if its line is in the config:" };

    let mut lines = heading(&manifest.name, package, &manifest.routes);
    let facts = [
        fact("sha256", &package.sha256),
        fact("size", format_size(package.bytes.len() as u64)),
        fact("imports", own.join(", ")),
        fact("wasi", wasi.join(", ")).map(|line| line + " (with no files, sockets or environment)"),
        fact("tables", manifest.tables.join(", ")),
        fact(
            "secrets",
            if package.file.is_none() && !asks.is_empty() {
                "these, unless the config says otherwise:"
            } else {
                secrets
            },
        ),
    ];
    lines.extend(facts.into_iter().flatten());
    lines.extend(
        asks.iter()
            .filter_map(|line| fact("", format!("  plugins.{}.grants.{line}", manifest.name))),
    );
    lines.extend(fact("labels", IDENTITY_LABELS.join(", ")));
    let others = format!(
        "  it is not given any other key, unless containers.labels or plugins.{}.grants.labels has it",
        manifest.name
    );
    lines.extend(fact("", others));
    lines.extend(settings(manifest, |key| {
        Some(manifest.settings[key].default.as_ref()?.to_string())
    }));
    lines
}

fn heading(name: &str, package: &Package, routes: &[String]) -> Vec<String> {
    let manifest = &package.manifest;
    let runs = manifest.runs.iter().map(|occasion| match occasion {
        Occasion::Request => "on request",
        Occasion::Timer => "on the timer",
        Occasion::Sample => "between the ticks of `run`",
    });
    let facts = [
        fact("about", &manifest.description),
        fact("runs", runs.collect::<Vec<_>>().join(", ")),
        fact("routes", routes.join(", ")),
    ];
    [format!("{name} {} ({})", manifest.version, package.origin())]
        .into_iter()
        .chain(facts.into_iter().flatten())
        .collect()
}

fn settings(manifest: &Manifest, value_of: impl Fn(&str) -> Option<String>) -> Vec<String> {
    let each = manifest.settings.iter().flat_map(|(key, setting)| {
        [
            fact("setting", format!("{key} = {}", value_of(key).as_deref().unwrap_or("(unset)"))),
            fact("", format!("  {}", setting.help)),
        ]
    });
    each.flatten().collect()
}
