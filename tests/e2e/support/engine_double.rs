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
        EngineDouble::new(
            serde_json::from_slice(&std::fs::read(format!("{root}/inspect.json")).unwrap())
                .unwrap(),
        )
    }

    /// A reply with `"Hang": true` is listed, and its inspect call is never answered. One's `Logs` is its log.
    pub fn new(replies: Vec<Value>) -> EngineDouble {
        EngineDouble::speaking(12..=41, replies)
    }

    /// It refuses every API version but these, 1.N.
    pub fn speaking(minors: RangeInclusive<u32>, replies: Vec<Value>) -> EngineDouble {
        let directory = Tree::empty();
        let socket = directory.path("docker.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        let asked = Arc::new(Mutex::new(Vec::new()));
        let (shared, served) = (asked.clone(), replies.clone());
        thread::spawn(move || {
            for stream in listener.incoming() {
                let (minors, replies, asked) = (minors.clone(), served.clone(), shared.clone());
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
            let reply =
                self.replies.iter().find(|reply| target.contains(reply["Id"].as_str().unwrap()))?;
            target.contains("/logs").then(|| reply["Name"].as_str().unwrap().to_owned())
        };
        self.asked().iter().filter_map(name).collect()
    }

    /// Each request's path.
    pub fn asked(&self) -> Vec<String> {
        self.asked.lock().unwrap().clone()
    }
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
        let inspected = replies.iter().find(|reply| target.contains(reply["Id"].as_str().unwrap()));
        let body = if target.contains("/version") {
            json!({"Version": "20.10.24", "ApiVersion": format!("1.{}", minors.end()), "MinAPIVersion": format!("1.{}", minors.start())})
        } else if target.contains("/containers/json") {
            replies.iter().map(|reply| json!({"Id": reply["Id"], "State": "running"})).collect()
        } else if let Some(reply) = inspected.filter(|_| target.contains("/logs")) {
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
