//! A temporary directory for `--root`, and for a test's other files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::repository;

pub struct Tree(tempfile::TempDir);

pub fn fixture(name: &str) -> String {
    repository().join("tests/fixtures").join(name).to_str().unwrap().to_owned()
}

impl Tree {
    pub fn empty() -> Tree {
        Tree(tempfile::tempdir().unwrap())
    }

    /// A v2 hierarchy with these files, named from its top.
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
        let (draft, path) = (self.path("draft"), self.make_room_for(path));
        fs::write(&draft, content).unwrap();
        fs::rename(draft, &path).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// Adds a whole cgroup in one step, as the kernel does.
    pub fn add_cgroup(&self, name: &str, files: &[(&str, &str)]) {
        for (file, content) in files {
            self.write(&format!("new-cgroup/{file}"), content);
        }
        fs::rename(self.path("new-cgroup"), self.make_room_for(&format!("sys/fs/cgroup/{name}")))
            .unwrap();
    }

    /// Adds a cgroup whose files are those of `model`, which is much the fastest way to a crowd.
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

    /// Moved aside and not deleted, so that the filesystem cannot give its inode to the next one.
    pub fn remove_cgroup(&self, name: &str) {
        fs::rename(self.path(&format!("sys/fs/cgroup/{name}")), self.path(&super::unique_name()))
            .unwrap();
    }

    /// Makes it no cgroup in one step, and leaves its files readable for a collection that has already listed it.
    pub fn unlist_cgroup(&self, name: &str) {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        let aside = self.path(&super::unique_name());
        std::os::unix::fs::symlink(&aside, &aside).unwrap();
        let cgroup = self.path(&format!("sys/fs/cgroup/{name}"));
        renameat_with(CWD, &aside, CWD, &cgroup, RenameFlags::EXCHANGE).unwrap();
    }

    /// Shows a file or directory in place, without a copy. Cgroups themselves are real directories.
    pub fn link(&self, path: &str, target: &Path) {
        if target.is_dir() {
            for entry in fs::read_dir(target).unwrap().map(Result::unwrap) {
                self.link(&format!("{path}/{}", entry.file_name().display()), &entry.path());
            }
        } else {
            symlink(target.canonicalize().unwrap(), self.make_room_for(path)).unwrap();
        }
    }

    /// A file whose opening blocks until something opens it for writing.
    pub fn fifo(&self, path: &str) -> PathBuf {
        super::stdout_of(std::process::Command::new("mkfifo").arg(self.make_room_for(path)));
        self.path(path)
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn make_room_for(&self, path: &str) -> PathBuf {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        self.path(path)
    }
}
