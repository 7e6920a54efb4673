//! The families that a plugin has declared, and the prefixes under which it may declare more.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use gaugelet_manifest::names::NameError;
use gaugelet_model::metrics::{Family, Owners};

use super::EmitPolicy;
use super::draft::OVERHEAD;

const MAX_FAMILIES: usize = 4096;
const MAX_PREFIXES: usize = 64;

#[derive(Default)]
pub struct Families {
    all: Vec<Arc<Family>>,
    /// How many were declared in `configure`. Only the later ones can be declared again.
    configured: usize,
    /// Every metric name that the families take up, with its family's index.
    names: HashMap<String, usize>,
    /// As the plugin gave them, without the operator's prefix.
    prefixes: BTreeSet<String>,
    /// `None` until `configure` has returned.
    owners: Option<Owners>,
    bytes: usize,
}

impl Families {
    pub fn all(&self) -> &[Arc<Family>] {
        &self.all
    }

    pub fn has_prefixes(&self) -> bool {
        !self.prefixes.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes
    }

    /// The names and prefixes of `configure`, as [`Owners`] takes them.
    pub fn claims(&self, policy: &EmitPolicy) -> Vec<String> {
        let owned = self.prefixes.iter().filter(|prefix| !prefix.is_empty());
        let owned = owned.map(|prefix| format!("{}{prefix}*", policy.prefix));
        self.names.keys().cloned().chain(owned).collect()
    }

    /// From now on each new name is claimed from `owners` as it is declared.
    pub fn end_configuring(&mut self, owners: Owners) {
        self.configured = self.all.len();
        self.owners = Some(owners);
    }

    pub fn add_prefix(&mut self, prefix: String, policy: &EmitPolicy) -> Result<()> {
        let operators = if prefix.is_empty() { "" } else { &policy.prefix };
        policy.grants.check_prefix(&policy.plugin, &format!("{operators}{prefix}"))?;
        ensure!(self.prefixes.len() < MAX_PREFIXES, "over the limit of {MAX_PREFIXES} prefixes");
        self.prefixes.insert(prefix);
        Ok(())
    }

    /// Adds a family, or replaces a late one of the same name. Returns its index.
    pub fn declare(&mut self, mut family: Family, policy: &EmitPolicy) -> Result<usize> {
        let is_claimed = self.prefixes.iter().any(|prefix| family.name.starts_with(prefix));
        family.name.insert_str(0, &policy.prefix);
        family.check()?;
        let is_late = self.owners.is_some();
        ensure!(!is_late || is_claimed, NameError::Unclaimed(family.name));
        let earlier = self.names.get(&family.name).copied().filter(|index| {
            is_late && *index >= self.configured && self.all[*index].name == family.name
        });
        let index = earlier.unwrap_or(self.all.len());
        for name in family.names() {
            policy.grants.check_metric(&policy.plugin, &name)?;
            let is_free = self.names.get(&name).is_none_or(|owner| *owner == index);
            ensure!(is_free, "`{name}` is declared twice");
        }
        ensure!(index < MAX_FAMILIES, "over the limit of {MAX_FAMILIES} families");
        if let Some(owners) = &self.owners {
            let claim = owners.claim_more(&policy.plugin, family.names().collect());
            claim.map_err(|clash| anyhow!(clash.message))?;
        }
        self.store(index, family);
        Ok(index)
    }

    fn store(&mut self, index: usize, family: Family) {
        let family = Arc::new(family);
        if let Some(old) = self.all.get_mut(index) {
            old.names().for_each(|name| _ = self.names.remove(&name));
            self.bytes -= bytes_of(old);
            *old = family.clone();
        } else {
            self.all.push(family.clone());
        }
        self.names.extend(family.names().map(|name| (name, index)));
        self.bytes += bytes_of(&family);
    }
}

fn bytes_of(family: &Family) -> usize {
    let bounds = family.kind.values_per_sample() * size_of::<f64>();
    2 * family.name.len() + family.help.len() + bounds + OVERHEAD
}
