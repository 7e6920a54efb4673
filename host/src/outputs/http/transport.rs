//! A connection with or without TLS. A TLS port takes plain HTTP too, which only the health checks answer.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use axum::extract::connect_info::Connected;
use axum::serve::IncomingStream;
use futures_util::future::{BoxFuture, TryFutureExt};
use rustls::ServerConfig;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio_rustls::TlsAcceptor;

use super::access::{Access, names_of};
use super::connections::{self, Connection};

/// What a TLS handshake begins with, and no HTTP request.
const HANDSHAKE_RECORD: u8 = 22;

pub struct Listener {
    pub connections: connections::Listener,
    pub access: Arc<Access>,
}

pub struct Handshake {
    pub config: Arc<ServerConfig>,
    /// `None` if the client gave no certificate.
    pub client_names: Option<Vec<String>>,
}

#[derive(Clone, Default)]
pub struct Peer(Arc<OnceLock<Handshake>>);

impl Peer {
    pub fn handshake(&self) -> Option<&Handshake> {
        self.0.get()
    }
}

impl Connected<IncomingStream<'_, Listener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Peer {
        stream.io().peer.clone()
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Transport {
    peer: Peer,
    phase: Phase,
}

/// The handshake happens on the connection's own task, so a slow one holds up no other.
enum Phase {
    Opening(BoxFuture<'static, io::Result<Box<dyn Stream>>>),
    Open(Box<dyn Stream>),
    Failed,
}

impl axum::serve::Listener for Listener {
    type Io = Transport;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Transport, SocketAddr) {
        let ((connection, address), peer) = (self.connections.accept().await, Peer::default());
        let phase = match self.access.tls() {
            Some(config) => {
                let access = self.access.clone();
                let opening = open(connection, config, peer.clone()).inspect_err(move |error| {
                    // The others are clients that left, or were idle.
                    if error.kind() == io::ErrorKind::InvalidData {
                        access.note_failed_handshake(address, error);
                    }
                });
                Phase::Opening(Box::pin(opening))
            }
            None => Phase::Open(Box::new(connection)),
        };
        (Transport { peer, phase }, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.connections.local_addr()
    }
}

async fn open(
    connection: Connection,
    config: Arc<ServerConfig>,
    peer: Peer,
) -> io::Result<Box<dyn Stream>> {
    let mut peeked = BufReader::with_capacity(1, connection);
    if peeked.fill_buf().await? != [HANDSHAKE_RECORD] {
        return Ok(Box::new(peeked));
    }
    let stream = TlsAcceptor::from(config.clone()).accept(peeked).await?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let client_names = certificate.map(|certificate| names_of(certificate));
    peer.0.get_or_init(|| Handshake { config, client_names });
    Ok(Box::new(stream))
}

impl Transport {
    fn when_open<T>(
        &mut self,
        context: &mut Context<'_>,
        poll: impl FnOnce(Pin<&mut dyn Stream>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if let Phase::Opening(opening) = &mut self.phase {
            self.phase = ready!(opening.as_mut().poll(context)).map_or(Phase::Failed, Phase::Open);
        }
        match &mut self.phase {
            Phase::Open(stream) => poll(Pin::new(&mut **stream), context),
            _ => Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into())),
        }
    }

    /// For what has nothing to do before the handshake, and must not wait for one that may never come.
    fn if_open(
        &mut self,
        poll: impl FnOnce(Pin<&mut dyn Stream>) -> Poll<io::Result<()>>,
    ) -> Poll<io::Result<()>> {
        match &mut self.phase {
            Phase::Open(stream) => poll(Pin::new(&mut **stream)),
            _ => Poll::Ready(Ok(())),
        }
    }
}

impl AsyncRead for Transport {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.when_open(context, |stream, context| stream.poll_read(context, buffer))
    }
}

impl AsyncWrite for Transport {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.when_open(context, |stream, context| stream.poll_write_vectored(context, parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.if_open(|stream| stream.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.if_open(|stream| stream.poll_shutdown(context))
    }
}
