//! Generated plugin files, manifests and units parse to the values that they were made from.

use std::time::Duration;

use gaugelet_manifest::units;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::fuzz;
use crate::package::{MANIFEST_SECTION, Package};

/// `bytes` after their length, which must fit in one byte of LEB128.
fn with_length(bytes: &[u8]) -> Vec<u8> {
    assert!(bytes.len() < 128);
    [&[bytes.len() as u8], bytes].concat()
}

/// A component with a module that holds a function and a manifest, and with an export of the guest interface.
fn component(name: &str, wit_version: &str) -> Vec<u8> {
    let manifest = format!("name = '{name}'\nversion = '1.0.0'\ndescription = 'A test'\n");
    let custom = [with_length(MANIFEST_SECTION.as_bytes()), manifest.into_bytes()].concat();
    let mut module = b"\0asm\x01\0\0\0\x03\x02\x01\0\x0a\x04\x01\x02\0\x0b\0".to_vec();
    module.extend(with_length(&custom));
    let interface = with_length(format!("gaugelet:plugin/guest@{wit_version}").as_bytes());
    let exports = [&b"\x01\0"[..], &interface, b"\x05\0\0"].concat();
    [&b"\0asm\r\0\x01\0\x01"[..], &with_length(&module), b"\x0b", &with_length(&exports)].concat()
}

proptest! {
    #[test]
    fn a_plugin_loads_with_its_manifest_unless_it_wants_another_interface_version(
        name in "x[a-z0-9]{0,12}",
        [major, minor, patch] in [0..3u32, 0..2u32, 0..100u32],
    ) {
        let package = Package::new(component(&name, &format!("{major}.{minor}.{patch}")), String::new());
        if (major, minor) == (1, 0) {
            prop_assert_eq!(package.unwrap().manifest.name, name);
        } else {
            prop_assert!(package.err().unwrap().to_string().contains("this host offers"));
        }
    }

    #[test]
    fn a_plugin_file_that_is_cut_short_is_refused(length: Index) {
        let mut bytes = component("a", "1.0.0");
        bytes.truncate(length.index(bytes.len()));
        prop_assert!(Package::new(bytes, String::new()).is_err());
    }

    #[test]
    fn a_changed_byte_causes_no_panic(position: Index, byte: u8) {
        let mut bytes = component("a", "1.0.0");
        *position.get_mut(&mut bytes) = byte;
        fuzz::plugin_files(&bytes);
    }

    #[test]
    fn a_duration_is_the_sum_of_its_parts(minutes in 0..10_000u64, millis in 0..10_000u64) {
        let expected = Duration::from_millis(minutes * 60_000 + millis);
        prop_assert_eq!(units::parse_duration(&format!("{minutes}m{millis}ms")), Ok(expected));
    }

    #[test]
    fn each_unit_of_size_is_a_power_of_1024(
        number in 0..100_000usize,
        (unit, shift) in select(&[("", 0), ("k", 10), ("M", 20), ("MB", 20), ("GiB", 30)][..]),
    ) {
        prop_assert_eq!(units::parse_size(&format!("{number}{unit}")), Ok(number << shift));
    }
}
