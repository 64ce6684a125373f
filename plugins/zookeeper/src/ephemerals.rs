//! Limits the total length of one session's ephemeral paths.
//!
//! The server logs the end of a session as one record: 48 bytes, and for each ephemeral znode its
//! path and four bytes of length. It writes a record of any size, but at its next start it refuses
//! to read one that is too long. What it always accepts is `jute.maxbuffer`, by default 1,048,575
//! bytes.

use std::collections::HashSet;

use parking_lot::Mutex;
use rollkeep_api::{Commit, Error, ErrorKind, Result, Write};
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::{connection::Connection, error, layout::SEQUENCE_DIGITS, plan::EphemeralKind};

/// The limit for the application's keys.
const LIMIT: usize = 1_000_000;
/// The limit for the client's own records. It is higher, because a client that cannot replace its
/// record cannot delete keys either.
const RECORD_LIMIT: usize = 1_040_000;
const LENGTH_BYTES: usize = 4;

pub(crate) struct Ephemerals {
    usage: Mutex<Usage>,
    /// Held for reading by each commit that creates an ephemeral znode, and for writing by a
    /// recount. So no create is under way during a recount.
    creating: RwLock<()>,
}

/// What the session owned at the last recount, and all that it has tried to create since.
///
/// Anyone can delete the session's znodes, so deletes are not followed. When this upper bound would
/// pass the limit, the server is asked for the true list.
struct Usage {
    bytes: usize,
    /// Without the tickets since the last recount, whose names the server completes.
    paths: HashSet<String>,
}

impl Ephemerals {
    pub fn new(session_node: String) -> Self {
        Self { usage: Mutex::new(Usage::of(vec![session_node])), creating: RwLock::default() }
    }

    /// Fails if the commit would exceed the limit. Keep the result until the commit has ended.
    pub async fn admit(
        &self,
        connection: &Connection,
        commit: &Commit,
        kind: EphemeralKind,
    ) -> Result<Option<RwLockReadGuard<'_, ()>>> {
        let sequential = match kind {
            EphemeralKind::SessionKey => false,
            EphemeralKind::Ticket => true,
            EphemeralKind::Ttl(_) => return Ok(None),
        };
        let puts = commit.writes.iter().filter(|write| matches!(write, Write::PutEphemeral(..)));
        let paths: Vec<&str> = puts.map(|write| write.key().as_str()).collect();
        if paths.is_empty() {
            return Ok(None);
        }
        let is_record = paths.iter().all(|path| connection.layout.is_reserved(path));
        let limit = if is_record { RECORD_LIMIT } else { LIMIT };
        let try_add = |freed| self.usage.lock().try_add(&paths, sequential, freed, limit);

        let shared = self.creating.read().await;
        if try_add(0) {
            return Ok(Some(shared));
        }
        drop(shared);
        let exclusive = self.creating.write().await;
        // Another commit may have recounted meanwhile.
        if !try_add(0) {
            let synced = connection.sync();
            let owned = connection.client.list_ephemerals("/").await.map_err(error::of_read)?;
            synced.await?;
            let usage = Usage::of(owned);
            let freed = usage.freed_by(commit);
            *self.usage.lock() = usage;
            if !try_add(freed) {
                return Err(over_limit());
            }
        }
        Ok(Some(exclusive.downgrade()))
    }
}

impl Usage {
    fn of(paths: Vec<String>) -> Self {
        Self {
            bytes: paths.iter().map(|path| size(path)).sum(),
            paths: paths.into_iter().collect(),
        }
    }

    fn freed_by(&self, commit: &Commit) -> usize {
        let deletes = commit.writes.iter().filter(|write| matches!(write, Write::Delete(_)));
        let paths = deletes.map(|write| write.key().as_str());
        paths.filter(|path| self.paths.contains(*path)).map(size).sum()
    }

    /// Counts the paths, unless the total would then be over the limit. The same commit frees
    /// `freed` bytes. They stay counted, since the commit may fail.
    fn try_add(&mut self, paths: &[&str], sequential: bool, freed: usize, limit: usize) -> bool {
        let added: usize = if sequential {
            paths.iter().map(|path| size(path) + SEQUENCE_DIGITS).sum()
        } else {
            paths.iter().filter(|path| !self.paths.contains(**path)).map(|path| size(path)).sum()
        };
        if added > freed && self.bytes + added - freed > limit {
            return false;
        }
        self.bytes += added;
        if !sequential {
            self.paths.extend(paths.iter().map(|path| (*path).to_owned()));
        }
        true
    }
}

fn size(path: &str) -> usize {
    LENGTH_BYTES + path.len()
}

fn over_limit() -> Error {
    let message = format!(
        "the paths of this client's ephemeral keys and lock tickets would exceed the limit of {LIMIT} \
         bytes, above which ZooKeeper may be unable to restart: release some, shorten their names, \
         or spread them over several clients"
    );
    Error::new(ErrorKind::Store, message)
}
