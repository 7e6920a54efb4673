//! Names from Docker engines. Each is followed in the background, so no collection waits on one.

mod container;
mod follow;
mod logs;
mod placement;

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bollard::Docker;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::container::{Container, is_inherited};
pub use self::follow::{connect, leniently, within_deadline};
pub use self::logs::Logs;
pub use self::placement::Placement;
use super::health::{Health, SourceReport};
use super::ooms::Ledger;
use crate::snapshot::{Cell, MACHINE, Table};

/// How long start-up waits for names, so that the first scrape has them.
pub const FIRST_ANSWER_WAIT: Duration = Duration::from_secs(3);

struct Engine {
    url: String,
    known: Mutex<Known>,
    ooms: Ledger,
    /// Becomes true when the first attempt to list the containers ends, however it ends.
    tried: watch::Sender<bool>,
}

#[derive(Default)]
struct Known {
    /// Kept while the engine is down.
    containers: HashMap<String, Arc<Container>>,
    /// `None` while the engine is down.
    client: Option<Docker>,
    timed_out: bool,
    /// Whether some container could not be inspected since the last listing.
    has_missed_one: bool,
    version: Option<String>,
    api_version: Option<String>,
    error: Option<String>,
    listing_took: Duration,
}

#[derive(Clone)]
pub struct Engines {
    engines: Vec<Arc<Engine>>,
    health: Health,
}

impl Engines {
    /// Starts to follow each of `urls`, and waits briefly for their first answers.
    pub async fn follow(urls: &[String], ooms: Ledger) -> Engines {
        let health = Health::new("docker");
        let engines = urls.iter().map(|url| {
            let engine = Arc::new(Engine {
                url: url.clone(),
                known: Mutex::default(),
                ooms: ooms.clone(),
                tried: watch::Sender::new(false),
            });
            tokio::spawn(follow::keep_following(engine.clone(), health.clone()));
            engine
        });
        let engines: Vec<_> = engines.collect();
        let answers = join_all(engines.iter().map(|engine| async {
            engine.tried.subscribe().wait_for(|tried| *tried).await.is_ok()
        }));
        if tokio::time::timeout(FIRST_ANSWER_WAIT, answers).await.is_err() {
            tracing::debug!("Docker is slow to answer; containers get their names when it does");
        }
        Engines { engines, health }
    }

    pub fn container(&self, id: &str) -> Option<Arc<Container>> {
        self.engines.iter().find_map(|engine| engine.known.lock().containers.get(id).cloned())
    }

    pub fn containers(&self) -> Vec<Arc<Container>> {
        self.engines
            .iter()
            .flat_map(|engine| engine.known.lock().containers.values().cloned().collect::<Vec<_>>())
            .collect()
    }

    /// Whether an engine runs pods, as under cri-dockerd.
    pub fn has_sandboxes(&self) -> bool {
        self.containers().iter().any(|container| container.sandbox_of.is_some())
    }

    fn client_for(&self, container_id: &str) -> Option<Docker> {
        self.engines.iter().find_map(|engine| {
            let known = engine.known.lock();
            known.client.clone().filter(|_| known.containers.contains_key(container_id))
        })
    }

    pub fn read(&self, columns: &BTreeSet<String>) -> Table {
        let mut table = Table::new(columns);
        for engine in &self.engines {
            let known = engine.known.lock();
            let text = |text: &Option<String>| text.clone().map_or(Cell::Absent, Cell::text);
            let cells = [
                ("up", Cell::Unsigned(known.client.is_some().into())),
                ("timed_out", Cell::Unsigned(known.timed_out.into())),
                ("version", text(&known.version)),
                ("api_version", text(&known.api_version)),
                ("error", text(&known.error)),
            ];
            table.push_named(MACHINE, &engine.url, cells);
        }
        table
    }

    /// `None` when Docker is switched off.
    pub fn report(&self) -> Option<SourceReport> {
        let mut report = SourceReport { up: true, ..self.health.report() };
        for engine in &self.engines {
            let known = engine.known.lock();
            report.up &= known.client.is_some();
            report.rows += known.containers.len();
            report.duration_seconds += known.listing_took.as_secs_f64();
        }
        (!self.engines.is_empty()).then_some(report)
    }
}

/// Checks an engine's address, and turns a socket's path into a URL.
pub fn engine_url(address: &str) -> Result<String, String> {
    if address.starts_with('/') {
        Ok(format!("unix://{address}"))
    } else if ["unix://", "tcp://", "http://"]
        .iter()
        .any(|scheme| address.strip_prefix(scheme).is_some_and(|rest| !rest.is_empty()))
    {
        Ok(address.to_owned())
    } else {
        Err(format!(
            "`{address}` is not a Docker address: expected unix:///PATH, tcp://HOST:PORT or none"
        ))
    }
}

/// `DOCKER_HOST`, or else the usual sockets of Docker and Podman that exist, or else the one that may appear.
pub fn default_urls(root: &Path) -> Vec<String> {
    if let Some(host) = std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty()) {
        return vec![host];
    }
    let system = PathBuf::from("/var/run/docker.sock");
    // Other users' sockets are left alone, since their engines could say anything of anyone's containers.
    let directories = [PathBuf::from("/var/run"), root.join("run")]
        .into_iter()
        .chain(std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from));
    let mut seen = BTreeSet::new();
    let usual = directories.flat_map(|directory| {
        ["docker.sock", "podman/podman.sock"].map(|name| directory.join(name))
    });
    let mut sockets: Vec<_> = usual
        .filter(|socket| {
            std::fs::metadata(socket).is_ok_and(|found| seen.insert((found.dev(), found.ino())))
        })
        .collect();
    if sockets.is_empty() {
        sockets.push(system);
    }
    sockets.iter().map(|socket| format!("unix://{}", socket.display())).collect()
}
