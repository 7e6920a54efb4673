//! Refusing patterns that cannot match as they are written, with the form that would.
//!
//! A pattern is plain text, where a final `*` matches any ending. A mistyped one would match nothing in silence.

/// Prometheus turns the punctuation of a label's key into `_`, and people copy keys from there.
const SANITIZED_PREFIXES: [(&str, &str); 10] = [
    ("com_docker_compose_", "com.docker.compose."),
    ("com_docker_swarm_", "com.docker.swarm."),
    ("com_docker_stack_", "com.docker.stack."),
    ("com_docker_", "com.docker."),
    ("io_kubernetes_pod_", "io.kubernetes.pod."),
    ("io_kubernetes_container_", "io.kubernetes.container."),
    ("io_kubernetes_", "io.kubernetes."),
    ("io_podman_compose_", "io.podman.compose."),
    ("app_kubernetes_io_", "app.kubernetes.io/"),
    ("org_opencontainers_image_", "org.opencontainers.image."),
];

const CGROUP_MOUNT: &str = "/sys/fs/cgroup";

/// For a pattern of free text, such as a label's value.
pub fn check(pattern: &str) -> Result<(), String> {
    let stem = pattern.trim_end_matches('*');
    // `com.docker.*` is a good pattern, so `.*` gives a regular expression away only after punctuation.
    let has_dot_star = pattern
        .strip_suffix(".*")
        .is_some_and(|before| !before.ends_with(|last: char| last.is_alphanumeric()));
    if has_dot_star
        || pattern.starts_with('^')
        || pattern.ends_with('$')
        || pattern.contains('|')
        || pattern.contains(".+")
    {
        return Err(regular_expression(pattern));
    }
    if stem.contains('*') {
        return Err(format!(
            "`{pattern}` has a `*` before its end; only a final `*` is a wildcard, and it matches any ending"
        ));
    }
    if pattern.ends_with("**") {
        return Err(format!(
            "`{pattern}` has `**`; one `*` matches any ending, so write `{stem}*`"
        ));
    }
    Ok(())
}

pub fn check_container_name(pattern: &str) -> Result<(), String> {
    check_word(pattern)?;
    match pattern.strip_prefix('/') {
        Some(name) => Err(format!("a container's name has no leading slash; write `{name}`")),
        None => Ok(()),
    }
}

pub fn check_image(pattern: &str) -> Result<(), String> {
    // A registry may be an IPv6 address, as in `[::1]:5000/app`.
    let after_address = pattern.strip_prefix('[').and_then(|rest| rest.split_once("]:"));
    check_word(after_address.map_or(pattern, |(_, rest)| rest))
}

pub fn check_cgroup_path(pattern: &str) -> Result<(), String> {
    check_path(pattern)?;
    match pattern.strip_prefix(CGROUP_MOUNT).filter(|rest| rest.starts_with('/')) {
        Some(path) => Err(format!(
            "a cgroup's path starts at the root of its hierarchy, without {CGROUP_MOUNT} or a controller's name, as in `{path}`"
        )),
        None => Ok(()),
    }
}

pub fn check_path(pattern: &str) -> Result<(), String> {
    check(pattern)?;
    // systemd's escapes, such as `\x2d`, are the only backslashes in real paths.
    if pattern.contains(['(', '[', '{', '?']) || pattern.contains("\\.") {
        return Err(regular_expression(pattern));
    }
    if pattern != "*" && !pattern.starts_with('/') {
        return Err(format!("a path begins with a slash; write `/{pattern}`"));
    }
    if pattern.contains("//") {
        return Err(format!(
            "`{pattern}` has an empty part; write `{}`",
            pattern.replace("//", "/")
        ));
    }
    match pattern.strip_suffix('/').filter(|path| !path.is_empty()) {
        Some(path) => Err(format!(
            "no path ends with a slash; write `{path}` for itself, or `{path}/*` for what is beneath it"
        )),
        None => Ok(()),
    }
}

pub fn check_label_key(pattern: &str) -> Result<(), String> {
    check_key(pattern)?;
    let key = pattern.strip_prefix("container_label_").unwrap_or(pattern);
    let dotted = SANITIZED_PREFIXES
        .iter()
        .find_map(|(sanitized, real)| Some(format!("{real}{}", key.strip_prefix(sanitized)?)));
    match dotted.as_deref().unwrap_or(key) {
        real if real == pattern => Ok(()),
        real => Err(format!(
            "`{pattern}` is spelt as in Prometheus; write the key that the container has, such as `{real}`"
        )),
    }
}

pub fn check_env_key(pattern: &str) -> Result<(), String> {
    match pattern.strip_prefix("container_env_").or(pattern.strip_prefix('$')) {
        Some(key) => {
            Err(format!("`{pattern}` is no variable's name; write the name alone, as in `{key}`"))
        }
        None => check_key(pattern),
    }
}

fn check_key(pattern: &str) -> Result<(), String> {
    match pattern.split_once('=') {
        Some((key, _)) => Err(format!("a key takes no value here; write `{key}`")),
        None => check_word(pattern),
    }
}

/// For what has no spaces, commas or brackets: a name, an image or a key.
pub fn check_word(pattern: &str) -> Result<(), String> {
    check(pattern)?;
    if pattern.contains(['(', '[', '{', '?', '+', '\\']) {
        return Err(regular_expression(pattern));
    }
    let is_separator = |character: char| character.is_whitespace() || character == ',';
    let words: Vec<_> = pattern.split(is_separator).filter(|word| !word.is_empty()).collect();
    match words[..] {
        [] => Err("a pattern cannot be empty; `*` matches everything".to_owned()),
        [word] if word == pattern => Ok(()),
        [word] => Err(format!("`{pattern}` has a stray space or comma; write `{word}`")),
        _ => Err(format!("`{pattern}` is several patterns in one; give each by itself: {words:?}")),
    }
}

fn regular_expression(pattern: &str) -> String {
    let unanchored = pattern.trim_start_matches(['^', '(']).replace("\\.", ".");
    let is_special = |character| "$*+?([{|\\".contains(character);
    let (text, rest) = unanchored.split_at(unanchored.find(is_special).unwrap_or(unanchored.len()));
    let example = match rest.chars().next() {
        Some('$' | '|') => text.to_owned(),
        _ => format!("{}*", text.trim_end_matches('.')),
    };
    format!(
        "`{pattern}` looks like a regular expression; a pattern is plain text, where a final `*` matches any ending, as in `{example}`"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    type Check = fn(&str) -> Result<(), String>;

    #[test]
    fn what_real_workloads_are_called_is_taken() {
        let cases: [(Check, &[&str]); 6] = [
            (check, &["", "*", "R&D (Berlin), 2nd floor", "1.2.*", "Host(`a`)"]),
            (check_container_name, &["*", "web", "web.*", "buildx_*", "k8s_POD_a-1"]),
            (check_image, &["nginx:1.27", "ghcr.io/a/b@sha256:0f*", "[::1]:5000/app"]),
            (
                check_cgroup_path,
                &["*", "/", "/*", "/kubepods.*", r"/machine-a\x2db.scope", "/user@1.service"],
            ),
            (
                check_label_key,
                &["com.docker.compose.*", "app.kubernetes.io/name", "cost_centre", "PAI_*"],
            ),
            (check_env_key, &["*", "JOB_*", "http_proxy"]),
        ];
        for (check, patterns) in cases {
            for pattern in patterns {
                assert_eq!(check(pattern), Ok(()), "{pattern}");
            }
        }
    }

    #[test]
    fn a_refusal_gives_a_form_that_is_taken() {
        let cases: [(Check, &str, &str); 16] = [
            (check, "^prod$", "prod"),
            (check, "prod|staging", "prod"),
            (check_container_name, ".*", "*"),
            (check_container_name, "job-.*", "job-*"),
            (check_container_name, "job.+", "job*"),
            (check_container_name, "^job", "job*"),
            (check_container_name, "job-[0-9]+", "job-*"),
            (check_container_name, "/job-ci", "job-ci"),
            (check_container_name, "web ", "web"),
            (check_cgroup_path, "system.slice/*", "/system.slice/*"),
            (check_cgroup_path, "/docker**", "/docker*"),
            (check_cgroup_path, "/docker/", "/docker/*"),
            (check_cgroup_path, "/sys/fs/cgroup/system.slice/*", "/system.slice/*"),
            (
                check_label_key,
                "container_label_com_docker_compose_project",
                "com.docker.compose.project",
            ),
            (check_label_key, "team=ml", "team"),
            (check_env_key, "$HOME", "HOME"),
        ];
        for (check, wrong, right) in cases {
            let message = check(wrong).unwrap_err();
            assert!(message.contains(&format!("`{right}`")), "{wrong}: {message}");
            assert_eq!(check(right), Ok(()));
        }
    }
}
