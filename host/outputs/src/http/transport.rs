//! A connection with or without TLS. A TLS port takes plain HTTP too, which only the health checks answer.

use std::io;
use std::sync::Arc;

use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::access::Handshake;

/// The first byte of a TLS handshake. No HTTP request begins with it.
const HANDSHAKE_RECORD: u8 = 22;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Transport {
    pub stream: Box<dyn Stream>,
    /// `None` for plain HTTP.
    pub handshake: Option<Handshake>,
}

pub async fn open(socket: TcpStream, tls: Option<Arc<ServerConfig>>) -> io::Result<Transport> {
    if let Some(config) = tls
        && peek_first_byte(&socket).await? == HANDSHAKE_RECORD
    {
        let stream = TlsAcceptor::from(config.clone()).accept(socket).await?;
        let handshake = Handshake::new(config, stream.get_ref().1);
        return Ok(Transport { stream: Box::new(stream), handshake: Some(handshake) });
    }
    Ok(Transport { stream: Box::new(socket), handshake: None })
}

async fn peek_first_byte(socket: &TcpStream) -> io::Result<u8> {
    let mut first = [0];
    socket.peek(&mut first).await?;
    Ok(first[0])
}
