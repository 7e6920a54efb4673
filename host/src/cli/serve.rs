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
use crate::config::{CollectFlags, PushFlags};
use crate::input::Input;
use crate::startup::{self};
use gaugelet_collector::{Collector, own_family};
use gaugelet_model::metrics::{Kind, Samples};
pub use gaugelet_outputs::http::DEFAULT_PORT;
use gaugelet_outputs::http::{Access, AccessFiles, Address, AllowedSites, Server, Sites};
use gaugelet_outputs::lines::log_notices;
use gaugelet_outputs::push::{Pusher, Sender};
use gaugelet_outputs::usage::Usage;
use gaugelet_recording::{Player, Reader};
use gaugelet_util::stderr;
use gaugelet_util::{heap, panics};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);
/// How long requests under way may take after a signal to stop.
const GRACE: Duration = Duration::from_secs(3);
/// Between samples for the page and for `top`, while one of them looks.
const USAGE_PERIOD: Duration = Duration::from_secs(2);

#[derive(Args, Default)]
pub struct Flags {
    /// Address to serve HTTP on; `:PORT` means every address [default: 127.0.0.1:9733]
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: Option<String>,
    /// TLS and basic authentication, in the format of Prometheus's --web.config.file
    #[arg(long, alias = "web.config.file", value_name = "FILE")]
    pub web_config: Option<PathBuf>,
    /// Admit clients that send one of this file's lines as a bearer token
    #[arg(long, value_name = "FILE")]
    pub bearer_token_file: Option<PathBuf>,
    /// With no authentication on loopback, answer requests for this name too, such as a proxy's; repeatable
    #[arg(long, value_name = "NAME")]
    pub allow_host: Vec<String>,
    /// Let scripts of this web site load the routes, as in https://ui.example.com; repeatable
    #[arg(long, value_name = "ORIGIN")]
    pub allow_origin: Vec<String>,
    /// Serve a recording in place of this machine: at its own pace or --interval's, and then its last collection
    #[arg(long, value_name = "FILE|demo")]
    pub replay: Option<PathBuf>,
    #[command(flatten)]
    pub collect: CollectFlags,
    #[command(flatten)]
    pub push: PushFlags,
}

pub async fn run(flags: Flags) -> Result<()> {
    let player = flags
        .replay
        .as_deref()
        .map(|file| Player::new(Reader::open(file, gaugelet_sources::catalogue())?))
        .transpose()?;
    serve(flags, player).await
}

pub async fn serve(flags: Flags, player: Option<Player>) -> Result<()> {
    panics::exit_on_panic();
    let (stop, hangups) = (stop_signal()?.shared(), signal(SignalKind::hangup())?);
    let pace = flags.collect.sources.interval;
    let mut config = flags.collect.resolve_for_daemon()?;
    let interval = config.sources.interval.unwrap_or(DEFAULT_INTERVAL);
    let pushing = flags.push.resolve(&config.push)?;
    let pusher = pushing.map(|settings| Pusher::new(settings, Sender::Daemon)).transpose()?;
    let address = flags.listen.or(config.listen.take());
    let address = Address::parse(&address.unwrap_or_else(|| format!("127.0.0.1:{DEFAULT_PORT}")))?;
    let listener = address.bind().await?;
    let allowed = AllowedSites {
        hosts: flags_or(flags.allow_host, &config.allowed_sites.hosts),
        origins: flags_or(flags.allow_origin, &config.allowed_sites.origins),
    };
    let files = AccessFiles {
        web_config: flags.web_config.or(config.access.web_config.take()),
        bearer_tokens: flags.bearer_token_file.or(config.access.bearer_tokens.take()),
    };
    let sites = Sites::new(&allowed, &address.host, listener.local_addr()?.ip())?;
    let access = Access::start(files, sites)?;
    if player.is_none() {
        // The reloader sees to them while the others are served, since compiling one can take long.
        config.found.clear();
    }
    let (reloading, input) =
        (config.reloading.clone(), player.clone().map_or(Input::Machine, Input::Recorded));
    let (mut collector, loader) = tokio::select! {
        started = startup::start(config, interval, input, Arc::new(log_notices)) => started?,
        () = stop.clone() => return Ok(()),
    };
    announce(&collector, &listener, &access)?;
    let of_access = access.clone();
    collector.add_own_metrics(move || of_access.own_metrics());
    // A replay gives the same output whether it is served or printed.
    if collector.replayed().is_none() {
        collector.add_own_metrics(log_metrics);
    }

    let server = Server::new(collector, Usage::new(loader.prepare_summary(), USAGE_PERIOD), pusher);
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
        match &player {
            Some(player) => play(collector, player, pace).await,
            None => Ok(collector.run_timer(interval).await),
        }
    };
    // A task of its own, since it encodes in place.
    let pushing = server.pusher.clone().map(|pusher| {
        let (server, stop) = (server.clone(), stop.clone());
        tokio::spawn(gaugelet_util::panics::essential(async move {
            pusher.push_until(&server.collector, stop).await
        }))
    });
    let pushing = async {
        match pushing {
            Some(task) => task.await.context("pushing has failed"),
            None => Ok(()),
        }
    };
    let serving = async {
        tokio::select! {
            biased;
            never = reloading => match never {},
            never = collecting => match never? {},
            never = server.usage.run(collector) => match never {},
            () = server.clone().serve(listener, access, stop.clone()) => {}
            () = stop.then(|()| tokio::time::sleep(GRACE)) => tracing::warn!("gave up on requests still under way"),
        }
        Ok(())
    };
    tokio::try_join!(serving, pushing)?;
    server.collector.store_states();
    tracing::info!("stopped");
    Ok(())
}

fn flags_or(flags: Vec<String>, configured: &[String]) -> Vec<String> {
    if flags.is_empty() { configured.to_vec() } else { flags }
}

fn announce(collector: &Collector, listener: &TcpListener, access: &Access) -> Result<()> {
    let names: Vec<_> = collector.plugins().iter().map(|plugin| plugin.name().to_owned()).collect();
    let (address, scheme) = (listener.local_addr()?, access.tls().map_or("http", |_| "https"));
    access.warn_if_exposed(address);
    tracing::info!("serving {} at {scheme}://{address}/metrics", names.join(", "));
    Ok(())
}

async fn play(
    collector: &Collector,
    player: &Player,
    pace: Option<Duration>,
) -> Result<Infallible> {
    tracing::info!("this is a replay, and not this machine: {}", player.label);
    while let Some(gap) = player.gap() {
        tokio::join!(collector.settle(), tokio::time::sleep(pace.unwrap_or(gap)));
        block_in_place(|| player.advance())?;
        collector.begin_all();
    }
    collector.settle().await;
    tracing::info!("the recording has ended; its last collection stays");
    std::future::pending().await
}

fn log_metrics() -> Vec<Samples> {
    vec![own_family(
        "log_dropped_lines_total",
        Kind::Counter,
        "Lines of the log that were dropped because stderr was not read.",
        [(vec![], stderr::dropped_lines() as f64)],
    )]
}
