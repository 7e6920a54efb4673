//! Describing a container whose cgroup has ended. Its runtime hears of the end later than the kernel does.

use std::sync::Arc;
use std::time::Duration;

use gaugelet_model::snapshot::unix_nanos;

use super::container::ContainerInfo;
use super::docker::Engine;
use super::exit::Exit;
use super::kubernetes::Cri;

/// How long a runtime gets to describe the container. It may belong to a runtime that is not followed.
const DESCRIPTION_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a runtime that knows the container gets to give its exit. A busy engine lags by seconds.
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);

/// What the kernel has shown of one run of a container. The times are in Unix nanoseconds.
#[derive(Clone, Copy)]
pub struct EndedCgroup<'a> {
    pub container_id: &'a str,
    pub first_seen: u64,
    pub ended_at: u64,
    pub had_oom_kill: bool,
    /// The description from while it lived.
    pub container: Option<&'a Arc<ContainerInfo>>,
}

pub struct EndedContainer {
    /// It has the run's exit, if that is known.
    pub container: Option<Arc<ContainerInfo>>,
    /// If a runtime may still say more, the Unix time in nanoseconds until which that is worth waiting for.
    pub awaited_until: Option<u64>,
}

/// What one runtime says about the run.
struct Answer {
    container: Option<Arc<ContainerInfo>>,
    exit: Option<Exit>,
    /// How long after the cgroup's end the runtime may still say more.
    timeout: Option<Duration>,
}

pub fn describe<'a>(
    cgroup: EndedCgroup<'_>,
    engines: impl Iterator<Item = &'a Arc<Engine>>,
    cri: &[Arc<Cri>],
) -> EndedContainer {
    let of_engines = engines.map(|engine| ask_engine(engine, cgroup));
    let mut timeout = None;
    let (mut container, mut exit) = (None, None);
    for answer in of_engines.chain(cri.iter().map(|cri| ask_cri(cri, cgroup))) {
        if answer.container.is_some() || answer.exit.is_some() {
            Answer { container, exit, timeout } = answer;
            break;
        }
        timeout = timeout.max(answer.timeout);
    }
    let exit =
        exit.map(|exit| Exit { had_oom_kill: exit.had_oom_kill || cgroup.had_oom_kill, ..exit });
    let candidates = container.iter().chain(cgroup.container);
    let fullest = candidates.min_by_key(|container| container.is_brief);
    let ended = match fullest {
        Some(container) => Some(container.as_ended(exit, cgroup.ended_at)),
        None => exit.map(|_| ContainerInfo::default().into_brief().as_ended(exit, cgroup.ended_at)),
    };
    let deadline = timeout.map(|timeout| cgroup.ended_at.saturating_add(timeout.as_nanos() as u64));
    EndedContainer {
        container: ended.map(Arc::new),
        awaited_until: deadline.filter(|deadline| *deadline > unix_nanos()),
    }
}

fn ask_engine(engine: &Engine, cgroup: EndedCgroup<'_>) -> Answer {
    let EndedCgroup { container_id: id, first_seen, ended_at, .. } = cgroup;
    let (container, is_inspecting) = engine.catalog.last_known(id);
    let run_log = engine.run_log.lock();
    let (of_event, is_removed) = (run_log.exit(id, first_seen, ended_at), run_log.is_removed(id));
    drop(run_log);
    let of_inspect = container.as_ref().and_then(|container| container.exit);
    let exit = of_event.or(of_inspect.filter(|exit| exit.is_of_run(first_seen, ended_at)));
    let timeout = match &container {
        // One failed request counts as an outage, and the engine is then tried again in a second.
        Some(_) if !engine.is_up() && exit.is_none() => Some(DESCRIPTION_TIMEOUT),
        _ if !engine.is_up() => None,
        Some(_) if exit.is_none() && !is_removed => Some(EXIT_TIMEOUT),
        Some(container) if container.is_brief && is_inspecting => Some(DESCRIPTION_TIMEOUT),
        None if exit.is_none() => Some(DESCRIPTION_TIMEOUT),
        _ => None,
    };
    Answer { container, exit, timeout }
}

/// A CRI container runs only once, so its exit needs no matching. A sandbox has none.
fn ask_cri(cri: &Cri, cgroup: EndedCgroup<'_>) -> Answer {
    let (container, is_inspecting) = cri.catalog.last_known(cgroup.container_id);
    let exit = container.as_ref().and_then(|container| container.exit);
    let is_listed = is_inspecting || cri.catalog.get(cgroup.container_id).is_some();
    let timeout = match &container {
        _ if cri.poller.error().is_some() => None,
        None => Some(DESCRIPTION_TIMEOUT),
        Some(container) if container.sandbox_of.is_some() => None,
        Some(_) => (exit.is_none() && is_listed).then_some(EXIT_TIMEOUT),
    };
    if timeout.is_some() {
        cri.poller.poll_soon();
    }
    Answer { container, exit, timeout }
}
