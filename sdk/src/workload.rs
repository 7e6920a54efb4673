//! One workload: a cgroup, with what the host knows of its identity.

use std::cell::OnceCell;
use std::time::Duration;

use crate::{Exit, Labels, Readable, Reading, Row, Snapshot, Value};

pub(crate) struct Entry {
    pub id: u64,
    pub parent: Option<u64>,
    /// Indexes in the snapshot.
    pub children: Vec<usize>,
    pub is_new: bool,
    pub ended_at: Option<Duration>,
    attributes: Vec<(String, String)>,
    is_root: bool,
    revision: u64,
    labels: OnceCell<Labels>,
}

impl Entry {
    pub fn new(id: u64, attributes: Vec<(String, String)>) -> Entry {
        let find = |wanted: &str| {
            attributes.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
        };
        Entry {
            id,
            parent: find("parent").and_then(|id| id.parse().ok()),
            children: Vec::new(),
            is_new: true,
            ended_at: None,
            is_root: find("path") == Some("/"),
            attributes,
            revision: 0,
            labels: OnceCell::new(),
        }
    }

    pub fn change(&mut self, attributes: Vec<(String, String)>) {
        self.attributes = attributes;
        self.revision += 1;
        self.labels.take();
    }
}

/// How `gaugelet run` came by the one workload that it watches.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Watch {
    /// It started the workload's command, so the counters began at zero.
    Started,
    /// The workload came into being while it waited, as a container does.
    New,
    /// The workload was there before, and its counters hold what it used then.
    Existing,
}

/// A workload in one collection.
#[derive(Clone, Copy)]
pub struct Workload<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) index: usize,
}

impl<'a> Workload<'a> {
    fn entry(self) -> &'a Entry {
        &self.snapshot.entries[self.index]
    }

    pub(crate) fn revision(self) -> u64 {
        self.entry().revision
    }

    /// Its number, which is never reused. A restarted container has a new one.
    pub fn id(self) -> u64 {
        self.entry().id
    }

    /// Its cgroup path, which is empty for a bare process tree.
    pub fn path(self) -> &'a str {
        self.find("path").unwrap_or_default()
    }

    /// A job's or a container's name.
    pub fn name(self) -> Option<&'a str> {
        self.find("job.name").or(self.find("container.name"))
    }

    /// `None` unless it is a container.
    pub fn container_id(self) -> Option<&'a str> {
        self.find("container.id")
    }

    /// A container label, such as `team`.
    pub fn label(self, key: &str) -> Option<&'a str> {
        let label = self.attributes("label.").find(|(known, _)| *known == key);
        if let Some(lookups) = &self.snapshot.lookups {
            lookups.note(&["attribute", &format!("label.{key}")], label.is_some());
        }
        label.map(|(_, value)| value)
    }

    /// The workload that has the interfaces of its network namespace, which may be itself.
    pub fn network_owner(self) -> Option<Workload<'a>> {
        self.snapshot.workload(self.find("network.owner")?.parse().ok()?)
    }

    /// Whether it is on the host's network.
    pub fn is_on_host_network(self) -> bool {
        self.find("network.host") == Some("true")
    }

    /// Whether it is the cgroup `/`, which holds all the others.
    pub fn is_root(self) -> bool {
        self.entry().is_root
    }

    /// `None` unless it is the one workload of a `gaugelet run`.
    pub fn watch(self) -> Option<Watch> {
        Some(match self.find("watch")? {
            "started" => Watch::Started,
            "new" => Watch::New,
            _ => Watch::Existing,
        })
    }

    /// Whether the plugin sees it for the first time.
    pub fn is_new(self) -> bool {
        self.entry().is_new
    }

    /// Tells its cgroup from every other. Unlike its [number](Workload::id), this stays the same
    /// when the daemon restarts, so it is the key for saved state.
    pub fn uid(self) -> Option<&'a str> {
        self.find("uid")
    }

    /// When it began, since the Unix epoch. `None` if the host does not know.
    pub fn started_at(self) -> Option<Duration> {
        let text = self.find("started_at")?;
        let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
        let nanos = format!("{fraction:0<9.9}").parse().ok()?;
        Some(Duration::new(seconds.parse().ok()?, nanos))
    }

    /// When its last process went, or else when the host found it gone, since the Unix epoch.
    pub fn ended_at(self) -> Option<Duration> {
        self.entry().ended_at
    }

    /// Whether it has ended, and its cgroup's files were all read after its last process had gone.
    /// If not, it may have used more than its readings say.
    pub fn is_final(self) -> bool {
        self.find("final") == Some("true")
    }

    /// Whether one reading was taken after its last process had gone.
    pub fn has_final<R: Readable>(self, reading: &R) -> bool {
        self.row("").has_final(reading)
    }

    /// How it ended. `None` while it lives, and if no runtime has said.
    pub fn exit(self) -> Option<Exit> {
        self.ended_at().and_then(|_| Exit::of(self))
    }

    /// The workload whose cgroup holds this one.
    pub fn parent(self) -> Option<Workload<'a>> {
        self.snapshot.workload(self.entry().parent?)
    }

    /// The live workloads directly beneath it.
    pub fn children(self) -> impl Iterator<Item = Workload<'a>> {
        let children =
            self.entry().children.iter().map(move |index| Workload { index: *index, ..self });
        children.filter(|child| child.ended_at().is_none())
    }

    /// One attribute, such as `container.name` or `label.team`.
    pub fn attribute(self, name: &str) -> Option<&'a str> {
        let value = self.find(name);
        if let Some(lookups) = &self.snapshot.lookups {
            lookups.note(&["attribute", name], value.is_some());
        }
        value
    }

    /// For the SDK's own lookups, which a check does not ask about.
    pub(crate) fn find(self, name: &str) -> Option<&'a str> {
        self.entry()
            .attributes
            .iter()
            .rev()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    /// The attributes whose names begin with `prefix`, without it, in the host's order.
    pub fn attributes(self, prefix: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.entry()
            .attributes
            .iter()
            .filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, value.as_str())))
    }

    /// The usual labels, as [`label_pairs`](Workload::label_pairs) gives them.
    pub fn labels(self) -> &'a Labels {
        self.entry().labels.get_or_init(|| Labels::new(self.label_pairs()))
    }

    /// Those that apply of `id` (the cgroup path), `name`, `image` and the [scheduler's](Workload::scheduler_pairs).
    pub fn label_pairs(self) -> impl Iterator<Item = (&'static str, &'a str)> {
        let own = [
            ("id", self.find("path")),
            ("name", self.name()),
            ("image", self.find("container.image")),
        ];
        own.into_iter()
            .filter_map(|(label, value)| Some((label, value?)))
            .chain(self.scheduler_pairs())
    }

    /// Those that apply of Kubernetes's `namespace`, `pod` and `container`, and Slurm's `hpc_job` and `hpc_user`.
    pub fn scheduler_pairs(self) -> impl Iterator<Item = (&'static str, &'a str)> {
        let all = [
            ("namespace", "pod.namespace"),
            ("pod", "pod.name"),
            ("container", "pod.container"),
            ("hpc_job", "job.id"),
            ("hpc_user", "job.user"),
        ];
        all.into_iter().filter_map(move |(label, attribute)| Some((label, self.find(attribute)?)))
    }

    /// For one of [`Snapshot::oom_events`]: how many kills its container or cgroup has had.
    pub fn oom_kills(self) -> Option<u64> {
        self.find("oom.kills")?.parse().ok()
    }

    /// A reading with its state.
    pub fn value<R: Readable>(self, reading: &R) -> Value<R::Output<'a>> {
        self.row("").value(reading)
    }

    /// A reading, if it is present.
    pub fn get<R: Readable>(self, reading: &R) -> Option<R::Output<'a>> {
        self.row("").get(reading)
    }

    /// Asks for what is read only on request: the `tail` of `docker:logs`, or its row in
    /// `network:traffic`. It comes in a later collection.
    pub fn request<T: ?Sized>(self, reading: &Reading<T>) {
        self.snapshot.tables[reading.table].request(self.id());
    }

    /// Its readings for one sub-key, such as `some` in a pressure file.
    pub fn row(self, key: &'a str) -> Row<'a> {
        Row { workload: self, key, origin: None }
    }

    /// Its rows with a sub-key in a reading's table: one for each device or interface.
    pub fn rows<T: ?Sized>(
        self,
        reading: &Reading<T>,
    ) -> impl Iterator<Item = Row<'a>> + use<'a, T> {
        let (id, table) = (reading.table, &self.snapshot.tables[reading.table]);
        let rows = table.rows_of(self.index).map(move |index| Row {
            workload: self,
            key: table.keys.get(index),
            origin: Some((id, index)),
        });
        rows.filter(|row| !row.key.is_empty())
    }
}
