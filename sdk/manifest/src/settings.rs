//! A plugin's settings: declared in its manifest, given in config or flags, handed over as JSON.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value as Json};
use toml::{Table, Value};

use crate::patterns::{self, PatternError};
use crate::text::suggest;
use crate::units::{self, UnitError};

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

/// What the patterns in a string or a list are matched against, so that a mistyped pattern can be refused.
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
    /// A list of strings.
    List,
    Table,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("unknown setting `{key}`; {advice}")]
    Unknown { key: String, advice: String },
    #[error("setting `{0}`: it lies inside something that is not a table")]
    NotInTable(String),
    #[error("setting `{0}`: {1}")]
    Invalid(String, ValueError),
}

#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("expected {expected}, found {found}")]
    WrongType { expected: &'static str, found: String },
    #[error("`{text}` is not one of: {}", choices.join(", "))]
    NotAChoice { text: String, choices: Vec<String> },
    #[error(transparent)]
    Unit(#[from] UnitError),
    #[error(transparent)]
    Pattern(#[from] PatternError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

/// The JSON that a plugin's `configure` gets. Flags override the config file, which overrides the defaults.
/// A flag's key may reach into a table, as `prices.gpu` does.
pub fn resolve(
    declared: &IndexMap<String, Setting>,
    config: &Table,
    flags: &[(&str, &str)],
) -> Result<String, SettingError> {
    let find = |key: &str| {
        declared.get(key).ok_or_else(|| SettingError::Unknown {
            key: key.to_owned(),
            advice: suggest(key, declared.keys().map(String::as_str)),
        })
    };
    let mut given = config.clone();
    for &(key, text) in flags {
        if !declared.contains_key(key)
            && let Some((name, inner_key)) = key.split_once('.')
        {
            let default = find(name)?.default.clone().unwrap_or_else(|| Table::new().into());
            let target = nested_value(given.entry(name).or_insert(default), inner_key)
                .ok_or_else(|| SettingError::NotInTable(key.to_owned()))?;
            *target = text.parse().unwrap_or_else(|_| text.into());
        } else {
            given.insert(key.to_owned(), find(key)?.read_flag(text));
        }
    }
    let defaults =
        declared.iter().filter_map(|(key, setting)| Some((key, setting.default.as_ref()?)));
    let mut settings = Map::new();
    for (key, value) in defaults.chain(&given) {
        let json =
            find(key)?.convert(value).map_err(|error| SettingError::Invalid(key.clone(), error))?;
        settings.insert(key.clone(), json);
    }
    Ok(Json::Object(settings).to_string())
}

/// Follows a dotted key, and creates the tables that are missing. `None` if the key passes through another kind of value.
fn nested_value<'a>(mut value: &'a mut Value, dotted_key: &str) -> Option<&'a mut Value> {
    for key in dotted_key.split('.') {
        value = value.as_table_mut()?.entry(key).or_insert_with(|| Table::new().into());
    }
    Some(value)
}

impl Setting {
    pub fn default_value(&self) -> Result<Option<Json>, ValueError> {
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

    fn convert(&self, value: &Value) -> Result<Json, ValueError> {
        let expected = |expected| Err(ValueError::WrongType { expected, found: value.to_string() });
        match (self.kind, value) {
            (Kind::String, Value::String(text)) => self.convert_string(text),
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
            (Kind::List, Value::Array(items)) if items.iter().all(Value::is_str) => items
                .iter()
                .filter_map(Value::as_str)
                .map(|item| self.convert_string(item))
                .collect(),
            (Kind::List, _) => expected("a list of strings, such as ['a', 'b']"),
            (Kind::Table, Value::Table(table)) => Ok(serde_json::to_value(table)?),
            (Kind::Table, _) => expected("a table"),
        }
    }

    fn convert_string(&self, text: &str) -> Result<Json, ValueError> {
        match self.matches {
            Some(Keys::Labels) => patterns::check_label_key(text)?,
            Some(Keys::Env) => patterns::check_env_key(text)?,
            None => {}
        }
        if self.choices.is_empty() || self.choices.iter().any(|choice| choice == text) {
            Ok(text.into())
        } else {
            Err(ValueError::NotAChoice { text: text.to_owned(), choices: self.choices.clone() })
        }
    }
}
