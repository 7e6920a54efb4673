//! A third party's compiled plugin that reads whatever it is told to, and writes down what it gets.

use std::process::Command;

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

/// The command for one collection of the plugin `reader` of this config file, as lines.
pub fn command(config_file: &str, flags: &[&str]) -> Command {
    let own = ["--count", "1", "--format", "text", "--config", config_file, "--plugin", "reader"];
    collecting(&["once"], &[&own, flags].concat())
}

/// Runs [`command`] with a config of this text.
pub fn run(config: &str, flags: &[&str]) -> Ran {
    let directory = Tree::empty();
    ran(&mut command(&directory.write("config.toml", config), flags))
}

pub fn read(root: &str, granted: &[&str], readings: &[&str]) -> Ran {
    run(&entry("reader", granted, readings), &["--root", root])
}
