//! Sends steps as one atomic `multi`.

use std::time::Duration;

use rollkeep_api::{Bytes, Error, ErrorKind, Result};
use zookeeper_client::{Acls, CreateMode, MultiWriteError, MultiWriteResult};

use crate::{
    connection::Connection,
    error::{self, DriverError},
};

/// Matches every version of a znode.
pub(crate) const ANY: i32 = -1;

pub(crate) enum Step {
    Check(String, i32),
    Create(String, Bytes, CreateMode),
    CreateDirectory(String),
    /// Creates an empty TTL node. The time is in whole milliseconds.
    CreateWithTtl(String, Duration),
    Set(String, Bytes),
    Delete(String, i32),
}

impl Step {
    /// Raises a znode's version.
    pub fn touch(path: String) -> Self {
        Self::Set(path, Bytes::new())
    }

    /// The znode whose ACL has to allow this step.
    fn guarded_by(&self) -> &str {
        match self {
            Self::Check(path, _) | Self::Set(path, _) => path,
            Self::Create(path, ..)
            | Self::CreateDirectory(path)
            | Self::CreateWithTtl(path, _)
            | Self::Delete(path, _) => &path[..path.rfind('/').unwrap_or_default().max(1)],
        }
    }
}

pub(crate) enum MultiOutcome {
    Applied(Applied),
    /// Nothing was applied: a step found the tree different.
    Conflict(DriverError),
}

#[derive(Default)]
pub(crate) struct Applied {
    /// Known if a step was a `Set`: before 3.9, a create's reply has none.
    pub zxid: i64,
    /// The path of the last znode that was created.
    pub created: String,
}

pub(crate) async fn send(connection: &Connection, steps: &[Step]) -> Result<MultiOutcome> {
    let mut writer = connection.client.new_multi_writer();
    let access = &connection.access;
    for step in steps {
        let added = match step {
            Step::Check(path, version) => writer.add_check_version(path, *version),
            Step::Create(path, data, mode) => {
                writer.add_create(path, data, &mode.with_acls(Acls::new(access.of_entry())))
            }
            Step::CreateDirectory(path) => {
                let options = CreateMode::Persistent.with_acls(Acls::new(access.of_directory()));
                writer.add_create(path, &[], &options)
            }
            Step::CreateWithTtl(path, ttl) => {
                let acl = access.of_ttl_node(*ttl);
                let options = CreateMode::Persistent.with_acls(Acls::new(&acl)).with_ttl(*ttl);
                writer.add_create(path, &[], &options)
            }
            Step::Set(path, data) => writer.add_set_data(path, data, None),
            Step::Delete(path, version) => writer.add_delete(path, Some(*version)),
        };
        added.map_err(error::of_read)?;
    }
    if connection.broken.is_cancelled() {
        return Err(Error::new(ErrorKind::Unavailable, "the connection was lost"));
    }
    match writer.commit().await {
        Ok(results) => Ok(MultiOutcome::Applied(applied(results))),
        Err(MultiWriteError::RequestFailed { source }) => Err(error::of_write(source)),
        Err(MultiWriteError::OperationFailed { source, .. }) if error::is_conflict(&source) => {
            Ok(MultiOutcome::Conflict(source))
        }
        Err(MultiWriteError::OperationFailed { index, source }) => {
            if matches!(source, DriverError::SessionExpired | DriverError::SessionMoved) {
                connection.broken.cancel();
            }
            Err(match steps.get(index) {
                Some(Step::CreateWithTtl(..)) if source == DriverError::Unimplemented => {
                    error::no_ttl_nodes()
                }
                Some(step) => error::of_znode(source, step.guarded_by()),
                None => error::of_read(source),
            })
        }
    }
}

fn applied(results: Vec<MultiWriteResult>) -> Applied {
    let mut applied = Applied::default();
    for result in results {
        match result {
            MultiWriteResult::SetData { stat } => applied.zxid = stat.mzxid,
            MultiWriteResult::Create { path, .. } => applied.created = path,
            _ => {}
        }
    }
    applied
}
