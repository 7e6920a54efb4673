//! Checking an `Authorization` header against bearer tokens and bcrypt hashes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

use super::passwords::{Attempt, Passwords};

type Fingerprint = [u8; 32];

pub struct Credentials {
    /// `None` with no token file. An empty one admits nobody.
    tokens: Option<Vec<Fingerprint>>,
    hashes: BTreeMap<String, String>,
}

impl Credentials {
    pub fn new(
        tokens: Option<&[String]>,
        hashes: &BTreeMap<String, String>,
    ) -> Result<Credentials> {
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
        Ok(Credentials { tokens, hashes: hashes.clone() })
    }

    /// The values of `WWW-Authenticate`. With none, no credentials are needed.
    pub fn challenges(&self) -> impl Iterator<Item = &'static str> {
        let basic = (!self.hashes.is_empty()).then_some(r#"Basic realm="gaugelet""#);
        basic.into_iter().chain(self.tokens.is_some().then_some(r#"Bearer realm="gaugelet""#))
    }

    pub async fn admit(
        &self,
        authorization: Option<&str>,
        client: IpAddr,
        passwords: &Passwords,
    ) -> bool {
        match authorization.and_then(Offer::parse) {
            _ if self.challenges().next().is_none() => true,
            Some(Offer::Bearer(token)) => {
                let given = fingerprint(token.as_bytes());
                self.tokens
                    .iter()
                    .flatten()
                    .fold(Choice::from(0), |any, one| any | one.ct_eq(&given))
                    .into()
            }
            Some(Offer::Basic(user, password)) => {
                let own = self.hashes.get(&user);
                let Some(hash) = own.or(self.hashes.values().next()).cloned() else { return false };
                let user_exists = own.is_some();
                passwords.check(Attempt { client, user, password, hash, user_exists }).await
            }
            None => false,
        }
    }
}

enum Offer<'a> {
    Bearer(&'a str),
    Basic(String, Vec<u8>),
}

impl Offer<'_> {
    fn parse(header: &str) -> Option<Offer<'_>> {
        let (scheme, rest) = header.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("bearer") {
            return Some(Offer::Bearer(rest.trim()));
        }
        scheme.eq_ignore_ascii_case("basic").then_some(())?;
        let pair = BASE64_STANDARD.decode(rest.trim()).ok()?;
        let (user, password) = pair.split_at(pair.iter().position(|byte| *byte == b':')?);
        Some(Offer::Basic(str::from_utf8(user).ok()?.to_owned(), password[1..].to_vec()))
    }
}

fn fingerprint(secret: &[u8]) -> Fingerprint {
    Sha256::digest(secret).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_authorization() {
        gaugelet_util::fuzz::text(&["Basic YWxpY2U6YTpi", "bearer abc"], |text| {
            drop(Offer::parse(text))
        });
    }
}
