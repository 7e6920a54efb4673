//! The daemon's connection to one NVML child.

use std::io;
use std::process::Stdio;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::mpsc;

use super::protocol::{CHILD_COMMAND, Fault, Message, Reply, Request};
use super::shared::Shared;

pub struct Connection {
    child: Child,
    replies: mpsc::Receiver<Reply>,
}

impl Connection {
    /// Starts a child. The kernel kills it when the calling thread ends.
    pub fn open(shared: &Arc<Shared>) -> io::Result<Connection> {
        // This path is the running binary, even if its file has been replaced since it started.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("gaugelet").arg(CHILD_COMMAND).arg("--").arg(&shared.settings.library);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // The child has its own process group, so that Ctrl-C reaches only the daemon.
        let mut child = command.process_group(0).spawn()?;
        let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let (sender, replies) = mpsc::channel(1);
        shared.runtime.spawn(read_messages(stdout, sender, shared.clone()));
        Ok(Connection { child, replies })
    }

    pub async fn sample(&mut self, request: &Request) -> Reply {
        if let Some(reply) = self.exchange(request).await {
            return reply;
        }
        let status = match self.child.wait().await {
            Ok(status) => status.to_string(),
            Err(error) => error.to_string(),
        };
        Err(Fault::new("crashed", format!("the NVML process ended with {status}")))
    }

    async fn exchange(&mut self, request: &Request) -> Option<Reply> {
        let line = format!("{}\n", serde_json::to_string(request).ok()?);
        self.child.stdin.as_mut()?.write_all(line.as_bytes()).await.ok()?;
        self.replies.recv().await
    }

    /// Kills the child and waits for it, however long it is stuck in the kernel, so that stuck children never pile up.
    pub async fn close(mut self) -> io::Result<()> {
        self.replies.close();
        self.child.kill().await
    }
}

/// Reads the child's output to its end, so that an XID counts even if the child is killed just after it.
async fn read_messages(stdout: ChildStdout, replies: mpsc::Sender<Reply>, shared: Arc<Shared>) {
    let mut lines = BufReader::new(stdout).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        match serde_json::from_slice(&line) {
            Ok(Message::Reply(reply)) => drop(replies.send(reply).await),
            Ok(Message::Xid { uuid, code }) => shared.state.lock().xids.record_event(uuid, code),
            // The line is something that the library printed.
            Err(_) => {}
        }
    }
}
