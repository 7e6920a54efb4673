//! TLS and authentication, against curl, OpenSSL and Prometheus.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use crate::support::binary::{Daemon, collecting};
use crate::support::certificates::{Authority, PASSWORD, PASSWORD_HASH};
use crate::support::jobs::ran;
use crate::support::prometheus::Prometheus;
use crate::support::scrape::Scrape;
use crate::support::tree::{Tree, fixture};
use crate::support::{eventually, in_namespaces, needs};

const TOKEN: &str = "s3cr3t-t0ken";
const GUARDED: [&str; 9] = [
    "/",
    "/metrics",
    "/metrics/containers",
    "/api/v1/plugins",
    "/api/v1/usage",
    "/api/v1/workloads",
    "/monitor/statistics",
    "/healthz/../metrics",
    "/nothing",
];

fn serve(web_config: &str, more: &[&str]) -> Daemon {
    let flags = ["--root", &fixture("hybrid"), "--log-level", "debug", "--web-config", web_config];
    Daemon::start(&[&flags, more].concat())
}

fn users() -> String {
    format!("basic_auth_users:\n  alice: {PASSWORD_HASH}\n")
}

/// The status, which is 0 if there was no answer, and the headers and body.
fn curl(daemon: &Daemon, authority: &Authority, path: &str, more: &[&str]) -> (u16, String) {
    let mut command = Command::new("curl");
    command.args(["--silent", "--include", "--path-as-is", "--noproxy", "*", "--max-time", "60"]);
    command.args([
        "--cacert",
        &authority.certificate,
        &format!("https://{}{path}", daemon.address),
    ]);
    let text = ran(command.args(more)).stdout;
    (text.split(' ').nth(1).map_or(0, |status| status.parse().unwrap()), text)
}

#[test]
fn prometheus_scrapes_with_a_certificate_and_a_credential_and_not_with_a_wrong_one() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let clients = "  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ca.crt\n  client_allowed_sans: [prometheus.test]\n";
    let tokens =
        authority.tree.write("tokens", format!("# for prod\r\n#old\r\nother\r\n{TOKEN}\r\n"));
    let daemon = serve(
        &authority.web_config(&(clients.to_owned() + &users())),
        &["--bearer-token-file", &tokens],
    );

    let right = authority.issue("right", "DNS:x.test,DNS:prometheus.test");
    let (unlisted, forged) = (
        authority.issue("unlisted", "DNS:x.test"),
        stranger.issue("forged", "DNS:prometheus.test"),
    );
    let basic =
        |user, password| format!("basic_auth: {{username: {user}, password: '{password}'}}");
    let bearer = |token| format!("authorization: {{credentials: {token}}}");
    let jobs = [
        ("basic", Some(&right), basic("alice", PASSWORD), 1.0),
        ("bearer", Some(&right), bearer(TOKEN), 1.0),
        ("wrong-password", Some(&right), basic("alice", "correct"), 0.0),
        ("wrong-user", Some(&right), basic("bob", PASSWORD), 0.0),
        ("wrong-token", Some(&right), bearer(&TOKEN[1..]), 0.0),
        ("commented-token", Some(&right), bearer("'#old'"), 0.0),
        ("no-credential", Some(&right), String::new(), 0.0),
        ("no-certificate", None, bearer(TOKEN), 0.0),
        ("unlisted-certificate", Some(&unlisted), bearer(TOKEN), 0.0),
        ("forged-certificate", Some(&forged), bearer(TOKEN), 0.0),
    ];
    let entries = jobs.iter().map(|(name, identity, credential, _)| {
        let identity = identity.map(|own| format!("cert_file: {}, key_file: {}", own.certificate, own.key));
        format!(
            "- {{job_name: {name}, scheme: https, static_configs: [{{targets: ['{}']}}], tls_config: {{ca_file: {}, {}}}, {credential}}}\n",
            daemon.address,
            authority.certificate,
            identity.unwrap_or_default()
        )
    });
    let Some(prometheus) =
        Prometheus::with_config(&format!("scrape_configs:\n{}", entries.collect::<String>()))
    else {
        return;
    };
    for (job, .., up) in jobs {
        prometheus.query(&format!(
            "count_over_time(up{{job='{job}'}}[1h]) >= 2 and max_over_time(up[1h]) == {up}"
        ));
    }
    assert_eq!(prometheus.query("container_spec_cpu_quota{job='basic'}")[0].1, 25_000.0);
    prometheus.query("gaugelet_http_refused_total{reason='credentials'} >= 8");
    prometheus.query("gaugelet_http_refused_total{reason='certificate'} >= 4");
    prometheus.query("gaugelet_http_refused_total{reason='handshake'} >= 2");
    let log = daemon.log();
    assert_eq!(log.matches("WARN  a TLS handshake").count(), 1, "{log}");
    assert!(
        [&TOKEN[1..], "correct", PASSWORD_HASH].iter().all(|secret| !log.contains(secret)),
        "{log}"
    );
}

#[test]
fn every_route_but_the_health_checks_is_guarded() {
    let authority = Authority::new();
    let headers = "http_server_config:\n  http2: true\n  headers:\n    X-Frame-Options: deny\n";
    let daemon = serve(&authority.web_config(&(users() + headers)), &[]);
    let mut stalled = TcpStream::connect(&daemon.address).unwrap();
    stalled.write_all(&[22, 3, 1]).unwrap();

    let login = ["--user", &format!("alice:{PASSWORD}")];
    for path in GUARDED {
        let (status, text) = curl(&daemon, &authority, path, &[]);
        assert!(status == 401 && text.contains("www-authenticate: Basic"), "{path}: {text}");
        assert!(text.contains("x-content-type-options: nosniff"), "{text}");
        let (status, text) = curl(&daemon, &authority, path, &login);
        assert_eq!(status, if GUARDED[7..].contains(&path) { 404 } else { 200 }, "{path}");
        assert!(text.contains("x-frame-options: deny") && !text.contains(PASSWORD_HASH), "{path}");
        let plain = daemon.request(path, &[]);
        assert_eq!((plain.status, &plain.body[..]), (400, &b"this port speaks HTTPS\n"[..]));
    }
    // After the right one, which is remembered.
    assert_eq!(curl(&daemon, &authority, "/metrics", &["--user", "alice:"]).0, 401);
    for path in ["/healthz", "/readyz"] {
        assert_eq!(
            (curl(&daemon, &authority, path, &[]).0, daemon.get(path)),
            (200, "ok\n".into())
        );
    }
}

#[test]
fn files_are_followed_and_a_broken_or_emptied_one_opens_nothing() {
    let (old, new) = (Authority::new(), Authority::new());
    let (web_config, tokens) = (old.web_config(""), old.tree.write("tokens", "first"));
    let daemon = serve(&web_config, &["--bearer-token-file", &tokens]);
    let get = |authority, token| curl(&daemon, authority, "/metrics", &["--oauth2-bearer", token]);
    assert_eq!([get(&old, "first").0, get(&new, "first").0], [200, 0]);

    let renewed = new.issue("server", "IP:127.0.0.1");
    fs::copy(renewed.certificate, old.tree.path("server.crt")).unwrap();
    daemon.wait_for_log("the key is not the certificate's; what was loaded before goes on", 1);
    assert!(get(&old, "first").1.contains("\ngaugelet_web_config_reload_failed 1\n"));
    fs::copy(renewed.key, old.tree.path("server.key")).unwrap();
    fs::write(&tokens, "second").unwrap();
    eventually("both are new", || (get(&new, "second").0 == 200).then_some(()));
    assert_eq!([get(&new, "first").0, get(&old, "second").0], [401, 0]);

    fs::write(&web_config, "").unwrap();
    daemon.wait_for_log("TLS goes on or off only at a restart", 1);
    assert_eq!([get(&new, "second").0, get(&new, "first").0], [200, 401]);
    old.web_config("");
    fs::write(&tokens, "\n").unwrap();
    eventually("the last token is revoked", || (get(&new, "second").0 == 401).then_some(()));
    assert_eq!(curl(&daemon, &new, "/metrics", &[]).0, 401);

    let web_config = old.tree.write("plain.yml", users());
    let plain = serve(&web_config, &[]);
    fs::write(&web_config, "").unwrap();
    plain.wait_for_log("authentication goes off only at a restart", 1);
    assert_eq!(plain.request("/metrics", &[]).status, 401);
}

#[test]
fn a_client_ca_that_is_replaced_ends_the_scrapes_on_a_kept_connection() {
    let (authority, next) = (Authority::new(), Authority::new());
    let demand = |ca: &str| {
        authority.web_config(&format!(
            "  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: {ca}\n"
        ))
    };
    let (daemon, client) = (serve(&demand("ca.crt"), &[]), authority.issue("client", "DNS:a.test"));
    let Some(prometheus) = Prometheus::with_config(&format!(
        "scrape_configs: [{{job_name: a, scheme: https, static_configs: [{{targets: ['{}']}}], tls_config: {{ca_file: {}, cert_file: {}, key_file: {}}}}}]",
        daemon.address, authority.certificate, client.certificate, client.key
    )) else {
        return;
    };
    prometheus.query("up == 1");
    demand(&next.certificate);
    prometheus.query("max_over_time(up[3s]) == 0");
}

#[test]
fn versions_suites_and_the_rate_limit_hold() {
    let authority = Authority::new();
    let daemon = serve(
        &authority.web_config("  min_version: TLS13\r\n  cipher_suites:\nbasic_auth_users:\n# a: b\nrate_limit: {interval: 1h, burst: 2}\n"),
        &[],
    );
    assert_eq!(curl(&daemon, &authority, "/healthz", &["--tls-max", "1.2"]).0, 0);
    let statuses = ["/metrics", "/metrics", "/metrics", "/healthz"]
        .map(|path| curl(&daemon, &authority, path, &[]).0);
    assert_eq!(statuses, [200, 200, 429, 200]);

    let suites = "  max_version: TLS12\n  curve_preferences: [CurveP521, CurveP256]\n  cipher_suites: [TLS_RSA_WITH_AES_128_CBC_SHA, TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256]\n";
    let daemon = serve(&authority.web_config(suites), &[]);
    let said =
        ran(Command::new("openssl").args(["s_client", "-brief", "-connect", &daemon.address]))
            .stderr;
    assert!(
        ["TLSv1.2", "ECDHE-ECDSA-CHACHA20-POLY1305", "prime256v1"]
            .iter()
            .all(|part| said.contains(part)),
        "{said}"
    );
}

#[test]
fn a_wrong_web_config_names_the_cause_and_no_secret() {
    let authority = Authority::new();
    for (more, cause) in [
        (
            "  client_ca_fil: ca.crt\n",
            "line 4: unknown key `client_ca_fil`; did you mean `client_ca_file`?",
        ),
        ("basic_auth_users: alice:hunter2\n", "line 4: "),
        ("basic_auth_users:\n  alice: 'hunter2\n", "not valid YAML"),
        ("basic_auth_users:\n  alice: hunter2\n", "the password of `alice` is not a bcrypt hash"),
        ("  prefer_server_cipher_suites: hunter2\n", "line 4: "),
        ("  key: hunter2\n", "`key` and `key_file` cannot both be given"),
        ("  client_ca_file: ca.crt\n", "does nothing without `client_auth_type"),
        ("  client_ca_file: |\n    -----BEGIN X-----\n    hunter2\n", "expected a path"),
        ("  client_ca_file: gone.crt\n", "gone.crt: No such file"),
        ("  client_auth_type: RequireAnyClientCert\n", "would take anyone's certificate"),
        ("  client_auth_type: RequireAndVerifyClientCert\n", "needs `client_ca_file`"),
        (
            "  client_auth_type: RequireAndVerifyClientCert\n  client_ca: hunter2\n",
            "holds no certificate",
        ),
        ("  client_allowed_sans: [a]\n", "`client_allowed_sans` needs"),
        ("  max_version: TLS11\n", "allow neither TLS12 nor TLS13"),
        ("  cipher_suites: [TLS_RSA_WITH_RC4_128_SHA]\n", "has none of those offered"),
        ("http_server_config: {headers: {Server: x}}\n", "the header `Server` cannot be set"),
    ] {
        let flags = ["--listen", "127.0.0.1:0", "--web.config.file", &authority.web_config(more)];
        let said = ran(&mut collecting(&["serve"], &flags)).expect(1, cause).stderr;
        assert!(!said.contains("hunter2") && said.lines().count() == 1, "{said}");
    }
}

#[test]
fn a_web_config_that_protects_nothing_is_not_silent() {
    let tree = Tree::empty();
    for text in ["", "# to do\n", "tls_server_config:\nbasic_auth_users: {}\n"] {
        let flags = ["--listen", "127.0.0.1:0", "--web-config", &tree.write("web.yml", text)];
        ran(&mut collecting(&["serve"], &flags)).expect(1, "web.yml: it sets nothing");
    }
    for (text, warning) in [
        (users(), "there is no TLS\n"),
        ("rate_limit: {interval: 1s, burst: 9}".into(), "there is no TLS and no authentication\n"),
    ] {
        serve(&tree.write("web.yml", text), &[]).wait_for_log(warning, 1);
    }
}

#[test]
fn an_open_port_beyond_loopback_is_warned_of() {
    if !needs::root() {
        return;
    }
    let (tree, root) = (Tree::empty(), fixture("v2"));
    let tokens = tree.write("tokens", TOKEN);
    // The shell outlives the daemon, and asks it over both versions of IP.
    let script = "ip link set lo up; \"$@\" & trap \"kill $!; wait\" EXIT; \
        curl -fsS --noproxy '*' --retry 90 --retry-delay 1 --retry-all-errors 127.0.0.1:9733/healthz; \
        if [ -e /proc/net/if_inet6 ]; then curl -sS --noproxy '*' '[::1]:9733/metrics' >&2 || [ -n \"$ONLY_V4\" ]; fi; exit";
    for (flags, warning) in [
        (&["--listen", ":9733"][..], Some("is beyond loopback and has no authentication")),
        (&["--listen", ":9733", "--bearer-token-file", &tokens], Some("has no TLS")),
        (&[], None),
    ] {
        let daemon =
            collecting(&["serve", "--root", &root, "--plugin", "summary", "--no-history"], flags);
        let mut command = in_namespaces(&["--net"], script, &daemon);
        let said = ran(command.env("ONLY_V4", if flags.is_empty() { "1" } else { "" }))
            .expect(0, warning.unwrap_or("serving"));
        assert_eq!(
            (said.stdout.as_str(), said.stderr.contains("WARN")),
            ("ok\n", warning.is_some())
        );
    }
    let open = Daemon::start(&["--root", &root]).get("/metrics");
    assert!(Scrape::parse(&open).select("gaugelet_http_refused_total").is_empty());
}
