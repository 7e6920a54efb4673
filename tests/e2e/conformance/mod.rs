//! The conformance suite, under the real host and in the Python harness. The Rust harness runs it in the plugin's own crate.

#[path = "../../guests/conformance/src/case.rs"]
mod case;
mod machine;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use self::case::{Case, Collection, sorted};
use self::machine::Machine;
use crate::support::binary::{collecting, gaugelet};
use crate::support::tree::Tree;
use crate::support::{eventually, guests, needs, repository, stdout_of};

const PLUGIN: &str = "tests/guests/conformance";

/// The plugin under the real host, with all the grants that its manifest asks for.
struct Host {
    config: String,
    machine: Machine,
    _directory: Tree,
}

impl Host {
    fn new(plugin: &str, case: &Case) -> Host {
        let manifest: toml::Table =
            fs::read_to_string(source("plugin.toml")).unwrap().parse().unwrap();
        let mut grants = manifest["asks"].as_table().unwrap().clone();
        grants.insert("files".to_owned(), vec!["*"].into());
        let settings = case.settings.clone();
        let config = toml::toml! {
            [plugins.conformance]
            file = plugin
            grants = grants
            settings = settings
        };
        let directory = Tree::empty();
        Host {
            config: directory.write("config.toml", config.to_string()),
            machine: Machine::of(case),
            _directory: directory,
        }
    }

    /// The report after `count` collections, or what the command said when it failed.
    fn collect(&self, count: usize) -> Result<Value, String> {
        let count = count.to_string();
        let mut arguments = vec!["--format", "json", "--count", &count];
        arguments.extend(["--config", &self.config, "--plugin", "conformance"]);
        arguments.extend(self.machine.flags.iter().map(String::as_str));
        let output = collecting(&["once"], &arguments).output().unwrap();
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into_owned());
        }
        Ok(serde_json::from_slice(&output.stdout).unwrap())
    }
}

fn source(file: &str) -> PathBuf {
    repository().join(PLUGIN).join(file)
}

fn data_lines(report: &Value) -> Vec<String> {
    let lines = report["plugins"][0]["lines"].as_array().unwrap().iter();
    let data = lines.filter(|line| line["stream"] == "data");
    sorted(&data.map(|line| line["text"].as_str().unwrap().to_owned()).collect::<Vec<_>>())
}

fn values(set: &Value, family: &str) -> Vec<f64> {
    let families = set["families"].as_array().unwrap().iter();
    let found = families.filter(|found| found["name"] == family);
    let series = found.flat_map(|family| family["series"].as_array().unwrap());
    series.map(|series| series["value"].as_f64().unwrap()).collect()
}

fn dropped_series(report: &Value) -> f64 {
    values(&report["host"], "gaugelet_plugin_dropped_series_total").iter().sum()
}

fn check_report(report: &Value, expected: &Collection, context: &str) {
    assert_eq!(data_lines(report), sorted(&expected.lines), "{context}");
    assert_eq!(dropped_series(report), 0.0, "{context}");
    for (family, value) in &expected.series {
        assert_eq!(values(&report["plugins"][0], family), [*value], "{context}");
    }
}

fn check_case(plugin: &str, name: &str, case: &Case) {
    let host = Host::new(plugin, case);
    if case.rejected {
        match host.collect(1) {
            Ok(report) => assert_eq!(dropped_series(&report), 1.0, "{name}"),
            Err(log) => {
                assert!(log.contains("setting") || log.contains("emitted"), "{name}: {log}")
            }
        }
    }
    for (number, collection) in case.collections.iter().enumerate() {
        let context = format!("{name}, collection {number}");
        if collection.fails {
            assert!(host.collect(number + 1).unwrap_err().contains("as the settings"), "{context}");
            continue;
        }
        let report = eventually(&context, || {
            let report = host.collect(number + 1).unwrap();
            // On a busy machine, a requested row can miss the next collection.
            let is_late = case.live && number > 0 && data_lines(&report).is_empty();
            if is_late { None } else { Some(report) }
        });
        check_report(&report, collection, &context);
    }
}

/// A new Python project, with the suite's plugin and test in place of the template's.
fn python_project() -> Tree {
    let tree = Tree::empty();
    let mut new = gaugelet(&["plugin", "new", "conformance", "--lang", "python"]);
    stdout_of(new.current_dir(tree.root()));
    for file in ["plugin.py", "plugin.toml", "test_plugin.py", "cases.toml"] {
        fs::copy(source(file), tree.path("conformance").join(file)).unwrap();
    }
    tree
}

#[test]
fn the_host_gives_a_rust_plugin_what_the_cases_say() {
    let plugin = guests::build(PLUGIN);
    for (name, case) in case::all() {
        check_case(&plugin, &name, &case);
    }
}

#[test]
fn the_host_gives_a_python_plugin_what_the_cases_say() {
    if needs::client("python/bin/pip").is_none() {
        return;
    }
    let project = python_project();
    let mut build = gaugelet(&["plugin", "build", "conformance"]);
    let plugin = stdout_of(build.current_dir(project.root()));
    for (name, case) in case::all().iter().filter(|(_, case)| !case.rust_only) {
        check_case(plugin.trim(), name, case);
    }
}

#[test]
fn the_python_harness_gives_what_the_cases_say() {
    let project = python_project();
    let mut python = Command::new("python3");
    python.args(["-m", "unittest", "test_plugin.HarnessTest"]);
    stdout_of(python.current_dir(project.path("conformance")));
}
