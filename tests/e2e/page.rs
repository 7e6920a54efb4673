//! The page at `/`, in a real browser.

use rustix::process::Signal;
use serde_json::json;

use crate::support::binary::Daemon;
use crate::support::browser::Browser;
use crate::support::eventually;
use crate::support::guests::{PROBE, ROGUE};
use crate::support::machine::Machine;

const HOSTILE: &str = r#""><img src=x onerror=alert(1)><script>document.title='run'</script>&amp;"#;
const NAMES: &str = "#workloads bdi";

/// The Nth uses N MiB.
fn machine(names: &[String]) -> Machine {
    let id = |index: usize| format!("{index:064x}");
    let replies = names.iter().enumerate().map(|(index, name)| {
        json!({"Id": id(index), "Name": format!("/{name}"), "Config": {"Image": name}, "State": {"Status": "running"}})
    });
    let machine = Machine::with_containers(replies.collect());
    for index in 0..names.len() {
        let file = |name| format!("sys/fs/cgroup/docker/{}/{name}", id(index));
        machine.tree.write(&file("memory.current"), format!("{}\n", (index + 1) << 20));
        machine.tree.write(&file("memory.stat"), "inactive_file 0\n");
    }
    machine
}

fn contrast(browser: &Browser, selector: &str) -> f64 {
    let luminance = |element: &str, property: &str| {
        let colour = browser
            .evaluate(&format!("getComputedStyle(document.querySelector({element:?})).{property}"));
        let channels = colour
            .as_str()
            .unwrap()
            .split(['(', ',', ')'])
            .filter_map(|part| part.trim().parse::<f64>().ok());
        let linear = channels.map(|value| ((value / 255.0 + 0.055) / 1.055).powf(2.4));
        0.05 + linear
            .zip([0.2126, 0.7152, 0.0722])
            .map(|(value, weight)| value * weight)
            .sum::<f64>()
    };
    let ratio = luminance(selector, "color") / luminance("body", "backgroundColor");
    ratio.max(1.0 / ratio)
}

#[test]
fn it_shows_text_as_text_follows_the_machine_and_is_readable_in_light_and_dark() {
    let Some(browser) = Browser::start() else { return };
    let machine = machine(&["web", HOSTILE, "db"].map(str::to_owned));
    let daemon = Daemon::start(&machine.arguments(&[
        "--plugin",
        &PROBE,
        "--plugin",
        &ROGUE,
        "--set",
        "rogue.act=panic",
    ]));
    browser.call("url", json!({"url": format!("http://{}/?sort=memory", daemon.address)}));
    assert_eq!(browser.texts(NAMES), ["db", HOSTILE, "web"]);
    let cells = browser.texts("#workloads tr:nth-child(2) td.number");
    assert_eq!([cells[0].trim(), cells[2].trim()], ["-", "3.0M / 1000"]);
    let plugins = browser.texts("#Plugins + div tr");
    assert!(
        ["probe", "\tup\t", " ms", "no secrets", "not granted: plugins.probe.grants.logs"]
            .iter()
            .all(|part| plugins[1].contains(part)),
        "{plugins:?}"
    );
    assert!(plugins[2].contains("\tdown\t") && plugins[2].contains("unreachable"), "{plugins:?}");
    assert!(browser.texts("#Sources + div tr").iter().any(|row| row.starts_with("docker\tup")));

    browser.evaluate("window.kept = true");
    let file = machine.tree.path(&format!("sys/fs/cgroup/docker/{:064x}/memory.current", 0));
    std::fs::write(file, format!("{}\n", 9 << 20)).unwrap();
    eventually("it has moved up", || (browser.texts(NAMES)[0] == "web").then_some(()));
    // From 1 of 9 to the top of a chart that is 18 high.
    let height = browser.evaluate("document.querySelector('#workloads path').getBBox().height");
    assert!(height.as_f64().unwrap() >= 16.0, "{height}");
    assert_eq!(
        browser.evaluate("[window.kept, document.images.length, document.scripts.length]"),
        json!([true, 0, 1])
    );
    assert_eq!(browser.texts(NAMES)[2], HOSTILE);

    let mut grounds = Vec::new();
    for scheme in ["light", "dark"] {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        browser.call(
            "goog/cdp/execute",
            json!({"cmd": "Emulation.setEmulatedMedia", "params": features}),
        );
        grounds.push(browser.evaluate("getComputedStyle(document.body).backgroundColor"));
        for selector in ["bdi", "small", "nav a", ".up", "td.down"] {
            // WCAG's least for text.
            assert!(contrast(&browser, selector) >= 4.5, "{selector} in {scheme}");
        }
    }
    assert_ne!(grounds[0], grounds[1]);
    // A script that was blocked, or anything asked of another site, would be here.
    assert_eq!(browser.call("se/log", json!({"type": "browser"})), json!([]));

    daemon.stop(Signal::TERM);
    eventually("it says that it is cut off", || {
        (browser.evaluate("lost.hidden") == false).then_some(())
    });
}

#[test]
fn an_unhealthy_container_stands_out_and_its_name_opens_its_detail() {
    let Some(browser) = Browser::start() else { return };
    let reply = |digit: &str, health: &str| {
        let state = json!({"Status": "running", "Health": {"Status": health}});
        json!({"Id": digit.repeat(64), "Name": format!("/is-{health}"), "State": state})
    };
    let machine = Machine::with_containers(vec![
        reply("1", "healthy"),
        reply("2", "starting"),
        reply("3", "unhealthy"),
    ]);
    let daemon = Daemon::start(&machine.arguments(&["--plugin", "containers"]));
    browser.call("url", json!({"url": format!("http://{}/?sort=name", daemon.address)}));
    assert_eq!(browser.texts("#workloads tr:nth-child(2) .down"), ["unhealthy"]);
    assert_eq!(browser.texts("#workloads .down").len(), 1);
    assert_eq!(browser.texts("#tables > p.down"), ["1 in trouble: is-unhealthy (unhealthy)"]);
    assert!(contrast(&browser, "#workloads .down") >= 4.5);
    assert_eq!(browser.texts(NAMES), ["is-unhealthy", "is-healthy", "is-starting"]);

    let link = browser.evaluate("document.querySelector('#workloads tr:nth-child(2) a').href");
    browser.call("url", json!({"url": link}));
    assert_eq!(browser.texts("#detail h2"), ["is-unhealthy unhealthy"]);
}

#[test]
fn a_crowd_is_cut_short_sorted_and_filtered() {
    let Some(browser) = Browser::start() else { return };
    let machine = machine(&(0..300).map(|number| format!("job-{number:03}")).collect::<Vec<_>>());
    let daemon = Daemon::start(&machine.arguments(&["--plugin", "containers"]));
    let follow = |text: &str| {
        let link = browser.evaluate(&format!(
            "[...document.links].find(link => link.text.startsWith({text:?})).href"
        ));
        browser.call("url", json!({"url": link}));
        browser.texts(NAMES)
    };
    browser.call("url", json!({"url": format!("http://{}/", daemon.address)}));
    let largest = follow("Memory");
    assert_eq!((largest.len(), largest[0].as_str()), (50, "job-299"));
    assert_eq!(follow("Show more").len(), 300);
    assert_eq!(follow("Memory")[..2], ["job-000", "job-001"]);

    browser.type_into("[name=filter]", "JOB-12");
    eventually("ten are left", || {
        (browser.texts(NAMES)
            == (120..130).map(|number| format!("job-{number}")).collect::<Vec<_>>())
        .then_some(())
    });
    browser.type_into("[name=filter]", HOSTILE);
    browser.call("refresh", json!({}));
    assert_eq!(
        browser.evaluate("[document.forms[0].filter.value, document.images.length]"),
        json!([format!("JOB-12{HOSTILE}"), 0])
    );
}
