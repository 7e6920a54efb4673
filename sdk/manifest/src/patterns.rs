//! Checks that refuse a pattern which could never match, and suggest the form that would.
//!
//! A pattern is plain text, where a final `*` matches any ending. A mistyped pattern would silently match nothing.

use crate::files::FileError;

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

/// `fixed` is the form that would match.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PatternError {
    #[error(
        "`{pattern}` looks like a regular expression; a pattern is plain text, where a final `*` matches any ending, as in `{fixed}`"
    )]
    RegularExpression { pattern: String, fixed: String },
    #[error(
        "`{0}` has a `*` before its end; only a final `*` is a wildcard, and it matches any ending"
    )]
    InnerStar(String),
    #[error("`{0}` has `**`; one `*` matches any ending, so write `{stem}*`", stem = .0.trim_end_matches('*'))]
    DoubleStar(String),
    #[error("a container's name has no leading slash; write `{fixed}`")]
    SlashBeforeName { fixed: String },
    #[error(
        "a cgroup's path starts at the root of its hierarchy, without {CGROUP_MOUNT} or a controller's name, as in `{fixed}`"
    )]
    MountInPath { fixed: String },
    #[error("a path begins with a slash; write `/{0}`")]
    RelativePath(String),
    #[error("`{0}` has an empty part; write `{fixed}`", fixed = .0.replace("//", "/"))]
    DoubleSlash(String),
    #[error(
        "no path ends with a slash; write `{fixed}` for itself, or `{fixed}/*` for what is beneath it"
    )]
    TrailingSlash { fixed: String },
    #[error(
        "`{pattern}` is spelt as in Prometheus; write the key that the container has, such as `{fixed}`"
    )]
    SanitizedKey { pattern: String, fixed: String },
    #[error("`{pattern}` is no variable's name; write the name alone, as in `{fixed}`")]
    PrefixedVariable { pattern: String, fixed: String },
    #[error("a key takes no value here; write `{fixed}`")]
    KeyWithValue { fixed: String },
    #[error("a pattern cannot be empty; `*` matches everything")]
    Empty,
    #[error("`{pattern}` has a stray space or comma; write `{fixed}`")]
    StraySeparator { pattern: String, fixed: String },
    #[error("`{pattern}` is several patterns in one; give each by itself: {words:?}")]
    Several { pattern: String, words: Vec<String> },
    #[error(transparent)]
    File(#[from] FileError),
}

/// Checks a pattern for free text, such as a label's value. Every other check begins with this one.
pub fn check(pattern: &str) -> Result<(), PatternError> {
    // `com.docker.*` is a good pattern, so `.*` counts as a regular expression only after punctuation.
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
    if pattern.trim_end_matches('*').contains('*') {
        return Err(PatternError::InnerStar(pattern.into()));
    }
    if pattern.ends_with("**") {
        return Err(PatternError::DoubleStar(pattern.into()));
    }
    Ok(())
}

pub fn check_container_name(pattern: &str) -> Result<(), PatternError> {
    check_word(pattern)?;
    match pattern.strip_prefix('/') {
        Some(name) => Err(PatternError::SlashBeforeName { fixed: name.into() }),
        None => Ok(()),
    }
}

/// A metric's name has no dot, so one is the start of a regular expression.
pub fn check_metric(pattern: &str) -> Result<(), PatternError> {
    if pattern.contains('.') {
        return Err(regular_expression(pattern));
    }
    Ok(())
}

pub fn check_image(pattern: &str) -> Result<(), PatternError> {
    // A registry may be an IPv6 address, as in `[::1]:5000/app`.
    let after_address = pattern.strip_prefix('[').and_then(|rest| rest.split_once("]:"));
    check_word(after_address.map_or(pattern, |(_, rest)| rest))
}

pub fn check_cgroup_path(pattern: &str) -> Result<(), PatternError> {
    check_path(pattern)?;
    match pattern.strip_prefix(CGROUP_MOUNT) {
        Some(path) if path.starts_with('/') => {
            Err(PatternError::MountInPath { fixed: path.into() })
        }
        _ => Ok(()),
    }
}

pub fn check_path(pattern: &str) -> Result<(), PatternError> {
    check(pattern)?;
    // systemd's escapes, such as `\x2d`, are the only backslashes in real paths.
    if pattern.contains(['(', '[', '{', '?']) || pattern.contains("\\.") {
        return Err(regular_expression(pattern));
    }
    if pattern != "*" && !pattern.starts_with('/') {
        return Err(PatternError::RelativePath(pattern.into()));
    }
    if pattern.contains("//") {
        return Err(PatternError::DoubleSlash(pattern.into()));
    }
    match pattern.strip_suffix('/') {
        Some("") | None => Ok(()),
        Some(path) => Err(PatternError::TrailingSlash { fixed: path.into() }),
    }
}

pub fn check_label_key(pattern: &str) -> Result<(), PatternError> {
    check_key(pattern)?;
    let key = pattern.strip_prefix("container_label_").unwrap_or(pattern);
    let dotted = SANITIZED_PREFIXES
        .iter()
        .find_map(|(sanitized, real)| Some(format!("{real}{}", key.strip_prefix(sanitized)?)));
    let fixed = dotted.unwrap_or_else(|| key.to_owned());
    if fixed != pattern {
        return Err(PatternError::SanitizedKey { pattern: pattern.into(), fixed });
    }
    Ok(())
}

pub fn check_env_key(pattern: &str) -> Result<(), PatternError> {
    match pattern.strip_prefix("container_env_").or(pattern.strip_prefix('$')) {
        Some(key) => {
            Err(PatternError::PrefixedVariable { pattern: pattern.into(), fixed: key.into() })
        }
        None => check_key(pattern),
    }
}

fn check_key(pattern: &str) -> Result<(), PatternError> {
    match pattern.split_once('=') {
        Some((key, _)) => Err(PatternError::KeyWithValue { fixed: key.into() }),
        None => check_word(pattern),
    }
}

/// Checks a pattern for text that has no spaces, commas or brackets: a name, an image or a key.
pub fn check_word(pattern: &str) -> Result<(), PatternError> {
    check(pattern)?;
    if pattern.contains(['(', '[', '{', '?', '+', '\\']) {
        return Err(regular_expression(pattern));
    }
    let is_separator = |character: char| character.is_whitespace() || character == ',';
    let words: Vec<String> =
        pattern.split(is_separator).filter(|word| !word.is_empty()).map(String::from).collect();
    match &words[..] {
        [] => Err(PatternError::Empty),
        [word] if word == pattern => Ok(()),
        [word] => {
            Err(PatternError::StraySeparator { pattern: pattern.into(), fixed: word.clone() })
        }
        _ => Err(PatternError::Several { pattern: pattern.into(), words }),
    }
}

/// The suggestion is the literal text that the expression begins with.
fn regular_expression(pattern: &str) -> PatternError {
    let unanchored = pattern.trim_start_matches(['^', '(']).replace("\\.", ".");
    let is_special = |character| "$*+?([{|\\".contains(character);
    let (text, rest) = unanchored.split_at(unanchored.find(is_special).unwrap_or(unanchored.len()));
    let fixed = match rest.chars().next() {
        Some('$' | '|') => text.to_owned(),
        _ => format!("{}*", text.trim_end_matches('.')),
    };
    PatternError::RegularExpression { pattern: pattern.into(), fixed }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Check = fn(&str) -> Result<(), PatternError>;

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
            let message = check(wrong).unwrap_err().to_string();
            assert!(message.contains(&format!("`{right}`")), "{wrong}: {message}");
            assert_eq!(check(right), Ok(()));
        }
    }
}
