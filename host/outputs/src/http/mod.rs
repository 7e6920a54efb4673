//! The daemon's HTTP server.

pub(crate) mod access;
mod address;
mod connections;
mod listener;
pub(crate) mod negotiate;
mod outgoing;
mod page;
mod refuse;
mod reports;
mod routes;
mod scrape;
mod server;
mod transport;

use std::sync::Arc;

use axum::middleware::from_fn_with_state;
use tokio::net::TcpListener;

pub use self::access::{Access, AccessFiles, AllowedSites, Sites};
pub use self::address::{Address, DEFAULT_PORT};
use self::listener::Listener;
pub use self::reports::Reports;
pub use self::server::Server;

/// Serves until `stop`, and returns once the requests under way have ended.
pub async fn serve(
    server: Arc<Server>,
    socket: TcpListener,
    access: Arc<Access>,
    stop: impl Future<Output = ()>,
) {
    let connections = server.connections.clone();
    let routes = routes::router(server).layer(from_fn_with_state(access.clone(), access::guard));
    Listener { socket, connections, access, routes }.serve(stop).await;
}
