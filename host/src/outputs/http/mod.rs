//! The daemon's routes.

mod access;
mod connections;
mod negotiate;
mod page;
mod scrape;
mod transport;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::middleware::from_fn_with_state;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use serde::Serialize;
use tokio::net::TcpListener;

pub use self::access::{Access, AccessFiles};
use self::scrape::{Format, RecentBodies, Variant};
use self::transport::{Listener, Peer};
use super::json;
use super::push::Pusher;
use crate::collector::Collector;
use crate::text::{printable, suggest};
use crate::usage::Usage;

const HEALTH_CHECKS: [&str; 2] = ["/healthz", "/readyz"];
/// What the page's script sends.
const POLL_HEADER: &str = "gaugelet-poll";

pub struct Server {
    pub collector: Collector,
    pub usage: Usage,
    pub pusher: Option<Arc<Pusher>>,
    /// Set once start-up has stopped waiting for the first collection.
    pub ready: AtomicBool,
    recent: RecentBodies,
}

type Shared = State<Arc<Server>>;

impl Server {
    pub fn new(collector: Collector, usage: Usage, pusher: Option<Arc<Pusher>>) -> Arc<Server> {
        let (ready, recent) = (AtomicBool::new(false), RecentBodies::default());
        Arc::new(Server { collector, usage, pusher, ready, recent })
    }

    /// Returns after `stop`, once the requests under way have ended.
    pub async fn serve(
        self: Arc<Server>,
        socket: TcpListener,
        access: Arc<Access>,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        let routes = self.router().layer(from_fn_with_state(access.clone(), access::guard));
        let listener = Listener { connections: connections::Listener::new(socket), access };
        axum::serve(listener, routes.into_make_service_with_connect_info::<Peer>())
            .with_graceful_shutdown(stop)
            .await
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
            .route(
                "/api/v1/usage",
                get(async |State(server): Shared| {
                    as_json(&server.usage.view(&server.collector).await)
                }),
            )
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
        let variant = Variant { plugin, format, compression: negotiate::compression(headers) };
        let answer = scrape::answer(&self.collector, &self.recent, variant).await;
        answer.unwrap_or_else(|error| refuse(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()))
    }
}

async fn page(State(server): Shared, uri: Uri, headers: HeaderMap) -> Response {
    // An open page must not run every plugin every two seconds.
    if !headers.contains_key(POLL_HEADER) {
        server.collector.refresh(None).await;
    }
    let html = page::render(&server, uri.query().unwrap_or_default()).await;
    let policy = (header::CONTENT_SECURITY_POLICY, page::POLICY.as_str());
    ([policy, (header::CACHE_CONTROL, "no-store")], Html(html)).into_response()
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
    plugin: Option<Path<String>>,
    headers: HeaderMap,
) -> Response {
    server.scrape(plugin, Format::Text(negotiate::dialect(&headers)), &headers).await
}

async fn json_metrics(
    State(server): Shared,
    plugin: Option<Path<String>>,
    headers: HeaderMap,
) -> Response {
    server.scrape(plugin, Format::Json, &headers).await
}

async fn workloads(State(server): Shared) -> Response {
    server.collector.refresh(None).await;
    as_json(&json::workloads(&server.collector))
}

async fn plugin_route(State(server): Shared, uri: Uri) -> Response {
    let Some(plugin) = server.collector.owner_of_route(uri.path()) else {
        return refuse(StatusCode::NOT_FOUND, "no such route; see /");
    };
    server.collector.refresh(Some(plugin.name())).await;
    match server.collector.respond(&plugin, uri.path(), uri.query().unwrap_or_default()).await {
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

fn refuse(status: StatusCode, message: &str) -> Response {
    (status, format!("{}\n", printable(message))).into_response()
}

/// Whatever a plugin or a container's name says, a browser that opens it runs nothing. The page has a policy of its own.
fn forbid_scripts(headers: &mut HeaderMap) {
    let policy = HeaderValue::from_static("sandbox; default-src 'none'; style-src 'unsafe-inline'");
    headers.entry(header::CONTENT_SECURITY_POLICY).or_insert(policy);
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
}
