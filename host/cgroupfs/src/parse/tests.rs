use super::*;
use gaugelet_model::snapshot::Cell::{Absent, Failed, Float, Signed, Unlimited, Unsigned};

/// The cells of one column by row key, and whether anything was malformed.
fn column(file: &str, text: &str, key: &str) -> (Vec<(String, Cell)>, bool) {
    let keys = [key.to_owned()];
    let mut cells = Vec::new();
    let malformed =
        Parser::new(file, &keys).parse(text, |row, _, cell| cells.push((row.to_owned(), cell)));
    (cells, malformed.is_some())
}

fn assert_column(file: &str, text: &str, key: &str, expected: &[(&str, Cell)], malformed: bool) {
    let expected = expected.iter().map(|(row, cell)| (row.to_string(), cell.clone())).collect();
    assert_eq!(column(file, text, key), (expected, malformed), "{file} {text:?} {key}");
}

#[test]
fn single_values_tell_unlimited_from_large() {
    for (file, text, expected) in [
        ("memory.current", "0\n", Unsigned(0)),
        ("memory.max", "max\n", Unlimited),
        ("memory.max", "18446744073709551615\n", Unlimited),
        ("memory.limit_in_bytes", "9223372036854771712\n", Unlimited),
        ("memory.limit_in_bytes", "9223372036854710272", Unlimited),
        ("cpuacct.usage", "9223372036854771712\n", Unsigned(9223372036854771712)),
        ("cpu.cfs_quota_us", "-1\n", Unlimited),
        ("cpu.weight.nice", "-1\n", Signed(-1)),
        ("cpu.uclamp.min", "12.50\n", Float(12.5)),
    ] {
        assert_column(file, text, "", &[("", expected)], false);
    }
}

#[test]
fn lists_are_indexed_and_counted() {
    for (text, key, expected) in [
        ("max 100000\n", "#0", Unlimited),
        ("max 100000\n", "#1", Unsigned(100000)),
        ("500000\n", "#1", Absent),
        ("0,4-7\n", "#count", Unsigned(5)),
        ("12\n40\n", "#count", Unsigned(2)),
        ("", "#count", Unsigned(0)),
        ("", "#lines", Unsigned(0)),
        ("8:0 Read 1\nTotal 1\n", "#lines", Unsigned(2)),
        ("0,4-7\n", "#text", Cell::text("0,4-7")),
    ] {
        assert_column("cpu.max", text, key, &[("", expected)], false);
    }
    assert_column(
        "cpuacct.usage_percpu",
        "7 -9 \n",
        "#item",
        &[("0", Unsigned(7)), ("1", Signed(-9))],
        false,
    );
    assert_column("cpuset.cpus", "0-99999999999\n", "#count", &[("", Failed)], true);
}

#[test]
fn keyed_files_give_rows() {
    assert_column("pids.events", "max 3\n", "max", &[("", Unsigned(3))], false);
    let pressure = "some avg10=1.50 total=7\nfull avg10=0.00 total=2\n";
    assert_column(
        "io.pressure",
        pressure,
        "total",
        &[("some", Unsigned(7)), ("full", Unsigned(2))],
        false,
    );
    assert_column("io.max", "8:0 rbps=max wbps=5\n", "rbps", &[("8:0", Unlimited)], false);
    assert_column(
        "memory.numa_stat",
        "total=9 N0=4 N1=5\n",
        "N1",
        &[("total", Unsigned(5))],
        false,
    );
    assert_column("blkio.sectors", "8:0 12\n", "", &[("8:0", Unsigned(12))], false);
    let serviced = "8:0 Read 1\n8:0 Total 3\nTotal 3\n";
    assert_column("blkio.throttle.io_serviced", serviced, "Total", &[("8:0", Unsigned(3))], false);
}

#[test]
fn counters_belong_to_the_last_device_named() {
    assert_column(
        "io.stat",
        "7:7 7:6 7:4 rbytes=28672 wbytes=0\n",
        "rbytes",
        &[("7:4", Unsigned(28672))],
        false,
    );
    assert_column("io.stat", "7:7 7:6 7:5\n", "rbytes", &[], false);
    assert_column("io.stat", "252:0 ", "rbytes", &[], false);
}

#[test]
fn a_malformed_line_loses_only_itself() {
    let text = "anon lots\nwhat is this line\nfile 5\n";
    assert_column("memory.stat", text, "anon", &[("", Failed)], true);
    assert_column("memory.stat", text, "file", &[("", Unsigned(5))], true);
    assert_column("memory.current", "NaN\n", "", &[("", Failed)], true);
    for text in ["1\n2\n", "12 34\n", ""] {
        assert_column("memory.current", text, "", &[("", Failed)], true);
    }
    assert_column("memory.stat", "anon 9000 x\nfile 1\n", "anon", &[("", Failed)], true);
    assert_column("memory.stat", "anon\nfile 1\n", "anon", &[("", Failed)], true);
    assert_column("blkio.sectors", "", "", &[], false);
}

#[test]
fn a_sound_line_survives_any_noise_around_it() {
    let pieces =
        ["8:0", " ", "\n", "=", "-", ",", "max", "anon", "18446744073709551616", "0", "é", "\0"];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let mut noise = || {
            (0..random.usize(..12))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect::<String>()
        };
        let text = format!("{}\nsound 42\n{}", noise(), noise());
        assert_eq!(
            column("memory.stat", &text, "sound").0,
            [(String::new(), Unsigned(42))],
            "{text:?}"
        );
        assert_eq!(column("memory.stat", &text, "#count").0, [(String::new(), Failed)], "{text:?}");
    }
}
