//! Accepting connections, and speaking HTTP on each in a task of its own.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::Request;
use futures_util::TryFutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::access::{Access, Peer};
use super::connections::{Connections, Phase, Slot};
use super::{outgoing, transport};

/// Bounds a request's line and headers, and what hyper buffers of an answer.
const MAX_BUFFER_BYTES: usize = 32 << 10;
/// The kernel would otherwise queue megabytes for each client that reads nothing, and charge them to us.
const MAX_UNSENT_BYTES: u32 = 128 << 10;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub struct Listener {
    pub socket: TcpListener,
    pub connections: Arc<Connections>,
    pub access: Arc<Access>,
    pub routes: Router,
}

struct Connection {
    address: SocketAddr,
    slot: Arc<Slot>,
    access: Arc<Access>,
    routes: Router,
    stopping: watch::Receiver<bool>,
}

impl Listener {
    /// Returns after `stop`, once the requests under way have ended.
    pub async fn serve(self, stop: impl Future<Output = ()>) {
        let stopping = watch::Sender::new(false);
        tokio::select! {
            never = self.accept_for_ever(&stopping) => match never {},
            () = stop => {}
        }
        drop(self.socket);
        stopping.send_replace(true);
        self.connections.wait_until_empty().await;
    }

    async fn accept_for_ever(&self, stopping: &watch::Sender<bool>) -> Infallible {
        let mut next_sweep = Instant::now() + SWEEP_INTERVAL;
        let mut is_failing = false;
        loop {
            let accepted = tokio::select! {
                biased;
                () = sleep_until(next_sweep), if !self.connections.is_empty() => {
                    self.connections.close_stalled();
                    next_sweep = Instant::now() + SWEEP_INTERVAL;
                    continue;
                }
                accepted = self.socket.accept() => accepted,
            };
            match accepted {
                Ok((socket, address)) => {
                    is_failing = false;
                    let connection = Connection {
                        address,
                        slot: Arc::new(self.connections.admit().await),
                        access: self.access.clone(),
                        routes: self.routes.clone(),
                        stopping: stopping.subscribe(),
                    };
                    tokio::spawn(connection.serve_until_evicted(socket));
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if !is_failing {
                        tracing::warn!("cannot accept a connection: {error}");
                    }
                    is_failing = true;
                    sleep(ACCEPT_RETRY_INTERVAL).await;
                }
            }
        }
    }
}

impl Connection {
    async fn serve_until_evicted(self, socket: TcpStream) {
        let options = SockRef::from(&socket);
        // An answer is written in whole pieces, so the last piece need not wait for an acknowledgement.
        let tuned =
            options.set_tcp_nodelay(true).and(options.set_tcp_notsent_lowat(MAX_UNSENT_BYTES));
        if let Err(error) = tuned {
            tracing::debug!("a socket keeps its default options: {error}");
        }
        tokio::select! {
            biased;
            () = self.slot.evicted() => {}
            () = self.serve(socket) => {}
        }
    }

    async fn serve(&self, socket: TcpStream) {
        let opened = tokio::select! {
            opened = transport::open(socket, self.access.tls()) => opened,
            () = self.stopped() => return,
        };
        let transport = match opened {
            Ok(transport) => transport,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return self.access.count_failed_handshake(self.address, &error);
            }
            // The client has left.
            Err(_) => return,
        };
        let peer = Arc::new(Peer { address: self.address.ip(), handshake: transport.handshake });
        let routes = TowerToHyperService::new(self.routes.clone());
        let slot = self.slot.clone();
        let service = service_fn(move |mut request: Request<Incoming>| {
            let slot = slot.clone();
            slot.enter(Phase::Waiting);
            request.extensions_mut().insert(peer.clone());
            request.extensions_mut().insert(slot.clone());
            routes.call(request).map_ok(move |response| outgoing::track(response, slot))
        });
        let mut builder = http1::Builder::new();
        // `close_stalled` times connections out. hyper's timeout would miss a handshake and an unread answer.
        builder.max_buf_size(MAX_BUFFER_BYTES).header_read_timeout(None);
        let mut serving = pin!(builder.serve_connection(TokioIo::new(transport.stream), service));
        // Errors are ignored: they are the client's, and hyper has already answered them where it could.
        tokio::select! {
            _ = serving.as_mut() => return,
            () = self.stopped() => serving.as_mut().graceful_shutdown(),
        }
        drop(serving.await);
    }

    async fn stopped(&self) {
        drop(self.stopping.clone().wait_for(|is_stopping| *is_stopping).await);
    }
}
