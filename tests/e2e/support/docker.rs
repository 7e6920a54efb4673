//! Real containers, removed when their test ends.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use super::common::{stdout_of, unique_name};
use super::cpu_trace::CpuTrace;
use super::needs::BUSYBOX;
use super::tree::Tree;

#[track_caller]
pub fn docker(arguments: &[&str]) -> String {
    stdout_of(Command::new("docker").args(arguments)).trim().to_owned()
}

pub fn engine_url() -> String {
    docker(&["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"])
}

/// A busybox image made here, so that nothing is pulled.
pub struct Image(pub String);

impl Image {
    pub fn new() -> Image {
        let tree = Tree::empty();
        fs::create_dir_all(tree.path("root/bin")).unwrap();
        fs::copy(BUSYBOX, tree.path("root/bin/busybox")).unwrap();
        for applet in ["sh", "sleep", "head", "true", "dd"] {
            symlink("busybox", tree.path("root/bin").join(applet)).unwrap();
        }
        let archive = format!("{}/image.tar", tree.root());
        stdout_of(
            Command::new("tar").arg("-C").arg(tree.path("root")).args(["-cf", &archive, "."]),
        );
        let name = unique_name();
        docker(&["import", "--change", r#"CMD ["/bin/sleep", "600"]"#, &archive, &name]);
        Image(name)
    }

    pub fn run(&self, options: &[&str], script: &str) -> Container<'_> {
        self.run_as(&unique_name(), options, script)
    }

    pub fn run_as(&self, name: &str, options: &[&str], script: &str) -> Container<'_> {
        self.start(name, options, &["/bin/sh", "-c", script])
    }

    pub fn start(&self, name: &str, options: &[&str], words: &[&str]) -> Container<'_> {
        let id =
            docker(&[&["run", "--detach", "--name", name], options, &[&self.0], words].concat());
        Container { id, name: name.to_owned(), _image: self }
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        docker(&["rmi", &self.0]);
    }
}

pub struct Container<'a> {
    pub id: String,
    pub name: String,
    _image: &'a Image,
}

impl Container<'_> {
    /// A selector for the container's series in a family of the `containers` plugin.
    pub fn series(&self, family: &str) -> String {
        format!("{family}{{{}}}", self.label())
    }

    pub fn label(&self) -> String {
        format!("name=\"{}\"", self.name)
    }

    /// What the container has written to stderr.
    pub fn log(&self) -> String {
        let output = Command::new("docker").args(["logs", &self.id]).output().unwrap();
        String::from_utf8(output.stderr).unwrap()
    }

    pub fn inspect(&self, template: &str) -> String {
        docker(&["inspect", "--format", template, &self.id])
    }

    pub fn pid(&self) -> u32 {
        self.inspect("{{.State.Pid}}").parse().unwrap()
    }

    pub fn v2_cgroup(&self) -> PathBuf {
        let memberships = fs::read_to_string(format!("/proc/{}/cgroup", self.pid())).unwrap();
        let path = memberships.lines().find_map(|line| line.strip_prefix("0::")).unwrap();
        let mount = if is_v1("cpu") { "/sys/fs/cgroup/unified" } else { "/sys/fs/cgroup" };
        format!("{mount}{path}").into()
    }

    pub fn trace_cpu(&self) -> CpuTrace {
        CpuTrace::start(cgroup_of(self.pid(), "cpuacct").directory)
    }

    /// A number from one of the container's cgroup files. An empty key stands for the whole file.
    pub fn kernel(&self, (v1_file, v2_file): (&str, &str), (v1_key, v2_key): (&str, &str)) -> f64 {
        let controller = v1_file.split('.').next().unwrap();
        let cgroup = cgroup_of(self.pid(), controller);
        let file = if cgroup.is_v1 { v1_file } else { v2_file };
        let key = if cgroup.is_v1 { v1_key } else { v2_key };
        let text = fs::read_to_string(cgroup.directory.join(file)).unwrap();
        let value = text.lines().find_map(|line| {
            if key.is_empty() { Some(line) } else { line.strip_prefix(key)?.strip_prefix(' ') }
        });
        value.unwrap().parse().unwrap()
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        docker(&["rm", "--force", "--volumes", &self.id]);
    }
}

pub fn is_v1(controller: &str) -> bool {
    cgroup_of(std::process::id(), controller).is_v1
}

struct Membership {
    directory: PathBuf,
    is_v1: bool,
}

/// The cgroup of a process in the hierarchy that has `controller`.
fn cgroup_of(pid: u32, controller: &str) -> Membership {
    let text = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    for line in text.lines() {
        let (_, rest) = line.split_once(':').unwrap();
        let (controllers, path) = rest.split_once(':').unwrap();
        if controllers.split(',').any(|name| name == controller) {
            let directory = format!("/sys/fs/cgroup/{controller}{path}").into();
            return Membership { directory, is_v1: true };
        }
    }
    let path = text.lines().find_map(|line| line.strip_prefix("0::")).unwrap();
    Membership { directory: format!("/sys/fs/cgroup{path}").into(), is_v1: false }
}
