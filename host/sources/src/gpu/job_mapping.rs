//! Reading dcgm-exporter's directory of mapping files, which a scheduler's prolog writes. A file is named for
//! a card's index, or `INDEX.GPU_INSTANCE` under MIG, and has one job id on each line.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use gaugelet_cgroupfs::files::is_absence;
use gaugelet_model::health::Health;

use crate::runtimes::GpuSelector;

const MAX_FILE_BYTES: u64 = 4096;

pub struct MappedJob {
    pub job: String,
    pub selector: GpuSelector,
}

/// A prolog may make the directory only for the first job, so its absence is not an error.
pub fn read(directory: &Path, health: &Health) -> Vec<MappedJob> {
    let report = |path: &Path, error: &io::Error| {
        if !is_absence(error) {
            health.error(format_args!("cannot read {}: {error}", path.display()));
        }
    };
    let mut mapped = Vec::new();
    let Ok(entries) = fs::read_dir(directory).inspect_err(|error| report(directory, error)) else {
        return mapped;
    };
    for entry in entries.flatten() {
        let path = entry.path();
        let Some(selector) = entry.file_name().to_str().and_then(selector_of) else { continue };
        let Ok(text) = read_file(&path).inspect_err(|error| report(&path, error)) else { continue };
        for job in text.lines().map(str::trim).filter(|job| !job.is_empty()) {
            mapped.push(MappedJob { job: job.to_owned(), selector: selector.clone() });
        }
    }
    mapped
}

fn selector_of(name: &str) -> Option<GpuSelector> {
    Some(match name.split_once('.') {
        Some((index, instance)) => GpuSelector::InstanceByIndex {
            index: index.parse().ok()?,
            gpu_instance: instance.parse().ok()?,
        },
        None => GpuSelector::Named(name.parse::<u32>().ok()?.to_string()),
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
