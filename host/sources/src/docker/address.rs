//! Where engines listen.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Checks an engine's address, and turns a socket's path into a URL.
pub fn engine_url(address: &str) -> Result<String, String> {
    if address.starts_with('/') {
        Ok(format!("unix://{address}"))
    } else if ["unix://", "tcp://", "http://"]
        .iter()
        .any(|scheme| address.strip_prefix(scheme).is_some_and(|rest| !rest.is_empty()))
    {
        Ok(address.to_owned())
    } else {
        Err(format!(
            "`{address}` is not a Docker address: expected unix:///PATH, tcp://HOST:PORT or none"
        ))
    }
}

/// `DOCKER_HOST`, or else the usual sockets of Docker and Podman that exist, or else the one that may appear.
pub fn default_urls(root: &Path) -> Vec<String> {
    if let Some(url) = from_environment() {
        return vec![url];
    }
    let system = PathBuf::from("/var/run/docker.sock");
    // Other users' sockets are left alone, since their engines could say anything of anyone's containers.
    let directories = [PathBuf::from("/var/run"), root.join("run")]
        .into_iter()
        .chain(std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from));
    let mut seen = BTreeSet::new();
    let usual = directories.flat_map(|directory| {
        ["docker.sock", "podman/podman.sock"].map(|name| directory.join(name))
    });
    let mut sockets: Vec<_> = usual
        .filter(|socket| {
            std::fs::metadata(socket).is_ok_and(|found| seen.insert((found.dev(), found.ino())))
        })
        .collect();
    if sockets.is_empty() {
        sockets.push(system);
    }
    sockets.iter().map(|socket| format!("unix://{}", socket.display())).collect()
}

/// The variable is set for Docker's own client, which also speaks SSH and TLS, as a rule to another machine.
fn from_environment() -> Option<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let host = variable("DOCKER_HOST")?;
    let needs_tls = host.starts_with("tcp://") && variable("DOCKER_TLS_VERIFY").is_some();
    let url = engine_url(&host).ok().filter(|_| !needs_tls);
    if url.is_none() {
        tracing::warn!(
            "DOCKER_HOST is neither a Unix socket nor plain TCP, so the usual sockets are tried instead"
        );
    }
    url
}
