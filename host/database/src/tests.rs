use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::bail;
use rusqlite::Connection;

use crate::{Damaged, Database, Format};

const NOTES: Format = Format {
    name: "notes",
    application_id: *b"Test",
    version: 1,
    schema: &["CREATE TABLE notes (body BLOB NOT NULL)"],
};

fn database(path: &Path) -> Database {
    Database::new(path.to_owned(), &NOTES, "nothing is stored")
}

fn add(database: &mut Database, bytes: u32) -> Option<usize> {
    database.open()?;
    database.write(|sql| Ok(sql.execute("INSERT INTO notes VALUES (zeroblob(?))", [bytes])?))
}

fn count(path: &Path) -> u32 {
    let reader = NOTES.open_read_only(path).unwrap();
    reader.query_row("SELECT count(*) FROM notes", [], |row| row.get(0)).unwrap()
}

#[test]
fn every_file_is_for_its_owner_alone() {
    let root = tempfile::tempdir().unwrap();
    let directory = root.path().join("odd ?mode=ro#%41");
    let path = directory.join("notes.sqlite");
    add(&mut database(&path), 1).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
    let mut writer = database(&path);
    add(&mut writer, 1).unwrap();

    assert_eq!(fs::metadata(&directory).unwrap().mode() & 0o777, 0o700);
    let modes = fs::read_dir(&directory).unwrap().map(|file| file.unwrap().metadata().unwrap());
    assert_eq!(modes.map(|file| file.mode() & 0o777).collect::<Vec<_>>(), [0o600; 4]);
    assert_eq!(count(&path), 2);
}

#[test]
fn a_second_writer_takes_over_only_when_the_first_has_gone() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("notes.sqlite");
    let (mut first, mut second) = (database(&path), database(&path));
    add(&mut first, 1).unwrap();
    assert_eq!(add(&mut second, 1), None);
    drop(first);
    add(&mut second, 1).unwrap();
    assert_eq!(count(&path), 2);
}

#[test]
fn reading_a_copy_creates_nothing() {
    let [root, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [path, copy] = [&root, &elsewhere].map(|directory| directory.path().join("notes.sqlite"));
    add(&mut database(&path), 1).unwrap();
    fs::copy(&path, &copy).unwrap();
    assert_eq!(count(&copy), 1);
    assert_eq!(fs::read_dir(&elsewhere).unwrap().count(), 1);
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("notes.sqlite");
    add(&mut database(&path), 1).unwrap();
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 2).unwrap();
    let before = fs::read(&path).unwrap();

    assert_eq!(database(&path).open(), None);
    let error = format!("{:#}", NOTES.open_read_only(&path).unwrap_err());
    assert!(error.ends_with("it has format 2, and this Gaugelet reads format 1"), "{error}");
    assert_eq!(fs::read(&path).unwrap(), before);
}

#[test]
fn each_damaged_file_is_kept_under_a_name_of_its_own() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("notes.sqlite");
    let mut kept = Vec::new();
    for garbage in [[1; 5000], [2; 5000]] {
        fs::write(&path, garbage).unwrap();
        let mut writer = database(&path);
        add(&mut writer, 1).unwrap();
        assert_eq!(count(&path), 1);
        kept.push((writer.last_set_aside().unwrap().to_owned(), garbage));
    }
    for (aside, garbage) in kept {
        assert_eq!(fs::read(aside).unwrap(), garbage);
    }
}

#[test]
fn damage_found_in_use_keeps_the_log_with_the_file() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("notes.sqlite");
    let mut writer = database(&path);
    add(&mut writer, 1).unwrap();
    let before = writer.open();

    assert_eq!(writer.with::<()>(|_| bail!(Damaged("a wrong checksum".into()))), None);
    assert_ne!(writer.open().unwrap(), before.unwrap());
    assert_eq!(count(&path), 0);
    assert_eq!(count(writer.last_set_aside().unwrap()), 1);
}

#[test]
fn a_full_disk_is_no_damage() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("notes.sqlite");
    let mut writer = database(&path);
    add(&mut writer, 1).unwrap();
    writer.with(|sql| Ok(sql.execute_batch("PRAGMA max_page_count = 8")?)).unwrap();

    assert_eq!(add(&mut writer, 1 << 20), None);
    add(&mut writer, 1).unwrap();
    assert_eq!((count(&path), writer.last_set_aside()), (2, None));
}

#[test]
fn a_removed_directory_is_made_again() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("state/notes.sqlite");
    let mut writer = database(&path);
    add(&mut writer, 1).unwrap();
    fs::remove_dir_all(root.path().join("state")).unwrap();
    add(&mut writer, 1).unwrap();
    assert_eq!(count(&path), 1);
}
