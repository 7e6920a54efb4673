//! A setting that is a regular expression, as node_exporter's flags are.

use std::collections::BTreeMap;

use gaugelet_sdk::Result;
use regex_lite::Regex;

/// Containers bring new interfaces and mounts without end.
const MAX_REMEMBERED: usize = 10_000;

pub struct Matcher {
    regex: Regex,
    /// The same names come at each collection, and a lookup is much faster than a match.
    answers: BTreeMap<String, bool>,
}

impl Matcher {
    pub fn new(setting: &str, expression: &str) -> Result<Matcher> {
        let regex =
            Regex::new(expression).map_err(|error| format!("setting `{setting}`: {error}"))?;
        Ok(Matcher { regex, answers: BTreeMap::new() })
    }

    pub fn matches(&mut self, name: &str) -> bool {
        if let Some(answer) = self.answers.get(name) {
            return *answer;
        }
        if self.answers.len() == MAX_REMEMBERED {
            self.answers.clear();
        }
        *self.answers.entry(name.to_owned()).or_insert(self.regex.is_match(name))
    }
}
