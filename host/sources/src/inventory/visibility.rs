//! Hiding the workloads that the selection leaves out, and showing them again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gaugelet_model::snapshot::Workload;
use gaugelet_model::snapshot::attribute::FINAL;

use super::state::Inventory;
use super::tracked::{Tracked, Visibility};

/// Puts the hidden workloads back among the others, so that they are followed and judged again.
pub fn restore_hidden(inventory: &mut Inventory) {
    if !inventory.hidden.is_empty() {
        inventory.workloads.append(&mut inventory.hidden);
        inventory.workloads.sort_by_key(Tracked::id);
    }
}

/// Moves the workloads that are left out to `hidden`. Those that were shown until now are returned as ended.
pub fn apply_selection(inventory: &mut Inventory) -> Vec<Arc<Workload>> {
    let is_ending =
        |tracked: &&Tracked| tracked.is_gone() && tracked.visibility == Visibility::Shown;
    let ending = inventory.workloads.iter().filter(is_ending).filter_map(Tracked::container_id);
    let ending: HashSet<String> = ending.map(str::to_owned).collect();
    // These are judged when their endings are complete, or their names have come. No container may
    // be live twice, so a new run also waits for the ending of the one before.
    let is_held_unseen = |tracked: &mut Tracked| {
        let is_next_run = tracked.container_id().is_some_and(|id| ending.contains(id));
        (tracked.is_gone() || tracked.awaits_name || is_next_run)
            && tracked.visibility != Visibility::Shown
    };
    let mut held: Vec<_> = inventory.workloads.extract_if(.., is_held_unseen).collect();
    for tracked in held.iter_mut().filter(|tracked| tracked.visibility == Visibility::New) {
        tracked.visibility = Visibility::Hidden;
    }
    let admitted = inventory.selection.choose(&inventory.workloads);
    let mut ended = Vec::new();
    let mut returning = Vec::new();
    for (index, tracked) in inventory.workloads.iter_mut().enumerate() {
        tracked.visibility = match tracked.visibility {
            Visibility::Withdrawn if admitted[index] => {
                returning.push(index);
                Visibility::Shown
            }
            _ if admitted[index] => Visibility::Shown,
            Visibility::Shown => {
                ended.push(as_left_out(tracked));
                Visibility::Withdrawn
            }
            Visibility::Withdrawn => Visibility::Withdrawn,
            Visibility::New | Visibility::Hidden => Visibility::Hidden,
        };
    }
    if !returning.is_empty() {
        renumber(inventory, &returning);
    }
    inventory.hidden = inventory.workloads.extract_if(.., |tracked| tracked.is_hidden()).collect();
    inventory.hidden.iter_mut().for_each(Tracked::drop_environment);
    inventory.hidden.append(&mut held);
    ended
}

fn as_left_out(tracked: &Tracked) -> Arc<Workload> {
    let mut attributes = tracked.workload().attributes.clone();
    attributes.push(("left_out".to_owned(), "true".to_owned()));
    attributes.push((FINAL.to_owned(), "false".to_owned()));
    Arc::new(Workload { id: tracked.id(), attributes })
}

/// Gives new ids to the workloads at `indexes`, because an id that has ended never comes back.
fn renumber(inventory: &mut Inventory, indexes: &[usize]) {
    let mut new_ids = HashMap::new();
    for &index in indexes {
        let id = inventory.next_id();
        new_ids.insert(inventory.workloads[index].id(), id);
        inventory.workloads[index].edit().id = id;
    }
    for tracked in &mut inventory.workloads {
        if let Some(parent) = tracked.description().parent.and_then(|old| new_ids.get(&old)) {
            tracked.edit().parent = Some(*parent);
        }
    }
    inventory.workloads.sort_by_key(Tracked::id);
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use gaugelet_model::snapshot::Filter;

    use super::super::description::Description;
    use super::super::selection::Selection;
    use super::*;

    fn select_with_cap(inventory: &mut Inventory, cap: usize) -> Vec<Arc<Workload>> {
        inventory.selection.cap = cap;
        restore_hidden(inventory);
        apply_selection(inventory)
    }

    #[test]
    fn a_workload_that_is_left_out_ends_once_and_returns_under_a_new_id() {
        let mut inventory = Inventory::new(Path::new("/"), Selection::new(Filter::default(), 3));
        for (path, parent) in [("/", None), ("/a.service", Some(1)), ("/a.service/b", Some(2))] {
            let description = Description::new(inventory.next_id(), path.to_owned());
            inventory.workloads.push(Tracked::new(Description { parent, ..description }, vec![]));
        }
        assert!(select_with_cap(&mut inventory, 3).is_empty());
        let root = inventory.workloads[0].workload().clone();

        let ended = select_with_cap(&mut inventory, 1);
        let ended: Vec<_> = ended.iter().map(|one| (one.id, one.attribute("left_out"))).collect();
        assert_eq!(ended, [(2, Some("true")), (3, Some("true"))]);
        assert!(select_with_cap(&mut inventory, 1).is_empty());

        assert!(select_with_cap(&mut inventory, 3).is_empty());
        let shown = inventory.workloads.iter().map(Tracked::workload);
        let shown: Vec<_> = shown.map(|one| (one.id, one.attribute("parent"))).collect();
        assert_eq!(shown, [(1, None), (4, Some("1")), (5, Some("4"))]);
        assert!(Arc::ptr_eq(&root, inventory.workloads[0].workload()));
    }
}
