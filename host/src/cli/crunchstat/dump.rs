//! `-dump`: copying the files in use, which makes a tree that `--root` can read.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use gaugelet_sources::watch::Watch;

const OF_MACHINE: [&str; 3] = ["/proc/mounts", "/proc/cpuinfo", "/proc/meminfo"];
const OF_PROCESS: [&str; 3] = ["cgroup", "cpuset", "net/dev"];

pub fn dump(watch: &Watch, directory: &Path) -> Result<()> {
    let pid = watch.subject().and_then(|subject| subject.pid);
    let of_process = pid
        .into_iter()
        .flat_map(|pid| OF_PROCESS.map(|file| PathBuf::from(format!("/proc/{pid}/{file}"))));
    for file in
        watch.trail().used.into_iter().chain(OF_MACHINE.map(PathBuf::from)).chain(of_process)
    {
        let Ok(content) = fs::read(&file) else { continue };
        let copy = directory.join(std::path::absolute(&file)?.strip_prefix("/")?);
        let written = fs::create_dir_all(copy.parent().unwrap_or(directory))
            .and_then(|()| fs::write(&copy, content));
        written.with_context(|| format!("-dump: cannot write {}", copy.display()))?;
    }
    Ok(())
}
