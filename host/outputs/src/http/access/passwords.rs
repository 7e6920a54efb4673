//! Checking passwords with bcrypt, on one core, in an order that no guesser can monopolise.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::oneshot;

const MAX_REMEMBERED_FAILURES: usize = 4096;

type Fingerprint = [u8; 32];

/// The checker outlives a reload of the files, so a scraper whose hash has not changed stays known.
#[derive(Default)]
pub struct Passwords(Arc<Mutex<Checks>>);

pub struct Attempt {
    pub client: IpAddr,
    pub user: String,
    pub password: Vec<u8>,
    /// If there is no such user, this is another user's hash, so that timing does not tell who exists.
    pub hash: String,
    pub user_exists: bool,
}

#[derive(Default)]
struct Checks {
    /// Each user's last correct attempt. It is remembered because bcrypt costs more than a scrape.
    passed: HashMap<String, Fingerprint>,
    /// Wrong attempts are remembered too, because a fleet with an old password repeats the same one.
    failed: HashSet<Fingerprint>,
    waiting: Vec<Waiter>,
    is_hashing: bool,
}

struct Waiter {
    attempt: Arc<Attempt>,
    fingerprint: Fingerprint,
    verdict: oneshot::Sender<bool>,
}

impl Passwords {
    pub async fn check(&self, attempt: Attempt) -> bool {
        let fingerprint = attempt.fingerprint();
        let (verdict, answer) = oneshot::channel();
        {
            let mut state = self.0.lock();
            if state.passed.get(&attempt.user).is_some_and(|known| known.ct_eq(&fingerprint).into())
            {
                return true;
            }
            if state.failed.contains(&fingerprint) {
                return false;
            }
            state.waiting.retain(|waiter| !waiter.verdict.is_closed());
            state.waiting.push(Waiter { attempt: attempt.into(), fingerprint, verdict });
            if !state.is_hashing {
                state.is_hashing = true;
                let shared = self.0.clone();
                tokio::task::spawn_blocking(move || check_all(&shared));
            }
        }
        answer.await.unwrap_or(false)
    }
}

fn check_all(state: &Mutex<Checks>) {
    let mut state = state.lock();
    while let Some(attempt) = state.draw() {
        let verify = || bcrypt::verify(&attempt.password, &attempt.hash).unwrap_or(false);
        let is_right = MutexGuard::unlocked(&mut state, verify) && attempt.user_exists;
        state.record(&attempt, is_right);
    }
    state.is_hashing = false;
}

impl Checks {
    /// Picks the next attempt at random: first a network, then a user name, then an attempt. With a
    /// queue, a scraper behind enough guessers would time out at every try.
    fn draw(&mut self) -> Option<Arc<Attempt>> {
        self.waiting.retain(|waiter| !waiter.verdict.is_closed());
        let all = self.waiting.iter().map(|waiter| &waiter.attempt).collect();
        let of_network = draw_group(all, |attempt| network(attempt.client))?;
        let of_user = draw_group(of_network, |attempt| &attempt.user)?;
        fastrand::choice(of_user).cloned()
    }

    fn record(&mut self, attempt: &Attempt, is_right: bool) {
        let fingerprint = attempt.fingerprint();
        if is_right {
            self.passed.insert(attempt.user.clone(), fingerprint);
        } else {
            if self.failed.len() == MAX_REMEMBERED_FAILURES {
                self.failed.clear();
            }
            self.failed.insert(fingerprint);
        }
        for waiter in self.waiting.extract_if(.., |waiter| waiter.fingerprint == fingerprint) {
            // The client may have left.
            _ = waiter.verdict.send(is_right);
        }
    }
}

impl Attempt {
    fn fingerprint(&self) -> Fingerprint {
        // Neither a hash nor a user name has a colon.
        let prefix = format!("{}:{}:{}:", self.user_exists, self.hash, self.user);
        Sha256::new().chain_update(prefix).chain_update(&self.password).finalize().into()
    }
}

/// Groups the items by `key`, and picks one group. Every group has the same chance, whatever its size.
fn draw_group<T: Copy, K: Eq + Hash>(items: Vec<T>, key: impl Fn(T) -> K) -> Option<Vec<T>> {
    let mut groups = HashMap::<K, Vec<T>>::new();
    for item in items {
        groups.entry(key(item)).or_default().push(item);
    }
    fastrand::choice(groups.into_values())
}

/// One IPv6 client usually has a whole /64.
fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        other => other,
    }
}
