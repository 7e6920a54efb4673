//! `gaugelet top`

use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use clap::builder::PossibleValuesParser;
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::serve::DEFAULT_PORT;
use super::{logging, print, stop_signal};
use crate::config::{CollectFlags, SourceFlags};
use crate::input::Input;
use crate::startup::{self};
use gaugelet_collector::Collector;
use gaugelet_model::snapshot::WorkloadId;
use gaugelet_outputs::client::{Client, Credentials, StatusCode, origin, parse_url};
use gaugelet_outputs::summary;
use gaugelet_outputs::top::{Screen, as_text};
use gaugelet_outputs::usage::{History, Listing, Usage, View};

const PERIOD: Duration = Duration::from_secs(1);
/// After this long without an answer, the figures are taken off the screen.
const OUTDATED: Duration = Duration::from_secs(5);
const DAEMON_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 256 << 20;

#[derive(Args)]
pub struct Flags {
    /// A running daemon, such as localhost or https://node7:9733 [default: none; it reads this machine itself]
    #[arg(value_name = "DAEMON", conflicts_with_all = ["SourceFlags", "config", "cache_dir"])]
    daemon: Option<String>,
    /// The column to sort by
    #[arg(long, default_value = "cpu", value_parser = PossibleValuesParser::new(Listing::sort_keys()))]
    sort: String,
    /// Show only workloads with this in their name, kind, image, cgroup or status
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// Show every cgroup, and not only containers, jobs and units
    #[arg(long)]
    all: bool,
    /// TOML config file, for its sources and its filter
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where compiled plugins are kept [default: ~/.cache/gaugelet/compiled]
    #[arg(long, value_name = "DIR|none")]
    cache_dir: Option<PathBuf>,
    #[command(flatten)]
    sources: SourceFlags,
    #[command(flatten)]
    login: Login,
}

#[derive(Args)]
#[group(requires = "daemon")]
#[command(next_help_heading = "With a daemon")]
struct Login {
    /// Send the token in this file
    #[arg(long, value_name = "FILE")]
    bearer_token_file: Option<PathBuf>,
    /// The user, for basic authentication
    #[arg(long, value_name = "NAME")]
    username: Option<String>,
    /// That user's password
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Trust these CAs, and not the machine's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A client certificate
    #[arg(long, value_name = "FILE")]
    cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
}

enum Feed {
    Own(Box<(Collector, Usage)>),
    Daemon(Client),
}

pub async fn run(flags: Flags) -> Result<()> {
    let (filter, has_all_kinds) = (flags.filter.clone().unwrap_or_default(), flags.all);
    let mut listing = Listing { filter, has_all_kinds, ..Listing::default() };
    listing.sort_by(&flags.sort);
    let feed = Feed::open(flags).await?;
    let showing = async {
        let view = feed.view().await?;
        if io::stdout().is_terminal() {
            return interact(&feed, Screen::new(view, listing)).await;
        }
        print(as_text(&listing.choose(&view)).as_bytes())?;
        view.error.map_or(Ok(()), |cause| Err(anyhow!(cause)))
    };
    tokio::select! {
        shown = showing => shown,
        never = feed.sample() => match never {},
    }
}

async fn interact(feed: &Feed, mut screen: Screen) -> Result<()> {
    let (detailed, mut wanted) = watch::channel(None);
    let (updates, mut updated) = mpsc::channel(1);
    let fetching = async {
        loop {
            let id = *wanted.borrow_and_update();
            let mut asking = std::pin::pin!(async { (feed.view().await, feed.history(id).await) });
            let (view, history) = match timeout(OUTDATED, &mut asking).await {
                Ok(answers) => answers,
                Err(_) => {
                    drop(updates.send((Err(anyhow!("no answer for {OUTDATED:?}")), None)).await);
                    asking.await
                }
            };
            drop(updates.send((view, id.zip(history))).await);
            drop(timeout(PERIOD, wanted.changed()).await);
        }
    };
    let stop = stop_signal()?;
    tokio::pin!(fetching, stop);

    let mut terminal = ratatui::try_init().context("cannot take over the terminal")?;
    let (diverted, (events, mut happened)) = (logging::divert(), mpsc::unbounded_channel());
    std::thread::spawn(
        move || while event::read().is_ok_and(|event| events.send(event).is_ok()) {},
    );
    let outcome = loop {
        screen.notice = diverted.last_line();
        if let Err(error) = terminal.draw(|frame| screen.draw(frame)) {
            break Err(error).context("cannot draw on the terminal");
        }
        tokio::select! {
            () = &mut fetching => {}
            () = &mut stop => break Ok(()),
            Some((view, history)) = updated.recv() => {
                screen.history = history;
                // Old figures would pass for current ones.
                screen.view = view.unwrap_or_else(|error| View {
                    host: screen.view.host.clone(),
                    error: Some(format!("{error:#}")),
                    ..View::default()
                });
            }
            event = happened.recv() => match event {
                Some(Event::Key(key)) if key.kind == KeyEventKind::Press && !screen.press(key) => break Ok(()),
                Some(_) => drop(detailed.send_if_modified(|id| std::mem::replace(id, screen.detailed()) != *id)),
                None => break Ok(()),
            },
        }
    };
    drop(terminal);
    outcome.and(ratatui::try_restore().context("cannot give the terminal back"))
}

impl Feed {
    async fn open(flags: Flags) -> Result<Feed> {
        if let Some(daemon) = flags.daemon {
            let whole = match daemon.contains("://") {
                true => daemon,
                false if daemon.contains(':') && !daemon.ends_with(']') => {
                    format!("http://{daemon}")
                }
                false => format!("http://{daemon}:{DEFAULT_PORT}"),
            };
            let url = parse_url(&whole).context("the daemon's address")?;
            let Login { bearer_token_file, username, password_file, ca_file, cert_file, key_file } =
                flags.login;
            let tls = Credentials { ca_file, cert_file, key_file, ..Credentials::default() };
            let credentials = Credentials { bearer_token_file, username, password_file, ..tls };
            return Ok(Feed::Daemon(Client::new(&url, credentials, DAEMON_TIMEOUT)?));
        }
        let mut collect = CollectFlags { sources: flags.sources, ..CollectFlags::default() };
        (collect.plugins.config, collect.cache_dir) = (flags.config, flags.cache_dir);
        // Naming one keeps the config's own plugins from being read. It is loaded internally, later.
        collect.plugins.plugins = vec![summary::PLUGIN.to_owned()];
        let mut config = collect.resolve()?;
        (config.plugins, config.state_dir) = (Vec::new(), None);
        let period = config.sources.interval.unwrap_or(PERIOD);
        let (collector, loader) =
            startup::start(config, period, Input::Machine, Arc::new(|_, _| {})).await?;
        Ok(Feed::Own(Box::new((collector, Usage::new(loader.prepare_summary(), period)))))
    }

    async fn sample(&self) -> Infallible {
        match self {
            Feed::Own(own) => own.1.run(&own.0).await,
            Feed::Daemon(..) => std::future::pending().await,
        }
    }

    async fn view(&self) -> Result<View> {
        match self {
            Feed::Own(own) => Ok(own.1.view(&own.0).await),
            Feed::Daemon(client) => ask(client, "").await,
        }
    }

    async fn history(&self, id: Option<WorkloadId>) -> Option<History> {
        match self {
            Feed::Own(own) => own.1.history(id?),
            Feed::Daemon(client) => ask(client, &format!("/{}", id?)).await.ok(),
        }
    }
}

async fn ask<T: DeserializeOwned>(client: &Client, ending: &str) -> Result<T> {
    let daemon = origin(client.url());
    let prefix = client.url().path().trim_end_matches("/metrics").trim_end_matches('/');
    let path = format!("{prefix}/api/v1/usage{ending}");
    let reply = client.get(&path, MAX_ANSWER_BYTES).await.context(daemon.clone())?;
    if reply.status != StatusCode::OK {
        let message = reply.quote(&String::from_utf8_lossy(&reply.body));
        bail!("{daemon} answers {}: {message}", reply.status);
    }
    serde_json::from_slice(&reply.body)
        .with_context(|| format!("{daemon} does not answer as Gaugelet does"))
}
