//! The znodes that let a `multi` test "this key was not created since I read it".
//!
//! A `multi` can test only that a znode exists with some version, and a version starts again at 0
//! when the znode is created again. So each key hashes to a guard. Whoever creates the key touches
//! the guard in the same `multi`, and whoever relies on a read checks the guard's version.
//!
//! Beside the guards, each session has one ephemeral znode. The guards are deleted only together
//! with their parent, which is impossible while any session has its znode there.

use std::collections::HashSet;

use rollkeep_api::{Access, Bytes, Error, ErrorKind, Key, Result, SessionId};
use zookeeper_client::{CreateMode, Stat};

use crate::{
    connection::Connection,
    error::{self, DriverError},
    layout::{self, Layout},
    multi::{self, ANY, MultiOutcome, Step},
};

/// Part of the stored format, as is the hash: all clients must agree on a key's guard.
pub(crate) const GUARDS: u32 = 64;
const ATTEMPTS: usize = 32;

/// The path of a key's guard, by FNV-1a.
pub(crate) fn guard_of(layout: &Layout, key: &Key) -> String {
    let mix = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    guard(layout, key.as_str().bytes().fold(0x811c_9dc5, mix) % GUARDS)
}

fn guard(layout: &Layout, number: u32) -> String {
    format!("{}/guard-{number}", layout.home)
}

pub(crate) fn session_node(connection: &Connection) -> String {
    node_of_session(&connection.layout, layout::session_id(connection.client.session_id().0))
}

pub(crate) fn node_of_session(layout: &Layout, session: SessionId) -> String {
    format!("{}/session-{session}", layout.home)
}

/// Writes the session's znode, whose `Stat` then has the leader's time and its latest zxid. No read
/// tells either. Returns `None` if the session may not or cannot write.
pub(crate) async fn stamp(connection: &Connection, access: Access) -> Result<Option<Stat>> {
    if access == Access::ReadOnly {
        return Ok(None);
    }
    match connection.client.set_data(&session_node(connection), &[], None).await {
        Ok(stat) => Ok(Some(stat)),
        Err(DriverError::NoNode | DriverError::NoAuth | DriverError::QuotaExceeded) => Ok(None),
        Err(cause) => Err(error::of_read(cause)),
    }
}

/// What a read-only session does in place of [`install`]. The server accepts any digest, so a wrong
/// one shows only in the ACL of the guards' parent, or of its nearest ancestor that exists.
pub(crate) async fn check_readable(connection: &Connection) -> Result<()> {
    for path in connection.layout.upwards_from_home() {
        if connection.nodes([path]).await?.pop().flatten().is_some() {
            break;
        }
    }
    Ok(())
}

/// Creates whatever is missing of the namespace, the guards and the session's znode.
pub(crate) async fn install(connection: &Connection) -> Result<()> {
    let layout = &connection.layout;
    let leaves = (0..GUARDS).map(|number| (guard(layout, number), CreateMode::Persistent));
    let leaves: Vec<_> =
        leaves.chain([(session_node(connection), CreateMode::Ephemeral)]).collect();

    for _ in 0..ATTEMPTS {
        let synced = connection.sync();
        let listed = connection.client.list_children(&layout.home);
        synced.await?;
        let (mut steps, present) = match listed.await {
            Ok(names) => (Vec::new(), names.into_iter().collect()),
            Err(DriverError::NoNode) => (missing_parents(connection).await?, HashSet::new()),
            Err(cause) => return Err(error::of_znode(cause, &layout.home)),
        };
        for (path, mode) in &leaves {
            if !present.contains(&path[layout.home.len() + 1..]) {
                steps.push(Step::Create(path.clone(), Bytes::new(), *mode));
            }
        }
        // If the new ACLs name the digest by another hash than the server's, this fails them all.
        steps.push(Step::Check(session_node(connection), ANY));
        let outcome = match multi::send(connection, &steps).await {
            Err(error)
                if error.kind() == ErrorKind::Denied && connection.access.try_next_algorithm() =>
            {
                continue;
            }
            outcome => outcome.map_err(Error::unknown_as_unavailable)?,
        };
        match outcome {
            MultiOutcome::Applied(_) => return Ok(()),
            MultiOutcome::Conflict(DriverError::NoChildrenForEphemerals) => {
                let message = format!("the namespace {} is an ephemeral znode", layout.root);
                return Err(Error::new(ErrorKind::Config, message));
            }
            MultiOutcome::Conflict(_) => {}
        }
    }
    Err(Error::new(ErrorKind::Unavailable, "other clients keep changing the namespace"))
}

/// Looks from the bottom up, since the account may have no rights above its namespace.
async fn missing_parents(connection: &Connection) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    for path in connection.layout.upwards_from_home() {
        if connection.client.check_stat(path).await.map_err(error::of_read)?.is_some() {
            break;
        }
        steps.insert(0, Step::CreateDirectory(path.to_owned()));
    }
    Ok(steps)
}

/// Removes the guards if no session has a znode beside them. Returns whether it did.
pub(crate) async fn uninstall(connection: &Connection) -> Result<bool> {
    let layout = &connection.layout;
    let home = connection.client.check_stat(&layout.home).await.map_err(error::of_read)?;
    if home.is_none_or(|home| home.num_children.unsigned_abs() != GUARDS) {
        return Ok(false);
    }
    let paths = (0..GUARDS).map(|number| guard(layout, number)).chain([layout.home.clone()]);
    let steps: Vec<Step> = paths.map(|path| Step::Delete(path, ANY)).collect();
    Ok(matches!(multi::send(connection, &steps).await?, MultiOutcome::Applied(_)))
}
