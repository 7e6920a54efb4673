//! The addresses at which engines listen.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, ensure};

const SCHEMES: [&str; 3] = ["unix://", "tcp://", "http://"];
const SOCKET_NAMES: [&str; 2] = ["docker.sock", "podman/podman.sock"];
const FALLBACK_URL: &str = "unix:///var/run/docker.sock";

/// Checks an engine's address, and turns a socket's path into a URL.
pub fn engine_url(address: &str) -> Result<String> {
    if address.starts_with('/') {
        return Ok(format!("unix://{address}"));
    }
    let after_scheme = SCHEMES.iter().find_map(|scheme| address.strip_prefix(scheme));
    ensure!(
        after_scheme.is_some_and(|rest| !rest.is_empty()),
        "`{address}` is not a Docker address: expected unix:///PATH, tcp://HOST:PORT or none"
    );
    Ok(address.to_owned())
}

/// Returns `DOCKER_HOST`, or else the usual sockets of Docker and Podman that exist. If none exists, returns
/// Docker's socket, which may appear later.
pub fn default_urls(root: &Path) -> Vec<String> {
    if let Some(url) = url_from_environment() {
        return vec![url];
    }
    // Other users' sockets are not tried, because their engines could say anything about anyone's containers.
    let mut directories = vec![PathBuf::from("/var/run"), root.join("run")];
    directories.extend(env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from));
    let mut inodes = BTreeSet::new();
    let mut urls = Vec::new();
    for directory in directories {
        for socket in SOCKET_NAMES.map(|name| directory.join(name)) {
            let Ok(metadata) = fs::metadata(&socket) else { continue };
            if inodes.insert((metadata.dev(), metadata.ino())) {
                urls.push(format!("unix://{}", socket.display()));
            }
        }
    }
    if urls.is_empty() {
        urls.push(FALLBACK_URL.to_owned());
    }
    urls
}

/// Ignores a `DOCKER_HOST` that needs SSH or TLS. It is meant for Docker's own client, and usually names another machine.
fn url_from_environment() -> Option<String> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let host = variable("DOCKER_HOST")?;
    let needs_tls = host.starts_with("tcp://") && variable("DOCKER_TLS_VERIFY").is_some();
    if !needs_tls && let Ok(url) = engine_url(&host) {
        return Some(url);
    }
    tracing::warn!(
        "DOCKER_HOST is neither a Unix socket nor plain TCP, so the usual sockets are tried instead"
    );
    None
}
