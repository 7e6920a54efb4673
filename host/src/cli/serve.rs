//! `gaugelet serve`

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use futures_util::FutureExt;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::CollectFlags;
use crate::outputs::http::Server;
use crate::outputs::lines::log_notices;
use crate::startup;

const DEFAULT_LISTEN: &str = "127.0.0.1:9733";
const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);
/// How long requests under way may take after a signal to stop.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Flags {
    /// Address to serve HTTP on; `:PORT` means every IPv4 address [default: 127.0.0.1:9733]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    #[command(flatten)]
    collect: CollectFlags,
}

pub async fn run(flags: Flags) -> Result<()> {
    let stop = stop_signal()?.shared();
    let config = flags.collect.resolve()?;
    let interval = config.interval.unwrap_or(DEFAULT_INTERVAL);
    let listener =
        bind(flags.listen.as_deref().or(config.listen.as_deref()).unwrap_or(DEFAULT_LISTEN))
            .await?;
    let server = tokio::select! {
        collector = startup::start(config, interval, None, Arc::new(log_notices)) => Server::new(collector?),
        () = stop.clone() => return Ok(()),
    };
    let names: Vec<_> = server.collector.plugins().iter().map(|plugin| plugin.name()).collect();
    tracing::info!("serving {} at http://{}/metrics", names.join(", "), listener.local_addr()?);

    let serving =
        axum::serve(listener, server.clone().router()).with_graceful_shutdown(stop.clone());
    tokio::select! {
        biased;
        never = collect_for_ever(&server, interval) => match never {},
        served = serving => served?,
        () = stop.then(|()| tokio::time::sleep(GRACE)) => tracing::warn!("gave up on requests still under way"),
    }
    tracing::info!("stopped");
    Ok(())
}

async fn collect_for_ever(server: &Server, interval: Duration) -> Infallible {
    server.collector.collect_all().await;
    server.ready.store(true, Ordering::Relaxed);
    server.collector.run_timer(interval).await
}

async fn bind(address: &str) -> Result<TcpListener> {
    let whole = match address.strip_prefix(':') {
        Some(port) => format!("0.0.0.0:{port}"),
        None => address.to_owned(),
    };
    TcpListener::bind(whole).await.with_context(|| format!("cannot listen on `{address}`"))
}

fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
