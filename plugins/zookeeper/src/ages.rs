//! How old sessions and keys are, and how long a key has left to live.
//!
//! A znode's times are by the leader's clock. A session that may write compares them with that
//! clock. A read-only session cannot read it, and uses the clock of its own host.

use std::time::{Duration, SystemTime};

use rollkeep_api::{Access, Error, ErrorKind, Key, Result, SessionAges, SessionId};

use crate::{
    access,
    connection::Connection,
    error::{self, DriverError},
    guards, layout,
};

/// The server does not tell when it last heard from a session.
pub(crate) async fn of_sessions(
    connection: &Connection,
    access: Access,
    sessions: &[SessionId],
) -> Result<Vec<SessionAges>> {
    let nodes = sessions.iter().map(|&id| guards::node_of_session(&connection.layout, id));
    let ages = of_znodes(connection, access, &nodes.collect::<Vec<_>>()).await?;
    Ok(ages.into_iter().map(|age| SessionAges::new(age, None)).collect())
}

/// The time since each znode was created; `None` if it is absent or a directory.
pub(crate) async fn of_znodes(
    connection: &Connection,
    access: Access,
    paths: &[impl AsRef<str>],
) -> Result<Vec<Option<Duration>>> {
    connection.sync().await?;
    let stats = connection.stats(paths).await?.into_iter();
    let now = now(connection, access).await?;
    let entries = stats.map(|stat| stat.filter(|stat| !layout::is_directory(stat)));
    Ok(entries.map(|stat| Some(now.saturating_sub(time(stat?.ctime)))).collect())
}

/// The server counts a time to live from the znode's last write.
pub(crate) async fn time_to_live(
    connection: &Connection,
    access: Access,
    key: &Key,
) -> Result<Option<Duration>> {
    connection.sync().await?;
    let (acl, stat) = match connection.client.get_acl(key.as_str()).await {
        Ok((acl, stat)) if layout::has_ttl(&stat) => (acl, stat),
        Ok(_) | Err(DriverError::NoNode) => return Ok(None),
        Err(cause) => return Err(error::of_znode(cause, key.as_str())),
    };
    let ttl = acl.iter().find_map(access::marked_ttl).ok_or_else(|| {
        let message = "the key's time to live is not known, because the ACL that recorded it has \
                       been replaced: store the key again";
        Error::new(ErrorKind::Store, message)
    })?;
    let age = now(connection, access).await?.saturating_sub(time(stat.mtime));
    Ok(Some(ttl.saturating_sub(age)))
}

/// The time since the Unix epoch.
async fn now(connection: &Connection, access: Access) -> Result<Duration> {
    Ok(match guards::stamp(connection, access).await? {
        Some(stat) => time(stat.mtime),
        None => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
    })
}

fn time(unix_millis: i64) -> Duration {
    Duration::from_millis(unix_millis.try_into().unwrap_or(0))
}
