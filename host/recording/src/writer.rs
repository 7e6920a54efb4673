//! Writing a recording. Each frame is flushed whole, so a file cut short is good up to the cut.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions, Permissions};
use std::io::{Read, Seek, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use gaugelet_model::snapshot::{Ended, Frame, Tables, Workload, WorkloadId};
use serde::Serialize;

use super::format::{END, Header, NAME, RecordedEnding, RecordedFrame, Rows, VERSION};
use super::redactor::Redactor;

/// Even with no secret asked for, a recording names every tenant's containers and processes.
const OWNER_ONLY: u32 = 0o600;

pub struct Writer {
    file: GzEncoder<File>,
    redactor: Redactor,
    /// The workloads and tables of the previous frame.
    workloads: BTreeMap<WorkloadId, Arc<Workload>>,
    tables: BTreeMap<String, Rows>,
}

impl Writer {
    pub fn create(path: &Path, label: String, redactor: Redactor) -> Result<Writer> {
        let secrets = redactor.grants().as_toml();
        let mut writer = Writer {
            file: GzEncoder::new(open_for_overwriting(path)?, Compression::default()),
            redactor,
            workloads: BTreeMap::new(),
            tables: BTreeMap::new(),
        };
        writer.write_line(&Header { format: NAME.to_owned(), version: VERSION, label, secrets })?;
        Ok(writer)
    }

    pub fn add(&mut self, frame: &Frame) -> Result<()> {
        let Frame { snapshot, ended } = self.redactor.redact(frame);
        let live =
            snapshot.workloads.iter().map(|workload| (workload.id, workload.clone())).collect();
        let before = std::mem::replace(&mut self.workloads, live);
        let changed =
            snapshot.workloads.iter().filter(|workload| before.get(&workload.id) != Some(workload));
        let with_rows = snapshot.tables.iter().filter(|(_, table)| table.row_count() > 0);
        let frame = RecordedFrame {
            unix_nanos: snapshot.unix_nanos,
            monotonic_nanos: snapshot.monotonic_nanos,
            workloads: attributes_of(changed),
            ended: before.into_keys().filter(|id| !self.workloads.contains_key(id)).collect(),
            read_at_nanos: with_rows
                .map(|(name, table)| (name.to_string(), table.read_at_nanos))
                .collect(),
            tables: self.changed_tables(rows_of(&snapshot.tables, &snapshot.workloads)),
            endings: ended.iter().map(|ended| ending_of(ended)).collect(),
        };
        self.write_line(&frame)
    }

    pub fn finish(mut self) -> Result<()> {
        writeln!(self.file, "{END}")?;
        self.file.finish()?;
        Ok(())
    }

    fn changed_tables(&mut self, mut tables: BTreeMap<String, Rows>) -> BTreeMap<String, Rows> {
        // A reader keeps a table until it changes, so one that is no longer read must be emptied.
        for (name, rows) in &self.tables {
            tables.entry(name.clone()).or_insert_with(|| rows.emptied());
        }
        tables.retain(|name, rows| self.tables.get(name) != Some(rows));
        self.tables.extend(tables.clone());
        tables
    }

    fn write_line(&mut self, value: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        self.file.write_all(&line)?;
        Ok(self.file.flush()?)
    }
}

fn ending_of(ended: &Ended) -> RecordedEnding {
    RecordedEnding {
        unix_nanos: ended.unix_nanos,
        workloads: attributes_of(ended.workloads.iter()),
        tables: rows_of(&ended.tables, &ended.workloads),
    }
}

fn attributes_of<'a>(
    workloads: impl Iterator<Item = &'a Arc<Workload>>,
) -> BTreeMap<WorkloadId, Vec<(String, String)>> {
    workloads.map(|workload| (workload.id, workload.attributes.clone())).collect()
}

fn rows_of(tables: &Tables, workloads: &[Arc<Workload>]) -> BTreeMap<String, Rows> {
    tables.iter().map(|(name, table)| (name.to_string(), Rows::of(table, workloads))).collect()
}

/// Empties a file only if it holds a recording. A pipe or a device is opened as it is.
fn open_for_overwriting(path: &Path) -> Result<File> {
    let mut file = OpenOptions::new()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(OWNER_ONLY)
        .open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() {
        let mut start = Vec::new();
        drop(GzDecoder::new(&file).take(64).read_to_end(&mut start));
        ensure!(
            metadata.len() == 0 || String::from_utf8_lossy(&start).contains(NAME),
            "it holds something that is not a recording, and is left as it is"
        );
        file.set_permissions(Permissions::from_mode(OWNER_ONLY))?;
        file.set_len(0)?;
        file.rewind()?;
    }
    Ok(file)
}
