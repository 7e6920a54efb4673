//! Real cgroups of a test's own, to start the binary in. Their members are killed when the test ends.

use std::fs;
use std::mem::ManuallyDrop;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use super::binary::{BINARY, Running, cache_directory};
use super::docker::is_v1;
use super::{eventually, unique_name};

const TOP: &str = "/sys/fs/cgroup";

/// One path, in every hierarchy that a job gets a cgroup in.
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
    let mut mounts: Vec<_> =
        names.iter().filter_map(|name| Path::new(TOP).join(name).canonicalize().ok()).collect();
    mounts.dedup();
    mounts
}

/// A file of the cgroup at `path`, in the hierarchy that its name implies.
pub fn file_of(path: &str, file: &str) -> PathBuf {
    let controller = file.split('.').next().unwrap().replace("cgroup", "unified");
    format!("{TOP}/{}{path}/{file}", by_version((controller.as_str(), ""))).into()
}

#[track_caller]
pub fn read(path: &str, file: &str) -> String {
    fs::read_to_string(file_of(path, file)).unwrap().trim().to_owned()
}

/// Recent kernels take a v1 soft limit and forget it.
pub fn keeps_soft_limits() -> bool {
    const FILE: &str = "memory.soft_limit_in_bytes";
    is_pure_v2() || {
        let cgroup = Cgroup::new();
        cgroup.write(FILE, "1048576");
        read(&cgroup.path, FILE) == "1048576"
    }
}

impl Cgroup {
    pub fn new() -> Cgroup {
        Cgroup::make(format!("/{}", unique_name()))
    }

    /// Another handle on one that exists, which leaves it be.
    pub fn at(path: &str) -> ManuallyDrop<Cgroup> {
        ManuallyDrop::new(Cgroup { path: path.to_owned() })
    }

    /// On v2, this one can then hold no process.
    pub fn child(&self, name: &str) -> Cgroup {
        if is_pure_v2() {
            self.write("cgroup.subtree_control", "+cpu +io +memory +pids");
        }
        Cgroup::make(format!("{}/{name}", self.path))
    }

    fn make(path: String) -> Cgroup {
        let cgroup = Cgroup { path };
        cgroup.directories().iter().for_each(|directory| fs::create_dir(directory).unwrap());
        cgroup
    }

    pub fn directories(&self) -> Vec<PathBuf> {
        mounts().iter().map(|mount| mount.join(&self.path[1..])).collect()
    }

    #[track_caller]
    pub fn write(&self, file: &str, value: &str) {
        fs::write(file_of(&self.path, file), value).unwrap();
    }

    /// So that tests beside this one take none of the CPU time that it measures.
    pub fn favour(&self) {
        let (file, most) = by_version((("cpu.shares", "262144"), ("cpu.weight", "10000")));
        self.write(file, most);
    }

    /// So that memory over a limit is not just swapped out.
    pub fn forbid_swap(&self) {
        let file = by_version(("memory.swappiness", "memory.swap.max"));
        if file_of(&self.path, file).exists() {
            self.write(file, "0");
        }
    }

    /// Gives it, and all beneath it, to a user.
    pub fn delegate(&self, user: u32) {
        for directory in self.subtree() {
            for name in ["", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads", "tasks"] {
                if directory.join(name).exists() {
                    chown(directory.join(name), Some(user), Some(user)).unwrap();
                }
            }
        }
    }

    /// A command that begins inside it, with the pid that `spawn` gives.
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

    /// Keeps a process in it, as a login shell would be.
    pub fn occupy(&self) -> Running {
        let process = Running(self.command(&["sleep", "600"]).spawn().unwrap());
        super::wait_for_exec(process.0.id(), "sleep");
        process
    }

    /// The names of the cgroups that the binary made beneath it, once for each hierarchy.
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

    /// Waits until the job with this name has a process, and gives its path.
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

    /// Each directory before its children.
    fn subtree(&self) -> Vec<PathBuf> {
        // A runtime that is given this one as a parent makes it in the other hierarchies too.
        let others = fs::read_dir(TOP)
            .unwrap()
            .flatten()
            .filter(|entry| !is_pure_v2() && !entry.path().is_symlink());
        let others =
            others.map(|entry| entry.path().join(&self.path[1..])).filter(|path| path.is_dir());
        let mut directories = self.directories();
        directories.extend(others.filter(|path| !self.directories().contains(path)));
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
                members(directory).into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
                _ = fs::remove_dir(directory);
            }
            self.subtree().iter().all(|directory| !directory.exists()).then_some(())
        });
    }
}
