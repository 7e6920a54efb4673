//! `gaugelet report`

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use gaugelet_history::History;
use gaugelet_history::reports::{Order, ReportQuery};
use gaugelet_outputs::client::Client;
use gaugelet_outputs::reports::{Report, detail, table};
use gaugelet_util::text::excerpt;
use gaugelet_util::time::TimeRange;
use serde::Deserialize;
use tokio::task::block_in_place;

use super::console::print;
use super::daemon::{self, Login};
use crate::config::find_history;

const PAGE_SIZE: usize = 1000;
/// How many reports the table and the fuller view show by default.
const TABLE_LIMIT: usize = 1000;
const DETAIL_LIMIT: usize = 20;

#[derive(Args)]
pub struct Flags {
    /// Show all there is of one workload: its name, its pod, its job id, or the start of its container's id
    name: Option<String>,
    /// Only what ended since then, such as 1d, 03:00 or a date
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<String>,
    /// Only what had ended by then
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<String>,
    /// How to print them [default: table; with a NAME, detail]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Only the newest N [default: 1000 in a table, 20 in detail, and all as JSON]
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// Ask a running daemon, such as localhost or https://node7:9733 [default: none; it reads the history itself]
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["state_dir", "config"])]
    daemon: Option<String>,
    /// The daemon's state directory [default: the config's, else the usual ones]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The daemon's TOML config file, for its state directory
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    login: Login,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Detail,
    Json,
}

enum Backend {
    Local(History),
    Daemon(Client),
}

/// A page of reports, as `/api/v1/reports` gives it.
#[derive(Deserialize)]
struct Page {
    reports: Vec<Report>,
    next: Option<String>,
    notice: Option<String>,
}

pub async fn run(flags: Flags) -> Result<()> {
    let range = TimeRange::parse(flags.since.as_deref(), flags.until.as_deref())?;
    let backend = match &flags.daemon {
        Some(address) => Backend::Daemon(daemon::connect(address, flags.login)?),
        None => {
            let state_dir = find_history(flags.state_dir.as_deref(), flags.config.as_deref())?;
            Backend::Local(History::open(&state_dir, gaugelet_sources::catalogue())?)
        }
    };
    let format =
        flags.format.unwrap_or(if flags.name.is_some() { Format::Detail } else { Format::Table });
    let limit = flags.limit.map(NonZeroUsize::get).or(match format {
        Format::Table => Some(TABLE_LIMIT),
        Format::Detail => Some(DETAIL_LIMIT),
        Format::Json => None,
    });
    let mut query = ReportQuery {
        name: flags.name,
        since: range.from,
        until: range.to,
        // With no limit each page is printed as it comes. With one, the newest are gathered and turned round.
        order: if limit.is_some() { Order::NewestFirst } else { Order::OldestFirst },
        limit: PAGE_SIZE,
        cursor: None,
    };

    let mut newest = Vec::new();
    let mut count = 0;
    let last_page = loop {
        query.limit = limit.map_or(PAGE_SIZE, |limit| PAGE_SIZE.min(limit - count));
        let mut page = backend.page(&query).await?;
        count += page.reports.len();
        if limit.is_some() {
            newest.append(&mut page.reports);
        } else {
            print_reports(&page.reports, format)?;
        }
        match &page.next {
            Some(next) if limit.is_none_or(|limit| count < limit) => {
                query.cursor = Some(next.parse()?)
            }
            _ => break page,
        }
    };
    newest.reverse();
    print_reports(&newest, format)?;

    if count == 0 {
        tracing::info!("{}", explain_none(&query, &backend));
    } else if last_page.next.is_some() {
        tracing::info!("these are the newest {count}; --limit or --until shows older reports");
    }
    if let Some(notice) = last_page.notice {
        tracing::warn!("{}", excerpt(&notice));
    }
    Ok(())
}

fn print_reports(reports: &[Report], format: Format) -> Result<()> {
    if reports.is_empty() {
        return Ok(());
    }
    let text = match format {
        Format::Table => table(reports, terminal_width()),
        Format::Detail => reports.iter().map(detail).collect::<Vec<_>>().join("\n"),
        Format::Json => reports.iter().map(Report::json_line).collect(),
    };
    print(text.as_bytes())
}

fn terminal_width() -> Option<usize> {
    let (columns, _) = io::stdout().is_terminal().then(ratatui::crossterm::terminal::size)?.ok()?;
    Some(usize::from(columns)).filter(|columns| *columns > 0)
}

fn explain_none(query: &ReportQuery, backend: &Backend) -> String {
    let name = query.name.as_deref().map(|name| format!(" for `{}`", excerpt(name)));
    let time = if query.since.or(query.until).is_some() { " from that time" } else { "" };
    let (place, condition) = match backend {
        Backend::Local(history) => {
            (history.path().display().to_string(), ", if the daemon has the plugin `report`")
        }
        Backend::Daemon(_) => ("the daemon".to_owned(), ""),
    };
    format!(
        "{place} has no report{}{time}; a workload gets one when it ends{condition}",
        name.unwrap_or_default()
    )
}

impl Backend {
    async fn page(&self, query: &ReportQuery) -> Result<Page> {
        match self {
            Backend::Local(history) => {
                let page = block_in_place(|| history.reports(query))?;
                let reports = page.reports.iter().map(|text| serde_json::from_str(text));
                Ok(Page {
                    reports: reports
                        .collect::<Result<_, _>>()
                        .context("a stored report is damaged")?,
                    next: page.next.map(|cursor| cursor.to_string()),
                    notice: None,
                })
            }
            Backend::Daemon(client) => daemon::ask(client, &route(query)).await,
        }
    }
}

/// The times are sent as they were worked out here, since the daemon may be in another zone.
fn route(query: &ReportQuery) -> String {
    let rfc3339 = |nanos| {
        humantime::format_rfc3339_nanos(UNIX_EPOCH + Duration::from_nanos(nanos)).to_string()
    };
    let parameters = [
        ("name", query.name.clone()),
        ("since", query.since.map(rfc3339)),
        ("until", query.until.map(rfc3339)),
        ("order", (query.order == Order::OldestFirst).then(|| "oldest".to_owned())),
        ("limit", Some(query.limit.to_string())),
        ("cursor", query.cursor.map(|cursor| cursor.to_string())),
    ];
    let given = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let text = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    format!("/api/v1/reports?{text}")
}
