//! `-dump`, which copies the files in use into a tree that `--root` can read.

use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use gaugelet_sources::run::TargetHandle;

const MACHINE_FILES: [&str; 4] =
    ["/proc/mounts", "/proc/self/mountinfo", "/proc/cpuinfo", "/proc/meminfo"];
const PROCESS_FILES: [&str; 3] = ["cgroup", "cpuset", "net/dev"];

pub fn dump(run_target: &TargetHandle, directory: &Path) -> Result<()> {
    let mut files = Vec::from_iter(run_target.files_tried().used);
    files.extend(MACHINE_FILES.map(PathBuf::from));
    if let Some(pid) = run_target.get().and_then(|target| target.pid) {
        files.extend(PROCESS_FILES.map(|file| PathBuf::from(format!("/proc/{pid}/{file}"))));
    }
    for file in files {
        let Ok(content) = fs::read(&file) else { continue };
        let copy = directory.join(path::absolute(&file)?.strip_prefix("/")?);
        fs::create_dir_all(copy.parent().unwrap_or(directory))
            .and_then(|()| fs::write(&copy, content))
            .with_context(|| format!("-dump: cannot write {}", copy.display()))?;
    }
    Ok(())
}
