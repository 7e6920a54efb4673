//! Pushing, pulling and verifying, with a real registry, `oras` and `cosign`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use serde_json::json;

use crate::support::binary::gaugelet;
use crate::support::certificates::Authority;
use crate::support::guests::rogue_version;
use crate::support::jobs::{Ran, ran};
use crate::support::registry::{FORMS, HOST, PASSWORD, Registry};
use crate::support::stdout_of;
use crate::support::tree::Tree;

/// Runs a plugin on the demo, with a compile cache of its own.
fn run(registry: &Registry, reference: &str, flags: &[&str]) -> Ran {
    let reference = format!("oci://{reference}");
    let mut command = registry.gaugelet(&["once", "--replay", "demo", "--plugin", &reference]);
    ran(command.args(flags).env("CACHE_DIRECTORY", registry.tree.path("cache")))
}

#[track_caller]
fn assert_nothing_was_compiled(registry: &Registry) {
    let entries = fs::read_dir(registry.tree.path("cache/compiled")).map_or(0, Iterator::count);
    assert_eq!(entries, 0);
}

#[test]
fn what_we_push_oras_pulls_and_what_cosign_signs_we_verify() {
    let plugin = rogue_version(1);
    for (has_password, form) in [(false, FORMS[0]), (true, FORMS[0]), (true, FORMS[1])] {
        let Some(registry) = Registry::new(has_password) else { return };
        let tag = format!("{HOST}/team/site:1");
        if has_password {
            let file = registry.tree.write("site.wasm", &plugin);
            let push = ["plugin", "push", &file, &format!("oci://{tag}")];
            ran(&mut registry.gaugelet(&push)).expect(1, "wants a valid password");
            registry.log_in("wrong horse");
            let said = run(&registry, &tag, &[]).expect(1, "wants a valid password");
            assert!(!said.stderr.contains("horse"));
            registry.log_in(PASSWORD);
        }
        let pinned = registry.push(&plugin, "team/site:1");
        let resolved = registry.client("oras", &["resolve", "--plain-http", &tag]);
        assert_eq!(pinned, format!("{HOST}/team/site@{}", resolved.trim()));
        // <https://tag-runtime.cncf.io/wgs/wasm/deliverables/wasm-oci-artifact/>
        let manifest = registry.manifest(&tag);
        assert_eq!(manifest["config"]["mediaType"], "application/vnd.wasm.config.v0+json");
        assert_eq!(manifest["layers"][0]["mediaType"], "application/wasm");
        registry.client("oras", &["pull", "--plain-http", &tag]);
        assert!(fs::read(registry.tree.path("rogue.wasm")).unwrap() == plugin);

        let (other_key, key) = (registry.make_key("other"), registry.make_key("ours"));
        registry.sign(&pinned, "ours", form);
        let keys = ["--trusted-key", &other_key, "--trusted-key", &key];
        for reference in [&tag, &pinned] {
            let said = run(&registry, reference, &keys).expect(0, "");
            assert!(said.stdout.contains("\nrogue_value 1\n"), "{}", said.stdout);
            assert!(said.stdout.contains(&format!("origin=\"oci://{reference}\"")));
        }
    }
}

#[test]
fn what_oras_pushes_can_be_inspected_checked_and_pulled() {
    let plugin = rogue_version(1);
    let Some(mut registry) = Registry::new(false) else { return };
    let tag = format!("{HOST}/site:1");
    registry.tree.write("site.wasm", &plugin);
    registry.client("oras", &["push", "--plain-http", &tag, "site.wasm:application/wasm"]);
    let digest = registry.client("oras", &["resolve", "--plain-http", &tag]).trim().to_owned();
    let (by_tag, by_digest) = (format!("oci://{tag}"), format!("oci://{HOST}/site@{digest}"));
    let plugin_command =
        |words: &[&str]| ran(&mut registry.gaugelet(&[&["plugin"], words].concat()));

    let shown = plugin_command(&["inspect", &by_tag]).expect(0, "no signature of").stdout;
    assert!(shown.contains(&format!("\n  digest   {digest}\n")), "{shown}");
    for words in [&["check", &by_tag][..], &["inspect", "--families", &by_tag]] {
        plugin_command(words).expect(1, "needs a trusted key or a digest");
    }
    assert!(plugin_command(&["check", &by_digest]).expect(0, "").stdout.ends_with("no problems\n"));

    plugin_command(&["pull", &by_digest]).expect(0, "");
    assert!(fs::read(registry.tree.path("rogue.wasm")).unwrap() == plugin);
    registry.tree.write("rogue.wasm", "precious");
    plugin_command(&["pull", &by_tag]).expect(1, "exists; to replace it, name it with -o");
    assert_eq!(fs::read(registry.tree.path("rogue.wasm")).unwrap(), b"precious");
    plugin_command(&["pull", &format!("oci://{HOST}/site:2")]).expect(1, "not in the registry");

    // A digest never changes, so its copy is used with the registry down.
    let pinned = format!("{HOST}/site@{digest}");
    run(&registry, &pinned, &[]).expect(0, "");
    registry.process = None;
    run(&registry, &pinned, &[]).expect(0, "");
    run(&registry, &tag, &[]).expect(1, "the registry cannot be reached");
}

#[test]
fn each_bad_artifact_is_refused_by_name_and_never_compiled() {
    let plugins = [1, 2, 3, 4, 5, 6, 7].map(rogue_version);
    let Some(registry) = Registry::new(false) else { return };
    let key = registry.make_key("ours");
    registry.make_key("theirs");
    let pinned: Vec<_> =
        (0..7).map(|tag| registry.push(&plugins[tag], &format!("site:{tag}"))).collect();
    let refused = |reference: &str, cause: &str| {
        run(&registry, reference, &["--trusted-key", &key]).expect(1, cause);
        assert_nothing_was_compiled(&registry);
    };
    let tag = |name: &str| format!("{HOST}/site:{name}");
    let layer_of = |reference: &str| {
        registry.stored(registry.manifest(reference)["layers"][0]["digest"].as_str().unwrap())
    };

    refused(&tag("0"), "unsigned: sha256:");
    refused(&pinned[0], "unsigned: sha256:");
    run(&registry, &tag("0"), &[]).expect(1, "needs a trusted key or a digest");

    FORMS.iter().for_each(|form| registry.sign(&pinned[1], "theirs", form));
    refused(&tag("1"), "wrongly signed: no trusted key");

    // A statement about an artifact is no approval of it.
    registry.tree.write("flaws.json", "{}");
    let attest = ["attest", "--yes", "--key", "ours.key", "--predicate", "flaws.json", &pinned[0]];
    registry.client("cosign", &[&attest[..], FORMS[0]].concat());
    refused(&tag("0"), "unsigned: sha256:");

    // The good artifact's signatures, in each form, are listed for another.
    FORMS.iter().for_each(|form| registry.sign(&pinned[2], "ours", form));
    let hash = |index: usize| pinned[index].rsplit(':').next().unwrap();
    for (suffix, target) in [("", 3), (".sig", 4)] {
        let signatures = tag(&format!("sha256-{}{suffix}", hash(2)));
        let moved = format!("sha256-{}{suffix}", hash(target));
        registry.client("oras", &["tag", "--plain-http", &signatures, &moved]);
        refused(&pinned[target], &format!("was made for another artifact, sha256:{}", hash(2)));
    }

    let mut altered = plugins[2].clone();
    *altered.last_mut().unwrap() ^= 1;
    let whole = &plugins[2];
    for (bytes, cause) in [
        (altered, "altered: its bytes"),
        ([&whole[..], b"more"].concat(), "altered: its bytes"),
        (whole[..whole.len() / 2].to_vec(), "truncated: "),
    ] {
        fs::write(layer_of(&pinned[2]), bytes).unwrap();
        refused(&tag("2"), cause);
    }

    // The registry serves another plugin's manifest under this digest.
    fs::copy(registry.stored(&pinned[6]), registry.stored(&pinned[5])).unwrap();
    run(&registry, &pinned[5], &[]).expect(1, "altered: its manifest");

    let mut manifest = registry.manifest(&pinned[6]);
    manifest["layers"][0]["size"] = json!((128 << 20) + 1);
    registry.put_manifest(&tag("huge"), &manifest);
    registry.sign(&tag("huge"), "ours", FORMS[0]);
    refused(&tag("huge"), "oversized: it has 134217729 bytes");

    registry.client("oras", &["push", "--plain-http", &tag("notes"), "flaws.json"]);
    refused(&tag("notes"), "not a Wasm artifact");

    fs::write(layer_of(&pinned[2]), whole).unwrap();
    run(&registry, &tag("2"), &["--trusted-key", &key]).expect(0, "");
    assert_eq!(fs::read_dir(registry.tree.path("cache/compiled")).unwrap().count(), 1);
}

#[test]
fn beyond_loopback_a_registry_needs_a_trusted_certificate_unless_it_is_named() {
    let plugin = rogue_version(1);
    let Some(mut registry) = Registry::new(false) else { return };
    // An address for documentation, which exists only in this test's namespace.
    stdout_of(Command::new("ip").args(["address", "add", "192.0.2.1/32", "dev", "lo"]));
    registry.push(&plugin, "site:1");
    let inspect = |registry: &Registry, authority: &Authority, flags: &[&str]| {
        let mut command = registry.gaugelet(&["plugin", "inspect", "oci://192.0.2.1:5000/site:1"]);
        command.env("SSL_CERT_FILE", &authority.certificate).env("NO_PROXY", "192.0.2.1");
        ran(command.args(flags))
    };
    let (ours, other) = (Authority::new(), Authority::new());
    inspect(&registry, &ours, &[]).expect(1, "the registry cannot be reached");
    inspect(&registry, &ours, &["--plain-http", "192.0.2.1:5001"]).expect(1, "cannot be reached");
    inspect(&registry, &ours, &["--plain-http", "192.0.2.1:5000"]).expect(0, "");

    let identity = ours.issue("registry", "IP:192.0.2.1");
    registry.serve_with_tls(&identity.certificate, &identity.key);
    inspect(&registry, &other, &[]).expect(1, "invalid peer certificate");
    inspect(&registry, &ours, &[]).expect(0, "");
}

#[test]
fn a_key_file_is_taken_as_people_save_it_or_refused_with_the_cause() {
    let plugin = rogue_version(1);
    let Some(registry) = Registry::new(false) else { return };
    let [other, ours] =
        ["other", "ours"].map(|name| fs::read_to_string(registry.make_key(name)).unwrap());
    let pinned = registry.push(&plugin, "site:1");
    registry.sign(&pinned, "ours", FORMS[0]);
    let private = fs::read_to_string(registry.tree.path("ours.key")).unwrap();
    for (text, status, said) in [
        (format!("\u{feff}{}", ours.replace('\n', "\r\n")), 0, ""),
        (format!("# Old\n{other}\n# New\n{}", ours.trim()), 0, ""),
        (private, 1, "it is a private key"),
        (String::new(), 1, "it has no `-----BEGIN PUBLIC KEY-----`"),
        (ours.replace("MFkw", "MFkx"), 1, "not an ECDSA P-256 key"),
    ] {
        let file = registry.tree.write("key.pem", text);
        let pull = ["plugin", "pull", &format!("oci://{HOST}/site:1"), "--trusted-key", &file];
        ran(&mut registry.gaugelet(&pull)).expect(status, said);
    }
}

#[test]
fn a_manifest_that_never_ends_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let reference = format!("oci://{}/site:1", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            _ = stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n");
            // It does end, at 512 MiB, so that a client with no limit cannot exhaust the machine.
            let mebibytes = if head.contains("/manifests/") { 512 } else { 0 };
            _ = (0..mebibytes).try_for_each(|_| stream.write_all(&vec![b' '; 1 << 20]));
        }
    });
    let tree = Tree::empty();
    let mut pull = gaugelet(&["plugin", "pull", &reference]);
    pull.current_dir(tree.root()).env("DOCKER_CONFIG", tree.root());
    ran(&mut pull).expect(1, "oversized: the registry's answer is too long");
}
