//! Requests to an engine's HTTP API. A reply is filtered as it arrives, and is never held whole.
//!
//! No path names an API version, so each engine answers in its own version and none can refuse ours.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use gaugelet_model::health::Health;
use gaugelet_util::text::{excerpt, printable};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::{Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::runtimes::call::{TimedOut, connect_with_retry, io_error_kind, with_timeout};
use crate::runtimes::json_filter::{Fields, JsonFilter};
use crate::runtimes::json_lexer::Malformed;

/// The limit on an inspect reply, and on one event.
const MAX_OBJECT_BYTES: usize = 64 << 20;
/// A list can be huge, because it repeats an image's labels for each container of that image.
const MAX_LIST_BYTES: usize = 4 << 30;
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_TCP_PORT: u16 = 2375;

/// A reply whose status is not a success.
#[derive(Debug, thiserror::Error)]
#[error("it answers {status}: {}", printable(&excerpt(.body.trim())))]
pub struct StatusError {
    pub status: StatusCode,
    /// The first chunk of the reply.
    pub body: String,
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref::<StatusError>().is_some_and(|error| error.status == StatusCode::NOT_FOUND)
}

#[derive(Debug, thiserror::Error)]
#[error("it sent over {} MiB in one reply or event", .0 >> 20)]
pub struct TooLarge(pub usize);

pub struct Client {
    pub(super) url: String,
    /// Counts the values that were shortened or left out.
    health: Health,
}

pub struct Reply {
    body: Incoming,
    /// The task that drives the connection. Dropping it closes the connection.
    _connection: JoinSet<()>,
}

impl Reply {
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let frame = self.body.frame().await.transpose()?;
        Ok(frame.and_then(|frame| frame.into_data().ok()))
    }
}

impl Client {
    pub fn new(url: &str, health: Health) -> Client {
        Client { url: url.to_owned(), health }
    }

    /// Returns the chosen `fields` of the object at `path`.
    pub async fn get_object(&self, path: &str, fields: Fields) -> Result<Value> {
        with_timeout(async {
            let mut reply = self.get(path).await?;
            let object = self.next_object(&mut reply, &mut JsonFilter::of_objects(fields)).await?;
            Ok(object.ok_or(Malformed)?)
        })
        .await
    }

    /// Calls `handle` with the chosen `fields` of each object in the list at `path`, as the list arrives.
    pub(super) async fn get_list(
        &self,
        path: &str,
        fields: Fields,
        mut handle: impl FnMut(Value),
    ) -> Result<()> {
        let listing = async {
            let mut reply = with_timeout(self.get(path)).await?;
            let mut filter = JsonFilter::of_list(fields);
            let mut bytes = 0;
            while let Some(chunk) = with_timeout(reply.next_chunk()).await? {
                bytes += chunk.len();
                ensure!(bytes <= MAX_LIST_BYTES, TooLarge(MAX_LIST_BYTES));
                self.feed(&mut filter, &chunk)?;
                while let Some(object) = filter.take_object() {
                    handle(object);
                }
            }
            ensure!(filter.is_complete(), Malformed);
            Ok(())
        };
        timeout(LIST_TIMEOUT, listing).await.map_err(|_| TimedOut(LIST_TIMEOUT))?
    }

    /// Sends `body`, and checks only the status of the reply.
    pub async fn post(&self, path: &str, body: &Value) -> Result<()> {
        let request = Request::post(path).header(CONTENT_TYPE, "application/json");
        with_timeout(self.send(request.body(body.to_string())?)).await?;
        Ok(())
    }

    /// Returns the reply as soon as its head has arrived. The caller sets the timeout.
    pub(super) async fn get(&self, path: &str) -> Result<Reply> {
        self.send(Request::get(path).body(String::new())?).await
    }

    /// Reads the next object from a reply that is a stream of objects.
    pub(super) async fn next_object(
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
                bail!(TooLarge(MAX_OBJECT_BYTES));
            }
            let Some(chunk) = reply.next_chunk().await? else { return Ok(None) };
            self.feed(filter, &chunk)?;
        }
    }

    fn feed(&self, filter: &mut JsonFilter, chunk: &[u8]) -> Result<(), Malformed> {
        filter.feed(chunk)?;
        self.health.count_cut(filter.take_cut());
        Ok(())
    }

    /// Opens a connection for each request, so a request that hangs delays no other.
    async fn send(&self, request: Request<String>) -> Result<Reply> {
        if let Some(socket) = self.url.strip_prefix("unix://") {
            let stream = match connect_with_retry(|| UnixStream::connect(socket)).await {
                Err(error) if io_error_kind(&error) == Some(ErrorKind::NotFound) => {
                    bail!("Socket not found: {socket}")
                }
                outcome => outcome?,
            };
            return send_over(stream, "localhost", request).await;
        }
        let url: Uri = self.url.parse()?;
        let default_port = if url.scheme_str() == Some("http") { 80 } else { DEFAULT_TCP_PORT };
        let port = url.port_u16().unwrap_or(default_port);
        let address = format!("{}:{port}", url.host().unwrap_or_default());
        send_over(TcpStream::connect(&address).await?, &address, request).await
    }
}

async fn send_over(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    host: &str,
    mut request: Request<String>,
) -> Result<Reply> {
    let (mut sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
    let mut connection = JoinSet::new();
    // The driver's error can be dropped, because it also reaches the request or the body.
    connection.spawn(async { drop(driver.await) });
    request.headers_mut().insert(HOST, host.parse()?);
    let (head, body) = sender.send_request(request).await?.into_parts();
    let mut reply = Reply { body, _connection: connection };
    if head.status.is_success() {
        return Ok(reply);
    }
    let first_chunk = reply.next_chunk().await.ok().flatten().unwrap_or_default();
    bail!(StatusError {
        status: head.status,
        body: String::from_utf8_lossy(&first_chunk).into_owned()
    })
}
