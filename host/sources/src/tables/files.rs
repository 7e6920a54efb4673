//! The tables `file:PATTERN`: files of the machine.

use std::collections::BTreeSet;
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
use rustix::io::Errno;

use crate::file_reads::{Budget, note_failure};
use crate::source::{Collection, FILES_SOURCE, LONG_DEADLINE, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec {
    name: FILES_SOURCE,
    tables: &[],
    open: |_setup, health| Box::new(Files { health }),
};

const CARDS: &str = "/sys/class/drm/";

struct Files {
    health: Health,
}

impl Source for Files {
    fn read(
        &mut self,
        name: &TableName,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table {
        let TableName::File(file @ FileTable::Machine(pattern)) = name else {
            return Table::new(columns);
        };
        let mut rows = FileRows::new(file, columns);
        if let Err(error) =
            self.push_matches(&mut rows, pattern, Wanted::by(columns), &collection.root)
            && note_failure(&error, || collection.root.join(&pattern[1..]), &self.health)
        {
            rows.push(MACHINE, "", Marks::default(), &Contents::failed());
        }
        rows.finish()
    }

    /// Each table has a bound of its own.
    fn deadline(&self) -> Option<Duration> {
        Some(LONG_DEADLINE)
    }
}

impl Files {
    /// Fails if it is not known what the pattern matches.
    fn push_matches(
        &self,
        rows: &mut FileRows<'_>,
        pattern: &str,
        wanted: Wanted,
        root: &Path,
    ) -> io::Result<()> {
        let budget = Budget::new();
        let area = Arc::new(Area::of(root, pattern)?);
        let matches = if pattern.contains('*') {
            let path_of = |(_, pattern): &(_, String)| root.join(&pattern[1..]);
            let input = [(area.clone(), pattern.to_owned())];
            let list = |(area, pattern): (Arc<Area>, String), _: &Budget| area.expand(&pattern);
            budget.read_each(&input, path_of, &self.health, list).remove(0)?
        } else {
            area.expand(pattern)?
        };
        let path_of = |path: &String| root.join(&path[1..]);
        let results = budget.read_each(&matches, path_of, &self.health, {
            let area = area.clone();
            move |path, budget| {
                if would_wake_a_card(&area, &path) {
                    return Err(Errno::NODEV.into());
                }
                Ok(budget.charge(area.read(&path, wanted)?))
            }
        });
        for (path, result) in matches.iter().zip(results) {
            let contents = match result {
                Ok(contents) => contents,
                Err(error) if is_absence(&error) => continue,
                Err(error) => {
                    if !area.expects(&error) {
                        note_failure(&error, || path_of(path), &self.health);
                    }
                    Contents::failed()
                }
            };
            rows.push(MACHINE, &glob::key_of(pattern, path), Marks::default(), &contents);
        }
        Ok(())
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
