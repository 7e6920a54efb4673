//! Requests and answers on a plugin's routes.

use std::borrow::Cow;

use crate::__private::bindings::exports::gaugelet::plugin::guest;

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
pub struct Response(pub(crate) guest::Response);

impl Response {
    /// An answer of any type. `status` is from 200 to 599.
    pub fn new(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Response {
        Response(guest::Response {
            status,
            content_type: content_type.to_owned(),
            body: body.into(),
        })
    }

    /// One line of plain text.
    pub fn text(status: u16, line: &str) -> Response {
        Response::new(status, "text/plain; charset=utf-8", format!("{line}\n"))
    }
}
