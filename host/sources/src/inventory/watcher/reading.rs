//! Reading the wanted files of a cgroup that has just emptied, in a race with its `rmdir`.
//! The texts are kept as they are, and parsed when a collection takes the ending.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use gaugelet_cgroupfs::directory::Directory;
use gaugelet_cgroupfs::files::Buffer;
use gaugelet_model::snapshot::{Cell, TableName, monotonic_nanos};
use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags, RawDir, openat};
use rustix::io::Errno;

use super::namespaces::HeldNamespace;

/// For the texts of all cgroups together. Those that are not managed get half.
const MAX_KEPT_BYTES: usize = 32 << 20;
const MAX_TEXT_BYTES: usize = 128 << 10;
const TEXT_OVERHEAD_BYTES: usize = 160;
/// A file name is skipped while another cgroup's file of that name has blocked for this long.
const BLOCKED_AFTER: Duration = Duration::from_millis(500);

/// Gives the counters that a source keeps for a v2 cgroup, by its inode.
pub type CounterReader = Arc<dyn Fn(u64) -> Option<Vec<(&'static str, Cell)>> + Send + Sync>;

#[derive(Default)]
pub struct WantedFiles {
    /// The most valuable first.
    pub files: Vec<WantedFile>,
    /// The table of network interfaces, if it is wanted.
    pub interfaces: Option<TableName>,
    pub counters: Vec<(TableName, CounterReader)>,
}

pub struct WantedFile {
    pub table: TableName,
    pub hierarchy: usize,
    pub file: String,
    /// The file is not needed if all of these tables have been read.
    pub preferred: Vec<TableName>,
}

pub struct FinalText {
    pub table: TableName,
    pub content: Content,
    /// When the read began, in monotonic nanoseconds.
    pub read_at: u64,
    kept_bytes: Arc<AtomicUsize>,
}

pub enum Content {
    File(String),
    /// The text of `net/dev`, and whether the cgroup was the first in its namespace.
    Interfaces {
        text: String,
        is_first: bool,
    },
    Counters(Vec<(&'static str, Cell)>),
}

pub struct FileReader {
    wanted: Arc<Mutex<Arc<WantedFiles>>>,
    kept_bytes: Arc<AtomicUsize>,
    /// The reads that are under way.
    under_way: Mutex<Vec<(String, Instant)>>,
}

pub struct Request<'a> {
    /// By hierarchy.
    pub directories: &'a [Option<Directory>],
    pub v2_inode: Option<u64>,
    pub namespace: Option<HeldNamespace>,
    pub is_managed: bool,
}

impl FileReader {
    pub fn new(wanted: Arc<Mutex<Arc<WantedFiles>>>) -> FileReader {
        FileReader { wanted, kept_bytes: Arc::default(), under_way: Mutex::default() }
    }

    /// The hierarchies in which some file is wanted.
    pub fn hierarchies(&self) -> BTreeSet<usize> {
        self.wanted.lock().files.iter().map(|file| file.hierarchy).collect()
    }

    /// Calls `keep` with each text at once, since the next read may block. Returns whether no file was lost.
    pub fn read(
        &self,
        request: Request<'_>,
        buffer: &mut Buffer,
        keep: impl Fn(FinalText),
    ) -> bool {
        let wanted = self.wanted.lock().clone();
        let max_bytes = if request.is_managed { MAX_KEPT_BYTES } else { MAX_KEPT_BYTES / 2 };
        let offer = |table: &TableName, content: Content, read_at| {
            let kept_bytes = self.kept_bytes.clone();
            let total = kept_bytes.fetch_add(content.bytes(), Ordering::Relaxed);
            let text = FinalText { table: table.clone(), content, read_at, kept_bytes };
            let fits = total < max_bytes && text.content.bytes() <= MAX_TEXT_BYTES;
            fits.then(|| keep(text)).is_some()
        };
        let is_complete = self.read_files(&wanted.files, request.directories, buffer, offer);
        let read_at = monotonic_nanos();
        for (table, read) in &wanted.counters {
            if let Some(cells) = request.v2_inode.and_then(&**read) {
                offer(table, Content::Counters(cells), read_at);
            }
        }
        if let Some((table, namespace)) = wanted.interfaces.as_ref().zip(request.namespace)
            && let Ok(text) = buffer.read(&namespace.counters.file)
        {
            let content =
                Content::Interfaces { text: text.into_owned(), is_first: namespace.is_first };
            offer(table, content, read_at);
        }
        is_complete
    }

    fn read_files(
        &self,
        files: &[WantedFile],
        directories: &[Option<Directory>],
        buffer: &mut Buffer,
        offer: impl Fn(&TableName, Content, u64) -> bool,
    ) -> bool {
        let mut opened: Vec<Option<Option<File>>> = directories.iter().map(|_| None).collect();
        let mut done = Vec::new();
        let mut lacking_files = BTreeSet::new();
        let mut is_complete = true;
        for WantedFile { table, hierarchy, file, preferred } in files {
            let Some(directory) = &directories[*hierarchy] else { continue };
            if !preferred.is_empty() && preferred.iter().all(|table| done.contains(&table)) {
                continue;
            }
            let Some(directory) = opened[*hierarchy].get_or_insert_with(|| open(directory)) else {
                is_complete = false;
                continue;
            };
            let read_at = monotonic_nanos();
            match self.read_one(directory, file, buffer) {
                Ok(text) => {
                    is_complete &= offer(table, Content::File(text), read_at);
                    done.push(table);
                }
                Err(error) => match Errno::from_io_error(&error) {
                    Some(Errno::NOENT) => _ = lacking_files.insert(*hierarchy),
                    // No collection can read such a file either.
                    Some(Errno::OPNOTSUPP | Errno::INVAL | Errno::ACCESS | Errno::ISDIR) => {}
                    _ => is_complete = false,
                },
            }
        }
        let mut lacking =
            lacking_files.iter().filter_map(|index| opened[*index].as_ref()?.as_ref());
        is_complete && lacking.all(is_intact)
    }

    fn read_one(&self, directory: &File, name: &str, buffer: &mut Buffer) -> io::Result<String> {
        let this = (name.to_owned(), Instant::now());
        let mut under_way = self.under_way.lock();
        if under_way.iter().any(|(other, since)| other == name && since.elapsed() > BLOCKED_AFTER) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        under_way.push(this.clone());
        drop(under_way);
        let file = openat(directory, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        let text = file
            .map_err(io::Error::from)
            .and_then(|file| Ok(buffer.read(&file.into())?.into_owned()));
        self.under_way.lock().retain(|other| *other != this);
        text
    }
}

/// `None` if the cgroup has gone, even if another has its path now.
pub fn open(directory: &Directory) -> Option<File> {
    let file = File::open(&directory.location).ok()?;
    (file.metadata().ok()?.ino() == directory.inode).then_some(file)
}

/// Whether no `rmdir` has begun, so that a file that is missing was never there. `rmdir` takes the
/// files one by one, under a lock that a listing waits for.
fn is_intact(directory: &File) -> bool {
    let mut room = [MaybeUninit::uninit(); 64];
    matches!(RawDir::new(directory, &mut room).next(), Some(Ok(_)))
}

impl Content {
    fn bytes(&self) -> usize {
        TEXT_OVERHEAD_BYTES
            + match self {
                Content::File(text) | Content::Interfaces { text, .. } => text.len(),
                Content::Counters(cells) => size_of_val(&cells[..]),
            }
    }
}

impl Drop for FinalText {
    fn drop(&mut self) {
        self.kept_bytes.fetch_sub(self.content.bytes(), Ordering::Relaxed);
    }
}
