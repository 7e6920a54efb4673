//! A connection with or without TLS. A TLS port takes plain HTTP too, which only the health checks answer.

use std::io;
use std::sync::Arc;

use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::access::{Handshake, names_of};

/// What a TLS handshake begins with, and no HTTP request.
const HANDSHAKE_RECORD: u8 = 22;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Transport {
    pub stream: Box<dyn Stream>,
    pub handshake: Option<Handshake>,
}

pub async fn open(socket: TcpStream, tls: Option<Arc<ServerConfig>>) -> io::Result<Transport> {
    let mut first = [0];
    if tls.is_some() {
        socket.peek(&mut first).await?;
    }
    let Some(config) = tls.filter(|_| first == [HANDSHAKE_RECORD]) else {
        return Ok(Transport { stream: Box::new(socket), handshake: None });
    };
    let stream = TlsAcceptor::from(config.clone()).accept(socket).await?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let client_names = certificate.map(|certificate| names_of(certificate));
    Ok(Transport { stream: Box::new(stream), handshake: Some(Handshake { config, client_names }) })
}
