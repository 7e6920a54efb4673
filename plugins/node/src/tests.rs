use gaugelet_sdk::testing::Harness;

use super::Node;

fn only(collector: &str, more: &str) -> Harness<Node> {
    Harness::new(&format!("disable = ['*']\nenable = ['{collector}']\n{more}")).unwrap()
}

fn with_textfile(text: &str) -> Harness<Node> {
    let settings =
        "disable = ['*']\nenable = ['loadavg', 'textfile']\ntextfile_directories = ['/t/']";
    let mut harness = Harness::new(settings).unwrap();
    harness.machine().set("file:/t", "#modified", 1).file("file:/t/*.prom", "a.prom", text);
    harness.machine().file("file:/proc/loadavg", "", "0.5 0.4 0.3 1/70 99");
    harness
}

#[test]
fn a_cpus_time_does_not_fall_unless_it_was_plugged_in_anew() {
    let mut harness = only("cpu", "");
    for (idle, iowait, expected) in
        [(9000, 500, 5.0), (9100, 490, 5.0), (9200, 510, 5.1), (10, 2, 0.02)]
    {
        let text = format!("cpu  9 9 9 9 9\ncpu0 1 2 3 {idle} {iowait} 0 0 0 0 0");
        harness.machine().file("file:/proc/stat", "", &text);
        let seconds =
            harness.collect().unwrap().get("node_cpu_seconds_total", &[("mode", "iowait")]);
        assert_eq!(seconds, Some(expected));
    }
}

#[test]
fn interrupts_are_under_the_cpus_that_are_online() {
    let mut harness = only("interrupts", "");
    harness.machine().file(
        "file:/proc/interrupts",
        "",
        "  CPU0  CPU2\n 8:  1  7  IO-APIC  rtc0\nERR: 0",
    );
    let collected = harness.collect().unwrap();
    assert_eq!(collected.get("node_interrupts_total", &[("cpu", "2")]), Some(7.0));
    assert_eq!(collected.count("node_interrupts_total"), 2);
}

#[test]
fn a_collector_without_its_file_says_so_and_reports_no_zero() {
    let collected = only("loadavg", "").collect().unwrap();
    assert_eq!(collected.get("node_scrape_collector_success", &[]), Some(0.0));
    assert_eq!(collected.count("node_load1"), 0);
}

#[test]
fn wrong_settings_are_named() {
    for (settings, expected) in [
        ("disable = ['netdevs']", "no collector `netdevs`"),
        ("disk_exclude = '('", "`disk_exclude`"),
        ("textfile_directories = ['textfiles']", "must begin with `/`"),
    ] {
        let error = Harness::<Node>::new(settings).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_textfile_is_read_as_people_save_it() {
    let text = "\u{feff}# TYPE jobs gauge\r\n\r\n jobs { queue = \"a\\\"b\", } 3 \r\nlast +Inf";
    let collected = with_textfile(text).collect().unwrap();
    assert_eq!(collected.get("jobs", &[("queue", "a\"b")]), Some(3.0));
    assert_eq!(collected.get("last", &[]), Some(f64::INFINITY));
    assert_eq!(collected.get("node_textfile_scrape_error", &[]), Some(0.0));
}

#[test]
fn a_bad_textfile_is_an_error_and_replaces_no_collectors_family() {
    for text in ["node_load1 9", "gaugelet_up 1", "a{b=c} 1", "a 1,5", "1a 1", "# TYPE a meter"] {
        let collected = with_textfile(text).collect().unwrap();
        assert_eq!(collected.get("node_textfile_scrape_error", &[]), Some(1.0), "{text}");
        assert_eq!(collected.get("node_load1", &[]), Some(0.5));
    }
}

#[test]
fn a_histogram_keeps_its_series_when_its_bounds_come_to_differ() {
    let series = |job, bound| {
        format!(
            "h_bucket{{job=\"{job}\",le=\"{bound}\"}} 1\nh_bucket{{job=\"{job}\",le=\"+Inf\"}} 3\nh_sum{{job=\"{job}\"}} 9\nh_count{{job=\"{job}\"}} 3\n"
        )
    };
    let one = format!("# TYPE h histogram\n{}", series("a", 1));
    let mut harness = with_textfile(&one);
    assert_eq!(harness.collect().unwrap().histogram("h", &[]), Some((vec![1, 2], 9.0)));
    for (text, buckets) in [(format!("{one}{}", series("b", 2)), 4), (one, 2)] {
        harness.machine().file("file:/t/*.prom", "a.prom", &text);
        let collected = harness.collect().unwrap();
        assert_eq!(collected.count("h_bucket"), buckets);
        assert_eq!(collected.get("node_textfile_scrape_error", &[]), Some(0.0));
    }
}
