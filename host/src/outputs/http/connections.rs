//! Keeping slow and idle clients from using up descriptors and memory.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

const MOST_CONNECTIONS: u64 = 512;
const MOST_CLOSING: usize = 16;
/// Above the usual scrape intervals. Reading does not count, or a request sent byte by byte would last for ever.
const LONGEST_WITHOUT_WRITING: Duration = Duration::from_secs(90);
const SWEEP_GAP: Duration = Duration::from_secs(10);

/// When it is full, the connection that has gone longest without an answer makes room. So no crowd locks a scraper out.
pub struct Listener {
    inner: TcpListener,
    open: Vec<Weak<State>>,
    /// Told to close, which each does at its next turn.
    closing: Vec<Weak<State>>,
    is_failing: bool,
}

struct State {
    last_write: Mutex<Instant>,
    is_closed: AtomicBool,
    waker: AtomicWaker,
}

pub struct Connection {
    stream: TcpStream,
    state: Arc<State>,
}

impl Listener {
    pub fn new(inner: TcpListener) -> Listener {
        Listener { inner, open: Vec::new(), closing: Vec::new(), is_failing: false }
    }

    fn close_all_but(&mut self, most: usize) {
        let mut open: Vec<_> = self.open.iter().filter_map(Weak::upgrade).collect();
        open.sort_by_cached_key(|state| std::cmp::Reverse(*state.last_write.lock()));
        let kept = open
            .iter()
            .take(most)
            .take_while(|state| state.last_write.lock().elapsed() < LONGEST_WITHOUT_WRITING)
            .count();
        for state in open.split_off(kept) {
            state.is_closed.store(true, Ordering::Release);
            state.waker.wake();
            self.closing.push(Arc::downgrade(&state));
        }
        self.open = open.iter().map(Arc::downgrade).collect();
    }

    pub async fn accept(&mut self) -> (Connection, SocketAddr) {
        loop {
            self.closing.retain(|state| state.strong_count() > 0);
            if self.closing.len() >= MOST_CLOSING {
                sleep(Duration::from_millis(1)).await;
                continue;
            }
            let accepted = if self.open.is_empty() {
                Ok(self.inner.accept().await)
            } else {
                timeout(SWEEP_GAP, self.inner.accept()).await
            };
            // The sources need the other descriptors.
            let most = (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4)
                .clamp(1, MOST_CONNECTIONS) as usize;
            self.close_all_but(most - usize::from(accepted.is_ok()));
            match accepted {
                Ok(Ok((stream, address))) => {
                    let state = Arc::new(State {
                        last_write: Instant::now().into(),
                        is_closed: false.into(),
                        waker: AtomicWaker::new(),
                    });
                    self.open.push(Arc::downgrade(&state));
                    self.is_failing = false;
                    return (Connection { stream, state }, address);
                }
                Ok(Err(error)) if error.kind() != io::ErrorKind::ConnectionAborted => {
                    if !std::mem::replace(&mut self.is_failing, true) {
                        tracing::warn!("cannot accept a connection: {error}");
                    }
                    sleep(Duration::from_millis(100)).await;
                }
                _ => {}
            }
        }
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.inner.local_addr()
    }
}

impl Connection {
    fn unless_closed<T>(
        &mut self,
        context: &mut Context<'_>,
        poll: impl FnOnce(Pin<&mut TcpStream>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        self.state.waker.register(context.waker());
        if self.state.is_closed.load(Ordering::Acquire) {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        poll(Pin::new(&mut self.stream), context)
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.unless_closed(context, |stream, context| stream.poll_read(context, buffer))
    }
}

impl AsyncWrite for Connection {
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
        let written = self
            .unless_closed(context, |stream, context| stream.poll_write_vectored(context, parts));
        if written.is_ready() {
            *self.state.last_write.lock() = Instant::now();
        }
        written
    }

    /// Otherwise each body would be copied for each client.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_closed(context, |stream, context| stream.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_closed(context, |stream, context| stream.poll_shutdown(context))
    }
}
