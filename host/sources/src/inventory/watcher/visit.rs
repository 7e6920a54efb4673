//! One look at a cgroup: if it has processes, arrange to hear when they go; if they have gone, read it.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_cgroupfs::descriptors::{FdBudget, OpenFile};
use gaugelet_cgroupfs::directory::Directory;
use gaugelet_cgroupfs::files::{Buffer, OUT_OF_DESCRIPTORS, is_absence, read_text};
use gaugelet_cgroupfs::limit_files::has_limit_files;
use gaugelet_cgroupfs::mounts::Hierarchy;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{monotonic_nanos, unix_nanos};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags, openat};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::life::{Life, Watches};
use super::namespaces::Namespaces;
use super::occupancy::{Occupancy, cpu_nanos, parse_events, search_members};
use super::poller::{Cause, Poller};
use super::reading::{self, FileReader, FinalText, Request};
use crate::inventory::layouts::Kind;
use crate::ooms::{KillCounter, own_group_kills, v1_kills};

/// The kernel holds a file's notification back for up to 10 ms and a tick after the one before. For
/// this long after a cgroup fills, a member's exit is the sooner sign.
const NOTIFICATION_DELAY: Duration = Duration::from_millis(25);
/// A runtime moves a process into the cgroup first, and into the container's network namespace within this time.
const CONTAINER_SETUP: Duration = Duration::from_secs(10);
const MIN_REVISIT: Duration = Duration::from_millis(10);
/// A process that has exited leaves its cgroup a moment later.
const EXITING_REVISIT: Duration = Duration::from_micros(500);
/// The last of a process's exit is charged to a cgroup that is already empty.
const EXIT_CPU_NANOS: u64 = 500_000;

pub struct Visitor {
    pub hierarchies: Vec<Hierarchy>,
    pub sees_all_pids: bool,
    pub files: FileReader,
    pub namespaces: Option<Namespaces>,
    pub poller: Arc<Poller>,
    pub descriptors: Arc<FdBudget>,
    pub health: Health,
}

struct Visit<'a> {
    visitor: &'a Visitor,
    life: &'a Life,
    watches: &'a mut Watches,
    buffer: &'a mut Buffer,
    /// As they were when the visit began.
    directories: Vec<Option<Directory>>,
    doubts: u64,
}

impl Visitor {
    /// Returns whether an OOM kill was found.
    pub fn visit(&self, life: &Life) -> bool {
        let mut has_new_kills = false;
        let buffer = &mut Buffer::default();
        while let Some(mut watches) = life.begin_visit() {
            let state = life.state.lock();
            let (directories, doubts) = (state.directories.clone(), state.doubts);
            drop(state);
            let mut visit =
                Visit { visitor: self, life, watches: &mut watches, buffer, directories, doubts };
            has_new_kills |= visit.count_kills();
            visit.look();
            if !life.end_visit(watches) {
                break;
            }
        }
        has_new_kills
    }
}

impl Visit<'_> {
    fn look(&mut self) {
        let Some(first) = self.first_hierarchy() else {
            // A directory that lingers in some other hierarchy must not keep the namespace alive.
            self.watches.namespace = None;
            return;
        };
        let mut occupancy = self.occupancy_in(first);
        if occupancy == Occupancy::Empty {
            occupancy = self.on_empty(first);
        }
        match occupancy {
            Occupancy::Empty => {}
            Occupancy::Occupied(member) => self.on_occupied(first, member),
            Occupancy::Unknown => self.life.state.lock().is_known_occupied = false,
        }
        self.watches.has_looked = true;
    }

    /// v2, or else a v1 hierarchy in which inotify shows the processes that join. `None` if there is no need to look.
    fn first_hierarchy(&self) -> Option<usize> {
        let (state, all) = (self.life.state.lock(), &self.visitor.hierarchies);
        let usable = state.present.iter().copied().filter(|&index| {
            let shows_joins = self.visitor.sees_all_pids && has_limit_files(&all[index]);
            self.directories[index].is_some() && (all[index].is_v2() || shows_joins)
        });
        usable.min_by_key(|&index| !all[index].is_v2()).filter(|_| !state.is_known_empty)
    }

    fn directory_with(&self, is_wanted: impl Fn(&Hierarchy) -> bool) -> Option<&Directory> {
        self.directories[self.visitor.hierarchies.iter().position(is_wanted)?].as_ref()
    }

    fn location_with(&self, controller: &str) -> Option<&Path> {
        let v1 = self.directory_with(|hierarchy| hierarchy.holds(controller));
        Some(&v1.or_else(|| self.directory_with(Hierarchy::is_v2))?.location)
    }

    fn occupancy_in(&mut self, hierarchy: usize) -> Occupancy {
        let Some(directory) = &self.directories[hierarchy] else { return Occupancy::Empty };
        if !self.visitor.hierarchies[hierarchy].is_v2() {
            return search_members(&directory.location);
        }
        if self.watches.events.is_none() {
            self.watches.events = self.watch_file("cgroup.events", Cause::Notified);
        }
        let text = self.watches.events.as_ref().map(|events| self.buffer.read(&events.file));
        text.and_then(Result::ok).map_or(Occupancy::Unknown, |text| parse_events(&text))
    }

    fn on_occupied(&mut self, first: usize, member: Option<u32>) {
        let has_events = member.is_none() && self.visitor.hierarchies[first].is_v2();
        let was_occupied = std::mem::replace(&mut self.watches.was_occupied, true);
        if !was_occupied && (self.life.is_new || self.watches.has_looked) {
            self.watches.filled_at = Some(Instant::now());
        }
        let age = self.watches.filled_at.map_or(Duration::MAX, |at| at.elapsed());
        let needs_exit = !has_events || age < NOTIFICATION_DELAY;
        let needs_namespace = self.life.is_container && (age < CONTAINER_SETUP || !was_occupied);
        let member = member.or_else(|| {
            let directory =
                self.directories[first].as_ref().filter(|_| needs_exit || needs_namespace)?;
            let Occupancy::Occupied(member) = search_members(&directory.location) else {
                return None;
            };
            member
        });

        let hears_exit = self.watch_member(member.filter(|_| needs_exit));
        if let Some((pid, namespaces)) = member.zip(self.visitor.namespaces.as_ref())
            && needs_namespace
        {
            namespaces.follow(pid, &mut self.watches.namespace, &self.visitor.descriptors);
        }
        if age < if self.life.is_container { CONTAINER_SETUP } else { NOTIFICATION_DELAY } {
            self.visitor.poller.schedule(self.life.id, MIN_REVISIT.max(age / 4));
        }
        let mut state = self.life.state.lock();
        state.has_run = true;
        state.is_known_occupied = has_events || hears_exit;
    }

    /// Waits for this member's exit in place of another's. Returns whether that will bring a visit.
    fn watch_member(&mut self, member: Option<u32>) -> bool {
        let known = self.watches.member.take();
        let Some(pid) = member else { return false };
        let pidfd = match known {
            Some((known, pidfd)) if known == pid && has_exited(&pidfd.file) => {
                Err(Errno::SRCH.into())
            }
            Some((known, pidfd)) if known == pid => Ok(pidfd),
            _ => self.keep(|| {
                let pid = Pid::from_raw(pid as i32).ok_or(Errno::SRCH)?;
                let pidfd = File::from(pidfd_open(pid, PidfdFlags::empty())?);
                self.visitor.poller.watch_exit(&pidfd, self.life.id).map(|()| pidfd)
            }),
        };
        match pidfd {
            Ok(pidfd) => self.watches.member = Some((pid, pidfd)),
            Err(error) if is_absence(&error) => {
                self.visitor.poller.schedule(self.life.id, EXITING_REVISIT)
            }
            Err(_) => return false,
        }
        true
    }

    /// Reads first, since time is short, and then makes sure that the other hierarchies are empty too.
    fn on_empty(&mut self, first: usize) -> Occupancy {
        let (since, now) = (monotonic_nanos(), unix_nanos());
        let has_run = self.life.state.lock().has_run;
        // A process that came and went unseen has left CPU time.
        let used = match self.watches.cpu_nanos.or(self.life.is_new.then_some(0)) {
            _ if self.watches.was_occupied => u64::MAX,
            Some(before) => self.cpu_nanos().map_or(u64::MAX, |now| now.abs_diff(before)),
            None => 0,
        };
        let is_complete = (has_run || used > 0) && self.read_files();
        for other in (0..self.directories.len()).filter(|index| *index != first) {
            if self.visitor.sees_all_pids && !self.visitor.hierarchies[other].is_v2() {
                match self.occupancy_in(other) {
                    Occupancy::Empty => {}
                    found => return found,
                }
            }
        }
        let (had_oom_kill, was_oom_killed) = self.oom_evidence();
        self.watches.cpu_nanos =
            if has_run || used > 0 || !self.life.is_new { self.cpu_nanos() } else { None };
        let watches = &mut *self.watches;
        (watches.was_occupied, watches.filled_at, watches.member, watches.namespace) =
            (false, None, None, None);

        let mut state = self.life.state.lock();
        state.is_known_occupied = false;
        state.is_known_empty = state.doubts == self.doubts;
        state.has_run |= used > 0;
        state.end.had_oom_kill |= had_oom_kill;
        state.end.empty_since = Some(since);
        state.end.is_complete = is_complete;
        if used > EXIT_CPU_NANOS || (used > 0 && !has_run) {
            state.end.ended_at = Some(now);
            state.end.was_oom_killed = was_oom_killed;
        }
        Occupancy::Empty
    }

    fn read_files(&mut self) -> bool {
        let request = Request {
            v2_inode: self.directory_with(Hierarchy::is_v2).map(|directory| directory.inode),
            namespace: self.watches.namespace.take(),
            directories: &self.directories,
            is_managed: self.life.is_managed,
        };
        let keep = |text: FinalText| {
            let texts = &mut self.life.state.lock().end.texts;
            texts.retain(|earlier| earlier.table != text.table);
            texts.push(Arc::new(text));
        };
        self.visitor.files.read(request, self.buffer, keep)
            && !self.visitor.files.hierarchies().into_iter().any(|index| self.is_unlisted_in(index))
    }

    /// Whether the cgroup has, or had, a directory in this hierarchy that the life does not know.
    fn is_unlisted_in(&self, hierarchy: usize) -> bool {
        let location = || self.visitor.hierarchies[hierarchy].locate(&self.life.path);
        let state = self.life.state.lock();
        if self.directories[hierarchy].is_some() {
            return state.remade.contains(&hierarchy);
        }
        let was_missed = state.missed.contains(&hierarchy);
        drop(state);
        was_missed || location().is_some_and(|location| location.exists())
    }

    fn cpu_nanos(&self) -> Option<u64> {
        match self.directory_with(|hierarchy| hierarchy.holds("cpuacct")) {
            Some(v1) => cpu_nanos(&v1.location, false),
            None => cpu_nanos(&self.directory_with(Hierarchy::is_v2)?.location, true),
        }
    }

    /// Returns whether there are new kills.
    fn count_kills(&mut self) -> bool {
        let has_v1 = self.visitor.hierarchies.iter().any(|hierarchy| hierarchy.holds("memory"));
        let is_counted = self.life.is_container || matches!(self.life.kind, Kind::Job | Kind::Unit);
        let v2 = self.directory_with(Hierarchy::is_v2).filter(|_| is_counted && !has_v1);
        let Some(location) = v2.map(|directory| directory.location.clone()) else { return false };
        if self.watches.kills.is_none() {
            let file = self.watch_file("memory.events", Cause::Other);
            self.watches.kills =
                file.map(|file| (file, KillCounter::new(&location, self.life.is_new)));
        }
        let Some((events, counter)) = &mut self.watches.kills else { return false };
        let Ok(text) = self.buffer.read(&events.file) else { return false };
        let kills = counter.update(&text, &location);
        let mut state = self.life.state.lock();
        state.new_kills.add(kills);
        state.end.had_oom_kill |= counter.victims() > 0;
        kills.new > 0
    }

    /// Whether a process was killed since the cgroup last filled, and whether that must be what emptied it:
    /// the cgroup was killed as a whole, or it never had a second process.
    fn oom_evidence(&mut self) -> (bool, bool) {
        let victims = match (&self.watches.kills, self.directory_with(|one| one.holds("memory"))) {
            (Some((_, counter)), _) => counter.victims(),
            (None, Some(v1)) if self.watches.was_occupied => v1_kills(&v1.location),
            _ => 0,
        };
        if victims <= self.watches.victims {
            return (false, false);
        }
        let group_kills = self.location_with("memory").and_then(own_group_kills).unwrap_or(0);
        let peak =
            self.location_with("pids").and_then(|pids| read_text(pids.join("pids.peak")).ok());
        let is_certain = group_kills > self.watches.group_kills || peak.as_deref() == Some("1\n");
        (self.watches.victims, self.watches.group_kills) = (victims, group_kills);
        (true, is_certain)
    }

    /// Opens a file of the v2 cgroup, whose changes then bring a visit.
    fn watch_file(&self, name: &str, cause: Cause) -> Option<OpenFile> {
        let directory = reading::open(self.directory_with(Hierarchy::is_v2)?)?;
        let open = || {
            let mut file = File::from(openat(&directory, name, OFlags::CLOEXEC, Mode::empty())?);
            // A file counts as changed until it has been read.
            io::copy(&mut file, &mut io::sink())?;
            self.visitor.poller.watch_file(&file, self.life.id, cause).map(|()| file)
        };
        self.keep(open).ok()
    }

    /// Opens a descriptor within the budget, and reports a failure.
    fn keep(&self, open: impl FnOnce() -> io::Result<File>) -> io::Result<OpenFile> {
        let Some(permit) = self.visitor.descriptors.reserve_for_watch() else {
            self.visitor
                .health
                .error(format_args!("some endings are not final: {OUT_OF_DESCRIPTORS}"));
            return Err(Errno::MFILE.into());
        };
        open().map(|file| permit.keep(file)).inspect_err(|error| {
            if !is_absence(error) {
                self.visitor.health.error(format_args!("cannot watch for a cgroup's end: {error}"));
            }
        })
    }
}

fn has_exited(pidfd: &File) -> bool {
    poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}
