//! Running commands under `gaugelet run`, and reading its reports.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

use super::binary::{BINARY, Running, cache_directory, gaugelet};
use super::cgroups::Cgroup;
use super::common::{eventually, stdout_of};
use super::tree::Tree;

pub const NOBODY: u32 = 65534;
pub const BURN: &str = "while :; do :; done";

/// A script in which a detached grandchild burns until the kernel ends it at `seconds` of CPU time.
pub fn detached_burner(seconds: u32) -> String {
    format!("(setsid sh -c 'ulimit -t {seconds}; {BURN}' &) | cat")
}

/// A script that leaves a detached sleeper behind, and has a detached grandchild burn about two seconds.
/// The script prints the lines that [`KernelAccount`] parses. It pauses after `cat`, because the
/// grandchild closes the pipe a moment before it leaves the cgroup.
pub fn accounted_burner_and_sleeper() -> String {
    let account = |pid: &str| format!("read -r line </proc/{pid}/stat; echo $line");
    format!(
        "setsid sleep 600 >/dev/null 2>&1 &
        (setsid sh -c 'sh -c \"ulimit -t 2; {BURN}\"; {shell}' &) | cat
        sleep 0.5
        {shell}; {sleeper}",
        shell = account("$$"),
        sleeper = account("$!"),
    )
}

/// What the kernel has charged the processes of [`accounted_burner_and_sleeper`]. The value of `ulimit -t`
/// is no measure of that: it counts timer ticks, which an emulator loses, and leaves out starting each program.
pub struct KernelAccount {
    pub cpu_seconds: f64,
    pub sleeper: u32,
}

impl KernelAccount {
    pub fn parse(stdout: &str) -> KernelAccount {
        let lines: Vec<&str> = stdout.lines().collect();
        assert_eq!(lines.len(), 3, "{stdout}");
        let cpu_seconds = lines.iter().copied().map(cpu_seconds_in).sum();
        assert!(cpu_seconds > 1.0, "{stdout}");
        KernelAccount { cpu_seconds, sleeper: lines[2].split(' ').next().unwrap().parse().unwrap() }
    }
}

/// The sum of utime, stime, cutime and cstime in the text of a `/proc/PID/stat`.
pub fn cpu_seconds_in(stat: &str) -> f64 {
    let ticks = stat.split(' ').skip(13).take(4).map(|field| field.parse::<f64>().unwrap());
    ticks.sum::<f64>() / rustix::param::clock_ticks_per_second() as f64
}

pub struct Ran {
    /// The exit status as a shell gives it, which is 128 + N after signal N.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn ran(command: &mut Command) -> Ran {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let status = status.code().or(status.signal().map(|signal| 128 + signal));
    Ran { status, stdout: text(stdout), stderr: text(stderr) }
}

impl Ran {
    #[track_caller]
    pub fn expect(self, status: i32, in_stderr: &str) -> Ran {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        assert!(self.stderr.contains(in_stderr), "no `{in_stderr}` in:\n{}", self.stderr);
        self
    }
}

/// Files for `--summary` and `--output`, in a directory that any user can write to.
pub struct Reports {
    pub tree: Tree,
    pub summary: String,
    pub lines: String,
}

impl Reports {
    pub fn new() -> Reports {
        let tree = Tree::empty();
        fs::set_permissions(tree.root(), fs::Permissions::from_mode(0o777)).unwrap();
        let summary = format!("{}/summary", tree.root());
        let lines = format!("{}/lines", tree.root());
        Reports { tree, summary, lines }
    }

    /// The arguments that run a shell script and report here.
    pub fn run<'a>(&'a self, flags: &[&'a str], script: &'a str) -> Vec<&'a str> {
        let own = ["run", "--summary", &self.summary, "--output", &self.lines];
        [&own, flags, &["--", "sh", "-c", script]].concat()
    }

    pub fn summaries(&self) -> Vec<Value> {
        let text = fs::read_to_string(&self.summary).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn only_summary(&self) -> Value {
        let [summary] = self.summaries().try_into().unwrap();
        summary
    }

    #[track_caller]
    pub fn figure(&self, key: &str) -> f64 {
        let summary = self.only_summary();
        summary[key].as_f64().unwrap_or_else(|| panic!("no {key} in {summary}"))
    }

    /// The numbers of each whole `current` line of a category, such as `cpu`.
    pub fn numbers(&self, category: &str) -> Vec<Vec<f64>> {
        let text = fs::read_to_string(&self.lines).unwrap_or_default();
        let prefix = format!("crunchstat: {category}");
        let numbers_in = |line: &str| {
            let (_, rest) = line.split_once(&prefix)?;
            Some(rest.split_whitespace().filter_map(|word| word.parse().ok()).collect())
        };
        let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.filter_map(numbers_in).collect()
    }

    /// CPUs used in three intervals that begin after this call does.
    pub fn next_cpu_rate(&self) -> f64 {
        let first = self.numbers("cpu").len() + 2;
        let lines = eventually("three more intervals have passed", || {
            Some(self.numbers("cpu").get(first..first + 3)?.to_vec())
        });
        // Each line ends with the interval's length, its user time and its system time.
        let sum = |index: usize| lines.iter().map(|line| line[index]).sum::<f64>();
        (sum(4) + sum(5)) / sum(3)
    }
}

/// A user with no rights, and a home that holds a copy of the compile cache.
pub struct Nobody(pub Tree);

impl Nobody {
    pub fn new() -> Nobody {
        let home = Tree::empty();
        // This run fills the shared cache with the plugins that `run` loads.
        let pid = std::process::id().to_string();
        stdout_of(&mut gaugelet(&["run", "--quiet", "--count", "1", "--pid", &pid]));
        // The copy may fail while another test replaces an entry. A missing entry is compiled again.
        Command::new("cp")
            .arg("-r")
            .arg(Path::new(&cache_directory()).join("compiled"))
            .arg(home.root())
            .output()
            .unwrap();
        stdout_of(Command::new("chown").args(["-R", &NOBODY.to_string(), home.root()]));
        Nobody(home)
    }

    /// Runs `words` as the user. The binary is open as `/proc/self/fd/9`, since the user may not be able to enter the checkout.
    pub fn command(&self, cgroup: &Cgroup, words: &[&str]) -> Command {
        let script = format!(
            "exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups \"$@\" 9<\"$0\""
        );
        let mut command = cgroup.command(&[&["sh", "-c", &script, BINARY], words].concat());
        command.current_dir(self.0.root()).env_remove("DBUS_SESSION_BUS_ADDRESS");
        command
            .envs(["HOME", "CACHE_DIRECTORY", "XDG_RUNTIME_DIR"].map(|name| (name, self.0.root())));
        command
    }

    pub fn gaugelet(&self, cgroup: &Cgroup, arguments: &[&str]) -> Command {
        self.command(cgroup, &[&["/proc/self/fd/9"], arguments].concat())
    }
}

/// Starts commands for a test that runs with or without root. As root the binary creates cgroups, so
/// the commands then start inside a cgroup of the test's.
pub struct Anywhere {
    session: Option<Session>,
}

/// A cgroup like that of a login session. The fields are dropped in this order.
struct Session {
    _login: Running,
    shell: Cgroup,
    _parent: Cgroup,
}

impl Anywhere {
    pub fn new() -> Anywhere {
        if !rustix::process::geteuid().is_root() {
            return Anywhere { session: None };
        }
        let parent = Cgroup::new();
        let shell = parent.child("shell");
        Anywhere { session: Some(Session { _login: shell.occupy(), shell, _parent: parent }) }
    }

    pub fn command(&self, words: &[&str]) -> Command {
        if let Some(session) = &self.session {
            return session.shell.command(words);
        }
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).env("CACHE_DIRECTORY", cache_directory());
        command
    }

    pub fn gaugelet(&self, arguments: &[&str]) -> Command {
        self.command(&[&[BINARY], arguments].concat())
    }
}
