//! A Docker or Podman container's limits. They are changed through the engine, which would otherwise undo the
//! change at the next restart.

use anyhow::{Context, Result, anyhow, bail, ensure};
use gaugelet_model::health::Health;
use gaugelet_sources::runtimes::docker::{Client, StatusError, is_not_found};
use serde_json::{Value, json};

use super::request::{Bound, PERIOD_MICROS, Request};
use super::values::{Quota, Values, Weight};

const NANO_CPUS_PER_MICRO: u64 = 1_000_000_000 / PERIOD_MICROS;
const DEFAULT_SHARES: u64 = 1024;
const NO_LIMIT: i64 = -1;

const IDENTITY_FIELDS: &[&str] = &["/Id", "/Name", "/State/Running"];
const LIMIT_FIELDS: &[&str] = &[
    "/HostConfig/CpuShares",
    "/HostConfig/NanoCpus",
    "/HostConfig/CpuQuota",
    "/HostConfig/CpuPeriod",
    "/HostConfig/Memory",
    "/HostConfig/MemoryReservation",
    "/HostConfig/MemorySwap",
    "/HostConfig/RestartPolicy",
];

pub struct Container {
    client: Client,
    pub id: String,
    pub name: String,
    pub is_running: bool,
}

impl Container {
    /// Finds a container by its name, its id or the start of its id.
    pub async fn find(url: &str, name_or_id: &str) -> Result<Option<Container>> {
        if !is_valid_name(name_or_id) {
            return Ok(None);
        }
        let client = Client::new(url, Health::new("docker"));
        let path = format!("/containers/{name_or_id}/json");
        let reply = match client.get_object(&path, IDENTITY_FIELDS).await {
            Ok(reply) => reply,
            Err(error) if is_not_found(&error) => return Ok(None),
            Err(error) if error.is::<StatusError>() => return Err(with_engine_message(error)),
            Err(error) => bail!("no Docker at {url} ({})", error.root_cause()),
        };
        Ok(Some(Container {
            id: reply["Id"].as_str().context("Docker gave no id")?.to_owned(),
            name: reply["Name"].as_str().unwrap_or(name_or_id).trim_start_matches('/').to_owned(),
            is_running: reply["State"]["Running"] == true,
            client,
        }))
    }

    pub async fn read(&self) -> Result<Values> {
        Ok(self.host_config().await?.values())
    }

    pub async fn apply(&self, request: &Request, may_lower: bool) -> Result<()> {
        let before = self.host_config().await?;
        let update = self.update_for(request, &before, may_lower).await?;
        let outcome = self.client.post(&format!("/containers/{}/update", self.id), &update).await;
        let after = self.host_config().await;
        // If the container is still there, a 404 means that the engine lacks the route.
        if outcome.as_ref().is_err_and(is_not_found) && after.is_ok() {
            bail!(
                "this engine's API cannot change a container's limits, as Podman's cannot before 5.1; use `podman update`"
            );
        }
        outcome.map_err(with_engine_message)?;
        let old = before.format_restart_policy();
        let new = after?.format_restart_policy();
        ensure!(old == new, "the engine changed its restart policy from `{old}` to `{new}`");
        Ok(())
    }

    /// The body of the update request.
    async fn update_for(
        &self,
        request: &Request,
        config: &HostConfig,
        may_lower: bool,
    ) -> Result<Value> {
        let mut update = json!({});
        // Podman takes an update with no policy to mean "never restart".
        if let Some(policy) = config.0.get("RestartPolicy") {
            update["RestartPolicy"] = policy.clone();
        }
        if let Some(shares) = request.shares() {
            update["CpuShares"] = shares.into();
        }
        if let Some(soft) = request.memory() {
            update["MemoryReservation"] = soft.into();
        }
        match request.quota() {
            None => {}
            Some(quota) if config.has_only_nano_cpus() => {
                update["NanoCpus"] = self.nano_cpus_for(quota).await?.into();
            }
            Some(Bound::At(micros)) => {
                update["CpuQuota"] = micros.into();
                update["CpuPeriod"] = PERIOD_MICROS.into();
            }
            Some(Bound::Unlimited) => update["CpuQuota"] = NO_LIMIT.into(),
        }
        if let Some(hard) = request.hard_memory(config.bound("Memory"), may_lower) {
            update["Memory"] = hard.into();
            // The engine needs the limit on memory plus swap with each new memory limit.
            update["MemorySwap"] = match config.values().swap_with_new_limit() {
                Bound::At(swap) => (hard + swap).into(),
                Bound::Unlimited => NO_LIMIT.into(),
            };
        }
        Ok(update)
    }

    async fn nano_cpus_for(&self, quota: Bound) -> Result<u64> {
        let info =
            self.client.get_object("/info", &["/NCPU"]).await.map_err(with_engine_message)?;
        let cpus = info["NCPU"].as_u64().context("Docker gave no CPU count")?;
        match quota {
            Bound::At(micros) if micros <= cpus.saturating_mul(PERIOD_MICROS) => {
                Ok(micros * NANO_CPUS_PER_MICRO)
            }
            _ => bail!(
                "it was made with --cpus, so Docker keeps a quota on it, of the machine's CPUs at most; `--cpus {cpus}` gives it them all"
            ),
        }
    }

    async fn host_config(&self) -> Result<HostConfig> {
        let path = format!("/containers/{}/json", self.id);
        let mut reply =
            self.client.get_object(&path, LIMIT_FIELDS).await.map_err(with_engine_message)?;
        Ok(HostConfig(reply["HostConfig"].take()))
    }
}

/// Whether `name` could be a container's name or id, and so is safe to put in a URL.
fn is_valid_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// Gives an error reply the engine's whole message, which says why a limit was refused. The log has only an excerpt.
fn with_engine_message(error: anyhow::Error) -> anyhow::Error {
    let Some(StatusError { status, body }) = error.downcast_ref() else { return error };
    let reply: Value = serde_json::from_str(body).unwrap_or_default();
    let message = reply["message"].as_str().unwrap_or(body);
    anyhow!("Docker responded with status code {}: {message}", status.as_u16())
}

/// The `HostConfig` of an inspect reply.
struct HostConfig(Value);

impl HostConfig {
    /// Docker writes 0 or -1 for a limit that is not set.
    fn number(&self, key: &str) -> Option<u64> {
        self.0[key].as_u64().filter(|number| *number > 0)
    }

    fn bound(&self, key: &str) -> Bound {
        self.number(key).map_or(Bound::Unlimited, Bound::At)
    }

    /// Docker takes a quota only in the form that a container was made with. Podman shows both
    /// forms, and ignores `NanoCpus` in an update.
    fn has_only_nano_cpus(&self) -> bool {
        self.number("NanoCpus").is_some() && self.number("CpuQuota").is_none()
    }

    fn values(&self) -> Values {
        let quota = match self.number("NanoCpus") {
            Some(nanos) if self.has_only_nano_cpus() => Quota {
                micros: Bound::At(nanos / NANO_CPUS_PER_MICRO),
                period_micros: PERIOD_MICROS,
            },
            _ => Quota {
                micros: self.bound("CpuQuota"),
                period_micros: self.number("CpuPeriod").unwrap_or(PERIOD_MICROS),
            },
        };
        let swap = match (self.number("MemorySwap"), self.number("Memory")) {
            (Some(memory_and_swap), Some(memory)) => {
                Bound::At(memory_and_swap.saturating_sub(memory))
            }
            _ => Bound::Unlimited,
        };
        Values {
            weight: Some(Weight::Shares(self.number("CpuShares").unwrap_or(DEFAULT_SHARES))),
            quota: Some(quota),
            soft_memory: Some(self.bound("MemoryReservation")),
            hard_memory: Some(self.bound("Memory")),
            swap: Some(swap),
        }
    }

    /// The policy as `--restart` takes it.
    fn format_restart_policy(&self) -> String {
        let policy = &self.0["RestartPolicy"];
        let name = policy["Name"].as_str().filter(|name| !name.is_empty()).unwrap_or("no");
        match policy["MaximumRetryCount"].as_u64() {
            Some(retries @ 1..) => format!("{name}:{retries}"),
            _ => name.to_owned(),
        }
    }
}
