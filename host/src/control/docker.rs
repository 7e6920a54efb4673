//! A Docker container's limits. They are changed through the engine, which would otherwise undo the
//! change at the next restart.

use anyhow::{Context, Result, anyhow};
use bollard::Docker;
use bollard::errors::Error;
use bollard::models::ContainerUpdateBody;
use serde_json::Value;

use super::limits::{Bound, PERIOD_MICROS, Request, Values};
use crate::sources::docker::{connect, leniently, within_deadline};

const NANO_CPUS_PER_MICRO: u64 = 1_000_000_000 / PERIOD_MICROS;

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

    async fn host_config(&self) -> Result<impl Fn(&str) -> Option<u64>> {
        let reply: Value =
            leniently(within_deadline(self.docker.inspect_container(&self.id, None)).await?)?;
        // Docker says 0 or -1 of what is not set.
        Ok(move |key: &str| reply["HostConfig"][key].as_u64().filter(|number| *number > 0))
    }

    pub async fn read(&self) -> Result<Values> {
        let setting = self.host_config().await?;
        let bound = |number: Option<u64>| number.map_or(Bound::Unlimited, Bound::At);
        let quota =
            setting("NanoCpus").map(|nanos| nanos / NANO_CPUS_PER_MICRO).or(setting("CpuQuota"));
        Ok(Values {
            weight: Some(("shares", setting("CpuShares").unwrap_or(1024))),
            quota: Some((bound(quota), setting("CpuPeriod").unwrap_or(PERIOD_MICROS))),
            soft_memory: Some(bound(setting("MemoryReservation"))),
            hard_memory: Some(bound(setting("Memory"))),
        })
    }

    pub async fn apply(&self, request: &Request, may_lower: bool) -> Result<()> {
        let setting = self.host_config().await?;
        let signed = |number: u64| i64::try_from(number).ok();
        let mut update = ContainerUpdateBody {
            cpu_shares: request.shares().and_then(signed),
            memory_reservation: request.memory().and_then(signed),
            ..ContainerUpdateBody::default()
        };
        // A container made with `--cpus` refuses a quota in any other form, and can never be without one.
        match (request.quota(), setting("NanoCpus")) {
            (None, _) => {}
            (Some(quota), Some(_)) => {
                let info = leniently(within_deadline(self.docker.info()).await?)?;
                let all =
                    info["NCPU"].as_u64().context("Docker gave no CPU count")? * PERIOD_MICROS;
                let micros = if let Bound::At(micros) = quota { micros.min(all) } else { all };
                update.nano_cpus = signed(micros * NANO_CPUS_PER_MICRO);
            }
            (Some(Bound::At(micros)), None) => {
                (update.cpu_quota, update.cpu_period) = (signed(micros), signed(PERIOD_MICROS))
            }
            (Some(Bound::Unlimited), None) => update.cpu_quota = Some(-1),
        }
        if let Some(hard) =
            request.hard_memory(setting("Memory").map_or(Bound::Unlimited, Bound::At), may_lower)
        {
            // The engine wants the limit on memory plus swap restated. Its allowance of swap is kept.
            let swap = setting("MemorySwap")
                .zip(setting("Memory"))
                .map(|(both, old)| both.saturating_sub(old));
            (update.memory, update.memory_swap) =
                (signed(hard), swap.map_or(Some(-1), |swap| signed(hard + swap)));
        }
        Ok(within_deadline(self.docker.update_container(&self.id, update)).await??)
    }
}
