//! `gaugelet serve`

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use futures_util::FutureExt;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::block_in_place;

use super::reload::Reloader;
use super::stop_signal;
use crate::collector::Collector;
use crate::config::CollectFlags;
use crate::heap;
use crate::outputs::http::{Listener, Server};
use crate::outputs::lines::log_notices;
use crate::recording::{Playhead, Reader};
use crate::startup::{self, Input};

const DEFAULT_LISTEN: &str = "127.0.0.1:9733";
const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);
/// How long requests under way may take after a signal to stop.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Flags {
    /// Address to serve HTTP on; `:PORT` means every IPv4 address [default: 127.0.0.1:9733]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Serve a recording in place of this machine: at its own pace or --interval's, and then its last collection
    #[arg(long, value_name = "FILE|demo")]
    replay: Option<PathBuf>,
    #[command(flatten)]
    collect: CollectFlags,
}

pub async fn run(flags: Flags) -> Result<()> {
    let playhead =
        flags.replay.as_deref().map(|file| Playhead::new(Reader::open(file)?)).transpose()?;
    serve(flags.listen, flags.collect, playhead).await
}

pub async fn serve(
    listen: Option<String>,
    flags: CollectFlags,
    playhead: Option<Playhead>,
) -> Result<()> {
    let (stop, hangups) = (stop_signal()?.shared(), signal(SignalKind::hangup())?);
    let pace = flags.sources.interval;
    let mut config = flags.resolve_for_daemon()?;
    let interval = config.sources.interval.unwrap_or(DEFAULT_INTERVAL);
    let listener =
        bind(listen.as_deref().or(config.listen.as_deref()).unwrap_or(DEFAULT_LISTEN)).await?;
    if playhead.is_none() {
        // The reloader sees to them while the others are served, since compiling one can take long.
        config.found.clear();
    }
    let (reloading, input) =
        (config.reloading.clone(), playhead.clone().map_or(Input::Machine, Input::Recorded));
    let (collector, loader) = tokio::select! {
        started = startup::start(config, interval, input, Arc::new(log_notices)) => started?,
        () = stop.clone() => return Ok(()),
    };
    let names: Vec<_> = collector.plugins().iter().map(|plugin| plugin.name().to_owned()).collect();
    tracing::info!("serving {} at http://{}/metrics", names.join(", "), listener.local_addr()?);

    let server = Server::new(collector);
    let collector = &server.collector;
    collector.begin_all();
    let reloading = async {
        collector.settle().await;
        tokio::spawn(heap::keep_trimming());
        Reloader { loader, reloading, hangups }
            .run(collector, || server.ready.store(true, Ordering::Relaxed))
            .await
    };
    let collecting = async {
        match &playhead {
            Some(playhead) => play(collector, playhead, pace).await,
            None => Ok(collector.run_timer(interval).await),
        }
    };
    let serving = axum::serve(Listener::new(listener), server.clone().router())
        .with_graceful_shutdown(stop.clone());
    tokio::select! {
        biased;
        never = reloading => match never {},
        never = collecting => match never? {},
        served = serving => served?,
        () = stop.then(|()| tokio::time::sleep(GRACE)) => tracing::warn!("gave up on requests still under way"),
    }
    tracing::info!("stopped");
    Ok(())
}

async fn play(
    collector: &Collector,
    playhead: &Playhead,
    pace: Option<Duration>,
) -> Result<Infallible> {
    tracing::info!("this is a replay, and not this machine: {}", playhead.label);
    while let Some(gap) = playhead.gap() {
        tokio::join!(collector.settle(), tokio::time::sleep(pace.unwrap_or(gap)));
        block_in_place(|| playhead.advance())?;
        collector.begin_all();
    }
    collector.settle().await;
    tracing::info!("the recording has ended; its last collection stays");
    std::future::pending().await
}

async fn bind(address: &str) -> Result<TcpListener> {
    let whole = match address.strip_prefix(':') {
        Some(port) => format!("0.0.0.0:{port}"),
        None => address.to_owned(),
    };
    TcpListener::bind(whole).await.with_context(|| format!("cannot listen on `{address}`"))
}
