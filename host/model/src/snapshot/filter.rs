//! Choosing workloads by their attributes.

use std::fmt;

use anyhow::{Result, bail, ensure};
use gaugelet_manifest::patterns;
use gaugelet_util::text::{matches, suggest};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Value;

use super::workload::Workload;

const KINDS: [&str; 7] = ["root", "container", "pod", "job", "step", "unit", "cgroup"];

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `include` or `exclude`")]
pub struct Filter {
    /// With `None`, every workload is included.
    include: Option<Rules>,
    exclude: Rules,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Rules(Vec<Rule>);

/// Pairs of an attribute and a pattern. A rule matches a workload if all of its patterns do.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Patterns")]
struct Rule(Vec<(String, String)>);

/// A rule as the config file has it.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a rule, such as { name = 'web-*' }")]
struct Patterns {
    path: Option<String>,
    kind: Option<String>,
    name: Option<String>,
    image: Option<String>,
    label: Option<Value>,
}

// A derived implementation would answer a wrong type with only "expected a sequence".
impl<'de> Deserialize<'de> for Rules {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Rules, D::Error> {
        deserializer.deserialize_seq(Rules::default())
    }
}

impl<'de> Visitor<'de> for Rules {
    type Value = Rules;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list of rules, such as [{ name = 'web-*' }]")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Rules, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Rules)
    }
}

impl TryFrom<Patterns> for Rule {
    type Error = anyhow::Error;

    fn try_from(Patterns { path, kind, name, image, label }: Patterns) -> Result<Rule> {
        let mut rule = Vec::new();
        if let Some(path) = path {
            patterns::check_cgroup_path(&path)?;
            rule.push(("path".to_owned(), path));
        }
        if let Some(kind) = kind {
            check_kind(&kind, name.is_some())?;
            rule.push(("kind".to_owned(), kind));
        }
        if let Some(name) = name {
            patterns::check_container_name(&name)?;
            rule.push(("container.name".to_owned(), name));
        }
        if let Some(image) = image {
            patterns::check_image(&image)?;
            rule.push(("container.image".to_owned(), image));
        }
        match label {
            Some(Value::Table(labels)) => {
                for (key, value) in labels {
                    rule.push((format!("label.{key}"), label_pattern(&key, value)?));
                }
            }
            Some(_) => bail!("a label needs its key, as in label.team = 'shop'"),
            None => {}
        }
        ensure!(!rule.is_empty(), "a rule needs `path`, `kind`, `name`, `image` or `label`");
        Ok(Rule(rule))
    }
}

fn check_kind(kind: &str, has_name: bool) -> Result<()> {
    patterns::check(kind)?;
    ensure!(
        KINDS.iter().any(|known| matches(kind, known)),
        "no workload is of the kind `{kind}`; {}",
        suggest(kind, KINDS)
    );
    if has_name && !matches(kind, "container") {
        bail!("only a container has a `name`; choose a {kind} by `path` or `label`");
    }
    Ok(())
}

fn label_pattern(key: &str, value: Value) -> Result<String> {
    match value {
        Value::String(pattern) => {
            patterns::check_label_key(key)?;
            ensure!(
                !key.ends_with('*'),
                "a rule needs a label's whole key, and not `{key}`; label.team = '*' matches any value"
            );
            patterns::check(&pattern)?;
            Ok(pattern)
        }
        // TOML reads each dot of an unquoted key as one more table.
        Value::Table(mut table) => {
            let mut whole = key.to_owned();
            while let Some((part, inner)) = table.into_iter().next() {
                whole = format!("{whole}.{part}");
                table = inner.as_table().cloned().unwrap_or_default();
            }
            bail!("a key with dots needs quotes; write label.'{whole}'")
        }
        _ => bail!("the value of label.{key} is one string, in quotes, as in label.{key} = '1'"),
    }
}

impl Rule {
    /// `if_missing` is the outcome of a pattern whose attribute the workload lacks.
    fn matches(&self, workload: &Workload, if_missing: bool) -> bool {
        self.0.iter().all(|(attribute, pattern)| {
            let value = match attribute.as_str() {
                // An OOM event is filtered as the workload that was killed.
                "kind" => workload.attribute("oom.of").or(workload.attribute("kind")),
                other => workload.attribute(other),
            };
            value.map_or(if_missing, |value| matches(pattern, value))
        })
    }
}

impl Rules {
    fn any_matches(&self, workload: &Workload, if_missing: bool) -> bool {
        self.0.iter().any(|rule| rule.matches(workload, if_missing))
    }
}

impl Filter {
    pub fn admits(&self, workload: &Workload) -> bool {
        self.includes(workload) && !self.exclude.any_matches(workload, false)
    }

    /// Whether a workload with these attributes is admitted, whatever others it has.
    pub fn surely_admits(&self, known: &Workload) -> bool {
        self.includes(known) && !self.exclude.any_matches(known, true)
    }

    fn includes(&self, workload: &Workload) -> bool {
        self.include.as_ref().is_none_or(|rules| rules.any_matches(workload, false))
    }
}
