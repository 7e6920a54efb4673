//! The collector as outputs see it.

use std::pin::Pin;

use anyhow::Result;

use super::{HostStatus, PluginStatus, Report, Request, Scope};

pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

pub trait Reporter: Send + Sync {
    /// Starts the collections that the request needs, and waits for them. Returns the scope of the
    /// report that answers the request.
    fn collect(&self, request: Request) -> BoxFuture<'_, Scope>;

    /// Reports what is published now, and starts no collection.
    fn report(&self, scope: Scope) -> Report;

    fn status(&self) -> HostStatus;

    /// Asks the plugin that owns the route, which answers from its last collection.
    fn respond<'a>(&'a self, path: &'a str, query: &'a str) -> BoxFuture<'a, Result<RouteReply>>;
}

/// A plugin that the host runs for its own use. Its series are not exported, and it stops when
/// this handle is dropped.
pub trait InternalPlugin: Send + Sync {
    /// Runs a new collection for this plugin alone.
    fn collect(&self) -> BoxFuture<'_, PluginStatus>;
}

pub struct RouteReply {
    pub status: u16,
    pub content_type: String,
    pub body: Vec<u8>,
}
