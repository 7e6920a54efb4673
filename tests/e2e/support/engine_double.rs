//! A Docker socket that replays inspect replies: captured ones for captured trees, and odd ones for faults.

use std::io::{BufRead, BufReader, Write};
use std::ops::RangeInclusive;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use super::tree::Tree;

pub struct EngineDouble {
    pub url: String,
    replies: Vec<Value>,
    asked: Arc<Mutex<Vec<String>>>,
    _directory: Tree,
}

impl EngineDouble {
    /// Answers with the `inspect.json` of a captured tree.
    pub fn of_capture(root: &str) -> EngineDouble {
        let replies = std::fs::read(format!("{root}/inspect.json")).unwrap();
        EngineDouble::new(serde_json::from_slice(&replies).unwrap())
    }

    /// A container whose reply has `"Hang": true` is listed, but its inspect call is never answered.
    /// A reply's `Logs` field is served as the container's log.
    pub fn new(replies: Vec<Value>) -> EngineDouble {
        EngineDouble::speaking(12..=41, replies)
    }

    /// An engine that accepts API version 1.N only for an N in `minors`.
    pub fn speaking(minors: RangeInclusive<u32>, replies: Vec<Value>) -> EngineDouble {
        let directory = Tree::empty();
        let socket = directory.path("docker.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        let asked = Arc::new(Mutex::new(Vec::new()));
        let shared = asked.clone();
        let served = replies.clone();
        thread::spawn(move || {
            for stream in listener.incoming() {
                let minors = minors.clone();
                let replies = served.clone();
                let asked = shared.clone();
                thread::spawn(move || serve(stream.unwrap(), minors, &replies, &asked));
            }
        });
        EngineDouble {
            url: format!("unix://{}", socket.display()),
            replies,
            asked,
            _directory: directory,
        }
    }

    /// The container's name, for each time that a log was asked for.
    pub fn logs_fetched(&self) -> Vec<String> {
        let name = |target: &String| {
            let reply = reply_for(&self.replies, target)?;
            Some(reply["Name"].as_str().unwrap().to_owned())
        };
        self.asked().iter().filter(|target| target.contains("/logs")).filter_map(name).collect()
    }

    /// The path of each request so far.
    pub fn asked(&self) -> Vec<String> {
        self.asked.lock().unwrap().clone()
    }
}

/// The inspect reply of the container whose id is in a request's path.
fn reply_for<'a>(replies: &'a [Value], target: &str) -> Option<&'a Value> {
    replies.iter().find(|reply| target.contains(reply["Id"].as_str().unwrap()))
}

fn serve(
    mut stream: UnixStream,
    minors: RangeInclusive<u32>,
    replies: &[Value],
    asked: &Mutex<Vec<String>>,
) -> std::io::Result<()> {
    for line in BufReader::new(stream.try_clone()?).lines() {
        let line = line?;
        let Some(target) = line.strip_prefix("GET ") else { continue };
        asked.lock().unwrap().push(target.to_owned());
        let minor =
            target.strip_prefix("/v1.").and_then(|rest| rest.split('/').next()?.parse().ok());
        if minor.is_some_and(|minor| !minors.contains(&minor)) {
            stream.write_all(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n")?;
            continue;
        }
        let inspected = reply_for(replies, target);
        let body = if target.contains("/version") {
            json!({"Version": "20.10.24", "ApiVersion": format!("1.{}", minors.end()), "MinAPIVersion": format!("1.{}", minors.start())})
        } else if target.contains("/containers/json") {
            replies.iter().map(|reply| json!({"Id": reply["Id"], "State": "running"})).collect()
        } else if let Some(reply) = inspected
            && target.contains("/logs")
        {
            reply["Logs"].as_str().unwrap_or_default().into()
        } else if let Some(reply) = inspected.filter(|reply| reply["Hang"] != true) {
            reply.clone()
        } else {
            // Any other request gets no answer. That includes the event stream, which has no events.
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
