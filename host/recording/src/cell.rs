//! A cell as a recording writes it: a number, a string, `null`, `{"is":"unlimited"}` or `{"is":"failed"}`.

use std::fmt;

use gaugelet_model::snapshot::Cell;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Deserialized directly, because a `serde_json::Value` would take forty times the bytes of its text.
#[derive(Clone, PartialEq)]
pub struct RecordedCell(pub Cell);

#[derive(Deserialize, Serialize)]
struct Marker {
    is: State,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Unlimited,
    Failed,
}

impl Serialize for RecordedCell {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Cell::Absent => serializer.serialize_unit(),
            Cell::Unlimited => Marker { is: State::Unlimited }.serialize(serializer),
            Cell::Failed => Marker { is: State::Failed }.serialize(serializer),
            Cell::Unsigned(number) => number.serialize(serializer),
            Cell::Signed(number) => number.serialize(serializer),
            Cell::Float(number) => number.serialize(serializer),
            Cell::Text(text) => serializer.serialize_str(text),
        }
    }
}

impl<'de> Deserialize<'de> for RecordedCell {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<RecordedCell, D::Error> {
        deserializer.deserialize_any(CellVisitor).map(RecordedCell)
    }
}

struct CellVisitor;

impl<'de> Visitor<'de> for CellVisitor {
    type Value = Cell;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a cell")
    }

    fn visit_unit<E: Error>(self) -> Result<Cell, E> {
        Ok(Cell::Absent)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Cell, E> {
        Ok(Cell::Unsigned(number))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Cell, E> {
        Ok(Cell::Signed(number))
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Cell, E> {
        Ok(Cell::Float(number))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Cell, E> {
        Ok(Cell::text(text))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Cell, A::Error> {
        Ok(match Marker::deserialize(MapAccessDeserializer::new(map))?.is {
            State::Unlimited => Cell::Unlimited,
            State::Failed => Cell::Failed,
        })
    }
}
