//! Wraps an answer's body, to tell the connection's slot how much memory the answer holds and whether the client reads it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::{Body, HttpBody};
use axum::response::Response;
use bytes::Bytes;
use hyper::body::{Frame, SizeHint};

use super::connections::{Held, Phase, Slot};

const MAX_PIECE_BYTES: usize = 64 << 10;

pub struct Outgoing {
    body: Body,
    /// What is left of the body's last frame.
    rest: Bytes,
    slot: Arc<Slot>,
}

/// A response that shares its memory lists that memory as a `Vec<Held>` in its extensions. Any other
/// response is charged for its body.
pub fn track(mut response: Response, slot: Arc<Slot>) -> Response<Outgoing> {
    let own = Held {
        address: Arc::as_ptr(&slot).addr(),
        bytes: response.body().size_hint().lower() as usize,
    };
    slot.begin_sending(response.extensions_mut().remove().unwrap_or_else(|| vec![own]));
    response.map(|body| Outgoing { body, rest: Bytes::new(), slot })
}

impl HttpBody for Outgoing {
    type Data = Bytes;
    type Error = axum::Error;

    /// hyper asks for a piece only when the socket has taken the one before.
    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        self.slot.note_progress();
        if self.rest.is_empty() {
            match ready!(Pin::new(&mut self.body).poll_frame(context)) {
                Some(Ok(frame))
                    if frame.data_ref().is_some_and(|data| data.len() > MAX_PIECE_BYTES) =>
                {
                    self.rest = frame.into_data().unwrap_or_default();
                }
                other => return Poll::Ready(other),
            }
        }
        let length = self.rest.len().min(MAX_PIECE_BYTES);
        // The piece is copied. A slice in hyper's buffer would keep the whole body allocated, and uncounted.
        let piece = Bytes::copy_from_slice(&self.rest.split_to(length));
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map(|bytes| SizeHint::with_exact(bytes + self.rest.len() as u64)).unwrap_or_default()
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.slot.enter(Phase::Idle);
    }
}
