//! The handle on a plugin that the host runs for its own use, such as the one behind `top`.

use std::sync::Arc;

use gaugelet_model::report::{BoxFuture, InternalPlugin, PluginStatus, Request};
use tokio::sync::oneshot;

use crate::driver::Driver;
use crate::plugin::{Job, Plugin};
use crate::scheduler::Who;

pub struct InternalHandle {
    pub plugin: Arc<Plugin>,
    pub driver: Arc<Driver>,
}

impl InternalPlugin for InternalHandle {
    fn collect(&self) -> BoxFuture<'_, PluginStatus> {
        Box::pin(async {
            self.driver.request(Who::Plugin(self.plugin.id), Request::FULL).await;
            self.plugin.status(self.driver.results(&self.plugin).unwrap_or_default())
        })
    }
}

impl Drop for InternalHandle {
    fn drop(&mut self) {
        self.driver.remove(self.plugin.id);
        let (done, _) = oneshot::channel();
        self.plugin.send(Job::Retire(done));
    }
}
