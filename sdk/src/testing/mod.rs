//! Testing a plugin with `cargo test`, on a made-up machine. It needs no root, Docker, GPU or Wasm.
//!
//! ```no_run
//! # use gaugelet_sdk::{Plugin, Result, testing::Harness};
//! # fn test<MemoryFill: Plugin>() -> Result<()> {
//! let mut harness = Harness::<MemoryFill>::new("")?;
//! harness.container("web").memory(250.0).memory_limit(1000.0);
//! assert_eq!(harness.collect()?.get("memory_fill_ratio", &[("name", "web")]), Some(0.25));
//! # Ok(()) }
//! ```

mod collected;
mod family;
mod files;
pub(crate) mod host;
mod machine;

use std::path::Path;
use std::time::Duration;

use gaugelet_manifest::{Manifest, settings, toml_text};

pub use self::collected::Collected;
use self::host::{Collection, ENDING, Host};
pub use self::machine::{Given, MadeUp};
use crate::runtime::Running;
use crate::{Plugin, Response, Result};

const REQUEST_AND_TIMER: u32 = 0b11;
const TIMER_AND_STOP: u32 = 0b1_0010;
const INTERVAL: Duration = Duration::from_secs(10);
/// 2026-01-01, since the Unix epoch.
const START: Duration = Duration::from_secs(1_767_225_600);

/// A plugin, and the machine that it reads. It is granted all that its manifest asks for.
pub struct Harness<P> {
    running: Running<P>,
    host: Host,
    settings: String,
}

impl<P: Plugin> Harness<P> {
    /// Configures the plugin from its crate's `plugin.toml`. `settings` is TOML, as in a config file.
    ///
    /// # Errors
    /// If the host would refuse the manifest or the settings, or the plugin does.
    pub fn new(settings: &str) -> Result<Harness<P>> {
        let file = Path::new(&std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default())
            .join("plugin.toml");
        let manifest = std::fs::read_to_string(&file)
            .map_err(|error| format!("{}: {error}", file.display()))?;
        Harness::with_manifest(&manifest, settings)
    }

    /// As [`new`](Harness::new), with the manifest's text.
    pub fn with_manifest(manifest: &str, settings: &str) -> Result<Harness<P>> {
        let manifest =
            Manifest::parse(manifest).map_err(|error| format!("plugin.toml: {error}"))?;
        let settings = settings::resolve(&manifest.settings, &toml_text::parse(settings)?, &[])?;
        let mut host = Host::new(manifest);
        Ok(Harness { running: host.call(|| Running::configure(&settings))?, host, settings })
    }

    /// Grants the labels whose keys match, as `grants.labels` does in a config file. It is for keys
    /// that come from the plugin's settings, and so cannot be in its manifest.
    pub fn grant_labels(&mut self, pattern: &str) -> &mut Harness<P> {
        self.host.granted_labels.push(pattern.to_owned());
        self
    }

    /// Leaves out the families whose names match, as `metrics.exclude` does in a config file, and restarts the plugin.
    ///
    /// # Errors
    /// As for [`restart`](Harness::restart).
    pub fn exclude_metrics(&mut self, pattern: &str) -> Result<()> {
        self.host.excluded.push(pattern.to_owned());
        self.restart()
    }

    /// The running Docker container with this name, which is made if there is none.
    pub fn container(&mut self, name: &str) -> &mut MadeUp {
        let id: String = name.bytes().map(|byte| format!("{byte:02x}")).collect();
        let id = format!("{id:0<64}");
        let about =
            [("id", id.as_str()), ("name", name), ("runtime", "docker"), ("state", "running")];
        let container = self.cgroup(&format!("/docker/{id}")).attribute("kind", "container");
        about.iter().fold(container, |container, (key, value)| {
            container.attribute(&format!("container.{key}"), value)
        })
    }

    /// The cgroup at this path, which is made, with those around it, if there is none.
    pub fn cgroup(&mut self, path: &str) -> &mut MadeUp {
        self.host.machine.cgroup(path)
    }

    /// Where the readings that belong to no workload are, such as those of GPUs.
    pub fn machine(&mut self) -> &mut MadeUp {
        &mut self.host.machine.workloads[0]
    }

    /// Collects, 10 s after the collection before, both for a request and for the timer.
    ///
    /// # Errors
    /// If the plugin returns one, or reports a series that the host would drop.
    pub fn collect(&mut self) -> Result<Collected> {
        self.collect_after(INTERVAL)
    }

    /// As [`collect`](Harness::collect), after any time.
    pub fn collect_after(&mut self, gap: Duration) -> Result<Collected> {
        self.collect_for(REQUEST_AND_TIMER | self.host.ending_reason(), gap)
    }

    /// Collects after any time for nothing but an ending, as for a plugin that runs on `ending`.
    ///
    /// # Errors
    /// As for [`collect`](Harness::collect).
    pub fn collect_ending(&mut self, gap: Duration) -> Result<Collected> {
        self.collect_for(ENDING, gap)
    }

    /// Collects as for the timer's [last](crate::Snapshot::is_last) tick before the daemon stops.
    ///
    /// # Errors
    /// As for [`collect`](Harness::collect).
    pub fn collect_last(&mut self) -> Result<Collected> {
        self.collect_for(TIMER_AND_STOP | self.host.ending_reason(), INTERVAL)
    }

    fn collect_for(&mut self, reasons: u32, gap: Duration) -> Result<Collected> {
        self.host.now += gap;
        let [monotonic_nanos, unix_nanos] =
            [self.host.now, START + self.host.now].map(|time| time.as_nanos() as u64);
        self.host.begin_collection(unix_nanos);
        let outcome = self
            .host
            .call(|| self.running.collect(Collection { reasons, unix_nanos, monotonic_nanos }));
        let collected = self.host.end_collection(outcome.is_ok());
        outcome?;
        collected
    }

    /// The answer to a GET of a path, which may have a query.
    pub fn respond(&mut self, target: &str) -> Response {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        self.host.call(|| self.running.respond(path, query))
    }

    /// As when the daemon restarts: the plugin keeps only its saved state, and workloads get new numbers.
    ///
    /// # Errors
    /// If the plugin's `configure` now fails.
    pub fn restart(&mut self) -> Result<()> {
        self.host.restart();
        self.running = self.host.call(|| Running::configure(&self.settings))?;
        Ok(())
    }
}
