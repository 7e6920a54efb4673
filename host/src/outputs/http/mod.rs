//! The daemon's routes.

mod connections;
mod negotiate;
mod scrape;
mod status_page;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::middleware::map_response;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use serde_json::{Value, json};

pub use self::connections::Listener;
use self::scrape::{Format, RecentBodies, Variant};
use super::json;
use crate::collector::Collector;
use crate::text::{printable, suggest};

pub struct Server {
    pub collector: Collector,
    /// Set once start-up has stopped waiting for the first collection.
    pub ready: AtomicBool,
    recent: RecentBodies,
}

type Shared = State<Arc<Server>>;

impl Server {
    pub fn new(collector: Collector) -> Arc<Server> {
        Arc::new(Server {
            collector,
            ready: AtomicBool::new(false),
            recent: RecentBodies::default(),
        })
    }

    pub fn router(self: Arc<Server>) -> Router {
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
                get(async |State(server): Shared| as_json(&json!(server.collector.sources()))),
            )
            .route("/api/v1/workloads", get(workloads))
            .fallback(plugin_route)
            .layer(map_response(forbid_scripts))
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

async fn page(State(server): Shared) -> Html<String> {
    server.collector.refresh(None).await;
    Html(status_page::render(&server.collector))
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

fn as_json(value: &Value) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], value.to_string()).into_response()
}

fn refuse(status: StatusCode, message: &str) -> Response {
    (status, format!("{}\n", printable(message))).into_response()
}

/// Whatever a plugin or a container's name says, a browser that opens it runs nothing.
async fn forbid_scripts(mut response: Response) -> Response {
    let policy = HeaderValue::from_static("sandbox; default-src 'none'; style-src 'unsafe-inline'");
    response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, policy);
    response
        .headers_mut()
        .insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
