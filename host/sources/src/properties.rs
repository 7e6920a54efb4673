//! Generated files, paths and replies parse to the values that they were made from.

use std::fs;

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::Cell;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use crate::fuzz;
use crate::inventory::layouts::{Recognised, container_id};
use crate::runtimes::docker::inspect::parse_inspect;
use crate::tables::machine::Machine;
use crate::tables::network::net_dev;

/// Words and separators of the text formats that this crate parses, in any order.
const JUMBLE: &str = "(/kubepods|/slurm|/lxc|pod|job_|step_|\\.scope|\\.slice|cpu|btime |MemTotal|18446744073709551616|é|\\\\u|[0-9a \n:/_,\"{}\\[\\]-]){0,40}";

/// Any JSON value. Its objects often have the keys that the code looks for.
fn json_value() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<i32>().prop_map(|quarters| Value::from(f64::from(quarters) / 4.0)),
        "(?s).{0,8}".prop_map(Value::from),
    ];
    scalar.prop_recursive(3, 24, 4, |inner| {
        let key = "Name|Args|Config|Labels|pod|Env|Pid|Devices|DeviceRequests|Count|(?s).{0,3}";
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(key, inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #[test]
    fn the_json_filter_keeps_what_serde_json_reads_of_the_chosen_fields(
        [name, args, labels, other] in [json_value(), json_value(), json_value(), json_value()],
        is_pretty: bool,
        piece_bytes in 1..64usize,
    ) {
        let object = json!({
            "Name": name, "Other": other, "Args": args, "Config": {"Env": other, "Labels": labels},
        });
        let text = if is_pretty { format!("[{object:#}]") } else { format!("[{object}]") };
        let read: Value = serde_json::from_str(&text).unwrap();
        let expected = json!({
            "Name": read[0]["Name"],
            "Args": read[0]["Args"],
            "Config": {"Labels": read[0]["Config"]["Labels"]},
        });
        prop_assert_eq!(fuzz::filter_list(text.as_bytes(), piece_bytes), Some(vec![expected]));
    }

    #[test]
    fn an_inspect_reply_gives_its_pid_whatever_shape_its_other_fields_have(
        pid in 1..4_194_304u32,
        other in json_value(),
    ) {
        let reply = json!({
            "State": {"Pid": pid, "Status": "running", "StartedAt": other, "Health": other},
            "Name": other, "Created": other, "Args": other, "Mounts": other, "Config": other, "HostConfig": other,
        });
        prop_assert_eq!(parse_inspect(&reply, "docker").pid, Some(pid));
    }

    #[test]
    fn a_containers_path_gives_its_id_and_its_pod(
        id in "[0-9a-f]{64}",
        uid in "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
        layout in select(&[
            "/kubepods/burstable/podUID/ID",
            "/kubepods.slice/kubepods-podESCAPED.slice/crio-ID.scope",
            "/system.slice/containerd.service/kubepods-burstable-podESCAPED.slice:cri-containerd:ID",
        ][..]),
    ) {
        let path = layout.replace("ESCAPED", &uid.replace('-', "_")).replace("UID", &uid).replace("ID", &id);
        let recognised = Recognised::of(&path);
        prop_assert_eq!(container_id(&path), Some(id.as_str()));
        prop_assert_eq!(recognised.get("pod.uid"), Some(uid.as_str()));
    }

    #[test]
    fn an_interface_line_gives_its_name_and_counters(name in "[a-z0-9:._-]{1,15}", counters: [u64; 16]) {
        let numbers = counters.map(|counter| format!("{counter:>7}")).join(" ");
        let line = format!("{name:>6}:{numbers}");
        prop_assert_eq!(net_dev::parse_line(&line), Some((name.as_str(), counters)));
    }

    #[test]
    fn meminfo_gives_each_keys_number(values in btree_map("[A-Z][A-Za-z_()]{0,12}", any::<u64>(), 1..20)) {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("proc")).unwrap();
        let text: String = values.iter().map(|(key, value)| format!("{key}: {value:>9} kB\n")).collect();
        fs::write(root.path().join("proc/meminfo"), text).unwrap();
        let columns = values.keys().cloned().collect();
        let table = Machine::new(Health::new("test")).read_table("machine:meminfo", &columns, root.path());
        for (key, value) in values {
            prop_assert_eq!(table.cell(0, table.column(&key).unwrap()), &Cell::Unsigned(value));
        }
    }

    #[test]
    fn jumbled_text_causes_no_panic(text in JUMBLE) {
        fuzz::cgroup_paths(text.as_bytes());
        fuzz::inspect_replies(text.as_bytes());
        fuzz::interface_lines(text.as_bytes());
        fuzz::json_streams(format!("[{{\"Name\":{text}").as_bytes());
        fuzz::machine_files(text.as_bytes());
    }
}
