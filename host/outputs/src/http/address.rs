//! The address to listen on, as people write it.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result, bail};
use tokio::net::{TcpListener, TcpSocket};

pub const DEFAULT_PORT: u16 = 9733;
/// Holds a burst of clients while room is made for them.
const BACKLOG: u16 = 1024;

pub struct Address {
    text: String,
    /// Empty for every address.
    pub host: String,
    port: u16,
}

impl Address {
    pub fn parse(text: &str) -> Result<Address> {
        split(text).with_context(|| format!("cannot listen on `{text}`"))
    }

    pub async fn bind(&self) -> Result<TcpListener> {
        let bound = match self.host.as_str() {
            "" => match bind_dual_stack(self.port) {
                Ok(listener) => Ok(listener),
                // The machine may have no IPv6.
                Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, self.port)).await,
            },
            _ => TcpListener::bind(&self.text).await,
        };
        let listener = bound.with_context(|| format!("cannot listen on `{}`", self.text))?;
        rustix::net::listen(&listener, BACKLOG.into())?;
        Ok(listener)
    }
}

/// Each error shows the form that the operator probably meant.
fn split(text: &str) -> Result<Address> {
    if let Some((scheme, rest)) = text.split_once("://") {
        let inner = rest.split('/').next().and_then(|authority| split(authority).ok());
        let example = inner.map_or(format!("127.0.0.1:{DEFAULT_PORT}"), |address| address.text);
        let tls = if scheme == "https" { "; --web-config turns TLS on" } else { "" };
        bail!("expected HOST:PORT and not a URL, as in `{example}`{tls}");
    }
    if text.parse::<u16>().is_ok() {
        bail!("expected HOST:PORT, as in `127.0.0.1:{text}`, or `:{text}` for every address");
    }
    if let Ok(address) = text.trim_matches(['[', ']']).parse::<Ipv6Addr>()
        && text.rsplit_once(':').is_none_or(|(host, _)| host.parse::<Ipv6Addr>().is_err())
    {
        bail!("expected HOST:PORT, as in `[{address}]:{DEFAULT_PORT}`");
    }
    let Some((host, port)) = text.rsplit_once(':') else {
        let is_host = text.contains(|character: char| !character.is_ascii_digit());
        let host = if is_host && !text.contains('/') { text } else { "127.0.0.1" };
        bail!("expected HOST:PORT, as in `{host}:{DEFAULT_PORT}`");
    };
    let Ok(port) = port.parse() else {
        bail!("expected HOST:PORT with a port up to 65535, as in `{host}:{DEFAULT_PORT}`");
    };
    if host == "*" {
        bail!("write `:{port}` for every address");
    }
    Ok(Address { text: text.to_owned(), host: host.to_owned(), port })
}

fn bind_dual_stack(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v6()?;
    rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv6Addr::UNSPECIFIED, port).into())?;
    socket.listen(BACKLOG.into())
}
