//! The tables `file:PATTERN`: files of the machine.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use gaugelet_cgroupfs::confined::Area;
use gaugelet_cgroupfs::file_rows::{Contents, FileRows, Wanted};
use gaugelet_cgroupfs::files::is_absence;
use gaugelet_manifest::glob;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Cell, FileTable, MACHINE, Marks, Table, TableName};
use parking_lot::Mutex;
use rustix::io::Errno;

use crate::file_reads::{Budget, note_failure, read_each};
use crate::source::{Collection, FILES_SOURCE, LONG_DEADLINE, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec {
    name: FILES_SOURCE,
    tables: &[],
    open: |_setup, health| Box::new(Files { health, ready: HashMap::new() }),
};

const CARDS: &str = "/sys/class/drm/";

struct Files {
    health: Health,
    /// This collection's tables that have not been asked for yet.
    ready: HashMap<TableName, Table>,
}

/// A table that is wanted in this collection.
struct Pattern<'a> {
    name: &'a TableName,
    text: &'a str,
    wanted: Wanted,
    rows: FileRows<'a>,
}

/// A path that a pattern may match, and the area to open it in.
type Match = (Arc<Area>, String);

impl Source for Files {
    fn begin(&mut self, _collection: &Collection) {
        self.ready.clear();
    }

    /// The first call reads all the tables, because handing each to another thread costs more than its files do.
    fn read(
        &mut self,
        name: &TableName,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table {
        if self.ready.is_empty() {
            self.ready = self.read_all(collection);
        }
        self.ready.remove(name).unwrap_or_else(|| Table::new(columns))
    }

    /// Each table has a bound of its own.
    fn deadline(&self) -> Option<Duration> {
        Some(LONG_DEADLINE)
    }
}

impl Files {
    fn read_all(&self, Collection { root, demand, .. }: &Collection) -> HashMap<TableName, Table> {
        let mut patterns = Vec::new();
        for (name, columns) in &demand.tables {
            if let TableName::File(file @ FileTable::Machine(text)) = name {
                let rows = FileRows::new(file, columns);
                patterns.push(Pattern { name, text, wanted: Wanted::by(columns), rows });
            }
        }
        // Each is a pattern's index and a path.
        let mut files = Vec::new();
        let mut jobs = Vec::new();
        for (index, matches) in self.expand(&patterns, root).into_iter().enumerate() {
            let Pattern { text, wanted, rows, .. } = &mut patterns[index];
            let matches = matches.unwrap_or_else(|error| {
                if note_failure(&error, || root.join(&text[1..]), &self.health) {
                    rows.push(MACHINE, "", Marks::default(), &Contents::failed());
                }
                Vec::new()
            });
            let budget = Budget::new();
            for one in matches {
                jobs.push(((one.clone(), *wanted), budget.clone()));
                files.push((index, one));
            }
        }
        let path_of = |job: usize| {
            let (_, (_, path)): &(usize, Match) = &files[job];
            root.join(&path[1..])
        };
        let results = read_each(jobs, path_of, &self.health, |((area, path), wanted), budget| {
            if would_wake_a_card(&area, &path) {
                return Err(Errno::NODEV.into());
            }
            Ok(budget.charge(area.read(&path, wanted)?))
        });
        for (job, ((index, (area, path)), result)) in files.iter().zip(results).enumerate() {
            let contents = match result {
                Ok(contents) => contents,
                Err(error) if is_absence(&error) => continue,
                Err(error) => {
                    if !area.expects(&error) {
                        note_failure(&error, || path_of(job), &self.health);
                    }
                    Contents::failed()
                }
            };
            let Pattern { text, rows, .. } = &mut patterns[*index];
            rows.push(MACHINE, &glob::key_of(text, path), Marks::default(), &contents);
        }
        patterns
            .into_iter()
            .map(|Pattern { name, rows, .. }| (name.clone(), rows.finish()))
            .collect()
    }

    /// For each pattern, its matches, or why those are not known.
    fn expand(&self, patterns: &[Pattern<'_>], root: &Path) -> Vec<io::Result<Vec<Match>>> {
        let areas = Mutex::new(HashMap::new());
        let own_root = root.to_owned();
        let jobs =
            patterns.iter().map(|pattern| (pattern.text.to_owned(), Budget::new())).collect();
        let path_of = |index: usize| root.join(&patterns[index].text[1..]);
        read_each(jobs, path_of, &self.health, move |pattern: String, _| {
            // The lock is never held during a call that may block.
            let top = pattern.split('/').nth(1).unwrap_or_default().to_owned();
            let known = areas.lock().get(&top).cloned();
            let area = known.map_or_else(|| Area::of(&own_root, &pattern).map(Arc::new), Ok)?;
            areas.lock().insert(top, area.clone());
            Ok(area.expand(&pattern)?.into_iter().map(|path| (area.clone(), path)).collect())
        })
    }
}

/// A read of a sleeping GPU's sensors wakes it, and a read at each collection would keep it awake.
fn would_wake_a_card(area: &Area, path: &str) -> bool {
    let Some((card, file)) = path.strip_prefix(CARDS).and_then(|rest| rest.split_once('/')) else {
        return false;
    };
    if file == "device/uevent" || file.starts_with("device/power/") {
        return false;
    }
    let text = Wanted { text: true, link: false, modified: false };
    let status = area.read(&format!("{CARDS}{card}/device/power/runtime_status"), text);
    status.is_ok_and(|status| status.text == Cell::text("suspended"))
}
