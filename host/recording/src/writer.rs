//! Writing a recording. Each frame is flushed whole, so a file cut short is good up to the cut.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{File, OpenOptions, Permissions};
use std::io::{Read, Seek, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use gaugelet_manifest::Grants;
use gaugelet_model::snapshot::{Snapshot, Workload, WorkloadId};
use serde::Serialize;

use super::format::{END, Frame, Header, NAME, Rows, VERSION};

/// Even with no secret asked for, a recording names every tenant's containers and processes.
const OWNER_ONLY: u32 = 0o600;

pub struct Writer {
    file: GzEncoder<File>,
    /// Patterns for the sensitive attributes to keep. A snapshot also has some that the host reads for its own use.
    attributes: BTreeSet<String>,
    grants: Grants,
    exported_labels: Vec<String>,
    /// The workloads and tables of the previous frame.
    workloads: BTreeMap<WorkloadId, Arc<Workload>>,
    tables: HashMap<String, Rows>,
}

impl Writer {
    pub fn create(
        path: &Path,
        label: String,
        grants: Grants,
        exported_labels: Vec<String>,
    ) -> Result<Writer> {
        let secrets = grants.as_toml();
        let file = open_for_overwriting(path)?;
        let mut writer = Writer {
            file: GzEncoder::new(file, Compression::default()),
            attributes: grants.narrow("*").into_iter().collect(),
            grants,
            exported_labels,
            workloads: BTreeMap::new(),
            tables: HashMap::new(),
        };
        writer.write_line(&Header { format: NAME.to_owned(), version: VERSION, label, secrets })?;
        Ok(writer)
    }

    pub fn add(&mut self, snapshot: &Snapshot) -> Result<()> {
        let live =
            snapshot.workloads.iter().map(|workload| (workload.id, workload.clone())).collect();
        let before = std::mem::replace(&mut self.workloads, live);
        let changed =
            snapshot.workloads.iter().filter(|workload| before.get(&workload.id) != Some(workload));
        let mut frame = Frame {
            unix_nanos: snapshot.unix_nanos,
            monotonic_nanos: snapshot.monotonic_nanos,
            workloads: changed
                .map(|workload| (workload.id, self.granted_attributes(workload)))
                .collect(),
            ended: before.into_keys().filter(|id| !self.workloads.contains_key(id)).collect(),
            read_at_nanos: BTreeMap::new(),
            tables: BTreeMap::new(),
        };
        for (name, table) in &snapshot.tables {
            let name = name.to_string();
            let rows = Rows::of(table);
            if table.row_count() > 0 {
                frame.read_at_nanos.insert(name.clone(), table.read_at_nanos);
            }
            if self.tables.get(&name) != Some(&rows) {
                frame.tables.insert(name.clone(), rows.clone());
                self.tables.insert(name, rows);
            }
        }
        self.write_line(&frame)
    }

    pub fn finish(mut self) -> Result<()> {
        writeln!(self.file, "{END}")?;
        self.file.finish()?;
        Ok(())
    }

    fn granted_attributes(&self, workload: &Workload) -> Vec<(String, String)> {
        let is_granted = |name: &str| {
            Grants::shows(&self.attributes, name)
                && self.grants.withheld_label(&self.exported_labels, name).is_none()
        };
        workload.attributes.iter().filter(|(name, _)| is_granted(name)).cloned().collect()
    }

    fn write_line(&mut self, value: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        self.file.write_all(&line)?;
        Ok(self.file.flush()?)
    }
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
