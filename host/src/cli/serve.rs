//! `gaugelet serve`

mod own_metrics;
mod pace;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use futures_util::FutureExt;
use gaugelet_collector::{Collector, LineSink};
use gaugelet_model::report::{Reporter, Request};
pub use gaugelet_outputs::http::DEFAULT_PORT;
use gaugelet_outputs::http::{
    self, Access, AccessFiles, Address, AllowedSites, Reports, Server, Sites,
};
use gaugelet_outputs::lines::log_notices;
use gaugelet_outputs::push::{Pusher, Sender, keep_queues};
use gaugelet_outputs::usage::Usage;
use gaugelet_util::{heap, panics};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::block_in_place;
use tokio::time::sleep;

use self::own_metrics::add_own_metrics;
use self::pace::{play, run_timer};
use super::reload::Reloader;
use super::stop::stop_signal;
use crate::config::{CollectFlags, Config, PushFlags};
use crate::history::Recorder;
use crate::input::{Input, Replay, ReplayFlags};
use crate::loader::StoredSummary;
use crate::report_sink::ReportSink;
use crate::startup;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);
/// How long requests under way may take after a signal to stop.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);
/// The time between samples for the page and for `top`, while somebody looks at either.
const USAGE_INTERVAL: Duration = Duration::from_secs(2);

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
    /// Keep no history in the state directory
    #[arg(long)]
    pub no_history: bool,
    #[command(flatten)]
    pub replay: ReplayFlags,
    #[command(flatten)]
    pub collect: CollectFlags,
    #[command(flatten)]
    pub push: PushFlags,
}

pub async fn run(flags: Flags) -> Result<()> {
    let replay = flags.replay.open(&flags.collect)?;
    serve(flags, replay).await
}

pub async fn serve(mut flags: Flags, replay: Option<Replay>) -> Result<()> {
    panics::exit_on_panic();
    let stop = stop_signal()?.shared();
    let hangups = signal(SignalKind::hangup())?;
    // With a handler, a file that reaches `ulimit -f` is a failed write and does not kill the daemon.
    let _oversized_files = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    flags.collect.plugins.is_for_daemon = replay.is_none();
    let mut config = flags.collect.clone().resolve_for_daemon()?;
    // A replay leaves the state directory to the daemon that writes it.
    config.state_dir.take_if(|_| replay.is_some());
    config.history.take_if(|_| flags.no_history);
    let interval = config.sources.interval.unwrap_or(DEFAULT_INTERVAL);
    if replay.is_some() {
        config.push = config.push.without_lines();
    }
    let push_settings = std::mem::take(&mut flags.push).resolve(&config.push)?;
    let pusher = push_settings.map(|settings| Pusher::new(settings, Sender::Daemon)).transpose()?;
    let (listener, access) = listen(&flags, &config).await?;
    if let Some(state_dir) = &config.state_dir {
        keep_queues(state_dir, pusher.as_deref())?;
    }

    let mut history = Recorder::open(&config);
    let why_no_history = match (&replay, &config.history) {
        (Some(_), _) => "this is a replay",
        (_, None) => "it is switched off, by --no-history or `history = false`",
        _ => "the daemon has no state directory",
    };
    let report_sink = history.as_ref().map(|history| ReportSink::new(history.writer()));
    let input = match &replay {
        Some(replay) => Input::ServedReplay(replay.clone()),
        None => {
            // The reloader loads the plugins of the directory and of registries while the others
            // are served, since compiling one can take long.
            config.found.clear();
            Input::Machine
        }
    };
    let lines = line_sink(report_sink.clone(), pusher.clone());
    let reloading = config.reloading.clone();
    let (collector, loader) = tokio::select! {
        started = startup::start(config, interval, input, lines) => started?,
        () = stop.clone() => return Ok(()),
    };
    let collector = Arc::new(collector);
    announce(&collector, &listener, &access)?;
    let past = history.as_ref().context(why_no_history);
    let past = past.map(|history| StoredSummary::at(history.state_dir(), loader.compiler.clone()));
    let usage = Usage::live(collector.clone(), loader.summary_starter(), USAGE_INTERVAL, past);
    let reports = stored_reports(history.as_ref(), replay.is_some());
    let server = Server::new(collector.clone(), usage, pusher.clone(), reports);
    if let Some(report_sink) = report_sink {
        report_sink.announce(&collector);
    }
    add_own_metrics(&collector, &server, &access, replay.is_some());
    if let Some(history) = &mut history {
        history.start(loader.registry.clone());
        let writer = history.writer();
        collector.add_own_metrics(move || writer.metrics());
    }

    collector.trigger(Request::FULL);
    let reloading = async {
        collector.collect(Request::UNDER_WAY).await;
        tokio::spawn(heap::keep_trimming());
        let when_loaded = || {
            pusher.iter().for_each(|pusher| pusher.warn_of_missing_plugins(&*collector));
            server.set_ready();
        };
        Reloader { loader, reloading, hangups }.run(&collector, when_loaded).await
    };
    let collecting = async {
        match &replay {
            Some(replay) => play(&collector, replay, flags.collect.sources.interval).await,
            None => Ok(run_timer(&collector, interval).await),
        }
    };
    let serving = async {
        tokio::select! {
            biased;
            never = reloading => match never {},
            never = collecting => match never? {},
            never = server.usage.run() => match never {},
            () = http::serve(server.clone(), listener, access, stop.clone()) => {}
            () = stop.clone().then(|()| sleep(SHUTDOWN_TIMEOUT)) => {
                tracing::warn!("gave up on requests still under way");
            }
        }
        Ok(())
    };
    tokio::try_join!(serving, push(pusher.clone(), collector.clone(), stop.clone()))?;
    collector.finish().await;
    if let Some(history) = history {
        history.finish().await;
    }
    // The flush comes last, because the last collection can still give lines.
    if let Some(pusher) = pusher {
        block_in_place(|| pusher.flush());
    }
    tracing::info!("stopped");
    Ok(())
}

/// Gives plugins' lines to everything in the daemon that takes them.
fn line_sink(reports: Option<Arc<ReportSink>>, pusher: Option<Arc<Pusher>>) -> LineSink {
    Arc::new(move |plugin, lines| {
        if let Some(reports) = &reports {
            reports.take(plugin, lines);
        }
        if let Some(pusher) = &pusher {
            pusher.send_lines(plugin, lines);
        }
        log_notices(plugin, lines);
    })
}

/// Binds the address and sets up who may connect. Flags win over the config.
async fn listen(flags: &Flags, config: &Config) -> Result<(TcpListener, Arc<Access>)> {
    let default_address = format!("127.0.0.1:{DEFAULT_PORT}");
    let address = flags.listen.as_ref().or(config.listen.as_ref()).unwrap_or(&default_address);
    let address = Address::parse(address)?;
    let listener = address.bind().await?;
    let allowed = AllowedSites {
        hosts: flags_or(&flags.allow_host, &config.allowed_sites.hosts),
        origins: flags_or(&flags.allow_origin, &config.allowed_sites.origins),
    };
    let files = AccessFiles {
        web_config: flags.web_config.clone().or(config.access.web_config.clone()),
        bearer_tokens: flags.bearer_token_file.clone().or(config.access.bearer_tokens.clone()),
    };
    let sites = Sites::new(&allowed, &address.host, listener.local_addr()?.ip())?;
    Ok((listener, Access::start(files, sites)?))
}

fn stored_reports(history: Option<&Recorder>, is_replay: bool) -> Reports {
    Reports::new(match history {
        Some(history) => {
            Ok(gaugelet_history::History::at(history.state_dir(), gaugelet_sources::catalogue()))
        }
        None if is_replay => Err(
            "this daemon serves a replay, and keeps no reports; `gaugelet report` reads a history's",
        ),
        None => Err("history is off, so no reports are kept"),
    })
}

fn flags_or(flags: &[String], configured: &[String]) -> Vec<String> {
    if flags.is_empty() { configured.to_vec() } else { flags.to_vec() }
}

fn announce(collector: &Collector, listener: &TcpListener, access: &Access) -> Result<()> {
    let names: Vec<_> = collector.status().plugins.into_iter().map(|plugin| plugin.name).collect();
    let address = listener.local_addr()?;
    let scheme = if access.tls().is_some() { "https" } else { "http" };
    access.warn_if_exposed(address);
    tracing::info!("serving {} at {scheme}://{address}/metrics", names.join(", "));
    Ok(())
}

/// Pushes until `stop`, in a task of its own, because encoding blocks the task that does it.
async fn push(
    pusher: Option<Arc<Pusher>>,
    collector: Arc<Collector>,
    stop: impl Future<Output = ()> + Send + 'static,
) -> Result<()> {
    let Some(pusher) = pusher else { return Ok(()) };
    let pushing = async move { pusher.push_until(&*collector, stop).await };
    tokio::spawn(panics::essential(pushing)).await.context("pushing has failed")
}
