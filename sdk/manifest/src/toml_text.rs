//! Parsing TOML, with errors that fit on one line and quote no string, since a config file may hold secrets.
//!
//! The `toml` crate turns every error into text. So its parsed document is deserialized through [`Node`],
//! whose error type keeps what serde knows: the unknown key, the known ones, and the kind of value found.

use std::fmt::Display;

use serde::de::value::{SeqDeserializer, StringDeserializer};
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, Expected, IntoDeserializer, MapAccess,
    Unexpected, Visitor,
};
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use crate::text::{excerpt, nearest, suggest};

#[derive(Debug, thiserror::Error)]
#[error("{location}{cause}")]
pub struct TomlError {
    /// The line and key, as they begin the message. Empty if they are unknown.
    location: String,
    /// The byte at which the wrong key or value starts.
    offset: Option<usize>,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("unknown key `{key}`; {}", advise_on_key(key, known))]
    UnknownKey { key: String, known: &'static [&'static str] },
    #[error("{}", .0.trim().replace('\n', "; "))]
    Other(String),
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, TomlError> {
    let root = DeTable::parse(text).map_err(|error| TomlError::from(error).locate(text))?;
    let root = Spanned::new(root.span(), DeValue::Table(root.into_inner()));
    T::deserialize(Node(root)).map_err(|error| error.locate(text))
}

fn advise_on_key(key: &str, known: &[&str]) -> String {
    let is_plugin_entry = known.contains(&"settings") && known.contains(&"grants");
    if is_plugin_entry && nearest(key, known.iter().copied()).is_none() {
        return format!(
            "a plugin's own setting is written `settings.{key}`, and its entry has only: {}",
            known.join(", ")
        );
    }
    suggest(key, known.iter().copied())
}

impl TomlError {
    fn new(cause: Cause) -> TomlError {
        TomlError { location: String::new(), offset: None, cause }
    }

    /// The innermost value's offset is kept.
    fn at(mut self, offset: usize) -> TomlError {
        self.offset.get_or_insert(offset);
        self
    }

    fn locate(mut self, text: &str) -> TomlError {
        let Some(before) = self.offset.and_then(|offset| text.get(..offset)) else {
            return self;
        };
        let index = before.matches('\n').count();
        self.location = format!("line {}: ", index + 1);
        let line = text.lines().nth(index).unwrap_or_default();
        if let (Cause::Other(_), Some((key, _))) = (&self.cause, line.split_once('=')) {
            let key = key.trim_start_matches('\u{feff}').trim();
            self.location += &format!("`{}`: ", excerpt(key));
        }
        self
    }
}

impl From<toml::de::Error> for TomlError {
    fn from(error: toml::de::Error) -> TomlError {
        let offset = error.span().map(|span| span.start);
        TomlError { offset, ..de::Error::custom(error.message()) }
    }
}

impl de::Error for TomlError {
    fn custom<T: Display>(message: T) -> TomlError {
        TomlError::new(Cause::Other(message.to_string()))
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> TomlError {
        TomlError::new(Cause::UnknownKey { key: key.to_owned(), known })
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> TomlError {
        let found = match found {
            Unexpected::Str(_) => Unexpected::Other("string"),
            other => other,
        };
        TomlError::custom(format_args!("invalid type: {found}, expected {expected}"))
    }
}

/// A value of the parsed document.
struct Node<'de>(Spanned<DeValue<'de>>);

impl<'de> Deserializer<'de> for Node<'de> {
    type Error = TomlError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TomlError> {
        let span = self.0.span();
        let value = match self.0.into_inner() {
            DeValue::String(text) => visitor.visit_str(&text),
            DeValue::Array(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.into_iter().map(Node)))
            }
            DeValue::Table(table) => {
                visitor.visit_map(Entries { remaining: table.into_iter(), value: None })
            }
            scalar => {
                let scalar = ValueDeserializer::from(Spanned::new(span.clone(), scalar));
                scalar.deserialize_any(visitor).map_err(TomlError::from)
            }
        };
        value.map_err(|error| error.at(span.start))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TomlError> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, TomlError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, TomlError> {
        Ok(ValueDeserializer::from(self.0).deserialize_enum(name, variants, visitor)?)
    }

    serde::forward_to_deserialize_any! {
        bool u8 u16 u32 u64 u128 i8 i16 i32 i64 i128 f32 f64 char str string bytes byte_buf
        seq map struct unit unit_struct tuple tuple_struct identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de, TomlError> for Node<'de> {
    type Deserializer = Node<'de>;

    fn into_deserializer(self) -> Node<'de> {
        self
    }
}

/// The keys and values of a table.
struct Entries<'de> {
    remaining: <DeTable<'de> as IntoIterator>::IntoIter,
    /// The value of the key that was returned last.
    value: Option<Spanned<DeValue<'de>>>,
}

impl<'de> MapAccess<'de> for Entries<'de> {
    type Error = TomlError;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, TomlError> {
        let Some((key, value)) = self.remaining.next() else { return Ok(None) };
        self.value = Some(value);
        let offset = key.span().start;
        let key = StringDeserializer::<TomlError>::new(key.into_inner().into_owned());
        seed.deserialize(key).map(Some).map_err(|error| error.at(offset))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, TomlError> {
        let value = self.value.take().expect("serde asks for a key before its value");
        let offset = value.span().start;
        seed.deserialize(Node(value)).map_err(|error| error.at(offset))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[derive(Debug, Default, PartialEq, serde::Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Sample {
        headers: BTreeMap<String, String>,
        ports: Option<Vec<u16>>,
    }

    #[test]
    fn an_error_names_its_line_and_key_and_quotes_no_string() {
        for (text, expected) in [
            ("\nprots = [1]", "line 2: unknown key `prots`; did you mean `ports`?"),
            ("'a`b' = 1", "line 1: unknown key `a`b`; expected one of: headers, ports"),
            ("headers = 'a\", secret'", "line 1: `headers`: invalid type: string, expected a map"),
            ("\u{feff}ports = ['secret']", "line 1: `ports`: invalid type: string, expected u16"),
            ("ports = [\n1,\ntrue]", "line 3: invalid type: boolean `true`, expected u16"),
            (
                "[headers]\n'é' = 'a'\nclé = 'b'",
                "line 3: `clé`: invalid unquoted key, expected letters, numbers, `-`, `_`",
            ),
        ] {
            assert_eq!(parse::<Sample>(text).unwrap_err().to_string(), expected);
        }
    }

    #[test]
    fn every_kind_of_value_is_read_as_the_toml_crate_reads_it() {
        let text = "\u{feff}a = 1\r\nb = [1.5, 'x', true, 1979-05-27]\n[c.d]\ne = { f = 0x10 }";
        assert_eq!(parse::<toml::Table>(text).unwrap(), toml::from_str(text).unwrap());
    }
}
