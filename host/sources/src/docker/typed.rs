//! bollard's client, for the commands that change a container. It holds each reply whole, so the daemon does not use it.

use anyhow::Result;
use bollard::Docker;
use bollard::errors::Error;
use serde::Serialize;
use serde_json::Value;

use crate::runtimes::within_deadline;

pub async fn connect(url: &str) -> Result<Docker> {
    Ok(within_deadline(Docker::connect_with_host(url)?.negotiate_version()).await??)
}

/// A reply as plain JSON, even where a field that we may not need does not fit bollard's types.
pub fn leniently(reply: Result<impl Serialize, Error>) -> Result<Value> {
    match reply {
        Ok(typed) => Ok(serde_json::to_value(typed)?),
        Err(Error::JsonDataError { contents, .. }) => Ok(serde_json::from_str(&contents)?),
        Err(error) => Err(error.into()),
    }
}
