//! An engine's stream of events about containers.

use std::time::Duration;

use anyhow::Result;
use futures_util::{Stream, TryStreamExt, stream};
use serde_json::{Value, json};

use super::Container;
use super::client::Client;
use crate::runtimes::{Fields, JsonFilter, is_id};
use gaugelet_model::snapshot::unix_nanos;

const FIELDS: Fields = &[
    "/Action",
    "/timeNano",
    "/Actor/ID",
    "/Actor/Attributes",
    "/Actor/Attributes/name",
    "/Actor/Attributes/image",
];

/// The actions after which an inspect reply differs. `create` comes before the cgroup exists, so a
/// new container has its name from its first collection.
const CHANGES: [&str; 12] = [
    "create",
    "start",
    "restart",
    "die",
    "destroy",
    // Podman's words for those two.
    "died",
    "remove",
    "rename",
    "update",
    "pause",
    "unpause",
    "health_status",
];

/// An event's attributes are its container's labels, and these.
const NOT_LABELS: [&str; 7] =
    ["name", "image", "oldName", "exitCode", "execDuration", "containerExitCode", "podId"];

pub struct Event(Value);

impl Event {
    pub fn container_id(&self) -> Option<&str> {
        self.0["Actor"]["ID"].as_str().filter(|id| is_id(id))
    }

    /// In Unix time, by the engine's clock.
    pub fn time(&self) -> Option<Duration> {
        self.0["timeNano"].as_u64().map(Duration::from_nanos)
    }

    pub fn is_oom(&self) -> bool {
        self.0["Action"] == "oom"
    }

    pub fn is_change(&self) -> bool {
        // Some actions carry a detail, as in `health_status: healthy`.
        let action = self.0["Action"].as_str().and_then(|action| action.split(':').next());
        action.is_some_and(|action| CHANGES.contains(&action))
    }

    /// What the event itself says of its container.
    pub fn brief(&self, runtime: &str) -> Option<Container> {
        let attributes = &self.0["Actor"]["Attributes"];
        let mut labels = attributes.as_object()?.clone();
        labels.retain(|key, _| !NOT_LABELS.contains(&key.as_str()));
        let reply = json!({
            "Name": attributes["name"].as_str()?,
            "Config": {"Image": attributes["image"], "Labels": labels},
        });
        Some(Container::from_inspect(&reply, runtime).into_brief())
    }
}

/// How far the events have been taken, so that a new stream goes on where the last was cut.
#[derive(Clone, Copy)]
pub struct Position {
    since: Duration,
    last_taken: Option<Duration>,
}

impl Position {
    /// A second back, since engines round the time that they are asked for.
    pub fn now() -> Position {
        let now = Duration::from_nanos(unix_nanos());
        Position { since: now.saturating_sub(Duration::from_secs(1)), last_taken: None }
    }

    /// Skips what has happened until now.
    pub fn skip_ahead(&mut self) {
        self.since = Duration::from_nanos(unix_nanos()) + Duration::from_secs(1);
    }

    pub fn advance(&mut self, event: &Event) {
        if let Some(time) = event.time() {
            *self = Position { since: time, last_taken: Some(time) };
        }
    }

    /// Whether an engine that replays from here is repeating an event that was taken.
    pub fn is_past(&self, event: &Event) -> bool {
        event.time().zip(self.last_taken).is_some_and(|(time, last)| time <= last)
    }
}

/// It connects only when first polled. It has no deadline, because some engines send nothing until the first event.
pub fn stream(client: &Client, from: Position) -> impl Stream<Item = Result<Event>> {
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
