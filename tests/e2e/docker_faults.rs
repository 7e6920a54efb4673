//! Docker gives only names, so the numbers keep flowing whatever it does.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::json;

use crate::support::binary::{Daemon, once};
use crate::support::docker::{Image, engine_url};
use crate::support::engine_double::EngineDouble;
use crate::support::needs;
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;

/// A socket in front of the real engine that can be cut, so that the engine itself is left alone.
/// It holds the connections while it is open, and `None` while it is cut.
#[derive(Clone)]
pub struct Relay(Arc<Mutex<Option<Vec<UnixStream>>>>);

impl Relay {
    pub fn listen(socket: PathBuf) -> Relay {
        let relay = Relay(Arc::new(Mutex::new(Some(Vec::new()))));
        let (listener, shared, engine) =
            (UnixListener::bind(socket).unwrap(), relay.clone(), engine_url());
        thread::spawn(move || {
            for client in listener.incoming().map(Result::unwrap) {
                if let Some(connections) = shared.0.lock().unwrap().as_mut() {
                    let server =
                        UnixStream::connect(engine.strip_prefix("unix://").unwrap()).unwrap();
                    for (from, to) in [(&client, &server), (&server, &client)] {
                        let (mut from, mut to) =
                            (from.try_clone().unwrap(), to.try_clone().unwrap());
                        // Not `io::copy` alone, whose splice would block the other direction.
                        thread::spawn(move || io::copy(&mut from as &mut dyn io::Read, &mut to));
                    }
                    connections.extend([client, server]);
                }
            }
        });
        relay
    }

    pub fn cut(&self) {
        self.0
            .lock()
            .unwrap()
            .take()
            .unwrap()
            .iter()
            .for_each(|stream| stream.shutdown(Shutdown::Both).unwrap());
    }

    pub fn mend(&self) {
        *self.0.lock().unwrap() = Some(Vec::new());
    }
}

#[test]
fn an_engine_that_is_late_and_then_cut_off_is_followed_when_it_answers() {
    if !needs::docker() {
        return;
    }
    let (image, tree) = (Image::new(), Tree::empty());
    let first = image.run(&[], "exec sleep 600");
    let socket = tree.path("docker.sock");
    let daemon = Daemon::start(&["--docker", socket.to_str().unwrap()]);
    let until_docker_is = |up: f64| {
        daemon.scrape_until("Docker's state changes", |scrape| {
            scrape.value(r#"gaugelet_source_up{source="docker"}"#) == up
        });
        daemon.fresh_scrape()
    };
    let is_listed = |scrape: &Scrape, id: &str| {
        scrape.select("container_threads").iter().any(|series| series.labels["id"].contains(id))
    };
    assert!(is_listed(&until_docker_is(0.0), &first.id));

    let relay = Relay::listen(socket);
    assert_eq!(until_docker_is(1.0).value(&first.series("container_threads")), 1.0);

    relay.cut();
    let second = image.run(&[], "exec sleep 600");
    let scrape = until_docker_is(0.0);
    assert_eq!(scrape.value(&first.series("container_threads")), 1.0);
    assert_eq!(scrape.get(&first.series("container_health_state")), None);
    assert!(
        is_listed(&scrape, &second.id) && scrape.get(&second.series("container_threads")).is_none()
    );

    relay.mend();
    assert_eq!(until_docker_is(1.0).value(&second.series("container_threads")), 1.0);
    assert_eq!(daemon.scrape().value(&first.series("container_health_state")), -1.0);
    let log = daemon.log();
    assert_eq!(
        (log.matches("no Docker at").count(), log.matches("Docker answers").count()),
        (2, 2),
        "{log}"
    );
}

#[test]
fn an_odd_reply_or_a_hung_call_costs_at_most_one_name() {
    let ids = ["a", "b", "c"].map(|digit| digit.repeat(64));
    let tree = Tree::v2(&[]);
    ids.iter().for_each(|id| tree.add_cgroup(&format!("docker/{id}"), &[("pids.current", "1\n")]));
    let hanging = EngineDouble::new(vec![
        json!({"Id": ids[0], "Hang": true}),
        json!({"Id": ids[1], "Name": "/odd", "Config": {"Entrypoint": "/bin/sh"}, "State": {"Status": "stopping"}}),
    ]);
    let second = EngineDouble::new(vec![json!({"Id": ids[2], "Name": "/elsewhere"})]);
    let scrape = Scrape::parse(&once(&[
        "--root",
        tree.root(),
        "--docker",
        &hanging.url,
        "--docker",
        &second.url,
    ]));
    let names: Vec<_> = scrape
        .select("container_threads")
        .iter()
        .map(|series| series.labels.get("name").map(String::as_str))
        .collect();
    assert_eq!(names, [None, Some("odd"), Some("elsewhere")]);
}
