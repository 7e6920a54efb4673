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
use gaugelet_outputs::client::Client;
use gaugelet_outputs::top::{Answer, Question, Screen, as_text};
use gaugelet_outputs::usage::{Listing, Usage, View, clock};
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::console::print;
use super::daemon::{self, Login};
use super::logging;
use super::stop::stop_signal;
use crate::config::{CollectFlags, SourceFlags, find_history};
use crate::input::{Archive, Input, ReplayFlags};
use crate::loader::{PluginCompiler, StoredSummary, summarise_recording};
use crate::startup::{self, discard_lines};

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// After this long without an answer, the figures are taken off the screen.
const MAX_VIEW_AGE: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Flags {
    /// A running daemon, such as localhost or https://node7:9733 [default: none; it reads this machine itself]
    #[arg(value_name = "DAEMON", conflicts_with_all = ["SourceFlags", "replay", "config", "cache_dir", "state_dir"])]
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
    /// TOML config file, for its sources, its filter and its state directory
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where compiled plugins are kept [default: ~/.cache/gaugelet/compiled]
    #[arg(long, value_name = "DIR|none")]
    cache_dir: Option<PathBuf>,
    /// The daemon's state directory, whose history fills the charts [default: the config's, the user's or the service's]
    #[arg(long, value_name = "DIR|none")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    replay: ReplayFlags,
    #[command(flatten)]
    sources: SourceFlags,
    #[command(flatten)]
    login: Login,
}

/// Where the figures come from.
enum Backend {
    Local(Arc<Usage>),
    Daemon(Client),
}

/// A question, with its answer or why there is none.
type Update = (Question, Result<Answer, String>);

pub async fn run(flags: Flags) -> Result<()> {
    let filter = flags.filter.clone().unwrap_or_default();
    let mut listing = Listing { filter, has_all_kinds: flags.all, ..Listing::default() };
    listing.sort_by(&flags.sort);
    let range = flags.replay.range()?;
    let [from, to] = [range.from, range.to].map(|end| end.map(clock::seconds));
    let backend = match &flags.daemon {
        Some(address) => Backend::Daemon(daemon::connect(address, flags.login)?),
        None => Backend::Local(open_local(flags).await?.into()),
    };
    let showing = async {
        let span = from.zip(to).map(|(from, to)| (to - from).ceil().max(1.0));
        let mut question = Question { at: to.or(from), span, workload: None };
        let mut view = backend.view(&question).await?;
        if to.is_none() && from.is_some() && view.moment.earliest > from {
            question.at = view.moment.earliest;
            view = backend.view(&question).await?;
        }
        if io::stdout().is_terminal() {
            return interact(&backend, Screen::new(question, view, listing)).await;
        }
        if !view.moment.is_now {
            tracing::info!("the table is of {}", clock::full(view.moment.time));
        }
        print(as_text(&listing.choose(&view)).as_bytes())?;
        view.error.map_or(Ok(()), |cause| Err(anyhow!(cause)))
    };
    tokio::select! {
        shown = showing => shown,
        never = backend.sample() => match never {},
    }
}

/// The replay that the flags ask for, or else this machine, with its history if that can be read.
async fn open_local(flags: Flags) -> Result<Usage> {
    let (state_dir, config_file) = (flags.state_dir.as_deref(), flags.config.as_deref());
    let mut collect = CollectFlags { sources: flags.sources, ..CollectFlags::default() };
    collect.plugins.config = flags.config.clone();
    collect.cache_dir = flags.cache_dir;
    let config = collect.resolve_without_plugins()?;
    match flags.replay.archive(state_dir, config_file)? {
        Some(Archive::History(directory)) => {
            let past = StoredSummary::open(&directory, PluginCompiler::new(&config, true)?)?;
            Ok(Usage::of_history(format!("the history in {}", directory.display()), past))
        }
        Some(recording) => {
            let player = recording.play(flags.replay.range()?)?;
            let label = player.label.clone();
            let timeline =
                summarise_recording(player, &PluginCompiler::new(&config, true)?).await?;
            Ok(Usage::of_recording(label, timeline))
        }
        None => {
            let interval = config.sources.interval.unwrap_or(REFRESH_INTERVAL);
            let (collector, loader) =
                startup::start(config, interval, Input::Machine, discard_lines()).await?;
            let past = find_history(state_dir, config_file)
                .and_then(|directory| StoredSummary::open(&directory, loader.compiler.clone()));
            Ok(Usage::live(Arc::new(collector), loader.summary_starter(), interval, past))
        }
    }
}

async fn interact(backend: &Backend, mut screen: Screen) -> Result<()> {
    let (ask, question) = watch::channel(screen.question.clone());
    let (update_sender, mut updates) = mpsc::channel(1);
    let mut fetching = pin!(keep_fetching(backend, question, update_sender));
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
            Some((question, answer)) = updates.recv() => screen.show(question, answer),
            event = events.recv() => {
                let Some(event) = event else { break Ok(()) };
                if let Event::Key(key) = event
                    && key.kind == KeyEventKind::Press
                    && !screen.press(key)
                {
                    break Ok(());
                }
                if *ask.borrow() != screen.question {
                    ask.send_replace(screen.question.clone());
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

/// Sends an update at each interval, and at once when the question changes.
async fn keep_fetching(
    backend: &Backend,
    mut questions: watch::Receiver<Question>,
    updates: mpsc::Sender<Update>,
) -> Infallible {
    loop {
        let question = questions.borrow_and_update().clone();
        let mut fetching = pin!(backend.answer(&question));
        let answer = match timeout(MAX_VIEW_AGE, &mut fetching).await {
            Ok(answer) => answer,
            Err(_) => {
                let silence = Err(format!("no answer for {MAX_VIEW_AGE:?}"));
                _ = updates.send((question.clone(), silence)).await;
                fetching.await
            }
        };
        _ = updates.send((question.clone(), answer.map_err(|error| format!("{error:#}")))).await;
        _ = timeout(REFRESH_INTERVAL, questions.changed()).await;
    }
}

impl Backend {
    async fn sample(&self) -> Infallible {
        match self {
            Backend::Local(usage) => usage.run().await,
            Backend::Daemon(_) => std::future::pending().await,
        }
    }

    async fn view(&self, question: &Question) -> Result<View> {
        let Answer::View(view) = self.answer(question).await? else { bail!("there is no table") };
        Ok(*view)
    }

    async fn answer(&self, question: &Question) -> Result<Answer> {
        match self {
            Backend::Local(usage) => {
                usage.wait_for_figures().await;
                let (usage, question) = (usage.clone(), question.clone());
                spawn_blocking(move || question.answer(&usage)).await?
            }
            Backend::Daemon(client) if question.workload.is_some() => {
                Ok(Answer::Detail(daemon::ask(client, &question.route()).await?))
            }
            Backend::Daemon(client) => {
                Ok(Answer::View(daemon::ask(client, &question.route()).await?))
            }
        }
    }
}
