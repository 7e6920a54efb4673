//! Describing a plugin in words, for `plugin list` and `plugin inspect`.

use std::collections::BTreeSet;

use gaugelet_manifest::files::ANY_FILE;
use gaugelet_manifest::units::format_size;
use gaugelet_manifest::{IDENTITY_LABELS, Manifest, Occasion};
use gaugelet_oci::Reference;
use gaugelet_sandbox::{Instance, Package};
use serde_json::Value;

use crate::config::PluginSpec;

/// Describes a plugin as the operator has set it up.
pub fn spec(plugin: &PluginSpec, exported_labels: &[String]) -> Vec<String> {
    let PluginSpec { name, package, config, routes, withheld } = plugin;
    let mut description = Description::new(name, package, routes);
    description.row("grants", &config.grants.as_toml().join(", "));
    for line in withheld {
        description.row("lacks", line);
    }
    if !package.is_trusted {
        let labels: Vec<_> = config.grants.label_patterns(exported_labels).collect();
        if labels.contains(&"*") {
            description.row("labels", "all");
        } else {
            description.row("labels", &labels.join(", "));
            description.note(&format!(
                "it is not given any other key; plugins.{name}.grants.labels adds more"
            ));
        }
    }
    if let Some(interval) = config.interval {
        description.row("interval", &humantime::format_duration(interval).to_string());
    }
    if !config.adds_labels_to.is_empty() {
        let targets = config.adds_labels_to.join(", ");
        description.row("adds", &format!("its labels to the series of {targets}"));
    }
    let values: Value = serde_json::from_str(&config.settings).unwrap_or_default();
    description.settings(&package.manifest, |key| values.get(key).map(Value::to_string));
    description.lines
}

/// Describes a plugin as its file declares it, and as its `instance` does if it has been started.
pub fn package(
    package: &Package,
    pinned: Option<&Reference>,
    instance: Option<&Instance>,
) -> Vec<String> {
    let manifest = &package.manifest;
    let name = &manifest.name;
    let mut description = Description::new(name, package, &manifest.routes);
    description.row("sha256", &package.sha256);
    description.row("digest", pinned.and_then(Reference::digest).unwrap_or_default());
    if let Some(version) = &manifest.min_host_version {
        description.row("needs", &format!("Gaugelet {version} or later"));
    }
    for (key, value) in &manifest.metadata {
        description.row("metadata", &format!("{key} = {value}"));
    }
    description.row("size", &format_size(package.bytes.len() as u64));
    description.imports(&package.imports);
    description.row("tables", &manifest.tables.join(", "));

    let mut asked = manifest.asks.clone();
    if asked.files.extract_if(.., |one| one == ANY_FILE).count() > 0 {
        description
            .note("it chooses files when it runs, and gets only the open and the granted ones");
    }
    let asks = asked.as_toml();
    let secrets = if asks.is_empty() {
        "none"
    } else if package.is_trusted {
        "these, unless the config says otherwise:"
    } else {
        "each only if its line is in the config:"
    };
    description.row("secrets", secrets);
    for line in asks {
        description.note(&format!("plugins.{name}.grants.{line}"));
    }
    description.row("labels", &IDENTITY_LABELS.join(", "));
    description.note(&format!(
        "it is not given any other key, unless containers.labels or plugins.{name}.grants.labels has it"
    ));
    description
        .settings(manifest, |key| Some(manifest.settings[key].default.as_ref()?.to_string()));
    match instance {
        Some(instance) => description.declarations(instance),
        None => description.row("families", "--families lists them, by starting it in the sandbox"),
    }
    description.lines
}

/// A heading, and rows of a title and a text.
struct Description {
    lines: Vec<String>,
}

impl Description {
    fn new(name: &str, package: &Package, routes: &[String]) -> Description {
        let manifest = &package.manifest;
        let runs = manifest.runs.iter().map(|occasion| match occasion {
            Occasion::Request => "on request",
            Occasion::Timer => "on the timer",
            Occasion::Ending => "when a workload ends",
            Occasion::Sample => "between the ticks of `run`",
        });
        let heading = format!("{name} {} ({})", manifest.version, package.origin);
        let mut description = Description { lines: vec![heading] };
        description.row("about", &manifest.description);
        description.row("runs", &runs.collect::<Vec<_>>().join(", "));
        description.row("routes", &routes.join(", "));
        description
    }

    /// A row with no text is left out.
    fn row(&mut self, title: &str, text: &str) {
        if !text.trim().is_empty() {
            self.lines.push(format!("  {title:9}{text}"));
        }
    }

    /// Adds an indented remark on the row above.
    fn note(&mut self, text: &str) {
        self.row("", &format!("  {text}"));
    }

    /// WASI's many interfaces are listed by package.
    fn imports(&mut self, imports: &[String]) {
        let mut interfaces = Vec::new();
        let mut wasi_packages = BTreeSet::new();
        for import in imports {
            match import.strip_prefix("wasi:") {
                Some(wasi) => {
                    wasi_packages.extend(wasi.split_once('/').map(|(package, _)| package))
                }
                None => interfaces.push(import.as_str()),
            }
        }
        self.row("imports", &interfaces.join(", "));
        if !wasi_packages.is_empty() {
            let packages = Vec::from_iter(wasi_packages).join(", ");
            self.row("wasi", &format!("{packages} (with no files, sockets or environment)"));
        }
    }

    fn declarations(&mut self, instance: &Instance) {
        for family in instance.families() {
            self.row("family", &format!("{} ({})", family.name, family.kind.name()));
            self.note(&family.help);
        }
        for prefix in instance.claims.iter().filter(|claim| claim.ends_with('*')) {
            self.row("family", &format!("{prefix} (declared while it runs)"));
        }
        self.row("sets", &instance.labels().names.join(", "));
    }

    fn settings(&mut self, manifest: &Manifest, value_of: impl Fn(&str) -> Option<String>) {
        for (key, setting) in &manifest.settings {
            self.row(
                "setting",
                &format!("{key} = {}", value_of(key).as_deref().unwrap_or("(unset)")),
            );
            self.note(&setting.help);
        }
    }
}
