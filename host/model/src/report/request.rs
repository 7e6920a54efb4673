//! The one way to ask for a collection.

use std::time::Duration;

use gaugelet_manifest::Occasion;

bitflags::bitflags! {
    /// Why a collection happens. The bits are those of `collection.reasons` in the WIT.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Triggers: u32 {
        const REQUEST = 1;
        const TIMER = 1 << 1;
        /// Between the ticks of `run`, for peaks.
        const SAMPLE = 1 << 2;
        /// A workload has ended.
        const ENDING = 1 << 3;
        /// The host is about to stop. It only goes along with another trigger.
        const STOP = 1 << 4;
    }
}

impl Triggers {
    /// The triggers that a manifest's `runs` lists.
    pub fn of(occasions: &[Occasion]) -> Triggers {
        let triggers = occasions.iter().map(|occasion| match occasion {
            Occasion::Request => Triggers::REQUEST,
            Occasion::Timer => Triggers::TIMER,
            Occasion::Sample => Triggers::SAMPLE,
            Occasion::Ending => Triggers::ENDING,
        });
        triggers.collect()
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    /// The one plugin to collect for. `None` means all of them.
    pub plugin: Option<String>,
    /// A plugin takes part if it runs on one of these.
    pub triggers: Triggers,
    pub max_age: MaxAge,
    pub wait: Wait,
    /// The caller's own limit. It matters only if it is shorter than the request deadline.
    pub timeout: Option<Duration>,
}

/// How old a plugin's last collection may be, and still serve the request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MaxAge {
    /// No finished collection serves. One that is under way for the same trigger does.
    Zero,
    /// A fresh collection serves, and so does any that is under way.
    Fresh,
    /// Any collection of the running instance serves.
    Any,
}

/// What the caller waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    /// The read of the machine, and not the calls into the plugins.
    Read,
    /// The plugins that run on the request's triggers.
    Triggered,
    /// Every collection under way, whoever asked for it.
    All,
}

impl Request {
    /// Concurrent scrapes share one collection, and get each timer plugin's last set.
    pub const SCRAPE: Request = Request::new(Triggers::REQUEST, MaxAge::Fresh, Wait::Triggered);
    /// Like a scrape, but waits for a tick that is under way too, since both may have one period.
    pub const PUSH: Request = Request::new(Triggers::REQUEST, MaxAge::Fresh, Wait::All);
    /// A tick of the timer, for timer plugins and subscribers.
    pub const TICK: Request = Request::new(Triggers::TIMER, MaxAge::Zero, Wait::Triggered);
    /// A sample between the ticks of `run`.
    pub const SAMPLE: Request = Request::new(Triggers::SAMPLE, MaxAge::Zero, Wait::Triggered);
    /// A new collection for every plugin and subscriber.
    pub const FULL: Request =
        Request::new(Triggers::REQUEST.union(Triggers::TIMER), MaxAge::Zero, Wait::All);
    /// A first collection for the plugins that have had none.
    pub const FIRST: Request =
        Request::new(Triggers::REQUEST.union(Triggers::TIMER), MaxAge::Any, Wait::All);
    /// The last collection before a stop, for all that keep totals or write down endings.
    pub const LAST: Request = Request::new(
        Triggers::TIMER.union(Triggers::ENDING).union(Triggers::STOP),
        MaxAge::Zero,
        Wait::All,
    );
    /// Starts nothing, and waits for the collections under way.
    pub const UNDER_WAY: Request = Request::new(Triggers::empty(), MaxAge::Any, Wait::All);

    const fn new(triggers: Triggers, max_age: MaxAge, wait: Wait) -> Request {
        Request { plugin: None, triggers, max_age, wait, timeout: None }
    }
}
