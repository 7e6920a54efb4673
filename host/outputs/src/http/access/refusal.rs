//! The reasons for which a request is refused before it reaches a route.

use axum::http::StatusCode;

#[derive(Clone, Copy, PartialEq, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("this port speaks HTTPS")]
    NoTls,
    #[error("an allowed client certificate is needed")]
    Certificate,
    #[error("the credentials are missing or wrong")]
    Credentials,
    #[error("too many requests")]
    Rate,
    #[error("the `Host` header does not name this machine; see --allow-host")]
    Host,
    #[error("another site cannot load this; see --allow-origin")]
    Origin,
}

impl Refusal {
    pub const ALL: [Refusal; 6] = [
        Refusal::NoTls,
        Refusal::Certificate,
        Refusal::Credentials,
        Refusal::Rate,
        Refusal::Host,
        Refusal::Origin,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Refusal::NoTls => "no_tls",
            Refusal::Certificate => "certificate",
            Refusal::Credentials => "credentials",
            Refusal::Rate => "rate",
            Refusal::Host => "host",
            Refusal::Origin => "origin",
        }
    }

    pub fn status(self) -> StatusCode {
        match self {
            Refusal::NoTls => StatusCode::BAD_REQUEST,
            Refusal::Certificate | Refusal::Host | Refusal::Origin => StatusCode::FORBIDDEN,
            Refusal::Credentials => StatusCode::UNAUTHORIZED,
            Refusal::Rate => StatusCode::TOO_MANY_REQUESTS,
        }
    }
}
