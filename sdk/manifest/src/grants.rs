//! Who may see what can hold secrets.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::text::{matches, overlap};

/// Whether an attribute can hold a secret, and so needs a grant.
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
}

impl Grants {
    pub fn check(&self) -> Result<(), String> {
        match self
            .env
            .iter()
            .chain(&self.mounts)
            .find(|pattern| pattern.trim_end_matches('*').contains('*'))
        {
            Some(pattern) => Err(format!("`{pattern}` has a `*` before its end")),
            None => Ok(()),
        }
    }

    /// What both allow.
    pub fn within(&self, other: &Grants) -> Grants {
        let common = |ours: &[String], theirs: &[String]| {
            let pairs =
                ours.iter().flat_map(|our| theirs.iter().filter_map(|their| overlap(our, their)));
            pairs.map(str::to_owned).collect()
        };
        Grants {
            env: common(&self.env, &other.env),
            mounts: common(&self.mounts, &other.mounts),
            commands: self.commands && other.commands,
            logs: self.logs && other.logs,
        }
    }

    /// Each kind of grant of these that `granted` does not cover, whole.
    pub fn beyond(&self, granted: &Grants) -> Grants {
        let unless_covered = |ours: &[String], theirs: &[String]| {
            let is_covered =
                |our: &String| theirs.iter().any(|their| overlap(our, their) == Some(our));
            if ours.iter().all(is_covered) { Vec::new() } else { ours.to_vec() }
        };
        Grants {
            env: unless_covered(&self.env, &granted.env),
            mounts: unless_covered(&self.mounts, &granted.mounts),
            commands: self.commands && !granted.commands,
            logs: self.logs && !granted.logs,
        }
    }

    /// Each kind of grant that is not empty, as a config file spells it.
    pub fn as_toml(&self) -> Vec<String> {
        let lists = [("env", &self.env), ("mounts", &self.mounts)]
            .into_iter()
            .filter(|(_, list)| !list.is_empty());
        let lists = lists.map(|(key, list)| format!("{key} = {}", toml::Value::from(list.clone())));
        let flags = [("commands", self.commands), ("logs", self.logs)]
            .into_iter()
            .filter(|(_, is_set)| *is_set);
        lists.chain(flags.map(|(key, _)| format!("{key} = true"))).collect()
    }

    /// The parts of an attribute pattern, such as `env.JOB_*`, that are granted.
    pub fn narrow(&self, wanted: &str) -> Vec<String> {
        let env = self.env.iter().map(|key| format!("env.{key}"));
        let mounts = self.mounts.iter().map(|destination| format!("mount.{destination}"));
        let granted = env.chain(mounts).chain(self.commands.then(|| "command.*".to_owned()));
        granted.filter_map(|granted| overlap(&granted, wanted).map(str::to_owned)).collect()
    }

    pub fn allows_column(&self, table: &str, key: &str) -> bool {
        match table {
            "docker:logs" => self.logs,
            "process:list" if matches!(key, "command" | "program") => self.commands,
            _ => true,
        }
    }

    /// Whether a plugin whose granted subscriptions are `subscribed` sees an attribute.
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
}
