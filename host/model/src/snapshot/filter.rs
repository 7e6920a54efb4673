//! Choosing workloads by their attributes.

use std::fmt;

use gaugelet_manifest::patterns;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Value;

use super::Workload;
use gaugelet_util::text::{matches, suggest};

const KINDS: [&str; 7] = ["root", "container", "pod", "job", "step", "unit", "cgroup"];

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `include` or `exclude`")]
pub struct Filter {
    /// With none, every workload is included.
    include: Option<Rules>,
    exclude: Rules,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Rules(Vec<Rule>);

/// It matches a workload if all of its patterns do.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Patterns")]
struct Rule(Vec<(String, String)>);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a rule, such as { name = 'web-*' }")]
struct Patterns {
    path: Option<String>,
    kind: Option<String>,
    name: Option<String>,
    image: Option<String>,
    label: Option<Value>,
}

// A derived one would answer a wrong type with only "expected a sequence".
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
    type Error = String;

    fn try_from(Patterns { path, kind, name, image, label }: Patterns) -> Result<Rule, String> {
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
            Some(_) => return Err("a label needs its key, as in label.team = 'shop'".to_owned()),
            None => {}
        }
        if rule.is_empty() {
            return Err("a rule needs `path`, `kind`, `name`, `image` or `label`".to_owned());
        }
        Ok(Rule(rule))
    }
}

fn check_kind(kind: &str, has_name: bool) -> Result<(), String> {
    patterns::check(kind)?;
    if !KINDS.iter().any(|known| matches(kind, known)) {
        return Err(format!("no workload is of the kind `{kind}`; {}", suggest(kind, KINDS)));
    }
    if has_name && !matches(kind, "container") {
        return Err(format!("only a container has a `name`; choose a {kind} by `path` or `label`"));
    }
    Ok(())
}

fn label_pattern(key: &str, value: Value) -> Result<String, String> {
    match value {
        Value::String(pattern) => {
            patterns::check_label_key(key)?;
            if key.ends_with('*') {
                return Err(format!(
                    "a rule needs a label's whole key, and not `{key}`; label.team = '*' matches any value"
                ));
            }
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
            Err(format!("a key with dots needs quotes; write label.'{whole}'"))
        }
        _ => Err(format!(
            "the value of label.{key} is one string, in quotes, as in label.{key} = '1'"
        )),
    }
}

impl Filter {
    pub fn admits(&self, workload: &Workload) -> bool {
        // An OOM event goes with its victim.
        let value_of = |attribute: &str| {
            workload
                .attribute("oom.of")
                .filter(|_| attribute == "kind")
                .or(workload.attribute(attribute))
        };
        let holds = |Rule(patterns): &Rule| {
            patterns.iter().all(|(attribute, pattern)| {
                value_of(attribute).is_some_and(|value| matches(pattern, value))
            })
        };
        self.include.as_ref().is_none_or(|rules| rules.0.iter().any(holds))
            && !self.exclude.0.iter().any(holds)
    }
}
