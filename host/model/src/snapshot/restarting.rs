//! Applying a plugin's filter to the containers in `docker:restarting`, which are rows and no workloads.

use super::filter::Filter;
use super::table::{Cell, Table};
use super::workload::{MACHINE, Workload, WorkloadId};

/// The rows whose containers the filter admits. `pod_of` finds a row's pod, if the plugin sees that.
pub fn admitted_restarts<'a>(
    table: &Table,
    filter: &Filter,
    pod_of: impl Fn(WorkloadId) -> Option<&'a Workload>,
) -> Table {
    let mut admitted = table.rows_of(|_| false);
    for (row, &id) in table.workloads().iter().enumerate() {
        let mut container = Workload { id, attributes: own_attributes(table, row) };
        let is_admitted = match pod_of(id) {
            // The container has its pod's labels, and lies beneath its path.
            Some(pod) => {
                container.attributes.extend(pod.attributes.iter().cloned());
                filter.admits(&container)
            }
            None => id == MACHINE && filter.surely_admits(&container),
        };
        if is_admitted {
            admitted.copy_row(table, row, table.marks(row));
        }
    }
    admitted
}

fn own_attributes(table: &Table, row: usize) -> Vec<(String, String)> {
    let mut attributes = vec![("kind".to_owned(), "container".to_owned())];
    for key in ["name", "image"] {
        if let Some(Cell::Text(text)) = table.column(key).map(|column| table.cell(row, column)) {
            attributes.push((format!("container.{key}"), text.to_string()));
        }
    }
    attributes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_shown_only_if_what_is_known_of_its_container_admits_it() {
        let mut table = Table::new(&["name".to_owned()].into());
        for (id, name) in [(MACHINE, "web"), (MACHINE, "db"), (7, "app"), (8, "in-hidden-pod")] {
            table.push_named(id, name, [("name", Cell::text(name))]);
        }
        let pairs = [("kind", "pod"), ("label.team", "shop")];
        let attributes = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let pod = Workload { id: 7, attributes };
        for (rules, expected) in [
            ("include = [{ kind = 'container' }, { kind = 'pod' }]", &["web", "db", "app"][..]),
            ("include = [{ kind = 'pod' }]", &[]),
            ("exclude = [{ name = 'db' }, { name = 'app' }]", &["web"]),
            ("include = [{ label.team = 'shop' }]", &["app"]),
            ("exclude = [{ label.team = 'ml' }]", &["app"]),
            ("exclude = [{ name = 'db', label.team = 'ml' }]", &["web", "app"]),
        ] {
            let filter = toml::from_str(rules).unwrap();
            let shown = admitted_restarts(&table, &filter, |id| (id == 7).then_some(&pod));
            let keys: Vec<_> = (0..shown.row_count()).map(|row| shown.key(row)).collect();
            assert_eq!(keys, expected, "{rules}");
        }
    }
}
