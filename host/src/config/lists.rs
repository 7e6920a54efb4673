//! Keys that take a list, or one item by itself.

use serde::{Deserialize, Deserializer};

pub fn one_or_many<'de, D: Deserializer<'de>, T: From<String>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Either {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Either::deserialize(deserializer)? {
        Either::One(one) => vec![one.into()],
        Either::Many(many) => many.into_iter().map(T::from).collect(),
    })
}
