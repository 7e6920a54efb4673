//! The daemon's routes.

use std::sync::Arc;

use anyhow::anyhow;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use gaugelet_model::report::Request;
use gaugelet_util::text::suggest;
use serde::Serialize;
use tokio::time::timeout;

use super::connections::{Phase, Slot};
use super::refuse::refuse;
use super::scrape::{self, Format};
use super::server::Server;
use super::{negotiate, page};
use crate::json;
use crate::usage::UNKNOWN_WORKLOAD;

/// The header that the page's script sends.
const POLL_HEADER: &str = "gaugelet-poll";

type ServerState = State<Arc<Server>>;

pub fn router(server: Arc<Server>) -> Router {
    Router::new()
        .route("/", get(front_page))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .route("/metrics/{plugin}", get(metrics))
        .route("/api/v1/metrics", get(metrics))
        .route("/api/v1/metrics/{plugin}", get(metrics))
        .route("/api/v1/plugins", get(plugins))
        .route("/api/v1/reports", get(reports))
        .route("/api/v1/sources", get(sources))
        .route("/api/v1/workloads", get(workloads))
        .route("/api/v1/usage", get(usage))
        .route("/api/v1/usage/{workload}", get(workload_usage))
        .fallback(plugin_route)
        .with_state(server)
}

async fn front_page(State(server): ServerState, uri: Uri, headers: HeaderMap) -> Response {
    // An open page must not run every plugin every two seconds.
    if !headers.contains_key(POLL_HEADER) {
        server.reporter.collect(Request::SCRAPE).await;
    }
    let query = uri.query().unwrap_or_default();
    let page = || page::render(&*server.reporter, &server.usage, server.pusher.as_deref(), query);
    let (status, html) = server.render_usage(page).await;
    let policy = (header::CONTENT_SECURITY_POLICY, page::POLICY.as_str());
    (status, [policy, (header::CACHE_CONTROL, "no-store")], Html(html)).into_response()
}

async fn readiness(State(server): ServerState) -> Response {
    if !server.is_ready() {
        return refuse(StatusCode::SERVICE_UNAVAILABLE, "the first collection has not ended");
    }
    "ok\n".into_response()
}

async fn metrics(
    State(server): ServerState,
    Extension(slot): Extension<Arc<Slot>>,
    plugin: Option<Path<String>>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    slot.enter(Phase::Scraping);
    let plugin = plugin.map(|Path(name)| name);
    if let Some(name) = &plugin {
        let loaded = server.reporter.status().plugins;
        if !loaded.iter().any(|plugin| plugin.name == *name) {
            let hint = suggest(name, loaded.iter().map(|plugin| plugin.name.as_str()));
            return refuse(StatusCode::NOT_FOUND, &format!("no plugin `{name}` is loaded; {hint}"));
        }
    }
    let timeout = Some(negotiate::max_wait(&headers));
    let scope = server.reporter.collect(Request { plugin, timeout, ..Request::SCRAPE }).await;
    let (format, recent) = if uri.path().starts_with("/api/") {
        (Format::Json, &server.recent_json)
    } else {
        (Format::Text(negotiate::dialect(&headers)), &server.recent_text)
    };
    let compression = negotiate::compression(&headers);
    let answer = scrape::answer(scope, format, compression, &*server.reporter, recent).await;
    answer.unwrap_or_else(|error| refuse(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()))
}

async fn plugins(State(server): ServerState) -> Response {
    as_json(&json::plugins(&server.reporter.status()))
}

async fn reports(State(server): ServerState, uri: Uri) -> Response {
    server.reports.answer(uri.query().unwrap_or_default(), &*server.reporter).await
}

async fn sources(State(server): ServerState) -> Response {
    as_json(&server.reporter.status().sources)
}

async fn workloads(State(server): ServerState) -> Response {
    server.reporter.collect(Request::SCRAPE).await;
    server.render(async { as_json(&json::workloads(&server.reporter.status())) }).await
}

async fn usage(State(server): ServerState, uri: Uri) -> Response {
    let query = page::Query::parse(uri.query().unwrap_or_default());
    if let Some(error) = query.error {
        return refuse(StatusCode::BAD_REQUEST, &error);
    }
    server.render_usage(|| as_json(&server.usage.view(query.at))).await
}

async fn workload_usage(State(server): ServerState, Path(id): Path<String>, uri: Uri) -> Response {
    let query = page::Query::parse(uri.query().unwrap_or_default());
    if let Some(error) = query.error {
        return refuse(StatusCode::BAD_REQUEST, &error);
    }
    let answer = || match server.usage.detail(&id, query.at, query.span) {
        Some(detail) => as_json(&detail),
        None => refuse(StatusCode::NOT_FOUND, UNKNOWN_WORKLOAD),
    };
    server.render_usage(answer).await
}

async fn plugin_route(
    State(server): ServerState,
    Extension(slot): Extension<Arc<Slot>>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let owner = server.reporter.status().route_owner(uri.path()).map(|plugin| plugin.name.clone());
    let Some(name) = owner else {
        return refuse(StatusCode::NOT_FOUND, "no such route; see /");
    };
    slot.enter(Phase::Scraping);
    let answering = async {
        server.reporter.collect(Request { plugin: Some(name.clone()), ..Request::SCRAPE }).await;
        server.reporter.respond(uri.path(), uri.query().unwrap_or_default()).await
    };
    let answer = timeout(negotiate::max_wait(&headers), answering)
        .await
        .unwrap_or_else(|_| Err(anyhow!("plugin {name} cannot answer within the timeout")));
    match answer {
        Ok(reply) => {
            let status =
                StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
            (status, [(header::CONTENT_TYPE, reply.content_type)], reply.body).into_response()
        }
        Err(error) => refuse(StatusCode::SERVICE_UNAVAILABLE, &format!("{error:#}")),
    }
}

fn as_json(value: &impl Serialize) -> Response {
    let body = serde_json::to_vec(value).expect("all keys are strings");
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}
