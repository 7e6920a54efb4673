//! Unary gRPC calls over a Unix socket.
//! <https://github.com/grpc/grpc/blob/master/doc/PROTOCOL-HTTP2.md>

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use axum::http::{HeaderMap, Request};
use bytes::Bytes;
use h2::RecvStream;
use h2::client::SendRequest;
use prost::Message;
use tokio::task::JoinHandle;

use crate::runtimes::{connect_unix, within_deadline};

/// Of a reply that is held whole, as the kubelet allows.
const MAX_HELD_BYTES: usize = 16 << 20;
/// Of one that is read piece by piece. CRI-O sends at most 80 MiB, and containerd 16 MiB.
const MAX_REPLY_BYTES: usize = 128 << 20;
const NOT_FOUND: &str = "5";

#[derive(Debug, thiserror::Error)]
#[error("gRPC status {status}: {message}")]
struct Refused {
    status: String,
    message: String,
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refused>().is_some_and(|refused| refused.status == NOT_FOUND)
}

pub struct Channel {
    requests: SendRequest<Bytes>,
    connection: JoinHandle<()>,
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

impl Channel {
    pub async fn open(socket: &Path) -> Result<Channel> {
        let stream = within_deadline(connect_unix(socket)).await??;
        let (requests, connection) = within_deadline(h2::client::handshake(stream)).await??;
        Ok(Channel { requests, connection: tokio::spawn(async { drop(connection.await) }) })
    }

    /// For a reply whose size no container's owner decides.
    pub async fn call<T: Message + Default>(
        &self,
        method: &str,
        request: impl Message,
    ) -> Result<T> {
        within_deadline(async {
            let mut reply = self.begin(method, request).await?;
            let length = reply.remaining();
            ensure!(length <= MAX_HELD_BYTES, "its reply is over {MAX_HELD_BYTES} bytes");
            let mut message = Vec::new();
            reply.read(length, |piece| message.extend_from_slice(piece)).await?;
            reply.finish().await?;
            Ok(T::decode(&message[..])?)
        })
        .await?
    }

    /// Gives the reply at the start of its message. The caller sets the deadline.
    pub async fn begin(&self, method: &str, request: impl Message) -> Result<Reply> {
        let message = request.encode_to_vec();
        let request = Request::post(format!("http://localhost/{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        let (response, mut sending) =
            self.requests.clone().ready().await?.send_request(request.body(())?, false)?;
        sending.send_data(
            [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat().into(),
            true,
        )?;
        let (head, body) = response.await?.into_parts();
        // The prefix says whether the message is compressed, and its length.
        let mut reply = Reply { head: head.headers, body, chunk: Bytes::new(), remaining: 5 };
        let mut prefix = Vec::new();
        reply.read(5, |piece| prefix.extend_from_slice(piece)).await?;
        let [0, a, b, c, d] = prefix[..] else { bail!("its reply is compressed, or is not gRPC") };
        reply.remaining = u32::from_be_bytes([a, b, c, d]) as usize;
        ensure!(reply.remaining <= MAX_REPLY_BYTES, "its reply is over {MAX_REPLY_BYTES} bytes");
        Ok(reply)
    }
}

pub struct Reply {
    head: HeaderMap,
    body: RecvStream,
    /// What has arrived and is not yet read.
    chunk: Bytes,
    remaining: usize,
}

impl Reply {
    /// How many bytes of the message are not yet read.
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// Gives `take` the next `length` bytes, in pieces.
    pub async fn read(&mut self, mut length: usize, mut take: impl FnMut(&[u8])) -> Result<()> {
        self.remaining = self.remaining.checked_sub(length).context("its reply is malformed")?;
        while length > 0 {
            if self.chunk.is_empty() {
                let Some(chunk) = self.body.data().await.transpose()? else {
                    self.finish().await?;
                    bail!("its reply is empty, or ends early");
                };
                self.body.flow_control().release_capacity(chunk.len())?;
                self.chunk = chunk;
            }
            let piece = self.chunk.split_to(length.min(self.chunk.len()));
            length -= piece.len();
            take(&piece);
        }
        Ok(())
    }

    /// Checks the status, which follows the message, or comes in the head if there is none.
    pub async fn finish(&mut self) -> Result<()> {
        while let Some(chunk) = self.body.data().await.transpose()? {
            ensure!(chunk.is_empty(), "its reply has more than one message");
        }
        let trailers = self.body.trailers().await?;
        let headers = trailers.as_ref().unwrap_or(&self.head);
        let text = |name| {
            let value = String::from_utf8_lossy(headers.get(name)?.as_bytes());
            Some(gaugelet_util::text::excerpt(&value).into_owned())
        };
        let status = text("grpc-status").context("it does not speak gRPC")?;
        let message = text("grpc-message").unwrap_or_default();
        ensure!(status == "0", Refused { status, message });
        Ok(())
    }
}
