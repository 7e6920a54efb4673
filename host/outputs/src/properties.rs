//! Generated request headers parse to the values that they were made from.

use axum::http::{HeaderMap, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;

use crate::fuzz;
use crate::http::access::credentials::Offer;
use crate::http::negotiate::{self, Compression};

/// Words and separators of the headers that this crate parses, in any order.
const JUMBLE: &str =
    "(Basic |bearer |YTpi|gzip|zstd|text/plain|q=|NaN|inf|1e999|é|[0-9 ,;=*/.-]){0,12}";

proptest! {
    #[test]
    fn basic_credentials_come_back_as_they_were_sent(
        scheme in "[Bb][Aa][Ss][Ii][Cc]",
        user in "[^:]{0,12}",
        password: Vec<u8>,
    ) {
        let pair = [user.as_bytes(), b":", &password].concat();
        let header = format!("{scheme} {}", BASE64_STANDARD.encode(pair));
        let Some(Offer::Basic { user: read_user, password: read_password }) = Offer::parse(&header) else {
            panic!("{header} is not taken for basic credentials");
        };
        prop_assert_eq!((read_user, read_password), (user, password));
    }

    #[test]
    fn the_compression_with_the_higher_quality_wins_in_either_order(
        gzip in 0..=10u8,
        zstd in 0..=10u8,
        rotation in 0..3usize,
    ) {
        let entry = |name: &str, tenths: u8| format!("{name};q={}", f32::from(tenths) / 10.0);
        let mut entries = [entry("gzip", gzip), entry("zstd", zstd), entry("br", 10)];
        entries.rotate_left(rotation);
        let headers = HeaderMap::from_iter([(header::ACCEPT_ENCODING, entries.join(", ").parse().unwrap())]);
        let expected = match (gzip, zstd) {
            (0, 0) => None,
            _ if gzip > zstd => Some(Compression::Gzip),
            _ => Some(Compression::Zstd),
        };
        prop_assert_eq!(negotiate::compression(&headers), expected);
    }

    #[test]
    fn jumbled_text_causes_no_panic(text in JUMBLE) {
        fuzz::authorization(text.as_bytes());
        fuzz::request_headers(text.as_bytes());
    }
}
