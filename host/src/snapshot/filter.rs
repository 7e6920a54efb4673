//! Choosing workloads by their attributes.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Workload;
use crate::text::{matches, suggest};

const KINDS: [&str; 7] = ["root", "container", "pod", "job", "step", "unit", "cgroup"];

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// With none, every workload is included.
    include: Option<Vec<Rule>>,
    exclude: Vec<Rule>,
}

/// It matches a workload if all of its patterns do.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Patterns")]
struct Rule(Vec<(String, String)>);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Patterns {
    path: Option<String>,
    kind: Option<String>,
    name: Option<String>,
    image: Option<String>,
    label: BTreeMap<String, String>,
}

impl TryFrom<Patterns> for Rule {
    type Error = String;

    fn try_from(Patterns { path, kind, name, image, label }: Patterns) -> Result<Rule, String> {
        if let Some(kind) =
            kind.as_ref().filter(|kind| !KINDS.iter().any(|known| matches(kind, known)))
        {
            return Err(format!("no workload is of the kind `{kind}`; {}", suggest(kind, KINDS)));
        }
        let fixed =
            [("path", path), ("kind", kind), ("container.name", name), ("container.image", image)];
        let fixed = fixed
            .into_iter()
            .filter_map(|(attribute, pattern)| Some((attribute.to_owned(), pattern?)));
        let patterns: Vec<_> = fixed
            .chain(label.into_iter().map(|(key, pattern)| (format!("label.{key}"), pattern)))
            .collect();
        match patterns.iter().find(|(_, pattern)| pattern.trim_end_matches('*').contains('*')) {
            Some((_, pattern)) => Err(format!("`{pattern}` has a `*` before its end")),
            None if patterns.is_empty() => {
                Err("a rule needs `path`, `kind`, `name`, `image` or `label`".to_owned())
            }
            None => Ok(Rule(patterns)),
        }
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
        self.include.as_ref().is_none_or(|rules| rules.iter().any(holds))
            && !self.exclude.iter().any(holds)
    }
}
