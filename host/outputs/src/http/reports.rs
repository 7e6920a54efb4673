//! `/api/v1/reports`

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use gaugelet_history::History;
use gaugelet_history::reports::{Order, Page, ReportQuery};
use gaugelet_model::report::Reporter;
use gaugelet_util::text::{excerpt, suggest};
use gaugelet_util::time::TimeRange;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::refuse::refuse;
use crate::reports::{NO_PLUGIN, PLUGIN};

const DEFAULT_LIMIT: usize = 1000;
const MAX_LIMIT: usize = 10_000;
/// The history's own thread makes the file, so a new daemon can be asked before there is one.
const START_TIME: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const PARAMETERS: [&str; 6] = ["name", "since", "until", "order", "limit", "cursor"];

/// The reports that a daemon serves.
pub struct Reports {
    /// The history that holds them, or else why there is none.
    history: Result<History, &'static str>,
    /// One query runs at a time, so that a slow disk ties up only one thread.
    turn: Arc<Mutex<()>>,
    started: Instant,
}

impl Reports {
    pub fn new(history: Result<History, &'static str>) -> Reports {
        Reports { history, turn: Arc::default(), started: Instant::now() }
    }

    pub(super) async fn answer(&self, query: &str, reporter: &dyn Reporter) -> Response {
        let history = match &self.history {
            Ok(history) => history.clone(),
            Err(cause) => return refuse(StatusCode::NOT_FOUND, cause),
        };
        let query = match parse(query) {
            Ok(query) => query,
            Err(error) => return refuse(StatusCode::BAD_REQUEST, &format!("{error:#}")),
        };
        let has_plugin = reporter.status().plugins.iter().any(|plugin| plugin.name == PLUGIN);
        let turn = self.turn.clone().lock_owned().await;
        let started = self.started;
        let reading = spawn_blocking(move || {
            let _turn = turn;
            loop {
                match history.reports(&query) {
                    Err(_) if started.elapsed() < START_TIME => thread::sleep(RETRY_INTERVAL),
                    page => return page.map(|page| body(&page, has_plugin)),
                }
            }
        });
        match reading.await.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(body) => ([(header::CONTENT_TYPE, "application/json")], body).into_response(),
            Err(error) => refuse(StatusCode::SERVICE_UNAVAILABLE, &format!("{error:#}")),
        }
    }
}

fn parse(text: &str) -> Result<ReportQuery> {
    let mut given = BTreeMap::new();
    for (name, value) in form_urlencoded::parse(text.as_bytes()) {
        let Some(known) = PARAMETERS.into_iter().find(|known| *known == name) else {
            bail!("no parameter `{}`; {}", excerpt(&name), suggest(&name, PARAMETERS));
        };
        ensure!(given.insert(known, value).is_none(), "`{known}` is given twice");
    }
    let value = |name| given.get(name).map(|value| &**value).filter(|value| !value.is_empty());
    let range = TimeRange::parse(value("since"), value("until")).context("`since` and `until`")?;
    let limit = value("limit").map_or(Some(DEFAULT_LIMIT), |text| text.parse().ok());
    let limit = limit.filter(|limit| (1..=MAX_LIMIT).contains(limit));
    Ok(ReportQuery {
        name: value("name").map(str::to_owned),
        since: range.from,
        until: range.to,
        order: match value("order") {
            None | Some("newest") => Order::NewestFirst,
            Some("oldest") => Order::OldestFirst,
            Some(_) => bail!("`order`: expected `newest` or `oldest`"),
        },
        limit: limit
            .with_context(|| format!("`limit`: expected a number from 1 to {MAX_LIMIT}"))?,
        cursor: value("cursor").map(str::parse).transpose().context("`cursor`")?,
    })
}

/// The reports were checked as JSON when they were stored, and are passed on as they are.
fn body(page: &Page, has_plugin: bool) -> String {
    let next = json!(page.next.map(|cursor| cursor.to_string()));
    let notice =
        if has_plugin { String::new() } else { format!(r#","notice":{}"#, json!(NO_PLUGIN)) };
    format!(r#"{{"reports":[{}],"next":{next}{notice}}}"#, page.reports.join(","))
}
