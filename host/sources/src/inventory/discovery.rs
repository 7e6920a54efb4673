//! Merging the hierarchies' cgroups into workloads, and finding which have come and gone.

use std::collections::BTreeMap;
use std::sync::Arc;

use gaugelet_cgroupfs::changes::DirtyCgroups;
use gaugelet_cgroupfs::files::is_within;
use gaugelet_cgroupfs::mounts::{self, Hierarchy};
use gaugelet_cgroupfs::trees::Trees;
use gaugelet_cgroupfs::walk::{Listing, is_within_bounds};
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Demand, HierarchyName, TableName};
use parking_lot::Mutex;

use super::identity::{Evidence, Found, unmask_copies};
use super::join::has_hosts_pids;
use super::matching;
use super::state::Inventory;
use super::watcher::{Life, Machine, Watcher, WatcherSetup};
use crate::runtimes::Runtimes;

/// The v1 hierarchies that account for resources. Others are listed only once a plugin reads them.
const ALWAYS_LISTED: &str = "cpu,cpuacct,memory,blkio,pids";
/// A hierarchy's listing may take this much for each unit of the weight budget. It holds hidden cgroups too.
const LISTING_BYTES_PER_WEIGHT: usize = 1024;
/// How many cgroups are watched for each unit of the weight budget, hidden ones included.
const LIVES_PER_WEIGHT: usize = 4;

/// The cgroups at one moment.
#[derive(Default)]
struct Survey {
    /// Each with the index of its hierarchy.
    listings: Vec<(usize, Listing)>,
    live: Vec<Arc<Life>>,
    unseen: Vec<Arc<Life>>,
}

pub struct Discovery {
    /// The watcher takes their events between updates.
    trees: Arc<Mutex<Trees>>,
    /// The trees were refreshed, and the workloads do not show it yet.
    has_changed: bool,
    /// Kept until there is a hierarchy to watch.
    watcher_setup: Option<WatcherSetup>,
    watcher: Option<Watcher>,
    evidence: Evidence,
    health: Health,
}

impl Discovery {
    pub fn new(weight_budget: usize, health: Health) -> Discovery {
        let trees = Trees::new(weight_budget.saturating_mul(LISTING_BYTES_PER_WEIGHT));
        Discovery {
            trees: Arc::new(Mutex::new(trees)),
            has_changed: false,
            watcher_setup: None,
            watcher: None,
            evidence: Evidence::default(),
            health,
        }
    }

    /// Finds the mounts if none is known, and decides which hierarchies are listed.
    pub fn choose_hierarchies(&self, inventory: &mut Inventory, demand: &Demand) {
        if inventory.hierarchies.is_empty() {
            inventory.hierarchies = mounts::find(&inventory.root, &self.health);
        }
        if inventory.hierarchies.is_empty() {
            self.health.error(format_args!(
                "no hierarchy is mounted, at {} or elsewhere",
                inventory.root.join("sys/fs/cgroup").display()
            ));
        }
        let demanded = demand.tables.keys().filter_map(|table| match table {
            TableName::Cgroup { hierarchy, .. } => Some(hierarchy),
            _ => None,
        });
        for name in demanded.chain(&mounts::v1_names(ALWAYS_LISTED)).chain([&HierarchyName::V2]) {
            if let Some((index, _)) = inventory.hierarchy(name) {
                inventory.listed.insert(index);
            }
        }
    }

    /// From the first update on, cgroups are followed between updates too.
    pub fn watch(&mut self, setup: WatcherSetup) {
        self.watcher_setup = Some(setup);
    }

    pub fn watcher(&self) -> Option<&Watcher> {
        self.watcher.as_ref()
    }

    pub fn take_dirty(&self) -> DirtyCgroups {
        self.trees.lock().take_dirty()
    }

    /// Begins to follow the hierarchies, without making any workload.
    pub fn start(&mut self, inventory: &Inventory) {
        self.start_watcher(inventory);
        self.has_changed |= self.refresh(&mut self.trees.lock(), inventory);
    }

    /// Adds a workload for each new cgroup, even if it has gone again, and marks the workloads that have gone.
    pub fn follow_cgroups(&mut self, inventory: &mut Inventory, runtimes: &Runtimes) {
        if inventory.last_id == 0 && inventory.hierarchies.iter().any(Hierarchy::is_partial) {
            tracing::warn!(
                "only Gaugelet's own cgroups are visible; in a container, mount the host's / at /host and pass --root /host"
            );
        }
        self.start_watcher(inventory);
        let is_due = std::mem::take(&mut self.has_changed)
            || self.evidence.is_outdated(&inventory.workloads, runtimes);
        let Some(survey) = self.survey(inventory, is_due) else { return };
        let mut found = merge_hierarchies(survey, inventory);
        self.health.set_up(!found.is_empty());
        self.evidence.identify(&mut found, inventory, runtimes);
        matching::match_known(inventory, &mut found);
        matching::add_new(inventory, found);
        unmask_copies(&mut inventory.workloads);
    }

    fn start_watcher(&mut self, inventory: &Inventory) {
        let is_live = inventory.hierarchies.iter().any(|hierarchy| hierarchy.live);
        let Some(setup) = self.watcher_setup.take_if(|_| is_live) else { return };
        let machine = Machine {
            hierarchies: inventory.hierarchies.clone(),
            proc: inventory.knows_pids().then(|| inventory.proc.clone()),
            sees_all_pids: inventory.knows_pids() && has_hosts_pids(&inventory.proc),
            max_lives: inventory.selection.weight_budget().saturating_mul(LIVES_PER_WEIGHT),
        };
        setup.outcomes.show();
        match Watcher::start(self.trees.clone(), machine, setup) {
            Ok(watcher) => self.watcher = Some(watcher),
            Err(error) => self
                .health
                .error(format_args!("cannot watch cgroups, so no ending is final: {error}")),
        }
    }

    fn refresh(&self, trees: &mut Trees, inventory: &Inventory) -> bool {
        let has_changed = trees.refresh(&inventory.hierarchies, &inventory.listed);
        if let Some(watcher) = &self.watcher {
            watcher.catch_up(trees);
        }
        has_changed
    }

    /// `None` if nothing has changed and no listing `is_due`. One lock makes the listings and the lives agree.
    fn survey(&self, inventory: &mut Inventory, is_due: bool) -> Option<Survey> {
        let mut trees = self.trees.lock();
        let has_changed = self.refresh(&mut trees, inventory);
        let listed = inventory.listed.iter().copied();
        inventory.with_inotify = listed.filter(|index| trees.has_inotify(*index)).collect();
        if !has_changed && !is_due {
            return None;
        }
        let mut survey = Survey::default();
        for &index in &inventory.listed {
            let listing = trees.listing(index, &inventory.hierarchies[index], &self.health);
            if let Some(watcher) = self.watcher.as_ref().filter(|_| !trees.has_inotify(index)) {
                watcher.match_walk(index, &listing);
            }
            survey.listings.push((index, listing));
        }
        if let Some(watcher) = &self.watcher {
            (survey.live, survey.unseen) = (watcher.claim_live(), watcher.take_unseen());
        }
        Some(survey)
    }
}

/// Every cgroup of the listed hierarchies. The key is the path, so a parent sorts before its children.
fn merge_hierarchies(survey: Survey, inventory: &Inventory) -> BTreeMap<String, Found> {
    let mut found = BTreeMap::new();
    let new = || Found { directories: vec![None; inventory.hierarchies.len()], ..Found::default() };
    let mut unvisited = 0;
    for (index, listing) in survey.listings {
        unvisited = listing.unvisited.max(unvisited);
        // The workloads beneath a cgroup that could not be listed are taken to be still there.
        for parent in &listing.unlisted {
            for known in inventory.workloads.iter().filter(|known| is_within(known.path(), parent))
            {
                if let Some(directory) = &known.directories[index] {
                    let entry = found.entry(known.path().to_owned()).or_insert_with(new);
                    entry.directories[index] = Some(directory.clone());
                }
            }
        }
        for (path, directory) in listing.cgroups {
            found.entry(path).or_insert_with(new).directories[index] = Some(directory);
        }
    }
    let count = found.len();
    found.retain(|path, _| is_within_bounds(path));
    inventory.selection.count_undiscovered(unvisited, count - found.len());
    for life in survey.live {
        if let Some(own) = found.get_mut(&life.path) {
            own.lives.push(life);
        }
    }
    for life in survey.unseen {
        let gone = || Found { directories: life.directories(), is_gone: true, ..Found::default() };
        found.entry(life.path.clone()).or_insert_with(gone).unseen.push(vec![life]);
    }
    found
}
