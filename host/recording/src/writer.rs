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
use serde::Serialize;

use super::format::{END, Frame, Header, NAME, Rows, VERSION};
use gaugelet_manifest::Grants;
use gaugelet_model::snapshot::{Snapshot, Workload, WorkloadId};

/// Even with no secret asked for, a recording names every tenant's containers and processes.
const OWNER_ONLY: u32 = 0o600;

pub struct Writer {
    file: GzEncoder<File>,
    /// The sensitive attributes to keep. The host reads a few more for itself.
    attributes: BTreeSet<String>,
    grants: Grants,
    exported_labels: Vec<String>,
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
        let mut file = OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(OWNER_ONLY)
            .open(path)?;
        if file.metadata()?.is_file() {
            let mut start = Vec::new();
            drop(GzDecoder::new(&file).take(64).read_to_end(&mut start));
            let is_ours = String::from_utf8_lossy(&start).contains(NAME);
            ensure!(
                is_ours || file.metadata()?.len() == 0,
                "it holds something that is not a recording, and is left as it is"
            );
            file.set_permissions(Permissions::from_mode(OWNER_ONLY))?;
            file.set_len(0)?;
            file.rewind()?;
        }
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
        let shown = |workload: &Workload| {
            workload
                .attributes
                .iter()
                .filter(|(name, _)| Grants::shows(&self.attributes, name))
                .filter(|(name, _)| {
                    self.grants.withheld_label(&self.exported_labels, name).is_none()
                })
                .cloned()
                .collect()
        };
        let mut frame = Frame {
            unix_nanos: snapshot.unix_nanos,
            monotonic_nanos: snapshot.monotonic_nanos,
            workloads: changed.map(|workload| (workload.id, shown(workload))).collect(),
            ended: before.into_keys().filter(|id| !self.workloads.contains_key(id)).collect(),
            read_at_nanos: BTreeMap::new(),
            tables: BTreeMap::new(),
        };
        for (name, table) in &snapshot.tables {
            let (name, rows) = (name.to_string(), Rows::of(table));
            frame
                .read_at_nanos
                .extend((table.row_count() > 0).then(|| (name.clone(), table.read_at_nanos)));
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

    fn write_line(&mut self, value: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        self.file.write_all(&line)?;
        Ok(self.file.flush()?)
    }
}
