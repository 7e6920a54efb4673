//! The sources. Each module has a `pub const SOURCE`, and one line in the list below.

use gaugelet_model::snapshot::Catalogue;

use crate::source::SourceSpec;

/// Declares each module and lists its `SOURCE`. `cargo fmt` does not look into modules that a macro
/// declares, so `make fmt` names this folder's files.
macro_rules! sources {
    ($($module:ident,)*) => {
        $(pub mod $module;)*
        /// In the order in which they are read and reported.
        pub const SOURCES: &[SourceSpec] = &[$($module::SOURCE),*];
    };
}

sources! {
    cgroup,
    network,
    machine,
    kernel,
    files,
    workload_files,
    sockets,
    process_list,
    process_tree,
    infiniband,
    traffic,
    logs,
    disk,
    docker,
    gpu,
    // This one describes the others, so it stays last.
    source_health,
}

/// Every source's tables.
pub fn catalogue() -> Catalogue {
    Catalogue::new(SOURCES.iter().flat_map(|source| source.tables))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_tables_have_one_name() {
        let declared: usize = SOURCES.iter().map(|source| source.tables.len()).sum();
        assert_eq!(catalogue().names().count(), declared);
    }

    #[test]
    fn the_manual_lists_exactly_the_open_files() {
        let listing = format!("```text\n{}\n```", gaugelet_manifest::OPEN_FILES.join("\n"));
        assert!(include_str!("../../../../docs/files.md").contains(&listing), "{listing}");
    }

    #[test]
    fn the_manual_has_a_row_for_every_table_that_is_not_a_cgroup_file() {
        let page = include_str!("../../../../docs/readings.md");
        let is_cgroup_file =
            |name: &str| name.starts_with("cgroup1.") || name.starts_with("cgroup2:");
        for table in SOURCES.iter().flat_map(|source| source.tables) {
            let name = table.name;
            assert!(
                is_cgroup_file(name) || page.contains(&format!("| `{name}` |")),
                "add this row under \"Other tables\" in docs/readings.md:\n| `{name}` | SUB-KEY, IF ANY | `{}` |",
                table.keys.join("`, `")
            );
        }
    }
}
