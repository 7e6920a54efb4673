//! Running the binary, once or as a daemon.

use std::io::Read;
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::common::{PrintOnFailure, eventually, stdout_of};
use super::scrape::Scrape;

pub const BINARY: &str = env!("CARGO_BIN_EXE_gaugelet");

/// The compile cache that the tests share. The guest cannot write under `target`, so it has its own.
pub fn cache_directory() -> String {
    let parent = if super::needs::is_in_guest() {
        std::env::var("TMPDIR").unwrap()
    } else {
        env!("CARGO_TARGET_TMPDIR").to_owned()
    };
    format!("{parent}/cache")
}

pub fn gaugelet(arguments: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments).env("CACHE_DIRECTORY", cache_directory());
    // This path cannot be created, so no test saves state in the user's own directory.
    command.env("STATE_DIRECTORY", "/dev/null/state");
    command
}

/// A collecting command that uses no runtime and no GPU unless `arguments` name one.
/// With a real engine the default plugins leave out `pai`, which would count the traffic of other tests' jobs.
pub fn collecting(verb: &[&str], arguments: &[&str]) -> Command {
    let mut command = gaugelet(&[verb, arguments].concat());
    for flag in ["--docker", "--cri", "--kubelet", "--nvml"] {
        if !arguments.contains(&flag) {
            command.args([flag, "none"]);
        }
    }
    if arguments.contains(&"--docker")
        && !arguments.contains(&"--root")
        && !arguments.contains(&"--plugin")
    {
        command.args(["--plugin", "containers", "--plugin", "mesos-stats"]);
    }
    command
}

#[track_caller]
pub fn once(arguments: &[&str]) -> String {
    stdout_of(&mut collecting(&["once", "--count", "1"], arguments))
}

/// A process that is killed when the test ends, even if the test fails.
pub struct Running(pub Child);

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// The next line of the process's piped stdout, without the newline.
    #[track_caller]
    pub fn read_line(&mut self) -> String {
        let mut line = Vec::new();
        let mut byte = [0];
        while byte != *b"\n" {
            self.0.stdout.as_mut().unwrap().read_exact(&mut byte).unwrap();
            line.push(byte[0]);
        }
        String::from_utf8(line).unwrap().trim_end().to_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

pub struct Daemon {
    process: Running,
    pub address: String,
    /// The log is a file, because the reader of a pipe could lag behind what a scrape has shown.
    log: NamedTempFile,
}

pub struct Reply {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub body: Vec<u8>,
}

impl Daemon {
    pub fn start(arguments: &[&str]) -> Daemon {
        Daemon::spawn(collecting(&["serve", "--listen", "127.0.0.1:0"], arguments))
    }

    pub fn spawn(mut command: Command) -> Daemon {
        let log = NamedTempFile::new().unwrap();
        let process = Running(command.stderr(log.reopen().unwrap()).spawn().unwrap());
        let mut daemon = Daemon { process, address: String::new(), log };
        daemon.address = eventually("the daemon listens", || {
            let status = daemon.process.0.try_wait().unwrap();
            let log = daemon.log();
            assert!(status.is_none(), "the daemon exited:\n{log}");
            address_in(&log)
        });
        eventually("the daemon is ready", || {
            (daemon.request("/readyz", &[]).status == 200).then_some(())
        });
        daemon
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Waits until the log has `text` at least `times` times.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str, times: usize) {
        let mut log = PrintOnFailure(String::new());
        eventually(text, || {
            log.0 = self.log();
            (log.0.matches(text).count() >= times).then_some(())
        });
    }

    /// The daemon's peak resident memory, in MiB.
    pub fn peak_memory(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let kib: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
        kib / 1024
    }

    /// The whole lines that the daemon has logged so far.
    pub fn log(&self) -> String {
        let mut log = std::fs::read(&self.log).unwrap();
        log.truncate(log.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
        String::from_utf8(log).unwrap()
    }

    /// The warnings so far, except those about the tests' state directory, which cannot be created.
    pub fn warnings(&self) -> Vec<String> {
        let is_wanted = |line: &&str| line.contains("WARN") && !line.contains("/dev/null/state");
        self.log().lines().filter(is_wanted).map(str::to_owned).collect()
    }

    pub fn request(&self, path: &str, headers: &[(&str, &str)]) -> Reply {
        request(&format!("http://{}{path}", self.address), headers).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        let reply = self.request(path, &[]);
        let body = String::from_utf8(reply.body).unwrap();
        assert_eq!(reply.status, 200, "{path}: {body}");
        body
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get(path)).unwrap()
    }

    pub fn scrape(&self) -> Scrape {
        Scrape::parse(&self.get("/metrics"))
    }

    /// A scrape whose collection began after this call did.
    pub fn fresh_scrape(&self) -> Scrape {
        let_collection_age();
        self.scrape()
    }

    #[track_caller]
    pub fn scrape_until(&self, what: &str, holds: impl Fn(&Scrape) -> bool) -> Scrape {
        eventually(what, || Some(self.scrape()).filter(&holds))
    }

    /// Signals the daemon, and returns its exit status and its whole log.
    pub fn stop(mut self, signal: Signal) -> (ExitStatus, String) {
        self.process.signal(signal);
        let status = eventually("the daemon exits", || self.process.0.try_wait().unwrap());
        (status, self.log())
    }
}

/// The address in a log line that says "... at http://ADDRESS/...", or the same with `https`.
fn address_in(log: &str) -> Option<String> {
    let (_, url) = log.split_once(" at http")?;
    let (_, after_scheme) = url.split_once("://")?;
    let (address, _) = after_scheme.split_once('/')?;
    Some(address.to_owned())
}

/// Waits until the last collection is too old to serve a request.
pub fn let_collection_age() {
    thread::sleep(Duration::from_millis(600));
}

pub fn request(url: &str, headers: &[(&str, &str)]) -> Result<Reply, ureq::Error> {
    let config = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None)
        .timeout_global(Some(Duration::from_secs(60)));
    let mut request = config.build().new_agent().get(url);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let (parts, mut body) = request.call()?.into_parts();
    Ok(Reply {
        status: parts.status.as_u16(),
        headers: parts.headers,
        body: body.with_config().read_to_vec()?,
    })
}
