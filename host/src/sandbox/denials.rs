//! A plugin's attempts to get what it may not have. They fail in any case; this tells the operator.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Clone, Copy)]
pub enum Denied {
    File,
    Socket,
    Secret,
}

#[derive(Clone)]
pub struct Denials(Arc<(String, [AtomicU64; 3])>);

impl Denials {
    pub fn new(plugin: &str) -> Denials {
        Denials(Arc::new((plugin.to_owned(), Default::default())))
    }

    pub(super) fn note(&self, kind: Denied, what: &str) {
        let (plugin, counts) = &*self.0;
        if counts[kind as usize].fetch_add(1, Ordering::Relaxed) == 0 {
            tracing::warn!(
                "plugin {plugin} was denied {what}; more such attempts are only counted"
            );
        }
    }

    /// By kind.
    pub fn counts(&self) -> impl Iterator<Item = (&'static str, u64)> {
        ["file", "socket", "secret"]
            .into_iter()
            .zip(self.0.1.iter().map(|count| count.load(Ordering::Relaxed)))
    }
}
