//! The cases, in the Rust SDK's harness.

use std::panic::catch_unwind;

use gaugelet_sdk::Result;
use gaugelet_sdk::testing::{Harness, MadeUp};

use crate::Conformance;
use crate::case::{self, Case, sorted};

fn workload<'a>(harness: &'a mut Harness<Conformance>, name: &str) -> &'a mut MadeUp {
    match name {
        "machine" => harness.machine(),
        path if path.starts_with('/') => harness.cgroup(path),
        name => harness.container(name),
    }
}

fn start(case: &Case) -> Result<Harness<Conformance>> {
    Harness::new(&case.settings.to_string())
}

#[test]
fn the_harness_gives_what_the_host_gives() -> Result<()> {
    for (name, case) in case::all().iter().filter(|(_, case)| !case.rejected) {
        let mut harness = start(case)?;
        for (number, collection) in case.collections.iter().enumerate() {
            for [name, attribute, value] in &collection.attributes {
                workload(&mut harness, name).attribute(attribute, value);
            }
            for [name, table, row, key, value] in &collection.readings {
                workload(&mut harness, name).set_in_row(table, row, key, value);
            }
            for [name, table, row, text] in &collection.files {
                workload(&mut harness, name).file(table, row, text);
            }
            for [name, table] in &collection.shared {
                workload(&mut harness, name).share(table);
            }
            for (name, lines, gaps) in &collection.missed {
                workload(&mut harness, name).miss_log(*lines, *gaps);
            }
            for [name, line] in &collection.log {
                workload(&mut harness, name).log(line);
            }
            for name in &collection.ended {
                workload(&mut harness, name).end();
            }
            for name in &collection.vanished {
                workload(&mut harness, name).vanish();
            }
            let context = format!("{name}, collection {number}");
            if collection.fails {
                assert!(harness.collect().is_err(), "{context}");
                continue;
            }
            let collected = harness.collect()?;
            assert_eq!(sorted(&collected.lines), sorted(&collection.lines), "{context}");
            for (family, value) in &collection.series {
                assert_eq!(collected.get(family, &[]), Some(*value), "{context}");
            }
        }
    }
    Ok(())
}

#[test]
fn the_harness_rejects_what_the_host_rejects() {
    for (name, case) in case::all().iter().filter(|(_, case)| case.rejected) {
        // Where the host traps, the harness panics.
        let outcome = catch_unwind(|| start(case)?.collect());
        assert!(!matches!(outcome, Ok(Ok(_))), "{name}");
    }
}
