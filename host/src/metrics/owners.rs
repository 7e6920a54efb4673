//! Each metric name and each route has one owner: the first plugin to claim it.

use std::collections::HashMap;

use parking_lot::Mutex;

#[derive(Default)]
pub struct Owners(Mutex<HashMap<String, String>>);

impl Owners {
    /// Makes `names` all that `plugin` owns, or changes nothing. Routes begin with `/` and metric
    /// names cannot, so one map serves both.
    pub fn claim(&self, plugin: &str, names: Vec<String>) -> Result<(), String> {
        let mut owners = self.0.lock();
        for name in &names {
            if let Some(owner) = owners.get(name).filter(|owner| *owner != plugin) {
                let kind = if name.starts_with('/') { "route" } else { "metric" };
                return Err(format!("the {kind} `{name}` belongs to plugin {owner}"));
            }
        }
        owners.retain(|_, owner| owner != plugin);
        owners.extend(names.into_iter().map(|name| (name, plugin.to_owned())));
        Ok(())
    }

    pub fn release(&self, plugin: &str) {
        self.0.lock().retain(|_, owner| owner != plugin);
    }
}
