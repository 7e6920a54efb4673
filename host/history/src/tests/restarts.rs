use super::*;
use crate::Search;

#[test]
fn a_workload_keeps_its_number_and_one_that_went_meanwhile_ends() {
    let directory = Directory::new();
    let before = [
        workload(1, &[("uid", "pod")]),
        workload(2, &[("uid", "gone")]),
        workload(3, &[("uid", "web"), ("parent", "1")]),
    ];
    append_all(&mut directory.store(), [frame(10, &before, &[]), frame(20, &before, &[])]);
    let after = [
        workload(1, &[("uid", "new"), ("network.owner", "2")]),
        workload(2, &[("uid", "web"), ("parent", "3")]),
        workload(3, &[("uid", "pod")]),
    ];
    let kill = workload(4, &[("uid", "kill"), ("kind", "oom")]);
    append_all(&mut directory.store(), [frame(90, &after, &[kill])]);

    let frames = directory.read(Query::default());
    let Frame { snapshot, ended } = &frames[2];
    let new = workload(4, &[("uid", "new"), ("network.owner", "3")]);
    assert_eq!(snapshot.workloads, [before[0].clone(), before[2].clone(), new]);
    let expected = [(1, "pod 90".into()), (3, "web 90".into()), (4, "new 90".into())];
    assert_eq!(rows(&snapshot.tables), expected);

    assert_eq!(ended[0].workloads[0].id, 7);
    let gone = workload(2, &[("uid", "gone"), ("ended_at", "1800000090.000"), ("final", "false")]);
    assert_eq!(ended[1].workloads, std::slice::from_ref(&gone));
    assert_eq!(rows(&ended[1].tables), [(2, "gone 20".into())]);
    let marks = ended[1].tables[&table_name("cpu.stat")].marks(0);
    assert!(marks.stale && !marks.is_final);

    let listed = directory.history().workloads(&Search::default()).unwrap();
    let lives = listed
        .iter()
        .map(|one| (one.workload.id, (one.first_seen - BOOT) / SECOND, one.ended.is_some()));
    let expected = [(4, 90, false), (3, 10, false), (1, 10, false), (7, 90, true), (2, 10, true)];
    assert_eq!(lives.collect::<Vec<_>>(), expected);
    assert_eq!(listed[4].workload, gone);
}

#[test]
fn monotonic_times_rise_across_reboots() {
    let directory = Directory::new();
    for (boot, uptimes) in [("a", [500, 510]), ("b", [20, 30]), ("b", [60, 70]), ("c", [900, 910])]
    {
        let frames = uptimes.map(|uptime| frame(uptime, &[], &[]));
        append_all(&mut directory.store_with(Retention::default(), boot), frames);
    }
    let frames = directory.read(Query::default());
    assert_eq!(seconds(&frames), [500, 510, 530, 540, 570, 580, 1480, 1490]);
    for Frame { snapshot, .. } in frames {
        assert_eq!(
            snapshot.tables[&table_name("cpu.stat")].read_at_nanos,
            snapshot.monotonic_nanos
        );
    }
}
