//! Whose a Slurm job is.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use super::members::pids_in;
use super::tracked::Tracked;
use crate::sources::files::read_text;

/// From its path on v1. On v2 from its processes, among which Slurm's own are root's.
pub fn uid_of(job: &Tracked, proc: &Path) -> Option<String> {
    let of_processes = || {
        let mut unvisited = vec![job.directories.iter().flatten().next()?.location.clone()];
        let mut found = None;
        while let Some(directory) =
            unvisited.pop().filter(|_| found.as_deref().is_none_or(|uid| uid == "0"))
        {
            let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
            unvisited.extend(
                entries
                    .filter(|entry| {
                        entry.file_name() != "slurm"
                            && entry.file_type().is_ok_and(|kind| kind.is_dir())
                    })
                    .map(|entry| entry.path()),
            );
            let status = pids_in(&directory, false)
                .into_iter()
                .find_map(|pid| read_text(proc.join(format!("{pid}/status"))).ok());
            found = status
                .and_then(|status| {
                    Some(status.split_once("\nUid:")?.1.split_whitespace().next()?.to_owned())
                })
                .or(found);
        }
        // The `extern` step holds only a `sleep` of root's, and may be all that there is so far.
        found.filter(|uid| uid != "0")
    };
    job.recognised.get("job.uid").map(str::to_owned).or_else(of_processes)
}

/// By uid. Only the file is read, because asking a directory service can hang.
pub fn names(root: &Path) -> HashMap<String, String> {
    let text = read_text(root.join("etc/passwd")).unwrap_or_default();
    let users = text.lines().filter_map(|line| {
        Some((line.split(':').nth(2)?.to_owned(), line.split(':').next()?.to_owned()))
    });
    users.rev().collect()
}
