//! A Docker or Podman container's limits. They are changed through the engine, which would otherwise undo the
//! change at the next restart.

use anyhow::{Context, Result, anyhow, bail, ensure};
use bollard::Docker;
use bollard::errors::Error;
use bollard::models::{ContainerUpdateBody, RestartPolicy};
use serde_json::Value;

use super::request::{Bound, PERIOD_MICROS, Request};
use super::values::{Quota, Values, Weight};
use gaugelet_sources::docker::{connect, leniently, within_deadline};

const NANO_CPUS_PER_MICRO: u64 = 1_000_000_000 / PERIOD_MICROS;
const DEFAULT_SHARES: u64 = 1024;
const NO_LIMIT: i64 = -1;

pub struct Container {
    docker: Docker,
    pub id: String,
    pub name: String,
    pub is_running: bool,
}

impl Container {
    /// By its name, its id or the start of that.
    pub async fn find(url: &str, word: &str) -> Result<Option<Container>> {
        if word.is_empty()
            || !word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
            || word.starts_with('.')
        {
            return Ok(None);
        }
        let docker = connect(url)
            .await
            .map_err(|error| anyhow!("no Docker at {url} ({})", error.root_cause()))?;
        let reply = match leniently(within_deadline(docker.inspect_container(word, None)).await?) {
            Err(error)
                if matches!(
                    error.downcast_ref(),
                    Some(Error::DockerResponseServerError { status_code: 404, .. })
                ) =>
            {
                return Ok(None);
            }
            other => other?,
        };
        Ok(Some(Container {
            id: reply["Id"].as_str().context("Docker gave no id")?.to_owned(),
            name: reply["Name"].as_str().unwrap_or(word).trim_start_matches('/').to_owned(),
            is_running: reply["State"]["Running"] == true,
            docker,
        }))
    }

    async fn host_config(&self) -> Result<HostConfig> {
        let mut reply =
            leniently(within_deadline(self.docker.inspect_container(&self.id, None)).await?)?;
        Ok(HostConfig(reply.get_mut("HostConfig").map(Value::take).unwrap_or_default()))
    }

    pub async fn read(&self) -> Result<Values> {
        Ok(self.host_config().await?.values())
    }

    pub async fn apply(&self, request: &Request, may_lower: bool) -> Result<()> {
        let config = self.host_config().await?;
        let mut update = ContainerUpdateBody {
            cpu_shares: request.shares().and_then(signed),
            memory_reservation: request.memory().and_then(signed),
            // Podman takes an update with no policy to mean "never restart".
            restart_policy: config.restart_policy()?,
            ..ContainerUpdateBody::default()
        };
        match request.quota() {
            None => {}
            Some(quota) if config.has_only_nano_cpus() => {
                update.nano_cpus = signed(self.nano_cpus_for(quota).await?);
            }
            Some(Bound::At(micros)) => {
                update.cpu_quota = signed(micros);
                update.cpu_period = signed(PERIOD_MICROS);
            }
            Some(Bound::Unlimited) => update.cpu_quota = Some(NO_LIMIT),
        }
        if let Some(hard) = request.hard_memory(config.bound("Memory"), may_lower) {
            update.memory = signed(hard);
            // The engine wants the limit on memory plus swap restated.
            update.memory_swap = match config.values().swap_with_new_limit() {
                Bound::At(swap) => signed(hard + swap),
                Bound::Unlimited => Some(NO_LIMIT),
            };
        }
        let outcome = within_deadline(self.docker.update_container(&self.id, update)).await?;
        let after = self.host_config().await;
        match outcome {
            // The container is still there, so it is the route that is not.
            Err(Error::DockerResponseServerError { status_code: 404, .. }) if after.is_ok() => {
                bail!(
                    "this engine's API cannot change a container's limits, as Podman's cannot before 5.1; use `podman update`"
                )
            }
            other => other?,
        }
        let [old, new] = [&config, &after?].map(HostConfig::spell_restart_policy);
        ensure!(old == new, "the engine changed its restart policy from `{old}` to `{new}`");
        Ok(())
    }

    async fn nano_cpus_for(&self, quota: Bound) -> Result<u64> {
        let info = leniently(within_deadline(self.docker.info()).await?)?;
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
}

fn signed(number: u64) -> Option<i64> {
    number.try_into().ok()
}

/// That part of an inspect reply.
struct HostConfig(Value);

impl HostConfig {
    /// Docker says 0 or -1 of what is not set.
    fn number(&self, key: &str) -> Option<u64> {
        self.0[key].as_u64().filter(|number| *number > 0)
    }

    fn bound(&self, key: &str) -> Bound {
        self.number(key).map_or(Bound::Unlimited, Bound::At)
    }

    /// Docker takes a quota only in the form that a container was made with. Podman shows both
    /// forms, and ignores this one in an update.
    fn has_only_nano_cpus(&self) -> bool {
        self.number("NanoCpus").is_some() && self.number("CpuQuota").is_none()
    }

    fn values(&self) -> Values {
        let quota = match self.number("NanoCpus").filter(|_| self.has_only_nano_cpus()) {
            Some(nanos) => Quota {
                micros: Bound::At(nanos / NANO_CPUS_PER_MICRO),
                period_micros: PERIOD_MICROS,
            },
            None => Quota {
                micros: self.bound("CpuQuota"),
                period_micros: self.number("CpuPeriod").unwrap_or(PERIOD_MICROS),
            },
        };
        let swap = self.number("MemorySwap").zip(self.number("Memory"));
        Values {
            weight: Some(Weight::Shares(self.number("CpuShares").unwrap_or(DEFAULT_SHARES))),
            quota: Some(quota),
            soft_memory: Some(self.bound("MemoryReservation")),
            hard_memory: Some(self.bound("Memory")),
            swap: Some(
                swap.map_or(Bound::Unlimited, |(both, hard)| Bound::At(both.saturating_sub(hard))),
            ),
        }
    }

    fn restart_policy(&self) -> Result<Option<RestartPolicy>> {
        serde_json::from_value(self.0["RestartPolicy"].clone())
            .context("its restart policy is of an unknown kind, and an update might lose it")
    }

    /// As `--restart` takes it.
    fn spell_restart_policy(&self) -> String {
        let policy = &self.0["RestartPolicy"];
        let name = policy["Name"].as_str().filter(|name| !name.is_empty()).unwrap_or("no");
        match policy["MaximumRetryCount"].as_u64() {
            Some(retries @ 1..) => format!("{name}:{retries}"),
            _ => name.to_owned(),
        }
    }
}
