//! A third party's compiled plugin that reads whatever it is told to, and writes down what it gets.

use super::binary::collecting;
use super::guests::CONFORMANCE;
use super::jobs::{Ran, ran};
use super::tree::Tree;

/// A config entry for the plugin. Each reading is `TYPE TABLE KEY`.
pub fn entry(name: &str, granted: &[&str], readings: &[&str]) -> String {
    format!(
        "[plugins.{name}]\nfile = {:?}\ngrants.files = {granted:?}\nsettings.readings = {readings:?}\n",
        *CONFORMANCE
    )
}

/// One collection of the plugin `reader` of this config, as lines.
pub fn run(config: &str, flags: &[&str]) -> Ran {
    let directory = Tree::empty();
    let config = directory.write("config.toml", config);
    let own = ["--count", "1", "--format", "text", "--config", &config, "--plugin", "reader"];
    ran(&mut collecting(&["once"], &[&own, flags].concat()))
}

pub fn read(root: &str, granted: &[&str], readings: &[&str]) -> Ran {
    run(&entry("reader", granted, readings), &["--root", root])
}
