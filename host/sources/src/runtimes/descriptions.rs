//! The descriptions of one runtime's containers, in bounded memory.

use std::collections::HashMap;
use std::sync::Arc;

use gaugelet_model::health::Health;

use super::attributes::{attribute_bytes, trim_groups};
use super::container::ContainerInfo;
use super::recent::Recent;

/// A description of up to this size is always kept whole.
const MAX_SMALL_BYTES: usize = 16 << 10;
/// The limit on all larger descriptions together.
const MAX_LARGE_TOTAL_BYTES: usize = 64 << 20;
/// Past that limit, a large description keeps this much each of its labels, environment, command and mounts.
const TRIMMED_GROUP_BYTES: usize = MAX_SMALL_BYTES / 4;

/// Each map is keyed by container id.
#[derive(Default)]
pub struct Descriptions {
    containers: HashMap<String, Arc<ContainerInfo>>,
    /// The containers that have gone, whose endings may not have been handed on yet.
    departed: Recent<Arc<ContainerInfo>>,
    /// The size of each description that is over [`MAX_SMALL_BYTES`].
    large_sizes: HashMap<String, usize>,
}

impl Descriptions {
    pub fn get(&self, id: &str) -> Option<&Arc<ContainerInfo>> {
        self.containers.get(id)
    }

    /// As `get`, but also for a container that has gone.
    pub fn last_known(&self, id: &str) -> Option<&Arc<ContainerInfo>> {
        self.get(id).or_else(|| self.departed.get(id))
    }

    pub fn count(&self) -> usize {
        self.containers.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Arc<ContainerInfo>)> {
        self.containers.iter()
    }

    pub fn insert(&mut self, id: &str, mut info: ContainerInfo, health: &Health) {
        let bytes: usize = info.attributes.iter().map(attribute_bytes).sum();
        self.large_sizes.remove(id);
        if bytes > MAX_SMALL_BYTES {
            self.large_sizes.retain(|other, _| self.containers.contains_key(other));
            if self.large_sizes.values().sum::<usize>() + bytes <= MAX_LARGE_TOTAL_BYTES {
                self.large_sizes.insert(id.to_owned(), bytes);
            } else {
                health.count_cut(trim_groups(&mut info.attributes, TRIMMED_GROUP_BYTES) as u64);
            }
        }
        // The inventory detects a change by comparing pointers, so an equal description keeps the old `Arc`.
        if self.containers.get(id).is_none_or(|known| **known != info) {
            self.containers.insert(id.to_owned(), Arc::new(info));
        }
    }

    /// A container that was removed before it could be inspected leaves its `brief` description.
    pub fn remove(&mut self, id: &str, brief: Option<ContainerInfo>) {
        let known = self.containers.remove(id).or_else(|| self.departed.remove(id));
        if let Some(info) = known.or(brief.map(Arc::new)) {
            let bytes = info.attributes.iter().map(attribute_bytes).sum();
            self.departed.insert(id, info, bytes);
        }
    }

    pub fn retain(&mut self, is_listed: impl Fn(&str) -> bool) {
        let unlisted: Vec<_> =
            self.containers.keys().filter(|id| !is_listed(id)).cloned().collect();
        unlisted.iter().for_each(|id| self.remove(id, None));
    }

    pub fn mark_stale(&mut self, id: &str) {
        self.containers.get_mut(id).into_iter().for_each(mark_stale);
    }

    pub fn mark_all_stale(&mut self) {
        self.containers.values_mut().for_each(mark_stale);
    }
}

/// Copies a shared description only if it is not stale yet.
fn mark_stale(info: &mut Arc<ContainerInfo>) {
    if info.state.is_some() {
        Arc::make_mut(info).mark_stale();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_descriptions_are_bounded_together_and_keep_their_short_labels() {
        let labels = (0..15).map(|key| (format!("label.{key}"), "x".repeat(4000)));
        let team = ("label.team".to_owned(), "shop".to_owned());
        let attributes = labels.chain([team.clone()]).collect();
        let container = ContainerInfo { attributes, ..ContainerInfo::default() };
        let mut descriptions = Descriptions::default();
        let health = Health::new("docker");
        for id in 0..2000 {
            descriptions.insert(&id.to_string(), container.clone(), &health);
        }
        let attributes = descriptions.containers.values().flat_map(|kept| &kept.attributes);
        assert!(attributes.map(attribute_bytes).sum::<usize>() < 70 << 20);
        assert!(descriptions.containers.values().all(|kept| kept.attributes.contains(&team)));

        descriptions.containers.remove("0");
        descriptions.insert("next", container.clone(), &health);
        assert_eq!(*descriptions.containers["next"], container);
    }
}
