//! Checking an `Authorization` header against bearer tokens and bcrypt hashes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

use super::passwords::{Attempt, Passwords};

type Fingerprint = [u8; 32];

/// The tokens and passwords that are admitted.
pub struct Logins {
    /// `None` with no token file. An empty file admits nobody.
    tokens: Option<Vec<Fingerprint>>,
    hashes: BTreeMap<String, String>,
}

impl Logins {
    pub fn new(tokens: Option<&[String]>, hashes: &BTreeMap<String, String>) -> Result<Logins> {
        for (user, hash) in hashes {
            ensure!(
                hash.parse::<bcrypt::HashParts>().is_ok_and(|parts| parts.get_cost() <= 31),
                "the password of `{user}` is not a bcrypt hash, as `htpasswd -nBC 10 {user}` makes"
            );
        }
        if tokens.is_some_and(<[_]>::is_empty) {
            tracing::warn!("the bearer token file holds no token, so none is admitted");
        }
        let tokens =
            tokens.map(|all| all.iter().map(|token| fingerprint(token.as_bytes())).collect());
        Ok(Logins { tokens, hashes: hashes.clone() })
    }

    pub fn are_required(&self) -> bool {
        self.tokens.is_some() || !self.hashes.is_empty()
    }

    /// The values of `WWW-Authenticate`.
    pub fn challenges(&self) -> Vec<&'static str> {
        let mut challenges = Vec::new();
        if !self.hashes.is_empty() {
            challenges.push(r#"Basic realm="gaugelet""#);
        }
        if self.tokens.is_some() {
            challenges.push(r#"Bearer realm="gaugelet""#);
        }
        challenges
    }

    pub async fn admit(
        &self,
        authorization: Option<&str>,
        client: IpAddr,
        passwords: &Passwords,
    ) -> bool {
        if !self.are_required() {
            return true;
        }
        match authorization.and_then(Offer::parse) {
            Some(Offer::Bearer(token)) => {
                // Every token is compared in constant time, so that timing gives none away.
                let given = fingerprint(token.as_bytes());
                let mut is_known = Choice::from(0);
                for known in self.tokens.iter().flatten() {
                    is_known |= known.ct_eq(&given);
                }
                is_known.into()
            }
            Some(Offer::Basic { user, password }) => {
                let own = self.hashes.get(&user);
                let Some(hash) = own.or(self.hashes.values().next()).cloned() else { return false };
                let user_exists = own.is_some();
                passwords.check(Attempt { client, user, password, hash, user_exists }).await
            }
            None => false,
        }
    }
}

/// What a client offers in its `Authorization` header.
pub(crate) enum Offer<'a> {
    Bearer(&'a str),
    Basic { user: String, password: Vec<u8> },
}

impl Offer<'_> {
    pub(crate) fn parse(header: &str) -> Option<Offer<'_>> {
        let (scheme, rest) = header.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("bearer") {
            return Some(Offer::Bearer(rest.trim()));
        }
        if !scheme.eq_ignore_ascii_case("basic") {
            return None;
        }
        let pair = BASE64_STANDARD.decode(rest.trim()).ok()?;
        let colon = pair.iter().position(|byte| *byte == b':')?;
        let user = str::from_utf8(&pair[..colon]).ok()?.to_owned();
        Some(Offer::Basic { user, password: pair[colon + 1..].to_vec() })
    }
}

fn fingerprint(secret: &[u8]) -> Fingerprint {
    Sha256::digest(secret).into()
}
