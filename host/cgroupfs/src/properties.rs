//! Files that are generated in the kernel's formats parse to the values that they were made from.

use std::collections::BTreeMap;
use std::fs;

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::Cell;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;

use crate::parse::Parser;
use crate::{fuzz, mounts, process};

/// Words and separators of every format that this crate parses, in any order.
const JUMBLE: &str = "(max|total|Read|Total|cgroup2?|cpu|0::|8:0|0-65535|-1|1e999|18446744073709551615|\\.\\.|\\\\040|é|[0-9 \n\t:=,/()-]){0,40}";

/// Each cell by its row and its column's key. Panics if the parser finds a line malformed.
fn parse(file: &str, keys: &[String], text: &str) -> BTreeMap<(String, String), Cell> {
    let mut cells = BTreeMap::new();
    let malformed = Parser::new(file, keys).parse(text, |row, column, cell| {
        cells.insert((row.to_owned(), keys[column].clone()), cell);
    });
    assert_eq!(malformed, None);
    cells
}

proptest! {
    #[test]
    fn a_flat_keyed_file_gives_the_wanted_keys_and_no_others(
        lines in btree_map("[a-z][a-z0-9_.]{0,8}", (any::<u64>(), any::<bool>()), 0..20),
    ) {
        let mut text = String::new();
        let mut keys = Vec::new();
        let mut expected = BTreeMap::new();
        // A key that ends in `_limit` has a value that stands for no limit.
        for (key, (value, is_wanted)) in lines.into_iter().filter(|(key, _)| !key.ends_with("_limit")) {
            text += &format!("{key} {value}\n");
            if is_wanted {
                keys.push(key.clone());
                expected.insert((String::new(), key), Cell::Unsigned(value));
            }
        }
        prop_assert_eq!(parse("memory.stat", &keys, &text), expected);
    }

    #[test]
    fn both_versions_of_the_io_files_give_a_row_for_each_device(
        devices in btree_map("[0-9]{1,3}:[0-9]{1,3}", any::<(u64, u64)>(), 0..8),
    ) {
        let mut v1 = String::new();
        let mut v2 = String::new();
        let mut expected = BTreeMap::new();
        for (device, (read, write)) in devices {
            v1 += &format!("{device} Read {read}\n{device} Write {write}\n{device} Async 1\n");
            v2 += &format!("{device} Read={read} other=1 Write={write}\n");
            expected.insert((device.clone(), "Read".to_owned()), Cell::Unsigned(read));
            expected.insert((device, "Write".to_owned()), Cell::Unsigned(write));
        }
        let keys = ["Read", "Write", "Total"].map(String::from);
        prop_assert_eq!(&parse("blkio.io_serviced", &keys, &(v1 + "Total 7\n")), &expected);
        prop_assert_eq!(&parse("io.stat", &keys, &v2), &expected);
    }

    #[test]
    fn a_list_of_ranges_gives_each_item_and_their_count(ranges in vec((0..4096u64, 0..9u64), 1..8)) {
        let mut tokens = Vec::new();
        let mut items = Vec::new();
        for (first, more) in ranges {
            let last = first + more;
            tokens.push(if more == 0 { first.to_string() } else { format!("{first}-{last}") });
            items.extend(first..=last);
        }
        let keys = ["#count", "#item"].map(String::from);
        let cells = parse("cpuset.cpus", &keys, &(tokens.join(",") + "\n"));
        prop_assert_eq!(&cells[&(String::new(), keys[0].clone())], &Cell::Unsigned(items.len() as u64));
        for (index, item) in items.into_iter().enumerate() {
            prop_assert_eq!(&cells[&(index.to_string(), keys[1].clone())], &Cell::Unsigned(item));
        }
    }

    #[test]
    fn a_hierarchy_is_found_at_a_mount_point_with_any_name(name in "x([a-c0-4 \t\n\\\\-]|040){0,8}") {
        let root = tempfile::tempdir().unwrap();
        let point = root.path().join(&name);
        fs::create_dir(&point).unwrap();
        fs::create_dir_all(root.path().join("proc/self")).unwrap();
        let escaped: String = name
            .chars()
            .map(|c| if " \t\n\\".contains(c) { format!("\\{:03o}", c as u32) } else { c.to_string() })
            .collect();
        let line = format!("46 36 0:42 / /{escaped} rw shared:9 - cgroup2 cgroup2 rw\n");
        fs::write(root.path().join("proc/self/mountinfo"), line).unwrap();
        let found = mounts::find(root.path(), &Health::new("test"));
        prop_assert_eq!(found.into_iter().map(|found| found.directory).collect::<Vec<_>>(), [point]);
    }

    #[test]
    fn no_process_name_shifts_the_fields_of_its_stat(name in "[a-z0-9() ]{1,15}", start: u64) {
        let stat = format!("7 ({name}) S {}{start} {}\n", "1 ".repeat(18), "1 ".repeat(30));
        let stat = process::parse_stat(&stat).unwrap();
        prop_assert_eq!((stat.comm, stat.starttime), (name, start));
    }

    #[test]
    fn jumbled_text_causes_no_panic(text in JUMBLE) {
        fuzz::cgroup_files(text.as_bytes());
        fuzz::mount_tables(text.as_bytes());
        fuzz::process_files(text.as_bytes());
    }
}
