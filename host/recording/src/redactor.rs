//! Taking out of a collection what must not be stored. A snapshot has every secret that any plugin
//! is granted, and some that the host reads for its own use.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use gaugelet_manifest::Grants;
use gaugelet_model::snapshot::{
    Catalogue, Cell, Ended, Frame, Snapshot, Table, TableName, Tables, Workload, WorkloadId,
};

use super::parsing::parse_files;
use super::{WHOLE_TEXT, stored_key};

/// Leaves what a plugin with the same grants would see, and of each file only its text.
pub struct Redactor {
    catalogue: Catalogue,
    grants: Grants,
    /// Patterns for the sensitive attributes that `grants` allow.
    attributes: BTreeSet<String>,
    exported_labels: Arc<[String]>,
    /// The last frame's live workloads. Few of them change from one frame to the next.
    known: HashMap<WorkloadId, Redacted>,
}

struct Redacted {
    whole: Arc<Workload>,
    kept: Arc<Workload>,
}

impl Redactor {
    pub fn new(catalogue: Catalogue, grants: Grants) -> Redactor {
        Redactor {
            attributes: grants.narrow("*").into_iter().collect(),
            catalogue,
            grants,
            exported_labels: Arc::default(),
            known: HashMap::new(),
        }
    }

    /// Keeps these labels too. The operator publishes them, so they are no secret.
    pub fn export_labels(&mut self, patterns: Arc<[String]>) {
        if patterns != self.exported_labels {
            self.exported_labels = patterns;
            self.known.clear();
        }
    }

    pub fn grants(&self) -> &Grants {
        &self.grants
    }

    pub fn redact(&mut self, Frame { snapshot, ended }: &Frame) -> Frame {
        let workloads = self.workloads(&snapshot.workloads);
        let pairs = snapshot.workloads.iter().cloned().zip(workloads.clone());
        self.known = pairs.map(|(whole, kept)| (whole.id, Redacted { whole, kept })).collect();
        let snapshot = Snapshot { workloads, tables: self.tables(&snapshot.tables), ..**snapshot };
        let ended = ended.iter().map(|ended| Ended {
            unix_nanos: ended.unix_nanos,
            workloads: self.workloads(&ended.workloads),
            tables: self.tables(&ended.tables),
        });
        Frame { snapshot: Arc::new(snapshot), ended: ended.map(Arc::new).collect() }
    }

    fn workloads(&self, workloads: &[Arc<Workload>]) -> Vec<Arc<Workload>> {
        let redact = |workload: &Arc<Workload>| match self.known.get(&workload.id) {
            Some(known) if Arc::ptr_eq(&known.whole, workload) => known.kept.clone(),
            _ => self.workload(workload),
        };
        workloads.iter().map(redact).collect()
    }

    fn workload(&self, workload: &Arc<Workload>) -> Arc<Workload> {
        let is_kept = |(name, _): &&(String, String)| {
            Grants::shows(&self.attributes, name)
                && self.grants.withheld_label(&self.exported_labels, name).is_none()
        };
        if workload.attributes.iter().all(|attribute| is_kept(&attribute)) {
            return workload.clone();
        }
        let attributes = workload.attributes.iter().filter(is_kept).cloned().collect();
        Arc::new(Workload { id: workload.id, attributes })
    }

    fn tables(&self, tables: &Tables) -> Tables {
        let redact =
            |(name, table): (&TableName, _)| Some((name.clone(), self.table(name, table)?));
        tables.iter().filter_map(redact).collect()
    }

    /// `None` if no column is left.
    fn table(&self, name: &TableName, table: &Arc<Table>) -> Option<Arc<Table>> {
        if let TableName::Cgroup { .. } = name {
            return texts_of(table).map(Arc::new);
        }
        if let TableName::File(file) = name {
            let stored = table.columns().iter().filter(|key| stored_key(key) == *key);
            let columns: BTreeSet<_> = stored.cloned().collect();
            if columns.is_empty() || !file.is_given_by(&self.grants.files) {
                return None;
            }
            return parse_files(file, table, &columns, usize::MAX).map(Arc::new);
        }
        let is_kept = |key: &&String| {
            self.catalogue.allows(name, key, &self.grants) && !self.catalogue.is_withheld(name, key)
        };
        let columns: BTreeSet<_> = table.columns().iter().filter(is_kept).cloned().collect();
        match columns.len() {
            0 => None,
            count if count == table.columns().len() => Some(table.clone()),
            _ => Some(Arc::new(empty_like(table, &columns).merged_with(&[table]))),
        }
    }
}

/// One row for each workload, without the rows and columns that were parsed for plugins.
fn texts_of(table: &Table) -> Option<Table> {
    let column = table.column(WHOLE_TEXT)?;
    let mut texts = empty_like(table, &[WHOLE_TEXT.to_owned()].into());
    for (row, workload) in table.workloads().iter().enumerate() {
        let text = table.cell(row, column);
        if *text != Cell::Absent {
            texts.push_row(*workload, "", table.marks(row))[0] = text.clone();
        }
    }
    Some(texts)
}

fn empty_like(table: &Table, columns: &BTreeSet<String>) -> Table {
    let mut empty = Table::new(columns);
    empty.read_at_nanos = table.read_at_nanos;
    empty
}
