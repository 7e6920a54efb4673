//! Keeping one NVML child running, and sampling through it.

use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use super::protocol::{Fault, Reply, Request, Sample};
use super::{CHILD_COMMAND, Shared};
use crate::backoff::Backoff;
use crate::sources::files::read_text;
use crate::sources::inventory::has_hosts_pids;

const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// Without persistence mode, starting NVML wakes each card in turn.
const START_DEADLINES: u32 = 6;

pub async fn supervise(shared: Arc<Shared>) {
    let mut backoff = Backoff::up_to(LONGEST_RETRY);
    let mut told = Vec::new();
    loop {
        match spawn(&shared) {
            Ok(mut child) => {
                let fault =
                    sample_until_trouble(&shared, &mut child, &mut backoff, &mut told).await;
                if let Some(fault) = &fault {
                    report_fault(&shared, fault, &mut told);
                }
                // This waits for as long as the child is stuck in the kernel, so none piles up beside it.
                if let Err(error) = child.kill().await {
                    shared.health.error(format_args!("cannot end the NVML process: {error}"));
                }
                if fault.is_none() {
                    continue;
                }
            }
            Err(error) => report_fault(
                &shared,
                &Fault::new("error", format!("cannot start a process: {error}")),
                &mut told,
            ),
        }
        sleep(backoff.fail(Instant::now())).await;
    }
}

fn spawn(shared: &Shared) -> std::io::Result<Child> {
    // This very binary, even if its file has been replaced since it started.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("gaugelet").arg(CHILD_COMMAND).arg("--").arg(&shared.settings.library);
    // In a group of its own, so that Ctrl-C reaches only the daemon.
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
}

/// `None` if the child should be replaced at once: only a fresh process finds a card that came back.
async fn sample_until_trouble(
    shared: &Shared,
    child: &mut Child,
    backoff: &mut Backoff,
    told: &mut Vec<String>,
) -> Option<Fault> {
    let mut deadline = shared.settings.deadline * START_DEADLINES;
    let mut replace_at = None;
    loop {
        let (started, wanted) = (Instant::now(), shared.state.lock().wanted.clone());
        let hung =
            || Err(Fault::new("hung", format!("a driver call has not returned in {deadline:?}")));
        let sample = match timeout(deadline, ask(child, &wanted)).await.unwrap_or_else(|_| hung()) {
            Ok(sample) => sample,
            Err(fault) => return Some(fault),
        };
        deadline = shared.settings.deadline;
        let all_up = report_sample(shared, sample, started.elapsed(), told);
        if all_up {
            replace_at = None;
        } else if started
            >= *replace_at.get_or_insert_with(|| Instant::now() + backoff.fail(Instant::now()))
        {
            return None;
        }
        sleep(shared.settings.period.saturating_sub(started.elapsed())).await;
    }
}

async fn ask(child: &mut Child, wanted: &Request) -> Reply {
    let exchange = async {
        child
            .stdin
            .as_mut()?
            .write_all(format!("{}\n", serde_json::to_string(wanted).ok()?).as_bytes())
            .await
            .ok()?;
        let mut lines = BufReader::new(child.stdout.as_mut()?).split(b'\n');
        loop {
            if let Ok(reply) = serde_json::from_slice(&lines.next_segment().await.ok()??) {
                return Some(reply);
            }
        }
    };
    match exchange.await {
        Some(reply) => reply,
        None => {
            let status = child
                .wait()
                .await
                .map_or_else(|error| error.to_string(), |status| status.to_string());
            Err(Fault::new("crashed", format!("the NVML process ended with {status}")))
        }
    }
}

/// Returns whether every card is up.
fn report_sample(
    shared: &Shared,
    mut sample: Sample,
    took: Duration,
    told: &mut Vec<String>,
) -> bool {
    let has_hosts_pids = has_hosts_pids(&shared.proc);
    for process in
        sample.cards.iter_mut().flat_map(|card| &mut card.processes).filter(|_| has_hosts_pids)
    {
        process.memberships = read_text(shared.proc.join(format!("{}/cgroup", process.pid))).ok();
    }
    let mut state = shared.state.lock();
    state.record_sample(sample, has_hosts_pids);
    let faults = state.cards.iter().filter_map(|card| {
        Some(format!("GPU {} is down: {}", card.key(), card.fault.as_ref()?.message))
    });
    tell(shared, faults.collect(), told);
    shared.health.set_up(true);
    shared.health.record_read(took, state.cards.len());
    shared.tried.send_replace(true);
    told.is_empty()
}

fn report_fault(shared: &Shared, fault: &Fault, told: &mut Vec<String>) {
    let mut state = shared.state.lock();
    state.record_fault(fault);
    if state.driver.is_some() {
        shared.health.set_up(false);
        tell(shared, vec![format!("every GPU is down: {}", fault.message)], told);
    } else if !*shared.tried.borrow() {
        // Worth saying only to someone who named a library.
        match shared.settings.is_default_library() {
            true => tracing::debug!("no NVIDIA driver ({})", fault.message),
            false => tracing::info!(
                "no NVIDIA driver ({}); GPUs are read once there is one",
                fault.message
            ),
        }
    }
    shared.tried.send_replace(true);
}

/// Counts the faults that stand now, and logs what has changed since the last ones.
fn tell(shared: &Shared, faults: Vec<String>, told: &mut Vec<String>) {
    for fault in &faults {
        shared.health.count_error(fault);
        if !told.contains(fault) {
            tracing::warn!("nvml: {fault}");
        }
    }
    if faults.is_empty() && !told.is_empty() {
        tracing::info!("nvml: every GPU is up again");
    }
    *told = faults;
}
