//! Who may see what can hold secrets, and who may use other exporters' metric names.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::files::{self, ANY_FILE};
use crate::labels::IDENTITY_LABELS;
use crate::names::{NameError, check_prefix, reserved_by};
use crate::patterns::{self, PatternError};
use crate::text::{matches, overlap};

/// Whether an attribute needs both a grant and a subscription. For labels, see [`Grants::withheld_label`].
pub fn is_sensitive(attribute: &str) -> bool {
    ["env.", "mount.", "command."].iter().any(|prefix| attribute.starts_with(prefix))
}

/// Patterns, where a final `*` matches any ending. The default grants nothing.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    /// Environment keys.
    pub env: Vec<String>,
    /// Mount destinations inside the container.
    pub mounts: Vec<String>,
    /// Command lines.
    pub commands: bool,
    /// The last lines of containers' logs.
    pub logs: bool,
    /// Keys of container labels, beyond those that every plugin gets.
    pub labels: Vec<String>,
    /// Metric names among the reserved ones.
    pub metrics: Vec<String>,
    /// Files beyond the open ones. These are [patterns for paths](crate::glob), or tables such as `net:tcp`.
    pub files: Vec<String>,
}

impl Grants {
    /// Refuses a pattern that could never match. A plugin that is already built is not held to this.
    pub fn check(&self) -> Result<(), PatternError> {
        self.env.iter().try_for_each(|key| patterns::check_env_key(key))?;
        self.mounts.iter().try_for_each(|path| patterns::check_path(path))?;
        self.labels.iter().try_for_each(|key| patterns::check_label_key(key))?;
        self.files.iter().try_for_each(|entry| files::check_grant(entry))?;
        self.metrics.iter().try_for_each(|name| patterns::check_word(name))
    }

    /// What a plugin gets if it asks for `self` and is granted `other`. A plugin that names no labels or
    /// no metrics gets that whole grant, because its keys may come from settings and its names from a prefix.
    pub fn within(&self, other: &Grants) -> Grants {
        let common = |ours: &[String], theirs: &[String]| {
            let pairs =
                ours.iter().flat_map(|our| theirs.iter().filter_map(|their| overlap(our, their)));
            pairs.map(str::to_owned).collect()
        };
        let common_if_asked = |ours: &[String], theirs: &[String]| {
            if ours.is_empty() { theirs.to_vec() } else { common(ours, theirs) }
        };
        Grants {
            env: common(&self.env, &other.env),
            mounts: common(&self.mounts, &other.mounts),
            commands: self.commands && other.commands,
            logs: self.logs && other.logs,
            labels: common_if_asked(&self.labels, &other.labels),
            metrics: common_if_asked(&self.metrics, &other.metrics),
            // Two patterns for paths have no simple overlap, so a subscription is held to both lists.
            files: if self.files.is_empty() { Vec::new() } else { other.files.clone() },
        }
    }

    /// The kinds of grant in `self` that `granted` does not fully cover, each with all its patterns.
    pub fn beyond(&self, granted: &Grants, exported_labels: &[String]) -> Grants {
        let labels: Vec<_> = granted.label_patterns(exported_labels).map(str::to_owned).collect();
        let unless_covered = |ours: &[String], theirs: &[String]| {
            let is_covered =
                |our: &String| theirs.iter().any(|their| overlap(our, their) == Some(our));
            if ours.iter().all(is_covered) { Vec::new() } else { ours.to_vec() }
        };
        // The files that a plugin's settings name are known only when it subscribes.
        let named_files = Vec::from_iter(self.files.iter().filter(|one| *one != ANY_FILE).cloned());
        let has_files = named_files.iter().all(|one| files::is_given(one, &granted.files));
        Grants {
            files: if has_files { Vec::new() } else { named_files },
            env: unless_covered(&self.env, &granted.env),
            mounts: unless_covered(&self.mounts, &granted.mounts),
            commands: self.commands && !granted.commands,
            logs: self.logs && !granted.logs,
            labels: unless_covered(&self.labels, &labels),
            metrics: unless_covered(&self.metrics, &granted.metrics),
        }
    }

    /// Each kind of grant that is not empty, as a line of a config file.
    pub fn as_toml(&self) -> Vec<String> {
        let lists = [
            ("env", &self.env),
            ("mounts", &self.mounts),
            ("labels", &self.labels),
            ("metrics", &self.metrics),
            ("files", &self.files),
        ];
        let mut lines = Vec::new();
        for (key, patterns) in lists {
            if !patterns.is_empty() {
                lines.push(format!("{key} = {}", toml::Value::from(patterns.clone())));
            }
        }
        for (key, is_set) in [("commands", self.commands), ("logs", self.logs)] {
            if is_set {
                lines.push(format!("{key} = true"));
            }
        }
        lines
    }

    /// The parts of an attribute pattern, such as `env.JOB_*`, that are granted.
    pub fn narrow(&self, wanted: &str) -> Vec<String> {
        let env = self.env.iter().map(|key| format!("env.{key}"));
        let mounts = self.mounts.iter().map(|destination| format!("mount.{destination}"));
        let granted = env.chain(mounts).chain(self.commands.then(|| "command.*".to_owned()));
        granted.filter_map(|granted| overlap(&granted, wanted).map(str::to_owned)).collect()
    }

    /// Patterns for the keys of all the labels that the holder sees. `exported` are those that the
    /// operator already publishes on `/metrics`.
    pub fn label_patterns<'a>(&'a self, exported: &'a [String]) -> impl Iterator<Item = &'a str> {
        let added = exported.iter().chain(&self.labels).map(String::as_str);
        IDENTITY_LABELS.iter().copied().chain(added)
    }

    /// The key, if `attribute` is a label that the holder may not see.
    pub fn withheld_label<'a>(&self, exported: &[String], attribute: &'a str) -> Option<&'a str> {
        let key = attribute.strip_prefix("label.")?;
        let is_given = self.label_patterns(exported).any(|pattern| matches(pattern, key));
        (!is_given).then_some(key)
    }

    /// Refuses a reserved name that is not granted. `name` is the full name, with any prefix and suffix.
    pub fn check_metric(&self, plugin: &str, name: &str) -> Result<(), NameError> {
        let is_granted = self.metrics.iter().any(|pattern| matches(pattern, name));
        match reserved_by(name) {
            Some(pattern) if !is_granted => {
                Err(NameError::ReservedMetric { name: name.into(), plugin: plugin.into(), pattern })
            }
            _ => Ok(()),
        }
    }

    /// Refuses a prefix for later families that the plugin may not have. The empty one lets it use any
    /// free name, and so needs the grant of all names.
    pub fn check_prefix(&self, plugin: &str, prefix: &str) -> Result<(), NameError> {
        if !prefix.is_empty() {
            check_prefix(prefix)?;
            return self.check_metric(plugin, prefix);
        }
        if !self.metrics.iter().any(|pattern| pattern == "*") {
            return Err(NameError::AnyMetric(plugin.into()));
        }
        Ok(())
    }

    /// The machine's mount points name every tenant's volumes.
    pub fn has_all_mounts(&self) -> bool {
        self.mounts.iter().any(|pattern| pattern == "*")
    }

    /// Whether a plugin whose granted subscriptions are `subscribed` sees an attribute other than a label.
    pub fn shows(subscribed: &BTreeSet<String>, attribute: &str) -> bool {
        !is_sensitive(attribute) || subscribed.iter().any(|pattern| matches(pattern, attribute))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sees(asked: &[&str], granted: &[&str], wanted: &str, attribute: &str) -> bool {
        let env = |keys: &[&str]| Grants {
            env: keys.iter().map(|key| key.to_string()).collect(),
            ..Grants::default()
        };
        Grants::shows(
            &env(asked).within(&env(granted)).narrow(wanted).into_iter().collect(),
            attribute,
        )
    }

    #[test]
    fn a_secret_needs_the_manifest_the_operator_and_a_subscription() {
        assert!(!sees(&["*"], &[], "*", "env.TOKEN"));
        assert!(!sees(&[], &["*"], "*", "env.TOKEN"));
        assert!(!sees(&["*"], &["*"], "env.JOB", "env.TOKEN"));
        assert!(!sees(&["*"], &["JOB"], "env.*", "env.JOB_TOKEN"));
        assert!(!sees(&["*"], &["*"], "*", "mount./data"));
        assert!(!sees(&["*"], &["*"], "*", "command.0"));
        assert!(sees(&["JOB*"], &["JOB_*"], "env.*", "env.JOB_NAME"));
        assert!(sees(&[], &[], "", "label.team"));
    }

    #[test]
    fn a_label_needs_the_operator_and_is_bounded_by_a_manifest_that_names_any() {
        let labels = |keys: &[&str]| Grants {
            labels: keys.iter().map(|key| key.to_string()).collect(),
            ..Grants::default()
        };
        let is_given = |asked: &[&str], granted: &[&str], attribute: &str| {
            labels(asked).within(&labels(granted)).withheld_label(&[], attribute).is_none()
        };
        assert!(!is_given(&["*"], &[], "label.auth"));
        assert!(!is_given(&[], &[], "label.team.token"));
        assert!(!is_given(&["tier"], &["*"], "label.auth"));
        assert!(is_given(&["tier"], &["*"], "label.tier"));
        assert!(is_given(&[], &["site.*"], "label.site.rack"));
        assert!(is_given(&["tier"], &[], "label.team"));
    }
}
