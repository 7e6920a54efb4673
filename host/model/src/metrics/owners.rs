//! Each metric name and each route has one owner: the first plugin to claim it.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;

/// Maps a name to its plugin.
#[derive(Default)]
pub struct Owners(Mutex<HashMap<String, String>>);

pub struct Clash {
    /// Describes the first name that is already taken.
    pub message: String,
    /// Every plugin that owns one of the names.
    pub owners: Vec<String>,
}

impl Owners {
    /// Replaces the names that `plugin` owns. After a clash nothing has changed. Routes begin with `/` and metric
    /// names cannot, so one map serves both.
    pub fn claim(&self, plugin: &str, names: Vec<String>) -> Result<(), Clash> {
        let mut owners = self.0.lock();
        let other_owner = |name: &String| owners.get(name).filter(|owner| *owner != plugin);
        if let Some((name, owner)) = names.iter().find_map(|name| Some((name, other_owner(name)?)))
        {
            let kind = if name.starts_with('/') { "route" } else { "metric" };
            let all: BTreeSet<_> = names.iter().filter_map(other_owner).collect();
            return Err(Clash {
                message: format!("the {kind} `{name}` belongs to plugin {owner}"),
                owners: all.into_iter().cloned().collect(),
            });
        }
        owners.retain(|_, owner| owner != plugin);
        owners.extend(names.into_iter().map(|name| (name, plugin.to_owned())));
        Ok(())
    }

    pub fn release(&self, plugin: &str) {
        self.0.lock().retain(|_, owner| owner != plugin);
    }
}
