//! Connects the scheduler to the clock and to the threads.
//!
//! Whichever thread has an event takes the lock, gives the event to the scheduler, and passes the
//! orders on through channels that never block. So the scheduler needs no thread of its own.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{self, Arc};
use std::time::Instant;

use gaugelet_model::report::{Request, Triggers};
use gaugelet_model::snapshot::{Demand, Feed, FeedStatus, TableName, WorkloadId};
use gaugelet_sandbox::Purpose;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::sleep_until;

use crate::plugin::{Job, Plugin, Replacement};
use crate::scheduler::{
    Collection, Event, Id, Order, PluginEvent, Policy, Results, Scheduler, Start, Who,
};

pub enum ReaderJob {
    Read {
        taking_part: Vec<Arc<Demand>>,
        loaded: Vec<Arc<Demand>>,
        is_for_endings: bool,
    },
    /// Start on rows that were asked for, so that they are ready by the next collection.
    Fetch(Vec<(TableName, WorkloadId)>),
    /// The next read is the last, so it must give every ending.
    StopHoldingEndings,
    /// Hand the feed back, and end the thread.
    Stop(oneshot::Sender<Box<dyn Feed>>),
}

/// The jobs of a reader that has yet to start. Plugins load first, since they decide what to read.
pub struct ReaderQueue(pub(crate) sync::mpsc::Receiver<ReaderJob>);

pub struct Driver {
    locked: Mutex<Locked>,
    reader: sync::mpsc::Sender<ReaderJob>,
    alarm_moved: Notify,
    last_id: AtomicU64,
    logs_failures: bool,
}

/// The scheduler, and the receiver behind each id that its orders can name.
struct Locked {
    scheduler: Scheduler,
    /// Ids rise, so this is in the order of loading.
    plugins: BTreeMap<Id, Arc<Plugin>>,
    replacements: HashMap<Id, Replacement>,
    subscribers: HashMap<Id, mpsc::Sender<Collection>>,
    waiters: HashMap<Id, oneshot::Sender<Vec<String>>>,
    /// When the alarm task will next wake.
    alarm_at: Option<Instant>,
}

impl Driver {
    pub fn new(policy: Policy, logs_failures: bool) -> (Arc<Driver>, ReaderQueue) {
        let (reader, reader_jobs) = sync::mpsc::channel();
        let locked = Locked {
            scheduler: Scheduler::new(policy),
            plugins: BTreeMap::new(),
            replacements: HashMap::new(),
            subscribers: HashMap::new(),
            waiters: HashMap::new(),
            alarm_at: None,
        };
        let driver = Driver {
            locked: Mutex::new(locked),
            reader,
            alarm_moved: Notify::new(),
            last_id: AtomicU64::new(0),
            logs_failures,
        };
        (Arc::new(driver), ReaderQueue(reader_jobs))
    }

    pub fn new_id(&self) -> Id {
        self.last_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn handle(&self, event: Event) {
        self.dispatch(&mut self.locked.lock(), event);
    }

    /// Makes a request and waits. Returns the plugins that were not ready within its timeout.
    pub async fn request(&self, who: Who, request: Request) -> Vec<String> {
        let id = self.new_id();
        let (wake, woken) = oneshot::channel();
        let _guard = CancelOnDrop { driver: self, waiter: id };
        {
            let mut locked = self.locked.lock();
            locked.waiters.insert(id, wake);
            self.dispatch(&mut locked, Event::Request { who, request, waiter: Some(id) });
        }
        woken.await.unwrap_or_default()
    }

    pub fn add_plugin(&self, plugin: &Arc<Plugin>, start: Start) {
        let Plugin { id, is_internal, .. } = **plugin;
        let runs = Triggers::of(&plugin.prepared().manifest.runs);
        let mut locked = self.locked.lock();
        locked.plugins.insert(id, plugin.clone());
        self.dispatch(&mut locked, Event::Loaded { id, runs, is_internal, start });
    }

    /// Holds a replacement until the scheduler lets it take over.
    pub fn add_replacement(&self, id: Id, replacement: Replacement) {
        let runs = Triggers::of(&replacement.prepared.manifest.runs);
        let mut locked = self.locked.lock();
        locked.replacements.insert(id, replacement);
        self.dispatch(&mut locked, Event::Plugin(id, PluginEvent::ReplacementReady { runs }));
    }

    pub fn add_subscriber(&self, demand: Demand, queue: mpsc::Sender<Collection>) -> Id {
        let id = self.new_id();
        let capacity = queue.max_capacity();
        let mut locked = self.locked.lock();
        locked.subscribers.insert(id, queue);
        self.dispatch(&mut locked, Event::Subscribed { id, demand: Arc::new(demand), capacity });
        id
    }

    /// Removes a plugin or a subscriber.
    pub fn remove(&self, id: Id) {
        let mut locked = self.locked.lock();
        locked.plugins.remove(&id);
        locked.replacements.remove(&id);
        locked.subscribers.remove(&id);
        self.dispatch(&mut locked, Event::Removed(id));
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&Scheduler) -> T) -> T {
        look(&self.locked.lock().scheduler)
    }

    /// The plugins that are not internal, in the order of their loading.
    pub fn plugins(&self) -> Vec<Arc<Plugin>> {
        self.locked.lock().plugins.values().filter(|plugin| !plugin.is_internal).cloned().collect()
    }

    /// `None` once the plugin has been removed.
    pub fn results(&self, plugin: &Plugin) -> Option<Results> {
        self.inspect(|scheduler| Some(scheduler.plugin(plugin.id)?.results.clone()))
    }

    pub fn tell_reader(&self, job: ReaderJob) {
        if self.reader.send(job).is_err() {
            tracing::error!("the thread that reads the machine has ended");
        }
    }

    pub fn warn(&self, plugin: &Plugin, warning: impl Display) {
        // The loader reports how a trial went.
        if self.logs_failures && plugin.prepared().purpose != Purpose::Trial {
            tracing::warn!("{}: {warning}", plugin.prepared().tag());
        }
    }

    /// Gives the scheduler each alarm that it asks for. This never returns.
    pub async fn run_alarms(self: Arc<Driver>, feed: Option<Arc<dyn FeedStatus>>) {
        loop {
            let alarm_at = self.locked.lock().alarm_at;
            let wake_at = alarm_at.unwrap_or_else(Instant::now);
            tokio::select! {
                () = self.alarm_moved.notified() => {}
                () = sleep_until(wake_at.into()), if alarm_at.is_some() => {
                    let now_reading = feed.as_ref().and_then(|feed| feed.now_reading());
                    let mut locked = self.locked.lock();
                    locked.alarm_at = None;
                    self.dispatch(&mut locked, Event::Alarm { now_reading });
                }
            }
        }
    }

    fn dispatch(&self, locked: &mut Locked, event: Event) {
        for order in locked.scheduler.handle(event, Instant::now()) {
            self.execute(locked, order);
        }
        // The alarm is moved only to an earlier time, since one that is not needed does no harm.
        if let Some(needed_at) = locked.scheduler.next_alarm()
            && locked.alarm_at.is_none_or(|set_for| needed_at < set_for)
        {
            locked.alarm_at = Some(needed_at);
            self.alarm_moved.notify_one();
        }
    }

    /// The maps change under the same lock as the scheduler, so they hold each id that it names.
    fn execute(&self, locked: &mut Locked, order: Order) {
        match order {
            Order::Read { taking_part, loaded, is_for_endings } => {
                self.tell_reader(ReaderJob::Read { taking_part, loaded, is_for_endings });
            }
            Order::Collect(id, collection) => locked.plugins[&id].send(Job::Collect(collection)),
            Order::Restart(id) => locked.plugins[&id].send(Job::Restart),
            Order::Replace(id) => {
                if let Some(replacement) = locked.replacements.remove(&id) {
                    locked.plugins[&id].send(Job::Replace(replacement));
                }
            }
            // This fails only for a subscriber that is being dropped.
            Order::Deliver(id, collection) => drop(locked.subscribers[&id].try_send(collection)),
            Order::Wake { waiter, late } => {
                let late = late.iter().filter_map(|id| locked.plugins.get(id));
                let names = late.map(|plugin| plugin.name.clone()).collect();
                if let Some(wake) = locked.waiters.remove(&waiter) {
                    drop(wake.send(names));
                }
            }
            Order::Warn(id, warning) => match locked.plugins.get(&id) {
                Some(plugin) => self.warn(plugin, warning),
                None => tracing::warn!("history: {warning}"),
            },
        }
    }
}

/// Withdraws the waiter of a client that has left, so that such waiters cannot pile up.
struct CancelOnDrop<'a> {
    driver: &'a Driver,
    waiter: Id,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let mut locked = self.driver.locked.lock();
        if locked.waiters.remove(&self.waiter).is_some() {
            self.driver.dispatch(&mut locked, Event::Cancelled(self.waiter));
        }
    }
}
