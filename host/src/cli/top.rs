//! `gaugelet top`

use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use clap::builder::PossibleValuesParser;
use gaugelet_model::snapshot::WorkloadId;
use gaugelet_outputs::client::{Client, Credentials, StatusCode, origin, parse_url};
use gaugelet_outputs::top::{Screen, as_text};
use gaugelet_outputs::usage::{History, Listing, Usage, View};
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::console::print;
use super::logging;
use super::serve::DEFAULT_PORT;
use super::stop::stop_signal;
use crate::config::{CollectFlags, SourceFlags};
use crate::input::Input;
use crate::startup::{self, discard_lines};

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// After this long without an answer, the figures are taken off the screen.
const MAX_VIEW_AGE: Duration = Duration::from_secs(5);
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

/// Where the figures come from.
enum Backend {
    Local(Box<Usage>),
    Daemon(Client),
}

/// What to show next.
struct Update {
    view: Result<View>,
    /// Of the workload whose detail is open.
    history: Option<(WorkloadId, History)>,
}

pub async fn run(flags: Flags) -> Result<()> {
    let filter = flags.filter.clone().unwrap_or_default();
    let mut listing = Listing { filter, has_all_kinds: flags.all, ..Listing::default() };
    listing.sort_by(&flags.sort);
    let backend = match &flags.daemon {
        Some(daemon) => Backend::connect(daemon, flags.login)?,
        None => Backend::start_local(flags).await?,
    };
    let showing = async {
        let view = backend.view().await?;
        if io::stdout().is_terminal() {
            return interact(&backend, Screen::new(view, listing)).await;
        }
        print(as_text(&listing.choose(&view)).as_bytes())?;
        view.error.map_or(Ok(()), |cause| Err(anyhow!(cause)))
    };
    tokio::select! {
        shown = showing => shown,
        never = backend.sample() => match never {},
    }
}

async fn interact(backend: &Backend, mut screen: Screen) -> Result<()> {
    let (open_detail, detail) = watch::channel(None);
    let (update_sender, mut updates) = mpsc::channel(1);
    let mut fetching = pin!(keep_fetching(backend, detail, update_sender));
    let mut stop = pin!(stop_signal()?);

    let mut terminal = ratatui::try_init().context("cannot take over the terminal")?;
    let diverted_log = logging::divert();
    let mut events = read_terminal_events();
    let outcome = loop {
        screen.notice = diverted_log.last_line();
        if let Err(error) = terminal.draw(|frame| screen.draw(frame)) {
            break Err(error).context("cannot draw on the terminal");
        }
        tokio::select! {
            never = &mut fetching => match never {},
            () = &mut stop => break Ok(()),
            Some(update) = updates.recv() => show(update, &mut screen),
            event = events.recv() => {
                let Some(event) = event else { break Ok(()) };
                if let Event::Key(key) = event
                    && key.kind == KeyEventKind::Press
                    && !screen.press(key)
                {
                    break Ok(());
                }
                if *open_detail.borrow() != screen.detailed() {
                    open_detail.send_replace(screen.detailed());
                }
            }
        }
    };
    drop(terminal);
    outcome.and(ratatui::try_restore().context("cannot give the terminal back"))
}

fn read_terminal_events() -> mpsc::UnboundedReceiver<Event> {
    let (sender, events) = mpsc::unbounded_channel();
    thread::spawn(move || while event::read().is_ok_and(|event| sender.send(event).is_ok()) {});
    events
}

/// Sends an update at each interval, and at once when another workload's `detail` is opened.
async fn keep_fetching(
    backend: &Backend,
    mut detail: watch::Receiver<Option<WorkloadId>>,
    updates: mpsc::Sender<Update>,
) -> Infallible {
    loop {
        let workload = *detail.borrow_and_update();
        let mut fetching = pin!(backend.fetch(workload));
        let update = match timeout(MAX_VIEW_AGE, &mut fetching).await {
            Ok(update) => update,
            Err(_) => {
                let view = Err(anyhow!("no answer for {MAX_VIEW_AGE:?}"));
                _ = updates.send(Update { view, history: None }).await;
                fetching.await
            }
        };
        _ = updates.send(update).await;
        _ = timeout(REFRESH_INTERVAL, detail.changed()).await;
    }
}

fn show(update: Update, screen: &mut Screen) {
    screen.history = update.history;
    // An error clears the figures, since old ones would pass for current ones.
    screen.view = update.view.unwrap_or_else(|error| View {
        host: screen.view.host.clone(),
        error: Some(format!("{error:#}")),
        ..View::default()
    });
}

impl Backend {
    fn connect(daemon: &str, login: Login) -> Result<Backend> {
        let has_port = daemon.contains(':') && !daemon.ends_with(']');
        let url = if daemon.contains("://") {
            daemon.to_owned()
        } else if has_port {
            format!("http://{daemon}")
        } else {
            format!("http://{daemon}:{DEFAULT_PORT}")
        };
        let url = parse_url(&url).context("the daemon's address")?;
        let credentials = Credentials {
            bearer_token_file: login.bearer_token_file,
            username: login.username,
            password_file: login.password_file,
            ca_file: login.ca_file,
            cert_file: login.cert_file,
            key_file: login.key_file,
            ..Credentials::default()
        };
        Ok(Backend::Daemon(Client::new(&url, credentials, DAEMON_TIMEOUT)?))
    }

    async fn start_local(flags: Flags) -> Result<Backend> {
        let mut collect = CollectFlags { sources: flags.sources, ..CollectFlags::default() };
        collect.plugins.config = flags.config;
        collect.cache_dir = flags.cache_dir;
        let config = collect.resolve_without_plugins()?;
        let interval = config.sources.interval.unwrap_or(REFRESH_INTERVAL);
        let (collector, loader) =
            startup::start(config, interval, Input::Machine, discard_lines()).await?;
        let usage = Usage::new(Arc::new(collector), loader.summary_starter(), interval);
        Ok(Backend::Local(Box::new(usage)))
    }

    async fn sample(&self) -> Infallible {
        match self {
            Backend::Local(usage) => usage.run().await,
            Backend::Daemon(_) => std::future::pending().await,
        }
    }

    async fn fetch(&self, detail: Option<WorkloadId>) -> Update {
        let view = self.view().await;
        let Some(workload) = detail else { return Update { view, history: None } };
        let history = match self {
            Backend::Local(usage) => usage.history(workload),
            Backend::Daemon(client) => ask(client, &format!("/{workload}")).await.ok(),
        };
        Update { view, history: detail.zip(history) }
    }

    async fn view(&self) -> Result<View> {
        match self {
            Backend::Local(usage) => Ok(usage.view().await),
            Backend::Daemon(client) => ask(client, "").await,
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
