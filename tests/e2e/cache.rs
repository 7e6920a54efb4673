//! The compile cache holds native code, so it is private, and never trusted when damaged.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::support::binary::collecting;
use crate::support::guests::ROGUE;
use crate::support::tree::Tree;

/// Whether a run compiled the plugin, and its log.
fn run(tree: &Tree) -> (bool, String) {
    let arguments = ["--root", tree.root(), "--plugin", &ROGUE, "--log-level", "debug"];
    let mut command = collecting(&["once"], &arguments);
    let output = command.arg("--cache-dir").arg(tree.path("cache")).output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("rogue_value 1"), "{log}");
    (log.contains("compiling"), log)
}

#[test]
fn an_entry_is_used_only_while_it_is_whole_and_private() {
    let tree = Tree::v2(&[]);
    assert_eq!([run(&tree).0, run(&tree).0], [true, false]);
    let entry = fs::read_dir(tree.path("cache")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(
        [tree.path("cache"), entry.clone()].map(|path| fs::metadata(path).unwrap().mode() & 0o777),
        [0o700, 0o600]
    );

    let mut bytes = fs::read(&entry).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(&entry, bytes).unwrap();
    assert!(run(&tree).1.contains("the entry is damaged"));
    assert!(!run(&tree).0);

    fs::set_permissions(&entry, fs::Permissions::from_mode(0o666)).unwrap();
    assert!(run(&tree).0);
    fs::set_permissions(tree.path("cache"), fs::Permissions::from_mode(0o777)).unwrap();
    assert!(
        run(&tree).1.contains("(other users can write to it); plugins are compiled at each start")
    );
}
