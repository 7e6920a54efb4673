//! An engine's stream of events about containers.

use std::time::Duration;

use anyhow::Result;
use futures_util::{Stream, TryStreamExt, stream};
use gaugelet_model::snapshot::unix_nanos;
use serde_json::Value;

use super::client::Client;
use super::inspect::{parse_labels, trim_name};
use super::run_log::RunEvent;
use crate::runtimes::catalog::is_valid_id;
use crate::runtimes::container::ContainerInfo;
use crate::runtimes::container_fields::ContainerFields;
use crate::runtimes::json_filter::{Fields, JsonFilter};

const FIELDS: Fields = &[
    "/Action",
    "/timeNano",
    "/Actor/ID",
    "/Actor/Attributes",
    "/Actor/Attributes/name",
    "/Actor/Attributes/image",
    "/Actor/Attributes/exitCode",
    "/Actor/Attributes/containerExitCode",
    "/Actor/Attributes/signal",
];

/// The actions after which an inspect reply differs. `create` comes before the cgroup exists, so a
/// new container has its name from its first collection.
const CHANGES: [&str; 12] = [
    "create",
    "start",
    "restart",
    "die",
    "destroy",
    // Podman's words for `die` and `destroy`.
    "died",
    "remove",
    "rename",
    "update",
    "pause",
    "unpause",
    "health_status",
];

/// An event's attributes are its container's labels, plus these.
const NOT_LABELS: [&str; 7] =
    ["name", "image", "oldName", "exitCode", "execDuration", "containerExitCode", "podId"];

pub struct Event(Value);

impl Event {
    pub fn container_id(&self) -> Option<&str> {
        self.0["Actor"]["ID"].as_str().filter(|id| is_valid_id(id))
    }

    /// The event's Unix time, by the engine's clock.
    pub fn time(&self) -> Option<Duration> {
        self.0["timeNano"].as_u64().map(Duration::from_nanos)
    }

    pub fn is_oom(&self) -> bool {
        self.0["Action"] == "oom"
    }

    /// `container` is its description, if there is one. Docker lets a container's label replace the event's own
    /// attribute of that name, and such an attribute says nothing.
    pub fn run_event(&self, container: Option<&ContainerInfo>) -> Option<RunEvent> {
        let number = |name: &str| {
            let label = container.and_then(|known| known.attribute(&format!("label.{name}")));
            self.0["Actor"]["Attributes"][name].as_str().filter(|_| label.is_none())?.parse().ok()
        };
        Some(match self.0["Action"].as_str()? {
            "start" => RunEvent::Started,
            "kill" => RunEvent::Signalled { signal: number("signal") },
            "oom" => RunEvent::OomKill,
            "die" | "died" => {
                RunEvent::Died { code: number("exitCode").or_else(|| number("containerExitCode"))? }
            }
            "destroy" | "remove" => RunEvent::Removed,
            _ => return None,
        })
    }

    pub fn is_change(&self) -> bool {
        // Some actions carry a detail, as in `health_status: healthy`.
        let action = self.0["Action"].as_str().and_then(|action| action.split(':').next());
        action.is_some_and(|action| CHANGES.contains(&action))
    }

    /// The brief description of the container that the event itself gives.
    pub fn brief(&self, runtime: &str) -> Option<ContainerInfo> {
        let attributes = &self.0["Actor"]["Attributes"];
        let mut labels = parse_labels(attributes);
        labels.retain(|key, _| !NOT_LABELS.contains(key));
        let fields = ContainerFields {
            runtime,
            name: Some(trim_name(attributes["name"].as_str()?)),
            image: attributes["image"].as_str(),
            labels,
            ..ContainerFields::default()
        };
        Some(fields.into_info().into_brief())
    }
}

/// How far the events have been read, so that a new stream resumes where the last one ended.
#[derive(Clone, Copy)]
pub struct Cursor {
    since: Duration,
    last_seen: Option<Duration>,
    /// No event has been skipped since this Unix time.
    pub unbroken_since: Duration,
    /// What `unbroken_since` was before an outage, until the next event shows whether that still holds.
    before_outage: Option<Duration>,
}

impl Cursor {
    /// Starts a second early, because engines round the time that they are asked for.
    pub fn now() -> Cursor {
        let now = Duration::from_nanos(unix_nanos());
        let since = now.saturating_sub(Duration::from_secs(1));
        Cursor { since, last_seen: None, unbroken_since: since, before_outage: None }
    }

    /// Skips every event that has happened so far.
    pub fn skip_to_now(&mut self) {
        self.since = Duration::from_nanos(unix_nanos()) + Duration::from_secs(1);
        self.unbroken_since = self.since;
        self.before_outage = None;
    }

    /// The engine may have restarted, and so lost events.
    pub fn note_outage(&mut self) {
        self.before_outage.get_or_insert(self.unbroken_since);
        self.unbroken_since = self.unbroken_since.max(Cursor::now().unbroken_since);
    }

    pub fn advance(&mut self, event: &Event) {
        // An engine that still has an event from before the outage has all the later ones too.
        if let Some(before) = self.before_outage.take()
            && self.has_seen(event)
        {
            self.unbroken_since = before;
        }
        if let Some(time) = event.time() {
            *self = Cursor { since: time, last_seen: Some(time), ..*self };
        }
    }

    /// Whether `event` is a replay of an event that was read before.
    pub fn has_seen(&self, event: &Event) -> bool {
        event.time().zip(self.last_seen).is_some_and(|(time, last)| time <= last)
    }
}

/// The stream connects when it is first polled. It has no timeout, because some engines send nothing until the first event.
pub fn stream(client: &Client, from: Cursor) -> impl Stream<Item = Result<Event>> {
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair("since", &from.since.as_secs().to_string())
        .append_pair("filters", r#"{"type":["container"]}"#)
        .finish();
    let opening = async move { client.get(&format!("/events?{query}")).await };
    let events_of = move |reply| {
        let start = (reply, JsonFilter::of_objects(FIELDS));
        stream::try_unfold(start, move |(mut reply, mut filter)| async move {
            let object = client.next_object(&mut reply, &mut filter).await?;
            anyhow::Ok(object.map(|object| (Event(object), (reply, filter))))
        })
    };
    stream::once(opening).map_ok(events_of).try_flatten()
}
