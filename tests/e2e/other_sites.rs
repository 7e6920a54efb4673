//! What another web site can get from the daemon through the operator's browser.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use serde_json::json;

use crate::support::binary::{Daemon, collecting};
use crate::support::browser::Browser;
use crate::support::jobs::ran;
use crate::support::tree::{Tree, fixture};

const ROUTES: [&str; 4] = ["/", "/metrics", "/api/v1/workloads", "/monitor/statistics?jsonp=take"];

fn serve(flags: &[&str]) -> Daemon {
    Daemon::start(&[&["--root", &fixture("hybrid"), "--plugin", "mesos-stats"], flags].concat())
}

#[test]
fn the_open_loopback_listener_answers_only_to_its_own_names() {
    let tree = Tree::empty();
    let daemon = serve(&["--config", &tree.write("c.toml", "allowed_hosts = ['Proxy.example']")]);
    let status = |path, host| daemon.request(path, &[("host", host)]).status;
    for host in ["localhost", "LOCALHOST.:1", "a.localhost", "[::1]:9733", "proxy.example:443"] {
        assert_eq!(status("/metrics", host), 200, "{host}");
    }
    for host in ["rebound.example:9733", "localhost.example", "127.0.0.1.example", "mylocalhost"] {
        assert_eq!(ROUTES.map(|path| status(path, host)), [403; 4], "{host}");
        assert_eq!(status("/healthz", host), 200);
    }
    assert_eq!(daemon.scrape().value("gaugelet_http_refused_total{reason=\"host\"}"), 16.0);
    assert_eq!(daemon.log().matches("see --allow-host").count(), 1);

    let guarded = serve(&["--bearer-token-file", &tree.write("tokens", "token")]);
    let headers = [("host", "node7.example"), ("authorization", "Bearer token")];
    let reply = guarded.request("/metrics", &headers);
    assert_eq!(reply.status, 200);
    assert_eq!(reply.headers["cross-origin-resource-policy"], "same-origin");
}

#[test]
fn only_a_link_or_a_named_origin_gets_in_from_another_site() {
    let daemon = serve(&["--allow-origin", "HTTPS://ui.example:443/"]);
    let foreign = ("sec-fetch-site", "cross-site");
    let own = format!("http://{}", daemon.address);
    for (headers, status) in [
        (&[foreign, ("sec-fetch-mode", "no-cors")][..], 403),
        (&[("sec-fetch-site", "same-site")], 403),
        (&[foreign, ("referer", "https://ui.example.org/")], 403),
        (&[("origin", "http://ui.example")], 403),
        (&[("origin", "null")], 403),
        (&[("origin", &own)], 200),
        (&[foreign, ("sec-fetch-mode", "navigate")], 200),
        (&[foreign, ("referer", "https://ui.example/agents")], 200),
        (&[foreign, ("origin", "https://ui.example")], 200),
    ] {
        let statuses = ROUTES.map(|path| daemon.request(path, headers).status);
        assert_eq!(statuses, [status; 4], "{headers:?}");
    }
}

/// Serves an empty page, and returns its origin.
fn another_site() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            thread::spawn(move || {
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                _ = stream.write_all(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<p>");
            });
        }
    });
    origin
}

#[test]
fn a_browser_runs_jsonp_and_fetches_only_for_a_named_origin() {
    let Some(browser) = Browser::start() else { return };
    let named = another_site();
    let daemon = serve(&["--allow-origin", &named]);
    let script = "const [url, done] = arguments;
        let ran = false;
        window.take = () => ran = true;
        const tag = document.createElement('script');
        tag.onload = tag.onerror = () => fetch(url).then(() => done([ran, true]), () => done([ran, false]));
        tag.src = url;
        document.head.append(tag);";
    let url = format!("http://{}{}", daemon.address, ROUTES[3]);
    for (site, is_let_in) in [(named, true), (another_site(), false)] {
        browser.call("url", json!({"url": site}));
        let got = browser.call("execute/async", json!({"script": script, "args": [url]}));
        assert_eq!(got, json!([is_let_in, is_let_in]));
    }
}

#[test]
fn a_name_that_could_never_match_is_refused_with_the_right_form() {
    for (flag, value, advice) in [
        ("--allow-host", "http://node7:9733", "as in `node7`"),
        ("--allow-host", "node7:9733", "as in `node7`"),
        ("--allow-host", "*.example.com", "expected a bare name"),
        ("--allow-origin", "ui.example", "as in `https://ui.example`"),
        ("--allow-origin", "http://ui.example:5050/app", "as in `http://ui.example:5050`"),
    ] {
        let flags = ["--listen", "127.0.0.1:0", flag, value];
        ran(&mut collecting(&["serve"], &flags)).expect(1, advice);
    }
}
