//! A Docker socket that replays inspect replies: captured ones for captured trees, and odd ones for faults.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use super::tree::Tree;

pub struct EngineDouble {
    pub url: String,
    logs_fetched: Arc<Mutex<Vec<String>>>,
    _directory: Tree,
}

impl EngineDouble {
    /// Answers with the `inspect.json` of a captured tree.
    pub fn of_capture(root: &str) -> EngineDouble {
        EngineDouble::new(
            serde_json::from_slice(&std::fs::read(format!("{root}/inspect.json")).unwrap())
                .unwrap(),
        )
    }

    /// A reply with `"Hang": true` is listed, and its inspect call is never answered. One's `Logs` is its log.
    pub fn new(replies: Vec<Value>) -> EngineDouble {
        let directory = Tree::empty();
        let socket = directory.path("docker.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        let logs_fetched = Arc::new(Mutex::new(Vec::new()));
        let shared = logs_fetched.clone();
        thread::spawn(move || {
            for stream in listener.incoming() {
                let (replies, fetched) = (replies.clone(), shared.clone());
                thread::spawn(move || serve(stream.unwrap(), &replies, &fetched));
            }
        });
        EngineDouble {
            url: format!("unix://{}", socket.display()),
            logs_fetched,
            _directory: directory,
        }
    }

    /// The container's name, for each time that a log was asked for.
    pub fn logs_fetched(&self) -> Vec<String> {
        self.logs_fetched.lock().unwrap().clone()
    }
}

fn serve(
    mut stream: UnixStream,
    replies: &[Value],
    logs_fetched: &Mutex<Vec<String>>,
) -> std::io::Result<()> {
    for line in BufReader::new(stream.try_clone()?).lines() {
        let line = line?;
        let Some(target) = line.strip_prefix("GET ") else { continue };
        let inspected = replies.iter().find(|reply| target.contains(reply["Id"].as_str().unwrap()));
        let body = if target.contains("/version") {
            json!({"Version": "20.10.24", "ApiVersion": "1.41"})
        } else if target.contains("/containers/json") {
            replies.iter().map(|reply| json!({"Id": reply["Id"], "State": "running"})).collect()
        } else if let Some(reply) = inspected.filter(|_| target.contains("/logs")) {
            logs_fetched.lock().unwrap().push(reply["Name"].as_str().unwrap().to_owned());
            reply["Logs"].as_str().unwrap_or_default().into()
        } else if let Some(reply) = inspected.filter(|reply| reply["Hang"] != true) {
            reply.clone()
        } else {
            // The event stream too: nothing ever happens here.
            continue;
        };
        let body = body.as_str().map_or_else(|| body.to_string(), str::to_owned);
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )?;
    }
    Ok(())
}
