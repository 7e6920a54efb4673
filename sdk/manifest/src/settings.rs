//! A plugin's settings: declared in its manifest, given in config or flags, handed over as JSON.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value as Json};
use toml::{Table, Value};

use crate::text::suggest;
use crate::{patterns, units};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Setting {
    #[serde(rename = "type")]
    pub kind: Kind,
    #[serde(default)]
    pub help: String,
    pub default: Option<Value>,
    #[serde(default)]
    pub choices: Vec<String>,
    pub matches: Option<Keys>,
}

/// What the patterns in a string or a list are matched against, so that a mistyped one can be refused.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Keys {
    Labels,
    Env,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    String,
    Boolean,
    Integer,
    Number,
    /// Reaches the plugin as seconds.
    Duration,
    /// Reaches the plugin as bytes.
    Size,
    /// Of strings.
    List,
    Table,
}

/// The JSON for `configure`: the defaults, under what the config file gives, under what flags give.
/// A flag's key may reach into a table, as `prices.gpu` does.
pub fn resolve(
    declared: &IndexMap<String, Setting>,
    config: &Table,
    flags: &[(&str, &str)],
) -> Result<String, String> {
    let find = |key: &str| {
        let unknown = || {
            format!(
                "unknown setting `{key}`; {}",
                suggest(key, declared.keys().map(String::as_str))
            )
        };
        declared.get(key).ok_or_else(unknown)
    };
    let mut given = config.clone();
    for (key, text) in flags {
        let Some((name, inner)) = key.split_once('.').filter(|_| !declared.contains_key(*key))
        else {
            given.insert(key.to_string(), find(key)?.read_flag(text));
            continue;
        };
        let default = find(name)?.default.clone().unwrap_or_else(|| Table::new().into());
        let value = text.parse().unwrap_or_else(|_| Value::from(*text));
        set_within(given.entry(name).or_insert(default), inner, value).ok_or_else(|| {
            format!("setting `{key}`: it lies inside something that is not a table")
        })?;
    }
    let mut settings = Map::new();
    for (key, setting) in declared {
        settings.extend(setting.default_value()?.map(|value| (key.clone(), value)));
    }
    for (key, value) in &given {
        let value =
            find(key)?.convert(value).map_err(|error| format!("setting `{key}`: {error}"))?;
        settings.insert(key.clone(), value);
    }
    Ok(Json::Object(settings).to_string())
}

/// `path` is dotted. The tables on the way are made if need be.
fn set_within(outer: &mut Value, path: &str, value: Value) -> Option<()> {
    let place = path.split('.').try_fold(outer, |outer, key| {
        Some(outer.as_table_mut()?.entry(key).or_insert_with(|| Table::new().into()))
    })?;
    *place = value;
    Some(())
}

impl Setting {
    pub fn default_value(&self) -> Result<Option<Json>, String> {
        self.default.as_ref().map(|value| self.convert(value)).transpose()
    }

    /// A flag's text is TOML, except that strings need no quotes and lists no brackets.
    fn read_flag(&self, text: &str) -> Value {
        match self.kind {
            Kind::String => text.into(),
            Kind::List if !text.starts_with('[') => text
                .split(',')
                .map(str::trim)
                .filter(|item| !item.is_empty())
                .collect::<Vec<_>>()
                .into(),
            _ => text.parse().unwrap_or_else(|_| text.into()),
        }
    }

    fn convert(&self, value: &Value) -> Result<Json, String> {
        let expected = |what: &str| Err(format!("expected {what}, found {value}"));
        match (self.kind, value) {
            (Kind::String, Value::String(text)) => self.choose(text),
            (Kind::String, _) => expected("a string"),
            (Kind::Boolean, Value::Boolean(flag)) => Ok((*flag).into()),
            (Kind::Boolean, _) => expected("true or false"),
            (Kind::Integer | Kind::Number, Value::Integer(number)) => Ok((*number).into()),
            (Kind::Integer, _) => expected("a whole number"),
            (Kind::Number, Value::Float(number)) if number.is_finite() => Ok((*number).into()),
            (Kind::Number, _) => expected("a number"),
            (Kind::Duration, _) => {
                Ok(units::parse_duration(&units::as_text(value))?.as_secs_f64().into())
            }
            (Kind::Size, _) => Ok(units::parse_size(&units::as_text(value))?.into()),
            (Kind::List, Value::Array(items)) if items.iter().all(Value::is_str) => {
                items.iter().filter_map(Value::as_str).map(|item| self.choose(item)).collect()
            }
            (Kind::List, _) => expected("a list of strings, such as ['a', 'b']"),
            (Kind::Table, Value::Table(table)) => {
                serde_json::to_value(table).map_err(|error| error.to_string())
            }
            (Kind::Table, _) => expected("a table"),
        }
    }

    fn choose(&self, text: &str) -> Result<Json, String> {
        match self.matches {
            Some(Keys::Labels) => patterns::check_label_key(text)?,
            Some(Keys::Env) => patterns::check_env_key(text)?,
            None => {}
        }
        if self.choices.is_empty() || self.choices.iter().any(|choice| choice == text) {
            Ok(text.into())
        } else {
            Err(format!("`{text}` is not one of: {}", self.choices.join(", ")))
        }
    }
}
