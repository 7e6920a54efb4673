//! Reading one workload in place of the whole machine.

mod engine_client;
mod nested_kills;
mod process_tree;
mod subject;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::engine_client::EngineClient;
pub use self::nested_kills::{NestedKills, nested_cgroups};
pub use self::process_tree::{ProcessTree, Usage};
pub use self::subject::{Origin, RunTarget};
use gaugelet_cgroupfs::files::{is_absence, read_text};
use gaugelet_cgroupfs::parse::Parser;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Cell, HierarchyName, Marks, Table, WorkloadId};
use gaugelet_util::text::excerpt;

/// The workload to read, which its owner sets when it appears and clears when it ends.
#[derive(Clone, Default)]
pub struct Watch(Arc<Mutex<Shared>>);

#[derive(Default)]
struct Shared {
    subject: Option<Arc<RunTarget>>,
    trail: Trail,
}

/// The cgroup files that were looked for.
#[derive(Clone, Default)]
pub struct Trail {
    pub used: BTreeSet<PathBuf>,
    pub missing: BTreeSet<PathBuf>,
}

impl Watch {
    pub fn set(&self, subject: Option<RunTarget>) {
        self.0.lock().subject = subject.map(Arc::new);
    }

    pub fn subject(&self) -> Option<Arc<RunTarget>> {
        self.0.lock().subject.clone()
    }

    pub fn trail(&self) -> Trail {
        self.0.lock().trail.clone()
    }

    /// Reads a file from the first of the subject's directories that has it. An empty file counts,
    /// since a new cgroup's `io.stat` is empty and its parent's is not its own.
    pub(super) fn read_file(&self, request: &FileRequest<'_>, health: &Health) -> Table {
        let FileRequest { root, workload, subject, hierarchy, file, columns } = *request;
        let mut table = Table::new(columns);
        for (directory, shared) in subject.directories_in(hierarchy) {
            let (path, marks) = (directory.join(file), Marks { shared: *shared, stale: false });
            match read_text(&path) {
                Ok(text) => {
                    if let Some(column) = table.column("#path") {
                        let inside = Path::new("/").join(path.strip_prefix(root).unwrap_or(&path));
                        table.set(
                            workload,
                            "",
                            marks,
                            column,
                            Cell::text(inside.to_string_lossy()),
                        );
                    }
                    let kills_column = table
                        .column(nested_kills::KEY)
                        .filter(|_| file == nested_kills::FILE && !shared);
                    let found = |row: &str, column, cell| {
                        let cell = match cell {
                            Cell::Unsigned(_) if Some(column) == kills_column => {
                                Cell::Unsigned(subject.nested_kills.count(directory))
                            }
                            other => other,
                        };
                        table.set(workload, row, marks, column, cell)
                    };
                    if let Some(line) = Parser::new(file, columns).parse(&text, found) {
                        health.error(format_args!(
                            "{}: malformed line `{}`",
                            path.display(),
                            excerpt(line)
                        ));
                    }
                    self.0.lock().trail.used.insert(path);
                    break;
                }
                // Its parent's file must not take over from that of a cgroup which has just been removed.
                Err(error) if is_absence(&error) && self.0.lock().trail.used.contains(&path) => {
                    break;
                }
                Err(error) if is_absence(&error) => drop(self.0.lock().trail.missing.insert(path)),
                Err(error) => {
                    health.error(format_args!("cannot read {}: {error}", path.display()));
                    table.push_row(workload, "", marks).fill(Cell::Failed);
                    break;
                }
            }
        }
        table
    }
}

#[derive(Clone, Copy)]
pub(super) struct FileRequest<'a> {
    pub root: &'a Path,
    pub workload: WorkloadId,
    pub subject: &'a RunTarget,
    pub hierarchy: &'a HierarchyName,
    pub file: &'a str,
    pub columns: &'a BTreeSet<String>,
}
