//! A Docker socket whose containers change, that sends events, and whose answers a test can spoil.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::eventually;
use super::tree::Tree;

const HEAD: &str = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n";

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    FailOnce,
    Hang,
    /// The container has been removed.
    NotFound,
    /// The reply is one line that never ends.
    Endless,
}

/// The engine comes with a tree that has a cgroup for each container.
pub struct ScriptedEngine {
    pub url: String,
    pub tree: Tree,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    containers: Vec<Value>,
    /// Each fault applies to the requests whose target starts with its string.
    faults: Vec<(String, Fault)>,
    events: Vec<Value>,
    /// Every container's log, as under a terminal.
    log: String,
    stream: Option<UnixStream>,
}

impl ScriptedEngine {
    pub fn new() -> ScriptedEngine {
        let tree = Tree::v2(&[]);
        let socket = tree.path("run/docker.sock");
        std::fs::create_dir(tree.path("run")).unwrap();
        let listener = UnixListener::bind(&socket).unwrap();
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        thread::spawn(move || {
            for stream in listener.incoming() {
                let state = shared.clone();
                thread::spawn(move || serve(stream?, &state));
            }
        });
        ScriptedEngine { url: format!("unix://{}", socket.display()), tree, state }
    }

    pub fn arguments(&self) -> [&str; 6] {
        ["--root", self.tree.root(), "--docker", &self.url, "--plugin", "containers"]
    }

    /// Adds a healthy container with one thread, and returns its id. No event is sent.
    pub fn add(&self, name: &str) -> String {
        let mut state = self.state();
        let id = format!("{:064x}", state.containers.len() + 1);
        self.tree.add_cgroup(&format!("docker/{id}"), &[("pids.current", "1\n")]);
        state.containers.push(json!({
            "Id": id,
            "Name": format!("/{name}"),
            "State": {"Status": "running", "Health": {"Status": "healthy"}},
            "Config": {"Image": "image:1", "Labels": {}},
        }));
        id
    }

    /// Changes a container's inspect reply, and sends no event.
    pub fn change(&self, id: &str, change: impl FnOnce(&mut Value)) {
        change(self.state().containers.iter_mut().find(|reply| reply["Id"] == id).unwrap());
    }

    /// Adds an entry to the log that all the containers share.
    pub fn log(&self, text: &str) {
        self.state().log += &format!("{:.9} {text}", jiff::Timestamp::now());
    }

    pub fn spoil(&self, target: &str, fault: Fault) {
        self.state().faults.push((target.to_owned(), fault));
    }

    pub fn send(&self, action: &str, id: &str) {
        self.send_with(action, id, json!({}));
    }

    /// As in Docker, the container's labels replace any of `attributes` that have their names.
    pub fn send_with(&self, action: &str, id: &str, attributes: Value) {
        drop(self.wait_for_event_stream());
        self.record(action, id, attributes);
    }

    /// As `send_with`, but if no stream is open the event waits for a replay.
    pub fn record(&self, action: &str, id: &str, mut attributes: Value) {
        let mut state = self.state();
        let reply = state.containers.iter().find(|reply| reply["Id"] == id).unwrap();
        for (key, value) in reply["Config"]["Labels"].as_object().into_iter().flatten() {
            attributes[key] = value.clone();
        }
        attributes["name"] = reply["Name"].as_str().unwrap()[1..].into();
        attributes["image"] = reply["Config"]["Image"].clone();
        let event = json!({
            "Type": "container",
            "Action": action,
            "Actor": {"ID": id, "Attributes": attributes},
            "timeNano": SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64,
        });
        if let Some(stream) = &mut state.stream {
            stream.write_all(format!("{event}\n").as_bytes()).unwrap();
        }
        state.events.push(event);
    }

    /// Closes the event stream, as a proxy does.
    pub fn cut(&self) {
        self.wait_for_event_stream().stream.take().unwrap().shutdown(Shutdown::Both).unwrap();
    }

    fn wait_for_event_stream(&self) -> MutexGuard<'_, State> {
        eventually("events are asked for", || {
            Some(self.state()).filter(|state| state.stream.is_some())
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn serve(mut stream: UnixStream, state: &Mutex<State>) -> io::Result<()> {
    let lines = BufReader::new(stream.try_clone()?).lines().map_while(Result::ok);
    let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(target) = request.first().and_then(|line| line.split(' ').nth(1)) else {
        return Ok(());
    };
    let fault = state.lock().unwrap().take_fault(target);
    match fault {
        Some(Fault::FailOnce) => stream.write_all(b"HTTP/1.1 500 Internal Server Error\r\n\r\n"),
        Some(Fault::NotFound) => stream.write_all(b"HTTP/1.1 404 Not Found\r\n\r\n"),
        Some(Fault::Hang) => stream.read_to_end(&mut Vec::new()).map(drop),
        Some(Fault::Endless) => {
            write!(stream, "{HEAD}{{\"Action\":\"")?;
            loop {
                stream.write_all(&[b'x'; 1 << 16])?;
            }
        }
        None if target.ends_with("follow=true") => stream.read_to_end(&mut Vec::new()).map(drop),
        None if target.starts_with("/events") => state.lock().unwrap().follow(stream, target),
        None => {
            let reply = state.lock().unwrap().reply_to(target);
            match reply {
                Some(reply) => stream.write_all(format!("{HEAD}{reply}").as_bytes()),
                None => stream.write_all(b"HTTP/1.1 404 Not Found\r\n\r\n"),
            }
        }
    }
}

impl State {
    fn take_fault(&mut self, target: &str) -> Option<Fault> {
        let index = self.faults.iter().position(|(start, _)| target.starts_with(start))?;
        let fault = self.faults[index].1;
        if fault == Fault::FailOnce {
            self.faults.remove(index);
        }
        Some(fault)
    }

    /// Replays the events since the time that is asked for, as Docker does.
    fn follow(&mut self, mut stream: UnixStream, target: &str) -> io::Result<()> {
        let since = target.split_once("since=").unwrap().1.split('&').next().unwrap();
        let since = Duration::from_secs_f64(since.parse().unwrap()).as_nanos() as u64;
        stream.write_all(HEAD.as_bytes())?;
        for event in self.events.iter().filter(|event| event["timeNano"].as_u64() >= Some(since)) {
            stream.write_all(format!("{event}\n").as_bytes())?;
        }
        self.stream = Some(stream);
        Ok(())
    }

    fn reply_to(&self, target: &str) -> Option<String> {
        let entry = |reply: &Value| {
            json!({
                "Id": reply["Id"],
                "Names": [reply["Name"]],
                "Image": reply["Config"]["Image"],
                "Labels": reply["Config"]["Labels"],
                "State": reply["State"]["Status"],
            })
        };
        match target.split('?').next()?.split('/').collect::<Vec<_>>()[..] {
            ["", "version"] => Some(json!({"Version": "28.0.0", "ApiVersion": "1.48"}).to_string()),
            ["", "containers", "json"] => {
                let listed =
                    self.containers.iter().filter(|reply| reply["State"]["Status"] != "exited");
                Some(listed.map(entry).collect::<Value>().to_string())
            }
            ["", "containers", id, "json"] => {
                self.containers.iter().find(|reply| reply["Id"] == id).map(Value::to_string)
            }
            ["", "containers", _, "logs"] => Some(self.log.clone()),
            _ => None,
        }
    }
}
