//! Small helpers that the tests and the other support files share.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

/// The YAML documents in a file under `docs/deploy`.
pub fn deployed(file: &str) -> Vec<serde_json::Value> {
    let text = std::fs::read_to_string(repository().join("docs/deploy").join(file)).unwrap();
    serde_saphyr::from_multiple(&text).unwrap()
}

/// A name that no other test has, in this run or in a concurrent one.
pub fn unique_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("gaugelet-test-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A free port on a loopback address that no other test uses, so the port stays free while its server is stopped.
pub fn own_address() -> String {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let host =
        Ipv4Addr::new(127, 1, std::process::id() as u8, NEXT.fetch_add(1, Ordering::Relaxed));
    TcpListener::bind((host, 0)).unwrap().local_addr().unwrap().to_string()
}

/// Calls `attempt` until it returns a value. The deadline only ends a failing test.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(100));
    }
}

/// Runs `changes` while another thread asks again and again.
pub fn meanwhile(mut ask: impl FnMut() + Send, changes: impl FnOnce()) {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                ask();
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(changes));
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}

/// Text that is printed only if the test fails while this value is alive. The harness captures no output.
pub struct PrintOnFailure(pub String);

impl Drop for PrintOnFailure {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("---- {} ----\n{}", thread::current().name().unwrap_or_default(), self.0);
        }
    }
}

/// The state of a process, as the letter in `/proc/PID/stat`.
pub fn state_of(pid: u32) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (_, after_name) = stat.rsplit_once(") ")?;
    after_name.chars().next()
}

pub fn has_ended(pid: u32) -> bool {
    matches!(state_of(pid), None | Some('Z'))
}

pub fn wait_for_exec(pid: u32, program: &str) {
    eventually("the program has begun", || {
        let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap();
        (name.trim() == program).then_some(())
    });
}

#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Wraps `command` so that it runs in new namespaces, after `script`. `namespaces` are flags of `unshare`.
pub fn in_namespaces(namespaces: &[&str], script: &str, command: &Command) -> Command {
    let mut outer = Command::new("unshare");
    outer.args(namespaces).args(["sh", "-ec", &format!("{script}; exec \"$@\""), "sh"]);
    outer.arg(command.get_program()).args(command.get_args());
    outer.envs(command.get_envs().filter_map(|(key, value)| Some((key, value?))));
    outer
}

#[track_caller]
pub fn assert_near(actual: f64, expected: f64, fraction: f64) {
    assert!(
        (actual - expected).abs() <= expected.abs() * fraction,
        "{actual} is not within {fraction} of {expected}"
    );
}

#[track_caller]
pub fn assert_has_lines(text: &str, expected: &[&str]) {
    for line in expected {
        assert!(text.lines().any(|actual| actual == *line), "no line `{line}` in:\n{text}");
    }
}
