//! The calls on etcd's leases. A lease is a session, or the time to live of one key.

use std::time::Duration;

use etcd_client::LeaseGrantOptions;
use rollkeep_api::{ErrorKind, Result};

use crate::{connection::Connection, error};

/// Asks for a lease that lasts at least this long. Returns its id, and how long it lasts. With no
/// `id`, etcd chooses one.
pub(crate) async fn grant(
    connection: &Connection,
    id: Option<i64>,
    at_least: Duration,
) -> Result<(i64, Duration)> {
    let options = id.map(|id| LeaseGrantOptions::new().with_id(id));
    let grant = || async {
        connection.client.lease_client().grant(seconds_up(at_least), options.clone()).await
    };
    let granted = connection.call(grant).await?.map_err(error::of_read)?;
    Ok((granted.id(), seconds(granted.ttl())))
}

/// Ends a lease and deletes its keys. It is no error if the lease has already ended.
pub(crate) async fn revoke(connection: &Connection, id: i64) -> Result<()> {
    let revoke = || async { connection.client.lease_client().revoke(id).await };
    match connection.call(revoke).await?.map_err(error::of_read) {
        Err(error) if error.kind() != ErrorKind::SessionExpired => Err(error),
        _ => Ok(()),
    }
}

/// How much of a lease's time has passed, in whole seconds.
#[derive(Debug, PartialEq)]
pub(crate) struct Countdown {
    /// The time since the lease was granted or last renewed, rounded down.
    pub elapsed: Duration,
    /// The time until it expires, rounded up.
    pub left: Duration,
}

impl Countdown {
    /// Asks the leader. Returns `None` if there is no such lease.
    pub async fn read(connection: &Connection, id: i64) -> Result<Option<Self>> {
        let ask = || async { connection.client.lease_client().time_to_live(id, None).await };
        let reply = connection.call(ask).await?.map_err(error::of_read)?;
        Ok(Self::from_reply(reply.granted_ttl(), reply.ttl()))
    }

    /// etcd cuts the fraction off `remaining`, which is negative for an overdue lease. A new leader
    /// reports more than was granted. For an unknown lease, `granted` is 0.
    fn from_reply(granted: i64, remaining: i64) -> Option<Self> {
        let left = remaining.saturating_add(1).min(granted);
        let elapsed = seconds(granted.saturating_sub(left));
        (granted > 0).then_some(Self { elapsed, left: seconds(left) })
    }
}

fn seconds_up(duration: Duration) -> i64 {
    duration.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(i64::MAX)
}

fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.try_into().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_countdown_stays_within_what_was_granted() {
        let read = |granted, remaining| {
            Countdown::from_reply(granted, remaining)
                .map(|it| (it.elapsed.as_secs(), it.left.as_secs()))
        };
        assert_eq!(read(10, 9), Some((0, 10)));
        assert_eq!(read(10, 3), Some((6, 4)));
        assert_eq!(read(10, -3), Some((12, 0)));
        assert_eq!(read(10, i64::MAX), Some((0, 10)));
        assert_eq!(read(0, -1), None);
    }
}
