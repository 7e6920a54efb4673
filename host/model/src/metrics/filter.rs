//! Choosing a plugin's families by their names.

use gaugelet_manifest::patterns::{self, PatternError};
use gaugelet_util::text::matches;
use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `include` or `exclude`")]
pub struct FamilyFilter {
    /// With `None`, every family is included.
    include: Option<Vec<String>>,
    exclude: Vec<String>,
}

impl FamilyFilter {
    pub fn admits(&self, name: &str) -> bool {
        let has = |patterns: &[String]| patterns.iter().any(|pattern| matches(pattern, name));
        self.include.as_deref().is_none_or(has) && !has(&self.exclude)
    }

    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        self.include.iter().flatten().chain(&self.exclude).map(String::as_str)
    }

    /// Refuses a pattern that could never match.
    pub fn check(&self) -> Result<(), PatternError> {
        self.patterns().try_for_each(|pattern| {
            patterns::check_word(pattern)?;
            patterns::check_metric(pattern)
        })
    }
}
