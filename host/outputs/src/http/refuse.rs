//! The plain-text answer to a request that is not served.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use gaugelet_util::text::printable;

pub fn refuse(status: StatusCode, message: &str) -> Response {
    (status, format!("{}\n", printable(message))).into_response()
}
