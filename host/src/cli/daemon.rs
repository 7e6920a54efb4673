//! Asking a running daemon: its address, the flags to log in with, and its JSON routes.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use gaugelet_outputs::client::{Client, Credentials, StatusCode, origin, parse_url};
use gaugelet_outputs::http::DEFAULT_PORT;
use serde::de::DeserializeOwned;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 256 << 20;

/// The command that has these flags must have an argument `daemon`.
#[derive(Args)]
#[group(requires = "daemon")]
#[command(next_help_heading = "With a daemon")]
pub struct Login {
    /// Send the token in this file
    #[arg(long, value_name = "FILE")]
    bearer_token_file: Option<PathBuf>,
    /// The user, for basic authentication
    #[arg(long, value_name = "NAME")]
    username: Option<String>,
    /// That user's password
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Trust these CAs, and not the machine's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A client certificate
    #[arg(long, value_name = "FILE")]
    cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
}

/// `address` is a host, a host and a port, or a URL.
pub fn connect(address: &str, login: Login) -> Result<Client> {
    let has_port = address.contains(':') && !address.ends_with(']');
    let url = if address.contains("://") {
        address.to_owned()
    } else if has_port {
        format!("http://{address}")
    } else {
        format!("http://{address}:{DEFAULT_PORT}")
    };
    let url = parse_url(&url).context("the daemon's address")?;
    let credentials = Credentials {
        bearer_token_file: login.bearer_token_file,
        username: login.username,
        password_file: login.password_file,
        ca_file: login.ca_file,
        cert_file: login.cert_file,
        key_file: login.key_file,
        ..Credentials::default()
    };
    Client::new(&url, credentials, TIMEOUT)
}

/// Gets a route such as `/api/v1/usage`, which may have a query, beneath the path of the daemon's URL.
pub async fn ask<T: DeserializeOwned>(client: &Client, route: &str) -> Result<T> {
    let daemon = origin(client.url());
    let prefix = client.url().path().trim_end_matches("/metrics").trim_end_matches('/');
    let reply = client.get(&format!("{prefix}{route}"), MAX_ANSWER_BYTES).await;
    let reply = reply.context(daemon.clone())?;
    if reply.status != StatusCode::OK {
        let message = reply.quote(&String::from_utf8_lossy(&reply.body));
        bail!("{daemon} answers {}: {message}", reply.status);
    }
    serde_json::from_slice(&reply.body)
        .with_context(|| format!("{daemon} does not answer as Gaugelet does"))
}
