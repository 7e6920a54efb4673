//! Unary gRPC calls over a Unix socket.
//! <https://github.com/grpc/grpc/blob/master/doc/PROTOCOL-HTTP2.md>
//!
//! Calls use tonic's channel and statuses, but not its codec. The codec holds a whole message in memory, while a pod's
//! owner decides the size of CRI's lists and statuses. The codec also panics on malformed status details.

use std::error::Error;
use std::future::poll_fn;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytes::{BufMut, Bytes};
use gaugelet_util::text::{excerpt, printable};
use http_body_util::{BodyExt, Full};
use hyper::{HeaderMap, Request, Uri};
use prost::Message;
use tonic::body::Body;
use tonic::client::GrpcService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::runtimes::call::{connect_with_retry, with_timeout};

/// The limit on a reply that is held whole. The kubelet has the same limit.
const MAX_BUFFERED_BYTES: usize = 16 << 20;
/// The limit on a reply that is read in chunks. CRI-O sends at most 80 MiB, and containerd 16 MiB.
const MAX_CHUNKED_BYTES: usize = 128 << 20;
/// How much of a reply can wait unread. hyper's default is 2 MiB for each call.
const WINDOW_BYTES: u32 = 64 << 10;
/// A message begins with a byte that says whether it is compressed, and four bytes of length.
const PREFIX_BYTES: usize = 5;

/// A status other than OK. Unlike tonic's `Status`, it has a short message that is safe to log.
#[derive(Debug, thiserror::Error)]
#[error("gRPC status {}: {message}", i32::from(*.code))]
struct StatusError {
    code: Code,
    message: String,
}

fn status_error(status: Status) -> anyhow::Error {
    // A status with a source stands for a transport error, which says more than the code does.
    if status.source().is_some() {
        return status.into();
    }
    let message = printable(&excerpt(status.message())).into_owned();
    StatusError { code: status.code(), message }.into()
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref::<StatusError>().is_some_and(|error| error.code == Code::NotFound)
}

pub struct GrpcClient(Channel);

impl GrpcClient {
    pub async fn connect(socket: &Path) -> Result<GrpcClient> {
        let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display()))?
            .origin(Uri::from_static("http://localhost"))
            .initial_stream_window_size(WINDOW_BYTES);
        Ok(GrpcClient(with_timeout(connect_with_retry(|| endpoint.connect())).await?))
    }

    /// Makes a call whose reply is held whole. `method` is a path, such as `/v1.PodResourcesLister/List`.
    pub async fn call<T: Message + Default>(
        &self,
        method: &str,
        request: impl Message,
    ) -> Result<T> {
        with_timeout(async {
            let mut reply = self.call_chunked(method, request).await?;
            let length = reply.remaining();
            ensure!(length <= MAX_BUFFERED_BYTES, "its reply is over {MAX_BUFFERED_BYTES} bytes");
            let mut message = Vec::new();
            reply.read(length, |chunk| message.extend_from_slice(chunk)).await?;
            reply.finish().await?;
            Ok(T::decode(&message[..])?)
        })
        .await
    }

    /// Makes a call, and returns as soon as the reply's message begins. The caller sets the timeout.
    pub async fn call_chunked(&self, method: &str, request: impl Message) -> Result<ChunkedReply> {
        let mut message = vec![0];
        message.put_u32(request.encoded_len().try_into()?);
        request.encode(&mut message)?;
        let request = Request::post(method)
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(Body::new(Full::new(Bytes::from(message))))?;
        let mut channel = self.0.clone();
        poll_fn(|context| channel.poll_ready(context)).await?;
        let (head, body) = channel.call(request).await?.into_parts();

        let mut reply = ChunkedReply {
            status_headers: head.headers,
            body,
            unread: Bytes::new(),
            remaining: PREFIX_BYTES,
        };
        let mut prefix = Vec::new();
        reply.read(PREFIX_BYTES, |chunk| prefix.extend_from_slice(chunk)).await?;
        let [0, a, b, c, d] = prefix[..] else { bail!("its reply is compressed, or is not gRPC") };
        reply.remaining = u32::from_be_bytes([a, b, c, d]) as usize;
        ensure!(
            reply.remaining <= MAX_CHUNKED_BYTES,
            "its reply is over {MAX_CHUNKED_BYTES} bytes"
        );
        Ok(reply)
    }
}

pub struct ChunkedReply {
    /// The trailers once they have arrived, and the head until then. A reply with no message has its status in the head.
    status_headers: HeaderMap,
    body: Body,
    /// The part of the last chunk that has not been read.
    unread: Bytes,
    remaining: usize,
}

impl ChunkedReply {
    /// How many bytes of the message have not been read.
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// Passes the next `length` bytes to `handle`, in chunks.
    pub async fn read(&mut self, mut length: usize, mut handle: impl FnMut(&[u8])) -> Result<()> {
        self.remaining = self.remaining.checked_sub(length).context("its reply is malformed")?;
        while length > 0 {
            if self.unread.is_empty() {
                let Some(chunk) = self.next_chunk().await? else {
                    self.check_status()?;
                    bail!("its reply is empty, or ends early");
                };
                self.unread = chunk;
            }
            let chunk = self.unread.split_to(length.min(self.unread.len()));
            length -= chunk.len();
            handle(&chunk);
        }
        Ok(())
    }

    /// Checks the status that follows the message.
    pub async fn finish(mut self) -> Result<()> {
        while let Some(chunk) = self.next_chunk().await? {
            ensure!(chunk.is_empty(), "its reply has more than one message");
        }
        self.check_status()
    }

    async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let Some(frame) = self.body.frame().await else { return Ok(None) };
        let frame = frame.map_err(status_error)?;
        if let Some(trailers) = frame.trailers_ref() {
            self.status_headers = trailers.clone();
        }
        Ok(frame.into_data().ok())
    }

    fn check_status(&mut self) -> Result<()> {
        // tonic panics on details that are not base64, and nothing here reads them.
        self.status_headers.remove("grpc-status-details-bin");
        let status =
            Status::from_header_map(&self.status_headers).context("it does not speak gRPC")?;
        if status.code() == Code::Ok { Ok(()) } else { Err(status_error(status)) }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use hyper::Response;
    use tokio::io::AsyncReadExt;
    use tokio::net::UnixListener;
    use tokio::time::timeout;

    use super::*;

    /// Answers each call on one connection with no message, and with the status that the method is named after.
    async fn answer_with_status(listener: UnixListener) {
        let (stream, _) = listener.accept().await.unwrap();
        let mut connection = h2::server::handshake(stream).await.unwrap();
        let mut requests = Vec::new();
        while let Some(Ok((request, mut reply))) = connection.accept().await {
            let head = Response::builder()
                .header("grpc-status", &request.uri().path()[1..])
                .header("grpc-message", "not%20found%0A")
                .header("grpc-status-details-bin", "not base64!");
            reply.send_response(head.body(()).unwrap(), true).unwrap();
            requests.push(request);
        }
    }

    #[tokio::test]
    async fn a_status_is_told_by_its_code_and_its_message_is_safe_to_log() {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("grpc.sock");
        tokio::spawn(answer_with_status(UnixListener::bind(&socket).unwrap()));
        let client = GrpcClient::connect(&socket).await.unwrap();
        // 5 is NOT_FOUND, and 14 is UNAVAILABLE.
        for code in [5, 14] {
            let method = format!("/{code}");
            let buffered = client.call::<()>(&method, ()).await.err().unwrap();
            let chunked = client.call_chunked(&method, ()).await.err().unwrap();
            for error in [buffered, chunked] {
                assert_eq!(is_not_found(&error), code == 5);
                assert_eq!(error.to_string(), format!("gRPC status {code}: not found\\n"));
            }
        }
    }

    #[tokio::test]
    async fn status_details_that_are_not_base64_are_ignored_in_the_trailers() {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("grpc.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        tokio::spawn(async move {
            let (stream, _) = listener.accept().await.unwrap();
            let mut connection = h2::server::handshake(stream).await.unwrap();
            let (_request, mut reply) = connection.accept().await.unwrap().unwrap();
            let mut body = reply.send_response(Response::new(()), false).unwrap();
            // The prefix, and a message whose field 1 is the string "ok".
            body.send_data(Bytes::from_static(b"\0\0\0\0\x04\x0a\x02ok"), false).unwrap();
            let mut trailers = HeaderMap::new();
            trailers.insert("grpc-status", "0".parse().unwrap());
            trailers.insert("grpc-status-details-bin", "not base64!".parse().unwrap());
            body.send_trailers(trailers).unwrap();
            // This call drives the connection until the client closes it.
            _ = connection.accept().await;
        });
        let client = GrpcClient::connect(&socket).await.unwrap();
        assert_eq!(client.call::<String>("/Method", ()).await.unwrap(), "ok");
    }

    #[tokio::test]
    async fn an_abandoned_call_to_a_hung_server_closes_its_connection() {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("grpc.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        let client = GrpcClient::connect(&socket).await.unwrap();
        let (mut stream, _) = listener.accept().await.unwrap();
        let call = client.call_chunked("/Hang", ());
        assert!(timeout(Duration::from_millis(100), call).await.is_err());
        drop(client);
        let mut sent = Vec::new();
        timeout(Duration::from_secs(5), stream.read_to_end(&mut sent)).await.unwrap().unwrap();
    }

    #[tokio::test]
    async fn a_full_backlog_is_waited_out() {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("grpc.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        // A backlog of 0 holds one connection.
        rustix::net::listen(&listener, 0).unwrap();
        let _first = GrpcClient::connect(&socket).await.unwrap();
        let mut second = std::pin::pin!(GrpcClient::connect(&socket));
        assert!(timeout(Duration::from_millis(100), &mut second).await.is_err());
        listener.accept().await.unwrap();
        assert!(second.await.is_ok());
    }
}
