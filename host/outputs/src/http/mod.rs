//! The daemon's routes.

mod access;
mod address;
mod connections;
mod listener;
mod negotiate;
mod outgoing;
mod page;
mod refuse;
mod scrape;
mod transport;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::middleware::from_fn_with_state;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::task::block_in_place;
use tokio::time::timeout;

pub use self::access::{Access, AccessFiles, AllowedSites, Sites};
pub use self::address::{Address, DEFAULT_PORT};
use self::connections::{Connections, Phase, Slot};
use self::listener::Listener;
use self::refuse::refuse;
use self::scrape::{Format, RecentBodies, Variant};
use super::json;
use super::push::Pusher;
use crate::usage::Usage;
use gaugelet_collector::Collector;
use gaugelet_util::text::suggest;

/// What the page's script sends.
const POLL_HEADER: &str = "gaugelet-poll";

pub struct Server {
    pub collector: Collector,
    pub usage: Usage,
    pub pusher: Option<Arc<Pusher>>,
    /// Set once start-up has stopped waiting for the first collection.
    pub ready: AtomicBool,
    connections: Arc<Connections>,
    /// Apart, so that no scrape waits while JSON is encoded.
    recent_text: RecentBodies,
    recent_json: RecentBodies,
    rendering: Mutex<()>,
}

type Shared = State<Arc<Server>>;

impl Server {
    pub fn new(mut collector: Collector, usage: Usage, pusher: Option<Arc<Pusher>>) -> Arc<Server> {
        let connections = Arc::new(Connections::default());
        // A replay gives the same output whether it is served or printed.
        if collector.replayed().is_none() {
            let counted = connections.clone();
            collector.add_own_metrics(move || vec![counted.own_metrics()]);
        }
        if let Some(pusher) = pusher.clone() {
            collector.add_own_metrics(move || pusher.own_metrics());
        }
        Arc::new(Server {
            collector,
            usage,
            pusher,
            ready: AtomicBool::new(false),
            connections,
            recent_text: RecentBodies::default(),
            recent_json: RecentBodies::default(),
            rendering: Mutex::default(),
        })
    }

    /// Returns after `stop`, once the requests under way have ended.
    pub async fn serve(
        self: Arc<Server>,
        socket: TcpListener,
        access: Arc<Access>,
        stop: impl Future<Output = ()>,
    ) {
        let connections = self.connections.clone();
        let routes = self.router().layer(from_fn_with_state(access.clone(), access::guard));
        Listener { socket, connections, access, routes }.serve(stop).await;
    }

    fn router(self: Arc<Server>) -> Router {
        Router::new()
            .route("/", get(page))
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(text_metrics))
            .route("/metrics/{plugin}", get(text_metrics))
            .route("/api/v1/metrics", get(json_metrics))
            .route("/api/v1/metrics/{plugin}", get(json_metrics))
            .route(
                "/api/v1/plugins",
                get(async |State(server): Shared| as_json(&json::plugins(&server.collector))),
            )
            .route(
                "/api/v1/sources",
                get(async |State(server): Shared| as_json(&server.collector.sources())),
            )
            .route("/api/v1/workloads", get(workloads))
            .route("/api/v1/usage", get(usage))
            .route("/api/v1/usage/{workload}", get(history))
            .fallback(plugin_route)
            .with_state(self)
    }

    async fn scrape(
        &self,
        plugin: Option<Path<String>>,
        format: Format,
        headers: &HeaderMap,
    ) -> Response {
        let plugin = plugin.map(|Path(name)| name);
        let plugins = self.collector.plugins();
        let names = || plugins.iter().map(|plugin| plugin.name());
        if let Some(unknown) = plugin.as_deref().filter(|name| !names().any(|known| known == *name))
        {
            return refuse(
                StatusCode::NOT_FOUND,
                &format!("no plugin `{unknown}` is loaded; {}", suggest(unknown, names())),
            );
        }
        let recent = if format == Format::Json { &self.recent_json } else { &self.recent_text };
        let max_wait = negotiate::max_wait(headers);
        let unready = self.collector.refresh_within(plugin.as_deref(), max_wait).await;
        let compression = negotiate::compression(headers);
        let variant = Variant { plugin, unready, format, compression };
        let answer = scrape::answer(&self.collector, recent, variant).await;
        answer.unwrap_or_else(|error| refuse(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()))
    }

    /// For work that grows with the workloads. It runs one at a time and off the runtime's threads, so
    /// that no number of requests for it delays a scrape.
    async fn render<T>(&self, work: impl Future<Output = T>) -> T {
        let _turn = self.rendering.lock().await;
        block_in_place(|| Handle::current().block_on(work))
    }

    /// With no figures `work` has only a wait to do, which must not hold the turn.
    async fn render_usage<T>(&self, work: impl Future<Output = T>) -> T {
        match self.usage.wait_for_figures().await {
            true => self.render(work).await,
            false => work.await,
        }
    }
}

async fn page(State(server): Shared, uri: Uri, headers: HeaderMap) -> Response {
    // An open page must not run every plugin every two seconds.
    if !headers.contains_key(POLL_HEADER) {
        server.collector.refresh(None).await;
    }
    let query = uri.query().unwrap_or_default();
    let page = page::render(&server.collector, &server.usage, server.pusher.as_deref(), query);
    let html = server.render_usage(page).await;
    let policy = (header::CONTENT_SECURITY_POLICY, page::POLICY.as_str());
    ([policy, (header::CACHE_CONTROL, "no-store")], Html(html)).into_response()
}

async fn usage(State(server): Shared) -> Response {
    server.render_usage(async { as_json(&server.usage.view(&server.collector).await) }).await
}

async fn history(State(server): Shared, Path(workload): Path<String>) -> Response {
    server.usage.wait_for_figures().await;
    match workload.parse().ok().and_then(|id| server.usage.history(id)) {
        Some(history) => as_json(&history),
        None => refuse(StatusCode::NOT_FOUND, "no live workload has that number"),
    }
}

async fn readiness(State(server): Shared) -> Response {
    match server.ready.load(Ordering::Relaxed) && server.collector.has_read() {
        true => "ok\n".into_response(),
        false => refuse(StatusCode::SERVICE_UNAVAILABLE, "the first collection has not ended"),
    }
}

async fn text_metrics(
    State(server): Shared,
    Extension(slot): Extension<Arc<Slot>>,
    plugin: Option<Path<String>>,
    headers: HeaderMap,
) -> Response {
    slot.enter(Phase::Scraping);
    server.scrape(plugin, Format::Text(negotiate::dialect(&headers)), &headers).await
}

async fn json_metrics(
    State(server): Shared,
    Extension(slot): Extension<Arc<Slot>>,
    plugin: Option<Path<String>>,
    headers: HeaderMap,
) -> Response {
    slot.enter(Phase::Scraping);
    server.scrape(plugin, Format::Json, &headers).await
}

async fn workloads(State(server): Shared) -> Response {
    server.collector.refresh(None).await;
    server.render(async { as_json(&json::workloads(&server.collector)) }).await
}

async fn plugin_route(
    State(server): Shared,
    Extension(slot): Extension<Arc<Slot>>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let Some(plugin) = server.collector.owner_of_route(uri.path()) else {
        return refuse(StatusCode::NOT_FOUND, "no such route; see /");
    };
    slot.enter(Phase::Scraping);
    let answer = async {
        server.collector.refresh(Some(plugin.name())).await;
        server.collector.respond(&plugin, uri.path(), uri.query().unwrap_or_default()).await
    };
    let too_late = |_| Err(format!("plugin {} cannot answer within the timeout", plugin.name()));
    match timeout(negotiate::max_wait(&headers), answer).await.unwrap_or_else(too_late) {
        Ok(reply) => {
            let status =
                StatusCode::from_u16(reply.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
            (status, [(header::CONTENT_TYPE, reply.content_type)], reply.body).into_response()
        }
        Err(cause) => refuse(StatusCode::SERVICE_UNAVAILABLE, &cause),
    }
}

fn as_json(value: &impl Serialize) -> Response {
    let body = serde_json::to_vec(value).expect("all keys are strings");
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}
