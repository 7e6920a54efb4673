//! Real cgroups that a test creates. Their processes are killed when the test ends.

use std::fs;
use std::mem::ManuallyDrop;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use super::binary::{BINARY, Running, cache_directory};
use super::common::{eventually, unique_name, wait_for_exec};
use super::cpu_trace::{CpuTrace, read_cpu_seconds};
use super::docker::is_v1;

const CGROUP_ROOT: &str = "/sys/fs/cgroup";

/// A cgroup with the same path in every hierarchy that `gaugelet run` uses.
pub struct Cgroup {
    pub path: String,
}

pub fn is_pure_v2() -> bool {
    !is_v1("memory")
}

/// The first of the pair on v1, and the second on v2.
pub fn by_version<T>((v1, v2): (T, T)) -> T {
    if is_pure_v2() { v2 } else { v1 }
}

fn mounts() -> Vec<PathBuf> {
    let names = by_version((&["cpu", "cpuacct", "memory", "blkio", "pids", "unified"][..], &[""]));
    let mut mounts: Vec<_> = names
        .iter()
        .filter_map(|name| Path::new(CGROUP_ROOT).join(name).canonicalize().ok())
        .collect();
    mounts.dedup();
    mounts
}

/// A file of the cgroup at `path`, in the hierarchy that its name implies.
pub fn file_of(path: &str, file: &str) -> PathBuf {
    let controller = file.split('.').next().unwrap().replace("cgroup", "unified");
    format!("{CGROUP_ROOT}/{}{path}/{file}", by_version((controller.as_str(), ""))).into()
}

#[track_caller]
pub fn read(path: &str, file: &str) -> String {
    fs::read_to_string(file_of(path, file)).unwrap().trim().to_owned()
}

/// The CPU time that the cgroup at `path` and all beneath it have used.
#[track_caller]
pub fn cpu_seconds(path: &str) -> f64 {
    read_cpu_seconds(file_of(path, "cpuacct.usage").parent().unwrap()).unwrap()
}

/// Starts to sample the CPU time of the cgroup at `path`.
pub fn trace_cpu(path: &str) -> CpuTrace {
    CpuTrace::start(file_of(path, "cpuacct.usage").parent().unwrap().to_owned())
}

/// Whether the kernel stores a soft memory limit. Recent kernels accept a v1 soft limit and ignore it.
pub fn keeps_soft_limits() -> bool {
    const FILE: &str = "memory.soft_limit_in_bytes";
    if is_pure_v2() {
        return true;
    }
    let cgroup = Cgroup::new();
    cgroup.write(FILE, "1048576");
    read(&cgroup.path, FILE) == "1048576"
}

impl Cgroup {
    pub fn new() -> Cgroup {
        Cgroup::create(format!("/{}", unique_name()))
    }

    /// A handle on an existing cgroup. Dropping the handle does not remove the cgroup.
    pub fn at(path: &str) -> ManuallyDrop<Cgroup> {
        ManuallyDrop::new(Cgroup { path: path.to_owned() })
    }

    /// Creates a child cgroup. On v2 the parent can then hold no process.
    pub fn child(&self, name: &str) -> Cgroup {
        if is_pure_v2() {
            self.write("cgroup.subtree_control", "+cpu +io +memory +pids");
        }
        Cgroup::create(format!("{}/{name}", self.path))
    }

    fn create(path: String) -> Cgroup {
        let cgroup = Cgroup { path };
        for directory in cgroup.directories() {
            fs::create_dir(directory).unwrap();
        }
        cgroup
    }

    pub fn directories(&self) -> Vec<PathBuf> {
        mounts().iter().map(|mount| mount.join(&self.path[1..])).collect()
    }

    #[track_caller]
    pub fn write(&self, file: &str, value: &str) {
        fs::write(file_of(&self.path, file), value).unwrap();
    }

    /// Gives the cgroup the highest CPU weight, so that concurrent tests take little of its CPU time.
    pub fn favour(&self) {
        let (file, max_weight) = by_version((("cpu.shares", "262144"), ("cpu.weight", "10000")));
        self.write(file, max_weight);
    }

    /// Turns swap off for the cgroup, so that memory over a limit causes an OOM kill.
    pub fn forbid_swap(&self) {
        let file = by_version(("memory.swappiness", "memory.swap.max"));
        if file_of(&self.path, file).exists() {
            self.write(file, "0");
        }
    }

    /// Gives the cgroup and its descendants to a user.
    pub fn delegate(&self, user: u32) {
        for directory in self.subtree() {
            for name in ["", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads", "tasks"] {
                if directory.join(name).exists() {
                    chown(directory.join(name), Some(user), Some(user)).unwrap();
                }
            }
        }
    }

    /// A command that starts inside the cgroup, and has the pid that `spawn` returns.
    pub fn command(&self, words: &[&str]) -> Command {
        let enter =
            |directory: &PathBuf| format!("echo 0 >{}/cgroup.procs && ", directory.display());
        let script: String = self.directories().iter().map(enter).collect();
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!("{script}exec \"$@\""), "sh"]).args(words);
        command.env("CACHE_DIRECTORY", cache_directory());
        command
    }

    pub fn gaugelet(&self, arguments: &[&str]) -> Command {
        self.command(&[&[BINARY], arguments].concat())
    }

    /// Keeps an idle process in the cgroup, like a login shell.
    pub fn occupy(&self) -> Running {
        let process = Running(self.command(&["sleep", "600"]).spawn().unwrap());
        wait_for_exec(process.0.id(), "sleep");
        process
    }

    /// The names of the cgroups that the binary made beneath this one, once for each hierarchy.
    pub fn made_by_gaugelet(&self) -> Vec<String> {
        let names = self
            .subtree()
            .into_iter()
            .map(|directory| directory.file_name().unwrap().display().to_string());
        names
            .filter(|name| {
                name.starts_with("gaugelet-run-") || name.starts_with("gaugelet-wrapper-")
            })
            .collect()
    }

    /// Waits until the job with this name has a process, and returns the job's cgroup path.
    pub fn job(&self, name: &str) -> String {
        let mount = &mounts()[0];
        eventually("the job has begun", || {
            let directory = self.subtree().into_iter().find(|directory| {
                directory.starts_with(mount)
                    && directory.to_str().unwrap().ends_with(&format!("-{name}"))
                    && !members(directory).is_empty()
            })?;
            Some(format!("/{}", directory.strip_prefix(mount).unwrap().display()))
        })
    }

    /// The directories of the cgroup and its descendants, each before its children.
    fn subtree(&self) -> Vec<PathBuf> {
        let mut directories = self.directories();
        if !is_pure_v2() {
            // A runtime that is given this cgroup as a parent creates it in the other hierarchies too.
            for mount in fs::read_dir(CGROUP_ROOT).unwrap().flatten().map(|entry| entry.path()) {
                let directory = mount.join(&self.path[1..]);
                if !mount.is_symlink() && directory.is_dir() && !directories.contains(&directory) {
                    directories.push(directory);
                }
            }
        }
        let mut next = 0;
        while let Some(directory) = directories.get(next) {
            let entries = fs::read_dir(directory).into_iter().flatten().flatten();
            directories.extend(entries.map(|entry| entry.path()).filter(|path| path.is_dir()));
            next += 1;
        }
        directories
    }
}

fn members(directory: &Path) -> Vec<Pid> {
    let list = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
    list.lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        eventually("the test's cgroups are gone", || {
            for directory in self.subtree().iter().rev() {
                for pid in members(directory) {
                    _ = kill_process(pid, Signal::KILL);
                }
                _ = fs::remove_dir(directory);
            }
            self.subtree().iter().all(|directory| !directory.exists()).then_some(())
        });
    }
}
