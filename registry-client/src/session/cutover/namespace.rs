//! Decides whether a new session may use a namespace, or must switch to the next store.

use std::sync::atomic::Ordering;

use rollkeep_api::{Commit, Error, ErrorKind, Result, Write};

use super::{Cutover, Role};
use crate::{
    input::to_json,
    reserved::{NamespaceRecord, NamespaceState},
    session::request::Attempt,
};

impl Cutover {
    /// Reads the namespace's record, once for each session. Fails as `Moved` if the client does not
    /// belong here. If the namespace has moved to `registry.next`, it abandons the session.
    pub(in crate::session) async fn check_namespace(&self, attempt: &Attempt) -> Result<()> {
        let (link, key) = (&attempt.link, NamespaceRecord::key()?);
        let refuse = |message| Err(Error::new(ErrorKind::Moved, message));
        while link.session.namespace_record.get().is_none() {
            let mut record = NamespaceRecord::read(attempt.get_stored(&key).await?)?;
            match (record.state, self.followed.get()) {
                _ if self.manager.role == Role::Migrator => {}
                (NamespaceState::Open, None) => {}
                (NamespaceState::Open, Some((id, _))) if record.last_move == Some(*id) => {}
                // A read-only client cannot open the namespace, so it reads it as if it were open.
                (NamespaceState::Receiving, Some((id, offset)))
                    if record.last_move == Some(*id) && self.manager.is_read_only() =>
                {
                    record = record.opened(*offset);
                }
                // The migration is decided, so the first client that arrives opens the namespace.
                (NamespaceState::Receiving, Some((id, offset)))
                    if record.last_move == Some(*id) =>
                {
                    let key = link.namespace.enter(&key);
                    let open = Write::Put(key.clone(), to_json(&record.opened(*offset))?);
                    attempt
                        .commit_without_record(Commit::new([record.unchanged(key)], [open]))
                        .await?;
                    continue;
                }
                (NamespaceState::Moved, None) if self.manager.config().next().is_some() => {
                    let Some(id) = record.last_move else {
                        return refuse(
                            "the registry is marked as moved, but /.registry/namespace names no migration",
                        );
                    };
                    let _ = self.followed.set((id, record.next_offset));
                    let was_connected = self.manager.session().is_some();
                    self.has_used_old_store.store(was_connected, Ordering::Relaxed);
                    self.manager.config.switch_to_next();
                    return Err(link.abandon("the registry has moved to the next store"));
                }
                (NamespaceState::Moved, _) => {
                    return refuse(
                        "the registry has moved to another store: configure the client with that store",
                    );
                }
                (NamespaceState::Receiving, None) => {
                    return refuse(
                        "a migration into this namespace has not finished: run the migration again",
                    );
                }
                _ => {
                    return refuse(
                        "the registry has moved, but not to the store that registry.next names",
                    );
                }
            }
            let _ = link.session.namespace_record.set(record);
        }
        Ok(())
    }
}
