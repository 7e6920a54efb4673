//! What some tests need of the machine. A test asks here, and returns early if the answer is no.
//! The harness then reports the test as ignored, and says what was missing.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::common::repository;

pub const BUSYBOX: &str = "/bin/busybox";

thread_local! {
    /// What the test on this thread has found missing. It is `None` on a thread that runs no test.
    static UNMET: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Runs a test, and returns what it needed and did not find.
pub fn unmet_in(test: fn()) -> Vec<String> {
    UNMET.set(Some(Vec::new()));
    test();
    UNMET.take().unwrap()
}

/// A need that even CI may lack.
pub fn optional(is_met: bool, what: &str) -> bool {
    UNMET.with_borrow_mut(|unmet| {
        let unmet = unmet.as_mut().expect("a test states its needs on its own thread");
        if !is_met && !unmet.iter().any(|known| known == what) {
            unmet.push(what.to_owned());
        }
    });
    is_met
}

/// A need that CI must meet. With `GAUGELET_TEST_SKIPS=fail`, a test that lacks it fails.
fn required(is_met: bool, what: &str) -> bool {
    let may_skip = std::env::var("GAUGELET_TEST_SKIPS").as_deref() != Ok("fail");
    assert!(is_met || may_skip, "this test needs {what}");
    optional(is_met, what)
}

pub fn root() -> bool {
    required(rustix::process::geteuid().is_root(), "root")
}

pub fn programs(paths: &[&str]) -> bool {
    paths.iter().all(|path| required(Path::new(path).exists(), path))
}

/// Whether the tests run under `tests/rigs/guest.sh`, where they may change the whole machine.
pub fn is_in_guest() -> bool {
    std::env::var_os("GAUGELET_TEST_GUEST").is_some()
}

pub fn docker() -> bool {
    let succeeds = |program, argument| {
        Command::new(program).arg(argument).output().is_ok_and(|output| output.status.success())
    };
    let has_static_busybox = Path::new(BUSYBOX).exists() && !succeeds("ldd", BUSYBOX);
    root()
        && required(succeeds("docker", "info"), "a Docker engine")
        && required(has_static_busybox, "busybox-static")
}

/// A program that `make clients` installs.
pub fn client(path: &str) -> Option<PathBuf> {
    let program = repository().join("target/clients").join(path);
    required(program.exists(), "`make clients`").then_some(program)
}

/// Other projects' test data, which is not ours to distribute, so even CI may lack it.
pub fn upstream_data() -> Option<PathBuf> {
    let data = repository().join("../shared/data");
    if !optional(data.is_dir(), "other projects' test data in ../shared/data") {
        return None;
    }
    Some(data.canonicalize().unwrap())
}
