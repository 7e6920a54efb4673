//! Reading from an engine's HTTP API. A reply is filtered as it arrives, and never held whole.
//!
//! No path has a version, so each engine answers in its own and none can refuse ours.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::path::Path;
use std::pin::Pin;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1;
use hyper::header::HOST;
use hyper::{Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::runtimes::{Fields, JsonFilter, Malformed, TimedOut, connect_unix, within_deadline};
use gaugelet_model::health::Health;
use gaugelet_util::text::{excerpt, printable};

/// Of an inspect reply, or one event.
const MAX_OBJECT_BYTES: usize = 64 << 20;
/// A list repeats an image's labels for each of its containers.
const MAX_LIST_BYTES: usize = 4 << 30;
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_TCP_PORT: u16 = 2375;

#[derive(Debug, thiserror::Error)]
#[error("it answers {status}: {message}")]
pub struct Refused {
    pub status: StatusCode,
    message: String,
}

#[derive(Debug, thiserror::Error)]
#[error("it sent over {} MiB in one reply or event", .0 >> 20)]
pub struct TooLarge(pub usize);

pub struct Client {
    pub url: String,
    health: Health,
}

pub struct Reply {
    body: Incoming,
    /// Dropping it closes the connection.
    _connection: JoinSet<()>,
}

impl Reply {
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let frame = poll_fn(|context| Pin::new(&mut self.body).poll_frame(context)).await;
        Ok(frame.transpose()?.and_then(|frame| frame.into_data().ok()))
    }
}

impl Client {
    pub fn new(url: String, health: Health) -> Client {
        Client { url, health }
    }

    /// Each call has a connection of its own, so one that hangs holds up no other. The caller sets the deadline.
    pub async fn get(&self, target: &str) -> Result<Reply> {
        if let Some(path) = self.url.strip_prefix("unix://") {
            let stream = match connect_unix(Path::new(path)).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    bail!("Socket not found: {path}")
                }
                outcome => outcome?,
            };
            return exchange(stream, "localhost", target).await;
        }
        let url: Uri = self.url.parse()?;
        let usual_port = if url.scheme_str() == Some("http") { 80 } else { DEFAULT_TCP_PORT };
        let port = url.port_u16().unwrap_or(usual_port);
        let address = format!("{}:{port}", url.host().unwrap_or_default());
        exchange(TcpStream::connect(&address).await?, &address, target).await
    }

    /// The `fields` of the one object at `target`.
    pub async fn object(&self, target: &str, fields: Fields) -> Result<Value> {
        within_deadline(async {
            let mut reply = self.get(target).await?;
            let object = self.next_object(&mut reply, &mut JsonFilter::of_objects(fields)).await?;
            Ok(object.ok_or(Malformed)?)
        })
        .await?
    }

    /// The next object of a reply that has one after another.
    pub async fn next_object(
        &self,
        reply: &mut Reply,
        filter: &mut JsonFilter,
    ) -> Result<Option<Value>> {
        loop {
            if let Some(object) = filter.take_object() {
                return Ok(Some(object));
            }
            if filter.unfinished_bytes() > MAX_OBJECT_BYTES {
                self.health.count_cut(1);
                return Err(TooLarge(MAX_OBJECT_BYTES).into());
            }
            let Some(chunk) = reply.next_chunk().await? else { return Ok(None) };
            self.feed(filter, &chunk)?;
        }
    }

    /// Gives `take` the `fields` of each object in the list at `target`, as it arrives.
    pub async fn list(
        &self,
        target: &str,
        fields: Fields,
        mut take: impl FnMut(Value),
    ) -> Result<()> {
        let listing = async {
            let mut reply = within_deadline(self.get(target)).await??;
            let mut filter = JsonFilter::of_list(fields);
            let mut bytes = 0;
            while let Some(chunk) = within_deadline(reply.next_chunk()).await?? {
                bytes += chunk.len();
                ensure!(bytes <= MAX_LIST_BYTES, TooLarge(MAX_LIST_BYTES));
                self.feed(&mut filter, &chunk)?;
                std::iter::from_fn(|| filter.take_object()).for_each(&mut take);
            }
            ensure!(filter.is_complete(), Malformed);
            Ok(())
        };
        timeout(LIST_TIMEOUT, listing).await.map_err(|_| TimedOut(LIST_TIMEOUT))?
    }

    fn feed(&self, filter: &mut JsonFilter, chunk: &[u8]) -> Result<(), Malformed> {
        filter.feed(chunk)?;
        self.health.count_cut(filter.take_cut());
        Ok(())
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    host: &str,
    target: &str,
) -> Result<Reply> {
    let (mut sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
    let mut connection = JoinSet::new();
    // Its errors also reach the request and the body.
    connection.spawn(async { drop(driver.await) });
    let request = Request::get(target).header(HOST, host).body(String::new())?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    let mut reply = Reply { body, _connection: connection };
    if head.status.is_success() {
        return Ok(reply);
    }
    let start = reply.next_chunk().await.ok().flatten().unwrap_or_default();
    let message = printable(&excerpt(String::from_utf8_lossy(&start).trim())).into_owned();
    Err(Refused { status: head.status, message }.into())
}
