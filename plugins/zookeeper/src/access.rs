//! The ACLs of the znodes that a connection creates.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use aws_lc_rs::digest::{self, Algorithm};
use base64::{Engine, prelude::BASE64_STANDARD};
use rollkeep_ensemble::zookeeper::TTL_MARK;
use zookeeper_client::{Acl, AuthId, Permission};

/// An ACL entry that marks a directory as made by Rollkeep. No password hashes to it, so it grants
/// nothing. A reader without the admin right sees only the part up to the colon.
const DIRECTORY_MARK: &str = "rollkeep-directory:none";
/// What a server may hash digests with: its default, then other values of its `digestAlg`.
const ALGORITHMS: [&Algorithm; 7] = [
    &digest::SHA1_FOR_LEGACY_USE_ONLY,
    &digest::SHA256,
    &digest::SHA3_256,
    &digest::SHA384,
    &digest::SHA512,
    &digest::SHA3_384,
    &digest::SHA3_512,
];

/// Which of the [`ALGORITHMS`] the server uses. A session's connections share it.
pub(crate) type Choice = Arc<AtomicUsize>;

pub(crate) struct AclPolicy {
    /// Each ends with the directory mark. There are several if the server's algorithm matters.
    candidates: Vec<Vec<Acl>>,
    choice: Choice,
}

impl AclPolicy {
    /// Grants every right to these `user:password` digests, or to anyone if there are none. The
    /// `readers`, each `user:hash`, may only read.
    pub fn new(
        digests: &BTreeSet<String>,
        readers: &[&str],
        has_certificate: bool,
        choice: Choice,
    ) -> Self {
        let hashed = |algorithm| digests.iter().map(|it| identity(it, algorithm)).collect();
        let candidates: Vec<Vec<AuthId>> = match (digests.is_empty(), has_certificate) {
            (true, _) => vec![vec![AuthId::anyone()]],
            // The server replaces this by every identity of the connection.
            (false, false) => vec![vec![AuthId::authed()]],
            // That would include the certificate, which others may have without the password.
            (false, true) => ALGORITHMS.into_iter().map(hashed).collect(),
        };
        let acl = |users: Vec<AuthId>| {
            let writers = users.into_iter().map(|user| Acl::new(Permission::ALL, user));
            writers.chain(readers.iter().copied().chain([DIRECTORY_MARK]).map(read_right)).collect()
        };
        Self { candidates: candidates.into_iter().map(acl).collect(), choice }
    }

    pub fn of_directory(&self) -> &[Acl] {
        &self.candidates[self.choice.load(Ordering::Relaxed) % self.candidates.len()]
    }

    pub fn of_entry(&self) -> &[Acl] {
        self.of_directory().split_last().map_or(&[], |(_mark, users)| users)
    }

    pub fn of_ttl_node(&self, ttl: Duration) -> Vec<Acl> {
        let mark = read_right(&format!("{TTL_MARK}{}:none", ttl.as_millis()));
        self.of_entry().iter().cloned().chain([mark]).collect()
    }

    /// Moves on to the next algorithm. Returns false if every one has been tried.
    pub fn try_next_algorithm(&self) -> bool {
        self.choice.fetch_add(1, Ordering::Relaxed) + 1 < self.candidates.len()
    }
}

pub(crate) fn is_directory_mark(acl: &Acl) -> bool {
    acl.id().split(':').next() == DIRECTORY_MARK.split(':').next()
}

/// The time to live, if this is the entry that records it.
pub(crate) fn marked_ttl(acl: &Acl) -> Option<Duration> {
    let (millis, _) = acl.id().strip_prefix(TTL_MARK)?.split_once(':')?;
    millis.parse().ok().map(Duration::from_millis)
}

fn read_right(digest: &str) -> Acl {
    Acl::new(Permission::READ, AuthId::new("digest", digest))
}

/// How an ACL names a digest: the user, and the hash of the whole `user:password`.
fn identity(account: &str, algorithm: &'static Algorithm) -> AuthId {
    let user = account.split(':').next().unwrap_or_default();
    let hash = BASE64_STANDARD.encode(digest::digest(algorithm, account.as_bytes()));
    AuthId::new("digest", &format!("{user}:{hash}"))
}
