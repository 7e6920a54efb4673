//! What the watcher reads of a cgroup that has emptied, and in which order.

use gaugelet_model::snapshot::{Demand, TableName};

use crate::inventory::Inventory;
use crate::inventory::watcher::{WantedFile, WantedFiles};
use crate::runner::Runner;
use crate::tables::cgroup::is_readable;
use crate::tables::network::INTERFACES;

/// The `rmdir` may come at any moment, so what a bill or a report needs most is read first.
const BY_VALUE: [&str; 9] = [
    "cpuacct.usage",
    "cpu.stat",
    "memory.peak",
    "memory.max_usage_in_bytes",
    "memory.events",
    "memory.oom_control",
    "io.stat",
    "blkio.throttle.io_service_bytes_recursive",
    "cpuacct.stat",
];
/// These add up every CPU's counts, and may take long.
const LAST: [&str; 2] = ["memory.stat", "memory.numa_stat"];

pub fn wanted_files(demand: &Demand, inventory: &Inventory, runners: &mut [Runner]) -> WantedFiles {
    let mut wanted = WantedFiles::default();
    for table in demand.tables.keys() {
        match table {
            TableName::Cgroup { hierarchy, file } => {
                if let Some((index, _)) = inventory.hierarchy(hierarchy)
                    && is_readable(hierarchy, file, inventory)
                {
                    wanted.files.push(WantedFile {
                        table: table.clone(),
                        hierarchy: index,
                        file: file.clone(),
                        preferred: demand.preferred_to(table).into_iter().cloned().collect(),
                    });
                }
            }
            TableName::Named(INTERFACES) => wanted.interfaces = Some(table.clone()),
            TableName::File(_) => {}
            TableName::Named(_) => {
                let runner = runners.iter_mut().find(|runner| runner.spec.has_table(table));
                let reader = runner.and_then(|runner| runner.source()?.counter_reader(table));
                wanted.counters.extend(reader.map(|reader| (table.clone(), reader)));
            }
        }
    }
    wanted.files.sort_by_key(|WantedFile { file, preferred, .. }| {
        let rank = BY_VALUE.iter().position(|name| name == file).unwrap_or(BY_VALUE.len());
        (rank, LAST.contains(&file.as_str()), !preferred.is_empty())
    });
    wanted
}
