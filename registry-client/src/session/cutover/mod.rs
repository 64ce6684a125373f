//! A client's side of a migration to the store that `registry.next` names.
//!
//! Only the connector calls into this module. The migrator's plan and freeze are ephemeral keys.
//! If the migrator dies, they disappear and the clients stay where they are. Only the namespace's
//! record says that a migration has happened.

mod arrival;
mod freeze;
mod namespace;

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::{
    reserved::{ClientRecord, migration::MigrationId},
    session::{link::Link, manager::SessionManager, migration_state::LinkMigration, role::Role},
};

/// How far a client is in a migration.
pub(super) struct Cutover {
    manager: Arc<SessionManager>,
    /// Identifies the client in both stores.
    client: Uuid,
    /// The migration that the client has followed, and the version offset for the next store.
    followed: OnceLock<(MigrationId, u64)>,
    /// Whether the client had been connected to the old store when it followed.
    has_used_old_store: AtomicBool,
    /// Whether the client has had a link to the next store.
    has_arrived: AtomicBool,
    /// Cancelled once the other clients have arrived in the next store, or the wait is over.
    others_arrived: CancellationToken,
}

impl Cutover {
    pub(super) fn new(manager: Arc<SessionManager>) -> Self {
        Self {
            manager,
            client: Uuid::new_v4(),
            followed: OnceLock::new(),
            has_used_old_store: AtomicBool::new(false),
            has_arrived: AtomicBool::new(false),
            others_arrived: CancellationToken::new(),
        }
    }

    /// Whether the client has switched to the next store.
    fn has_moved(&self) -> bool {
        self.followed.get().is_some()
    }

    /// The record that tells a migrator whether this client can follow it.
    pub(super) fn client_record(&self, session_timeout: Duration) -> ClientRecord {
        let is_migrator = self.manager.role == Role::Migrator;
        ClientRecord {
            name: self.manager.options().client_name.clone(),
            timeout_ms: session_timeout.as_millis().try_into().unwrap_or(u64::MAX),
            has_next: !is_migrator && !self.has_moved() && self.manager.config().next().is_some(),
            is_migrator,
        }
    }

    /// The migration's part of a new link. In the next store, subscriptions wait for the other
    /// clients, which would otherwise seem to have left.
    pub(super) fn link_migration(&self) -> LinkMigration {
        let (is_on_next_store, subscriptions_ready) =
            (self.has_moved(), self.others_arrived.child_token());
        if !is_on_next_store {
            subscriptions_ready.cancel();
        }
        LinkMigration { is_on_next_store, subscriptions_ready, commits: RwLock::default() }
    }

    /// Does the client's part of any migration while a link lasts. If the namespace is frozen,
    /// this ends the link and returns.
    pub(super) async fn take_part_in_migrations(&self, link: &Arc<Link>) {
        if link.migration.is_on_next_store && !self.has_arrived.swap(true, Ordering::Relaxed) {
            self.arrive();
        }
        if self.manager.is_read_only() {
            match self.manager.watch_namespace(link).await {}
        }
        match self.manager.config().next().filter(|_| link.record.has_next) {
            Some(next) => self.end_link_on_freeze(link, next).await,
            None => std::future::pending().await,
        }
    }
}
