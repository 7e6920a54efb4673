//! Requests and answers on a plugin's routes.

use std::borrow::Cow;

/// A GET on one of the plugin's routes.
pub struct Request<'a> {
    path: &'a str,
    query: &'a str,
}

impl<'a> Request<'a> {
    /// `query` is what follows the `?`, percent-encoded.
    pub fn new(path: &'a str, query: &'a str) -> Request<'a> {
        Request { path, query }
    }

    /// The route, as `plugin.toml` spells it.
    pub fn path(&self) -> &'a str {
        self.path
    }

    /// The first query parameter of this name, decoded.
    pub fn parameter(&self, name: &str) -> Option<Cow<'a, str>> {
        form_urlencoded::parse(self.query.as_bytes())
            .find(|(key, _)| key == name)
            .map(|(_, value)| value)
    }
}

/// The answer to a [`Request`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Response {
    /// From 200 to 599.
    pub status: u16,
    /// The `Content-Type` header.
    pub content_type: String,
    /// The body.
    pub body: Vec<u8>,
}

impl Response {
    /// An answer of any type. `status` is from 200 to 599.
    pub fn new(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Response {
        Response { status, content_type: content_type.to_owned(), body: body.into() }
    }

    /// A value as JSON, with the status 200.
    pub fn json(value: &impl serde::Serialize) -> Response {
        match serde_json::to_vec(value) {
            Ok(body) => Response::new(200, "application/json", body),
            Err(error) => Response::text(500, &error.to_string()),
        }
    }

    /// One line of plain text.
    pub fn text(status: u16, line: &str) -> Response {
        Response::new(status, "text/plain; charset=utf-8", format!("{line}\n"))
    }
}
