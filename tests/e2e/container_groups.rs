//! The optional groups of the plugin `containers`.

use std::fs;

use crate::support::binary::{Daemon, once};
use crate::support::docker::{Image, engine_url};
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;
use crate::support::{eventually, needs};

#[test]
fn a_real_containers_descriptors_sockets_scheduling_and_volume_are_the_kernels() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let script = "busybox dd if=/dev/urandom of=/data/file bs=1M count=3; ulimit -n 77; busybox nc -l -p 80 & echo ready >&2; wait";
    let options = ["--network", "none", "-v", "/data"];
    let container = image.run(&options, script);
    eventually("it has written its volume", || container.log().contains("ready").then_some(()));
    let tree = Tree::empty();
    let config = tree
        .write("config.toml", format!("workloads.include = [{{ name = '{}' }}]", container.name));
    let groups = "containers.groups=process,tcp,udp,sched,volumes";
    let daemon = Daemon::start(&[
        "--docker",
        &engine_url(),
        "--config",
        &config,
        "--plugin",
        "containers",
        "--set",
        groups,
    ]);
    let scrape = daemon.scrape_until("it listens, and its volume is measured", |scrape| {
        scrape.get(&container.series("container_sockets")) == Some(1.0)
            && scrape.get(&container.series("container_volume_usage_bytes")).is_some()
    });
    let value = |family| scrape.value(&container.series(family));

    let pids = fs::read_to_string(container.v2_cgroup().join("cgroup.procs")).unwrap();
    let descriptors =
        pids.lines().map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count());
    assert_eq!(value("container_file_descriptors"), descriptors.sum::<usize>() as f64);
    assert_eq!(value("container_ulimits_soft"), 77.0);
    let volume = container.inspect("{{(index .Mounts 0).Name}}");
    let used = scrape.value(&format!("container_volume_usage_bytes{{volume=\"{volume}\"}}"));
    assert!((3.0..3.1).contains(&(used / f64::from(1 << 20))), "{used}");

    let listening = format!("{{{},tcp_state=\"listen\"}}", container.label());
    let turns = format!("container_cpu_schedstat_run_periods_total{{{}}}", container.label());
    daemon.scrape_until("its socket and its turns are the kernel's", |scrape| {
        let of_kernel = pids.lines().map(|pid| {
            let text = fs::read_to_string(format!("/proc/{pid}/schedstat")).ok()?;
            text.split_ascii_whitespace().nth(2)?.parse::<f64>().ok()
        });
        scrape.select(&listening).iter().map(|series| series.value).sum::<f64>() == 1.0
            && scrape.get(&turns) == of_kernel.sum()
    });
}

#[test]
fn huge_pages_numa_and_cpusets_come_from_the_cgroups_files() {
    let page = rustix::param::page_size();
    let numa =
        format!("anon N0={} N1={}\nfile N0=0 N1={page}\nshmem N0=1 N1=1\n", 3 * page, 5 * page);
    let tree = Tree::v2(&[
        ("job/hugetlb.2MB.current", "4194304\n"),
        ("job/hugetlb.2MB.events", "max 3\n"),
        ("job/memory.numa_stat", &numa),
        ("job/cpuset.cpus.effective", "0-3,8\n"),
    ]);
    let flags = ["--root", tree.root(), "--plugin", "containers"];
    assert!(!once(&flags).contains("hugetlb"));
    let scrape = Scrape::parse(&once(
        &[&flags[..], &["--set", "containers.groups=hugetlb,memory_numa,cpuset"]].concat(),
    ));
    let of_size = [
        ("container_hugetlb_usage_bytes", Some(4_194_304.0)),
        ("container_hugetlb_failcnt", Some(3.0)),
        ("container_hugetlb_max_usage_bytes", None),
    ];
    scrape.expect(r#"id="/job",pagesize="2MB""#, &of_size);
    assert_eq!(
        scrape.value(r#"container_memory_numa_pages{type="anon",node="1",scope="hierarchy"}"#),
        5.0
    );
    assert_eq!(scrape.select("container_memory_numa_pages").len(), 4);
    assert_eq!(scrape.value("container_spec_cpuset_cpus"), 5.0);
}
