//! One case of `cases.toml`, which describes each field.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    #[serde(default)]
    pub live: bool,
    #[serde(default)]
    pub rust_only: bool,
    #[serde(default)]
    pub settings: toml::Table,
    #[serde(default)]
    pub rejected: bool,
    #[serde(default)]
    pub collections: Vec<Collection>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Collection {
    pub attributes: Vec<[String; 3]>,
    pub readings: Vec<[String; 5]>,
    pub files: Vec<[String; 4]>,
    pub shared: Vec<[String; 2]>,
    pub missed: Vec<(String, u64, u64)>,
    pub log: Vec<[String; 2]>,
    pub ended: Vec<String>,
    pub vanished: Vec<String>,
    pub fails: bool,
    pub lines: Vec<String>,
    pub series: BTreeMap<String, f64>,
}

pub fn all() -> BTreeMap<String, Case> {
    toml::from_str(include_str!("../cases.toml")).unwrap()
}

pub fn sorted(lines: &[String]) -> Vec<String> {
    let mut lines = lines.to_vec();
    lines.sort();
    lines
}
