//! A temporary directory for `--root`, and for a test's other files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::common::{repository, stdout_of, unique_name};

pub struct Tree(tempfile::TempDir);

pub fn fixture(name: &str) -> String {
    repository().join("tests/fixtures").join(name).to_str().unwrap().to_owned()
}

impl Tree {
    pub fn empty() -> Tree {
        Tree(tempfile::tempdir().unwrap())
    }

    /// A v2 hierarchy with these files, whose paths are relative to its root.
    pub fn v2(files: &[(&str, &str)]) -> Tree {
        let tree = Tree::empty();
        tree.cgroup_files(&[("cgroup.controllers", "")]);
        tree.cgroup_files(files);
        tree
    }

    pub fn root(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub fn cgroup_files(&self, files: &[(&str, &str)]) {
        for (path, content) in files {
            self.write(&format!("sys/fs/cgroup/{path}"), content);
        }
    }

    /// Puts a file in place in one step, and returns its full path.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> String {
        let draft = self.path("draft");
        let path = self.create_parent_of(path);
        fs::write(&draft, content).unwrap();
        fs::rename(draft, &path).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// Adds a whole cgroup in one step, as the kernel does.
    pub fn add_cgroup(&self, name: &str, files: &[(&str, &str)]) {
        for (file, content) in files {
            self.write(&format!("new-cgroup/{file}"), content);
        }
        fs::rename(
            self.path("new-cgroup"),
            self.create_parent_of(&format!("sys/fs/cgroup/{name}")),
        )
        .unwrap();
    }

    /// Adds a cgroup with hard links to the files of `model`, which is the fastest way to add many.
    pub fn add_like(&self, name: &str, model: &Path) {
        let directory = self.path(&format!("sys/fs/cgroup/{name}"));
        fs::create_dir_all(&directory).unwrap();
        for file in fs::read_dir(model).unwrap().map(Result::unwrap) {
            let link = directory.join(file.file_name());
            if !link.exists() {
                fs::hard_link(file.path(), link).unwrap();
            }
        }
    }

    /// Gives a process a network namespace of its own, whose every interface has received these bytes.
    pub fn add_namespace(&self, pid: u32, interfaces: usize, received: u64) {
        let line = |number| format!("  eth{number}: {received}{}\n", " 0".repeat(15));
        let lines: String = (0..interfaces).map(line).collect();
        self.write(&format!("proc/{pid}/net/dev"), format!("Inter-|\n face |\n{lines}"));
    }

    /// The cgroup is moved and not deleted, so that the filesystem cannot give its inode to a new cgroup.
    pub fn remove_cgroup(&self, name: &str) {
        fs::rename(self.path(&format!("sys/fs/cgroup/{name}")), self.path(&unique_name())).unwrap();
    }

    /// Replaces a cgroup with a symlink in one step. Its files stay readable for a collection that has already listed it.
    pub fn unlist_cgroup(&self, name: &str) {
        let aside = self.path(&unique_name());
        symlink(&aside, &aside).unwrap();
        let cgroup = self.path(&format!("sys/fs/cgroup/{name}"));
        renameat_with(CWD, &aside, CWD, &cgroup, RenameFlags::EXCHANGE).unwrap();
    }

    /// Adds a file or a directory without copying it. Files become symlinks, and directories are created, as cgroups must be.
    pub fn link(&self, path: &str, target: &Path) {
        if target.is_dir() {
            for entry in fs::read_dir(target).unwrap().map(Result::unwrap) {
                self.link(&format!("{path}/{}", entry.file_name().display()), &entry.path());
            }
        } else {
            symlink(target.canonicalize().unwrap(), self.create_parent_of(path)).unwrap();
        }
    }

    /// Creates a FIFO. Opening it blocks until something opens it for writing.
    pub fn fifo(&self, path: &str) -> PathBuf {
        stdout_of(std::process::Command::new("mkfifo").arg(self.create_parent_of(path)));
        self.path(path)
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn create_parent_of(&self, path: &str) -> PathBuf {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        self.path(path)
    }
}
