//! The reports of ended workloads, as text for people. `docs/reports.md` describes their keys.

mod detail;
mod table;

use indexmap::IndexMap;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::detail::detail;
pub use self::table::table;
use crate::figures::Figures;

/// The plugin whose lines are the reports.
pub const PLUGIN: &str = "report";
/// What to say of a daemon that keeps history without that plugin.
pub const NO_PLUGIN: &str = "the plugin `report` is not loaded, so no reports are made; add it to any --plugin flags, or enable it in the config";

/// One report, with its keys in the plugin's order. Any key may be missing, since a site can replace the plugin.
#[derive(Deserialize, Serialize)]
pub struct Report(IndexMap<String, Value>);

impl Figures for Report {
    fn figure(&self, key: &str) -> Option<f64> {
        self.0.get(key)?.as_f64()
    }
}

impl Report {
    pub fn json_line(&self) -> String {
        let mut line = String::new();
        for character in serde_json::to_string(self).expect("all keys are strings").chars() {
            // JSON allows DEL and the C1 controls as they are, but a terminal would obey them.
            if character.is_control() {
                line += &format!("\\u{:04x}", u32::from(character));
            } else {
                line.push(character);
            }
        }
        line + "\n"
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    fn is(&self, key: &str) -> bool {
        self.0.get(key) == Some(&Value::Bool(true))
    }

    /// A time in the local zone, in a format of `strftime`.
    fn time(&self, key: &str, format: &str) -> Option<String> {
        let time: Timestamp = self.text(key)?.parse().ok()?;
        Some(time.to_zoned(TimeZone::system()).strftime(format).to_string())
    }

    /// As in `web`, `job 123`, `pod shop` or `shop/nginx`.
    fn title(&self) -> String {
        let name = self.text("name").unwrap_or_default();
        match (self.text("kind"), self.text("pod").zip(self.text("container"))) {
            (Some("container"), Some((pod, container))) => format!("{pod}/{container}"),
            (Some(kind @ ("job" | "pod")), _) => format!("{kind} {name}"),
            _ => name.to_owned(),
        }
    }
}
