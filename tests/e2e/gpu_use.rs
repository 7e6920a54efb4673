//! Each workload's use of a card: unknown is never idle, and the counters add up.

use serde_json::{Value, json};

use crate::gpu_cards::h100_mig;
use crate::support::binary::Daemon;
use crate::support::machine::Machine;
use crate::support::nvml::{Driver, MIB, card, holder};
use crate::support::scrape::Scrape;
use crate::support::{assert_near, in_namespaces, needs, stdout_of};

const GPU: [&str; 2] = ["--plugin", "gpu"];
const RATIO: &str = "container_gpu_utilization_ratio";
const ENERGY: &str = "container_gpu_energy_joules_total";

/// Their pids are 100 and 101.
fn two_holders() -> Machine {
    Machine::with_containers(vec![holder("first", &["0"]), holder("second", &["0"])])
}

fn of(scrape: &Scrape, family: &str, name: &str) -> Option<f64> {
    scrape.get(&format!("{family}{{name=\"{name}\"}}"))
}

fn busy_card() -> Value {
    card(
        "GPU-a",
        0,
        json!({
            "utilization": [99, 0], "memory": {"total": 1000 * MIB, "used": 900 * MIB},
            "processes": [{"pid": 100, "memory": 900 * MIB, "percent": 99}],
        }),
    )
}

fn assert_use_is_unknown(scrape: &Scrape) {
    assert_eq!(scrape.value("DCGM_FI_DEV_GPU_UTIL"), 99.0);
    scrape.expect(
        r#"name="first""#,
        &[
            ("container_gpu_allocated", Some(1.0)),
            (RATIO, None),
            ("container_gpu_memory_used_bytes", None),
            ("container_gpu_processes", None),
            ("container_gpu_busy_seconds_total", None),
        ],
    );
}

#[test]
fn outside_the_hosts_pid_namespace_use_is_unknown_even_with_the_hosts_proc() {
    let machine = two_holders();
    machine.tree.write("proc/2/comm", "kthreadd\n");
    machine.tree.write("proc/self/ns/net", "");
    std::os::unix::fs::symlink("pid:[4026532999]", machine.tree.path("proc/self/ns/pid")).unwrap();
    let driver = Driver::with_cards(&[]);
    driver.set(&json!({"driver": "590.48.01", "cards": [busy_card()], "pid_namespace": "another"}));
    let plugins = ["--plugin", "gpu", "--plugin", "pai", "--set", "pai.dialect=current"];
    let output = driver.command(&["once"], "200ms", &machine.arguments(&plugins)).output().unwrap();
    let scrape = Scrape::parse(&String::from_utf8(output.stdout).unwrap());
    assert_use_is_unknown(&scrape);
    assert_eq!(scrape.get("nvidiasmi_memory_leak_count"), None);
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(log.matches("hostPID").count(), 1, "{log}");

    // A driver before 535.113 gives the host's pids all the same, and the host's /proc says whose they are.
    machine.tree.write("proc/4194000/cgroup", format!("0::/docker/{}\n", "0".repeat(64)));
    let processes = json!([{"pid": 4_194_000, "percent": 50}]);
    driver.set_cards(&[card("GPU-a", 0, json!({"processes": processes}))]);
    let scrape = driver.once(&machine.arguments(&GPU));
    assert_eq!(["first", "second"].map(|name| of(&scrape, RATIO, name)), [Some(0.5), None]);
}

#[test]
fn a_real_pid_namespace_hides_the_processes_too() {
    if !needs::root() {
        return;
    }
    let machine = two_holders();
    machine.tree.write("proc/self/ns/net", "");
    let driver = Driver::with_cards(&[busy_card()]);
    let link = machine.tree.path("proc/self/ns/pid");
    let script = format!("ln -s \"$(readlink /proc/self/ns/pid)\" {}", link.display());
    let once = driver.command(&["once"], "200ms", &machine.arguments(&GPU));
    let mut nested = in_namespaces(&["--pid", "--fork", "--mount-proc"], &script, &once);
    assert_use_is_unknown(&Scrape::parse(&stdout_of(&mut nested)));
}

#[test]
fn use_is_zero_only_where_the_driver_could_have_shown_it() {
    let process = |pid: u32, percent: Value| json!({"pid": pid, "memory": MIB, "percent": percent});
    let idle = process(100, Value::Null);
    let busy = process(100, json!(80));
    let stranger = process(4000, json!(80));
    let cases = [
        (
            "an idle card",
            json!({"utilization": [0, 0], "processes": [idle]}),
            [Some(0.0), Some(0.0)],
        ),
        ("a busy process", json!({"processes": [busy]}), [Some(0.8), Some(0.0)]),
        (
            "the newer call",
            json!({"processes": [busy], "sampled_by": "newer"}),
            [Some(0.8), Some(0.0)],
        ),
        ("no call", json!({"processes": [busy], "sampled_by": "nothing"}), [None, None]),
        ("MPS", json!({"mps": [idle], "processes": [process(101, json!(80))]}), [None, Some(0.8)]),
        ("a short process", json!({"processes": [idle], "ended": [stranger]}), [None, None]),
        ("its own short process", json!({"ended": [busy]}), [Some(0.8), Some(0.0)]),
    ];
    let machine = two_holders();
    for (what, mut state, expected) in cases {
        if state["utilization"].is_null() {
            state["utilization"] = json!([80, 0]);
        }
        let scrape = Driver::with_cards(&[card("GPU-a", 0, state)]).once(&machine.arguments(&GPU));
        assert_eq!(["first", "second"].map(|name| of(&scrape, RATIO, name)), expected, "{what}");
        if what == "a short process" {
            assert_eq!(scrape.value("gpu_unattributed_utilization_ratio"), 0.8);
            assert_eq!(scrape.value("gpu_unattributed_processes"), 0.0);
        }
        if what == "MPS" {
            assert_eq!(of(&scrape, "container_gpu_memory_used_bytes", "first"), Some(MIB as f64));
        }
    }
}

#[test]
fn a_sample_of_garbage_hides_no_later_one() {
    let with = |percent: u32, garbage: bool| {
        let processes = json!([{"pid": 100, "percent": percent}]);
        [card("GPU-a", 0, json!({"processes": processes, "garbage": garbage}))]
    };
    let machine = two_holders();
    let driver = Driver::with_cards(&with(50, true));
    let daemon = driver.serve(&machine.arguments(&GPU));
    let first = daemon.scrape_until("it is read", |scrape| of(scrape, RATIO, "first") == Some(0.5));
    assert_eq!(first.get("gpu_unattributed_utilization_ratio"), None);
    driver.set_cards(&with(70, false));
    daemon.scrape_until("the next is read", |scrape| of(scrape, RATIO, "first") == Some(0.7));
}

/// Sets the card's counter, and waits for it. In every scrape the parts must add up to the counter.
fn advance(driver: &Driver, daemon: &Daemon, card: &Value, joules: u64) -> Scrape {
    let mut card = card.clone();
    card["energy"] = (joules * 1000).into();
    driver.set_cards(&[card]);
    daemon.scrape_until("the card's counter is read", |scrape| {
        let Some(counter) = scrape.get("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION") else {
            return false;
        };
        let families = [
            ENERGY,
            "gpu_unattributed_energy_joules_total",
            "gpu_ended_workloads_energy_joules_total",
        ];
        let parts = families.iter().flat_map(|family| scrape.select(family));
        assert_near(parts.map(|series| series.value).sum(), counter / 1e3, 1e-9);
        counter == joules as f64 * 1e3
    })
}

#[test]
fn time_and_energy_are_charged_to_workloads_and_add_up_to_the_cards() {
    let processes = json!([{"pid": 100, "percent": 60}, {"pid": 101, "percent": 20}]);
    let busy = card("GPU-a", 0, json!({"energy": 5_000_000, "processes": processes}));
    let idle = card("GPU-a", 0, json!({}));
    let machine = two_holders();
    let driver = Driver::with_cards(std::slice::from_ref(&busy));
    let daemon = driver.serve(&machine.arguments(&GPU));
    let energies =
        |scrape: &Scrape| ["first", "second"].map(|name| of(scrape, ENERGY, name).map(f64::round));
    advance(&driver, &daemon, &busy, 5000);

    let scrape = advance(&driver, &daemon, &busy, 5400);
    assert_eq!(energies(&scrape), [Some(300.0), Some(100.0)]);
    assert_eq!(scrape.value("gpu_unattributed_energy_joules_total").round(), 5000.0);
    let held = of(&scrape, "container_gpu_held_seconds_total", "first").unwrap();
    let busy_seconds = |name| of(&scrape, "container_gpu_busy_seconds_total", name).unwrap();
    assert!(busy_seconds("first") > 0.0 && busy_seconds("first") <= 0.61 * held, "{}", scrape.text);
    assert_near(busy_seconds("first"), 3.0 * busy_seconds("second"), 1e-6);

    // The card's state changes before its counter does, since one sample makes many calls.
    let mut settled = idle.clone();
    settled["energy"] = 5_400_000.into();
    driver.set_cards(&[settled]);
    daemon.scrape_until("it is idle", |scrape| {
        of(scrape, "container_gpu_processes", "first") == Some(0.0)
    });
    assert_eq!(energies(&advance(&driver, &daemon, &idle, 5500)), [Some(350.0), Some(150.0)]);

    machine.tree.remove_cgroup(&format!("docker/{}", "1".repeat(64)));
    let scrape = advance(&driver, &daemon, &idle, 5600);
    assert_eq!(energies(&scrape), [Some(450.0), None]);
    assert_eq!(scrape.value("gpu_ended_workloads_energy_joules_total").round(), 150.0);

    // The driver is loaded again.
    assert_eq!(energies(&advance(&driver, &daemon, &idle, 7)), [Some(0.0), None]);
}

#[test]
fn a_mig_cards_energy_is_split_by_its_instances_memory() {
    let machine = Machine::with_containers(vec![holder("half", &["MIG-2-0"])]);
    let mut mig = h100_mig(false);
    mig["energy"] = 0.into();
    let driver = Driver::with_cards(std::slice::from_ref(&mig));
    let daemon = driver.serve(&machine.arguments(&GPU));
    advance(&driver, &daemon, &mig, 0);
    let scrape = advance(&driver, &daemon, &mig, 40448 + 20096 + 2 * 9984);
    assert_eq!(of(&scrape, ENERGY, "half").map(f64::round), Some(40448.0));
    assert!(of(&scrape, "container_gpu_held_seconds_total", "half") > Some(0.0));
}
