//! What helps an author who has gone wrong: `check` on an empty result, printing, traps and `dev`.

use std::fs;
use std::process::Stdio;
use std::sync::LazyLock;

use crate::support::binary::{Running, gaugelet};
use crate::support::guests::{ROGUE, build};
use crate::support::jobs::ran;
use crate::support::tree::Tree;
use crate::support::{assert_has_lines, needs, repository, stdout_of};

static SLIPS: LazyLock<String> = LazyLock::new(|| build("tests/guests/slips"));

fn assert_check_explains_each_slip(plugin: &str) {
    for (settings, cause) in [
        (
            "attribute=container.nmae",
            "`container.nmae` came up empty; did you mean `container.name`?",
        ),
        (
            "attribute=env.PAI_JOB_NAME",
            "since `setup.attributes(\"env.PAI_JOB_NAME\")` was not called",
        ),
        ("attribute=env.HOME", "`env.HOME` came up empty, since `[asks]` in the manifest does not"),
        (
            "table=cgroup2:cpu.pressure key=total",
            "with no row; use `row` or `rows`, for `full`, `some`",
        ),
        (
            "table=machine:meminfo key=MemTotal",
            "in a workload, since it is read from the snapshot's `machine`",
        ),
    ] {
        let settings = settings.split(' ').map(|setting| format!("--set=slips.{setting}"));
        let report = ran(gaugelet(&["plugin", "check", plugin]).args(settings))
            .expect(1, "has 1 problem")
            .stdout;
        let problem = report.lines().find(|line| line.starts_with("  PROBLEM")).unwrap();
        assert!(problem.contains("it reported nothing") && problem.contains(cause), "{report}");
        assert_eq!(problem.matches("came up empty").count(), 1, "{report}");
    }
}

#[test]
fn check_fails_a_rust_plugin_that_gives_nothing_and_says_what_came_up_empty() {
    assert_check_explains_each_slip(&SLIPS);
    let said = ran(&mut gaugelet(&["plugin", "check", &SLIPS]));
    said.expect(0, "plugin slips 0.1.0: printed cgroup2:cpu.stat\n")
        .expect(0, "0.1.0: printed to stderr\n");
}

#[test]
fn so_it_does_a_python_plugin_which_has_its_time_zones_and_codecs() {
    if needs::client("python/bin/pip").is_none() || !needs::programs(&["/usr/share/zoneinfo/UTC"]) {
        return;
    }
    let tree = Tree::empty();
    stdout_of(gaugelet(&["plugin", "new", "slips", "--lang", "python"]).current_dir(tree.root()));
    for file in ["plugin.py", "plugin.toml"] {
        let source = repository().join("tests/guests/slips").join(file);
        fs::copy(source, tree.path("slips").join(file)).unwrap();
    }
    let plugin = stdout_of(gaugelet(&["plugin", "build"]).arg(tree.path("slips")));
    let said = ran(&mut gaugelet(&["plugin", "check", plugin.trim()]));
    let report = said.expect(0, r"2026-07-01T00:00:00+02:00 b'\xe9\x00' €").stdout;
    assert!(report.contains("\n  labels     slip, on up to "), "{report}");
    assert_check_explains_each_slip(plugin.trim());
}

#[test]
fn a_trap_names_its_function() {
    let check = ran(&mut gaugelet(&["plugin", "check", &ROGUE, "--set", "rogue.act=recurse"]));
    let report = check.expect(1, "1 problem").stdout;
    assert!(report.contains("call stack exhausted, in `rogue::recurse`"), "{report}");
}

#[test]
fn inspect_shows_the_metadata_and_on_request_the_families() {
    let shown = stdout_of(&mut gaugelet(&["plugin", "inspect", "--families", &SLIPS]));
    let lines = [
        "  metadata license = \"Apache-2.0\"",
        "  family   slips_value (gauge)",
        "  sets     slip",
    ];
    assert_has_lines(&shown, &lines);
}

#[test]
fn build_refuses_a_version_that_is_none() {
    let tree = Tree::empty();
    for (keys, cause) in [
        ("version = 'banana'", "`version` is `banana`, and not a version such as"),
        ("version = '1'\nmin_host_version = 'new'", "`min_host_version` is `new`"),
    ] {
        tree.write("plugin.toml", format!("name = 'site'\n{keys}"));
        ran(&mut gaugelet(&["plugin", "build", tree.root(), "--module", &ROGUE])).expect(1, cause);
    }
}

#[test]
fn dev_builds_at_each_save_outlives_a_mistake_and_shows_what_changed() {
    let tree = Tree::empty();
    stdout_of(gaugelet(&["plugin", "new", "watched"]).current_dir(tree.root()));
    let mut command = gaugelet(&["plugin", "dev", "watched"]);
    command
        .current_dir(tree.root())
        .env("CARGO_TARGET_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/tutorial"));
    let mut dev = Running(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let mut next_round = || {
        let mut lines = vec![dev.read_line()];
        while !lines[lines.len() - 1].ends_with("waiting for a change") {
            lines.push(dev.read_line());
        }
        (lines.pop().unwrap(), lines)
    };
    let (summary, first) = next_round();
    let count = first.len();
    assert!(
        summary.starts_with(&format!("{count} series: {count} new, 0 changed, 0 gone")),
        "{summary}"
    );

    let source = fs::read_to_string(tree.path("watched/src/lib.rs")).unwrap();
    tree.write("watched/src/lib.rs", source.replace("used / limit", "used /"));
    assert!(next_round().0.starts_with("failed: cargo could not build the plugin"));

    tree.write("watched/src/lib.rs", source.replace("used / limit", "2.0 * (used / limit)"));
    let (series, value) = first[0].strip_prefix("+ ").unwrap().rsplit_once(' ').unwrap();
    let doubled = 2.0 * value.parse::<f64>().unwrap();
    assert_eq!(next_round().1[0], format!("~ {series} {value} -> {doubled}"));
}
