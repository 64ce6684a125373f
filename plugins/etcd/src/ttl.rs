//! Keys with a time to live. Each is on a lease of its own, which nobody renews.
//!
//! etcd keeps a lease until it expires, even if it has no key. That can take a year, so a commit that
//! takes a key off such a lease revokes the lease afterwards.

use std::time::Duration;

use etcd_client::{GetOptions, Txn, TxnOp, TxnOpResponse, TxnResponse};
use futures::future::join_all;
use rollkeep_api::{Commit, Key, Result, TicketKind, Write};
use tokio::time::timeout;

use crate::{
    connection::Connection,
    error,
    layout::{Layout, TTL_LEASES},
    leases::{self, Countdown},
};

/// The longest that revoking unused leases may delay a commit's answer.
const LONGEST_CLEANUP: Duration = Duration::from_secs(3);

/// Grants a lease for one key, and returns its id.
pub(crate) async fn grant(connection: &Connection, ttl: Duration) -> Result<i64> {
    let (id, _) = leases::grant(connection, Some(fastrand::i64(TTL_LEASES)), ttl).await?;
    Ok(id)
}

pub(crate) async fn time_to_live(connection: &Connection, key: &Key) -> Result<Option<Duration>> {
    let mut ended = None;
    loop {
        let mut found = read_leases(connection, vec![lookup(&connection.layout, key)]).await?;
        let Some(lease) = found.pop() else { return Ok(None) };
        if ended == Some(lease) {
            return Ok(Some(Duration::ZERO));
        }
        match Countdown::read(connection, lease).await? {
            Some(countdown) => return Ok(Some(countdown.left)),
            // The key has just expired, or was stored again on another lease.
            None => ended = Some(lease),
        }
    }
}

/// The reads that find the leases which this commit takes a key off. A lock's ticket never has a
/// time to live, so locks pay nothing for this.
pub(crate) fn lookups(layout: &Layout, commit: &Commit) -> Vec<TxnOp> {
    let keys = commit.writes.iter().filter(|it| !matches!(it, Write::Put(..))).map(Write::key);
    let keys = keys.filter(|key| TicketKind::from_name(key.name()).is_none());
    keys.map(|key| lookup(layout, key)).collect()
}

fn lookup(layout: &Layout, key: &Key) -> TxnOp {
    TxnOp::get(layout.stored(key), Some(GetOptions::new().with_keys_only()))
}

/// Sends [`lookups`] in a request of their own.
pub(crate) async fn read_leases(connection: &Connection, lookups: Vec<TxnOp>) -> Result<Vec<i64>> {
    let read = || async { connection.kv.clone().txn(Txn::new().and_then(lookups.clone())).await };
    Ok(leases_in(&connection.call(read).await?.map_err(error::of_read)?))
}

/// The leases that the [`lookups`] in a transaction found. Sessions' leases are left out.
pub(crate) fn leases_in(reply: &TxnResponse) -> Vec<i64> {
    let leases = reply.op_responses().into_iter().filter_map(|reply| match reply {
        TxnOpResponse::Get(found) => found.kvs().first().map(|pair| pair.lease()),
        _ => None,
    });
    leases.filter(|lease| TTL_LEASES.contains(lease)).collect()
}

/// Revokes leases that have no key and never will. Any that is missed still expires.
pub(crate) async fn revoke_unused(connection: &Connection, unused: &[i64]) {
    if !unused.is_empty() {
        let revoked = join_all(unused.iter().map(|&lease| leases::revoke(connection, lease)));
        if !timeout(LONGEST_CLEANUP, revoked).await.is_ok_and(|all| all.iter().all(Result::is_ok)) {
            tracing::debug!("an unused lease was left to expire");
        }
    }
}
