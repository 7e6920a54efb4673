//! Real containers, removed when their test ends.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use super::needs::BUSYBOX;
use super::tree::Tree;
use super::{stdout_of, unique_name};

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
        stdout_of(Command::new("tar").current_dir(tree.root()).args([
            "-C",
            "root",
            "-cf",
            "image.tar",
            ".",
        ]));
        let name = unique_name();
        docker(&[
            "import",
            "--change",
            r#"CMD ["/bin/sleep", "600"]"#,
            tree.path("image.tar").to_str().unwrap(),
            &name,
        ]);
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
    /// A selector for one of its `containers` series.
    pub fn series(&self, family: &str) -> String {
        format!("{family}{{{}}}", self.label())
    }

    pub fn label(&self) -> String {
        format!("name=\"{}\"", self.name)
    }

    /// What it has written to stderr.
    pub fn log(&self) -> String {
        super::jobs::ran(Command::new("docker").args(["logs", &self.id])).stderr
    }

    pub fn inspect(&self, template: &str) -> String {
        docker(&["inspect", "--format", template, &self.id])
    }

    pub fn v2_cgroup(&self) -> PathBuf {
        let memberships =
            fs::read_to_string(format!("/proc/{}/cgroup", self.inspect("{{.State.Pid}}"))).unwrap();
        let mount = if is_v1("cpu") { "/sys/fs/cgroup/unified" } else { "/sys/fs/cgroup" };
        format!("{mount}{}", memberships.lines().find_map(|line| line.strip_prefix("0::")).unwrap())
            .into()
    }

    /// A number from the kernel: the whole file if `key` is empty. Each file is a pair of its v1
    /// name and its v2 name, and so is each key.
    pub fn kernel(&self, (v1_file, v2_file): (&str, &str), (v1_key, v2_key): (&str, &str)) -> f64 {
        let controller = v1_file.split('.').next().unwrap();
        let (directory, is_v1) = cgroup_of(&self.inspect("{{.State.Pid}}"), controller);
        let (file, key) = if is_v1 { (v1_file, v1_key) } else { (v2_file, v2_key) };
        let text = fs::read_to_string(directory.join(file)).unwrap();
        let value = text.lines().find_map(|line| {
            if key.is_empty() { Some(line) } else { line.strip_prefix(key)?.strip_prefix(' ') }
        });
        value.unwrap().parse().unwrap()
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        docker(&["rm", "--force", &self.id]);
    }
}

pub fn is_v1(controller: &str) -> bool {
    cgroup_of("self", controller).1
}

/// A process's cgroup directory for a controller, and whether that is v1.
fn cgroup_of(process: &str, controller: &str) -> (PathBuf, bool) {
    let text = fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap();
    let entries: Vec<_> =
        text.lines().map(|line| line.split_once(':').unwrap().1.split_once(':').unwrap()).collect();
    match entries
        .iter()
        .find(|(controllers, _)| controllers.split(',').any(|name| name == controller))
    {
        Some((_, path)) => (format!("/sys/fs/cgroup/{controller}{path}").into(), true),
        None => (format!("/sys/fs/cgroup{}", entries.last().unwrap().1).into(), false),
    }
}
