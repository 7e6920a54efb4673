//! dcgm-exporter's directory of mapping files, which a scheduler's prolog writes. A file is named for
//! a card's index, or `INDEX.GPU_INSTANCE` under MIG, and has one job id on each line.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use super::selector::Selector;
use gaugelet_cgroupfs::files::is_absence;
use gaugelet_model::health::Health;

const MAX_FILE_BYTES: u64 = 4096;

pub struct MappedJob {
    pub job: String,
    pub selector: Selector,
}

/// A prolog may make the directory only for the first job, so its absence is no error.
pub fn read(directory: &Path, health: &Health) -> Vec<MappedJob> {
    let complain = |path: &Path, error: io::Error| {
        if !is_absence(&error) {
            health.error(format_args!("cannot read {}: {error}", path.display()));
        }
    };
    let entries = fs::read_dir(directory).map_err(|error| complain(directory, error));
    let mut mapped = Vec::new();
    for entry in entries.into_iter().flatten().flatten() {
        let path = entry.path();
        let Some(selector) = entry.file_name().to_str().and_then(selector_of) else { continue };
        let text = read_file(&path).map_err(|error| complain(&path, error)).unwrap_or_default();
        let jobs = text.lines().map(str::trim).filter(|job| !job.is_empty());
        mapped
            .extend(jobs.map(|job| MappedJob { job: job.to_owned(), selector: selector.clone() }));
    }
    mapped
}

fn selector_of(name: &str) -> Option<Selector> {
    Some(match name.split_once('.') {
        Some((index, instance)) => Selector::InstanceByIndex {
            index: index.parse().ok()?,
            gpu_instance: instance.parse().ok()?,
        },
        None => Selector::Named(name.parse::<u32>().ok()?.to_string()),
    })
}

fn read_file(path: &Path) -> io::Result<String> {
    // Opening a pipe would block the collection.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        let message = format!("it is not a plain file of at most {MAX_FILE_BYTES} bytes");
        return Err(io::Error::other(message));
    }
    io::read_to_string(File::open(path)?.take(MAX_FILE_BYTES))
}
