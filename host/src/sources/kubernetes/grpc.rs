//! Unary gRPC calls over a Unix socket.
//! <https://github.com/grpc/grpc/blob/master/doc/PROTOCOL-HTTP2.md>

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use axum::http::{HeaderMap, Request};
use bytes::Bytes;
use h2::client::SendRequest;
use prost::Message;
use tokio::net::UnixStream;
use tokio::task::JoinHandle;

use crate::sources::docker::within_deadline;

/// As the kubelet allows.
const LARGEST_REPLY: usize = 16 << 20;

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
        let (requests, connection) =
            within_deadline(h2::client::handshake(UnixStream::connect(socket).await?)).await??;
        Ok(Channel { requests, connection: tokio::spawn(async { drop(connection.await) }) })
    }

    pub async fn call<T: Message + Default>(
        &self,
        method: &str,
        request: impl Message,
    ) -> Result<T> {
        let reply = within_deadline(self.exchange(method, request.encode_to_vec())).await??;
        // Whether it is compressed, and its length.
        let [0, _, _, _, _, message @ ..] = &reply[..] else {
            bail!("its reply is empty or compressed")
        };
        Ok(T::decode(message)?)
    }

    async fn exchange(&self, method: &str, message: Vec<u8>) -> Result<Vec<u8>> {
        let request = Request::post(format!("http://localhost/{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        let (response, mut sending) =
            self.requests.clone().ready().await?.send_request(request.body(())?, false)?;
        sending.send_data(
            [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat().into(),
            true,
        )?;
        let (head, mut body) = response.await?.into_parts();
        let mut reply = Vec::new();
        while let Some(data) = body.data().await.transpose()? {
            body.flow_control().release_capacity(data.len())?;
            reply.extend_from_slice(&data);
            ensure!(reply.len() <= LARGEST_REPLY, "its reply is over {LARGEST_REPLY} bytes");
        }
        check_status(&body.trailers().await?.unwrap_or(head.headers)).map(|()| reply)
    }
}

fn check_status(headers: &HeaderMap) -> Result<()> {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let status = text("grpc-status").context("it does not speak gRPC")?;
    ensure!(
        status == "0",
        "gRPC status {status}: {}",
        crate::text::excerpt(&text("grpc-message").unwrap_or_default())
    );
    Ok(())
}
