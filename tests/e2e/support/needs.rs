//! What some tests need of the machine. Each says so when it is missing, and CI makes that a failure.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::repository;

/// Written past the test harness, which would hide it for a test that passes.
fn say_skipped(need: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("SKIPPED {test}: it needs {need}\n").as_bytes()).unwrap();
}

fn need(is_met: bool, what: &str) -> bool {
    if !is_met {
        assert!(
            std::env::var("GAUGELET_TEST_SKIPS").as_deref() != Ok("fail"),
            "this test needs {what}"
        );
        say_skipped(what);
    }
    is_met
}

/// A need that even CI may lack.
pub fn optional(is_met: bool, what: &str) -> bool {
    if !is_met {
        say_skipped(what);
    }
    is_met
}

pub fn root() -> bool {
    need(rustix::process::geteuid().is_root(), "root")
}

pub fn programs(paths: &[&str]) -> bool {
    paths.iter().all(|path| need(Path::new(path).exists(), path))
}

/// Under `tests/rigs/guest.sh`, where the whole machine is the tests' own.
pub fn is_in_guest() -> bool {
    std::env::var_os("GAUGELET_TEST_GUEST").is_some()
}

pub fn docker() -> bool {
    let succeeds = |program, argument| {
        Command::new(program).arg(argument).output().is_ok_and(|output| output.status.success())
    };
    let has_static_busybox =
        Path::new(super::docker::BUSYBOX).exists() && !succeeds("ldd", super::docker::BUSYBOX);
    root()
        && need(succeeds("docker", "info"), "a Docker engine")
        && need(has_static_busybox, "busybox-static")
}

/// A program that `make clients` installs.
pub fn client(path: &str) -> Option<PathBuf> {
    Some(repository().join("target/clients").join(path))
        .filter(|program| need(program.exists(), "`make clients`"))
}

/// Other projects' test data, which is not ours to distribute. It is never required.
pub fn upstream_data() -> Option<PathBuf> {
    let data = repository().join("../shared/data");
    optional(data.is_dir(), "other projects' test data, in ../shared/data")
        .then(|| data.canonicalize().unwrap())
}
