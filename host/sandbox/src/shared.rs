//! What all the plugins of one process have in common.

use std::sync::Arc;

use gaugelet_model::snapshot::Catalogue;
use parking_lot::RwLock;

use crate::budget::MemoryBudget;

pub struct Shared {
    pub budget: Arc<MemoryBudget>,
    pub catalogue: Catalogue,
    exported_labels: RwLock<Arc<[String]>>,
}

impl Shared {
    pub fn new(
        budget: Arc<MemoryBudget>,
        exported_labels: Vec<String>,
        catalogue: Catalogue,
    ) -> Shared {
        Shared { budget, catalogue, exported_labels: RwLock::new(exported_labels.into()) }
    }

    /// Patterns for the label keys that the operator publishes, and which therefore need no grant.
    pub fn exported_labels(&self) -> Arc<[String]> {
        self.exported_labels.read().clone()
    }

    /// Running plugins get every workload's attributes again at their next collection.
    pub fn export_labels(&self, patterns: Vec<String>) {
        *self.exported_labels.write() = patterns.into();
    }
}
