//! What the daemon keeps as history, and where other commands find it.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs, io};

use anyhow::{Result, bail, ensure};
use gaugelet_history::{FILE_NAME, Retention};
use gaugelet_manifest::Grants;
use gaugelet_manifest::units::{self, format_size};
use gaugelet_model::snapshot::TableName;
use gaugelet_recording::{lacking_grant, parse_table};
use gaugelet_sources::catalogue;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::file::ConfigFile;
use super::paths::{state_directory, unless_none};

/// The packaged service's state directory, which a command in a shell does not have in its environment.
const SERVICE_STATE_DIR: &str = "/var/lib/gaugelet";

/// The key `history`, which is `true`, `false` or a table.
#[derive(Clone, PartialEq)]
pub struct HistorySection(pub Option<HistoryConfig>);

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistoryConfig {
    #[serde(deserialize_with = "units::duration")]
    max_age: Duration,
    #[serde(deserialize_with = "max_size")]
    max_size: u64,
    /// Beside those that the plugins and the views read.
    #[serde(deserialize_with = "tables")]
    pub tables: Vec<TableName>,
    /// Whether to list the processes for the views, which takes two files for each.
    pub processes: bool,
    labels: Vec<String>,
    env: Vec<String>,
    mounts: Vec<String>,
    commands: bool,
    logs: bool,
    files: Vec<String>,
}

impl Default for HistorySection {
    fn default() -> HistorySection {
        HistorySection(Some(HistoryConfig::default()))
    }
}

impl Default for HistoryConfig {
    fn default() -> HistoryConfig {
        let Retention { max_age, max_bytes } = Retention::default();
        HistoryConfig {
            max_age,
            max_size: max_bytes,
            tables: Vec::new(),
            processes: true,
            labels: Vec::new(),
            env: Vec::new(),
            mounts: Vec::new(),
            commands: false,
            logs: false,
            files: Vec::new(),
        }
    }
}

impl HistoryConfig {
    pub fn retention(&self) -> Retention {
        Retention { max_age: self.max_age, max_bytes: self.max_size }
    }

    /// The secrets to keep.
    pub fn grants(&self) -> Grants {
        let HistoryConfig { labels, env, mounts, commands, logs, files, .. } = self.clone();
        Grants { labels, env, mounts, commands, logs, files, metrics: Vec::new() }
    }

    fn check(&self) -> Result<()> {
        let grants = self.grants();
        grants.check()?;
        for table in &self.tables {
            if let Some(grant) = lacking_grant(&catalogue(), table, &grants) {
                bail!("`{table}` can hold secrets; `{}` keeps it", grant.as_toml().concat());
            }
        }
        Ok(())
    }
}

// An untagged enum would answer every mistake inside the table with the same words.
impl<'de> Deserialize<'de> for HistorySection {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<HistorySection, D::Error> {
        deserializer.deserialize_any(HistorySection::default())
    }
}

impl<'de> Visitor<'de> for HistorySection {
    type Value = HistorySection;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("false, or a table such as { max_age = '7d' }")
    }

    fn visit_bool<E: Error>(self, is_on: bool) -> Result<HistorySection, E> {
        Ok(if is_on { self } else { HistorySection(None) })
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<HistorySection, A::Error> {
        let config = HistoryConfig::deserialize(MapAccessDeserializer::new(map))?;
        config.check().map_err(|error| A::Error::custom(format!("history: {error}")))?;
        Ok(HistorySection(Some(config)))
    }
}

fn max_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let bytes = units::size(deserializer)? as u64;
    if bytes < Retention::MIN_BYTES {
        let least = format_size(Retention::MIN_BYTES);
        return Err(D::Error::custom(format!(
            "history needs at least {least}; `history = false` keeps none"
        )));
    }
    Ok(bytes)
}

fn tables<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<TableName>, D::Error> {
    let names = Vec::<String>::deserialize(deserializer)?;
    names.iter().map(|name| parse_table(&catalogue(), name).map_err(D::Error::custom)).collect()
}

/// The state directory whose history a command reads. It is the one that the flag or the config
/// names. Otherwise it is the user's or the packaged service's, whichever was written to last.
pub fn find_history(state_dir: Option<&Path>, config: Option<&Path>) -> Result<PathBuf> {
    let file = ConfigFile::read_or_default(config)?;
    let mut places = match state_dir.map(Path::to_owned).or(file.state_dir) {
        Some(named) => Vec::from_iter(unless_none(Some(named))),
        None => state_directory().into_iter().chain([SERVICE_STATE_DIR.into()]).collect(),
    };
    places.dedup();
    ensure!(!places.is_empty(), "there is no history, since the state directory is `none`");
    let advice = match file.history {
        HistorySection(None) => "the config has `history = false`",
        _ => "`gaugelet serve` keeps one, and --state-dir or --config says where",
    };
    newest_of(&places, advice)
}

fn newest_of(places: &[PathBuf], advice: &str) -> Result<PathBuf> {
    let mut found = Vec::new();
    let mut forbidden = None;
    for place in places {
        let file = place.join(FILE_NAME);
        // SQLite writes to the log first, and to the file itself only now and then.
        let log = place.join(format!("{FILE_NAME}-wal"));
        let written = |path| fs::metadata(path).and_then(|metadata| metadata.modified());
        match written(&file) {
            Ok(time) => found.push((written(&log).unwrap_or(time).max(time), place)),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                forbidden = Some(place)
            }
            Err(_) => {}
        }
    }
    match (found.into_iter().max(), forbidden) {
        (Some((_, place)), None) => Ok(place.clone()),
        (Some((_, place)), Some(other)) => {
            let [place_name, other] = [place.display(), other.display()];
            tracing::info!("this is the history in {place_name}; any in {other} needs sudo");
            Ok(place.clone())
        }
        (None, Some(place)) => bail!(
            "no permission to read {}; history is for its owner alone, so try sudo",
            place.display()
        ),
        (None, None) => {
            let places: Vec<_> = places.iter().map(|place| place.display().to_string()).collect();
            bail!("there is no history in {}; {advice}", places.join(" or "))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn of_two_histories_the_one_last_written_is_found() {
        let directories = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let places = directories.each_ref().map(|directory| directory.path().to_owned());
        let write = |place: usize, ending: &str, seconds| {
            let file =
                fs::File::create(places[place].join(format!("{FILE_NAME}{ending}"))).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
        };
        write(0, "", 10);
        write(1, "", 20);
        assert_eq!(newest_of(&places, "").unwrap(), places[1]);
        write(0, "-wal", 30);
        assert_eq!(newest_of(&places, "").unwrap(), places[0]);
    }
}
