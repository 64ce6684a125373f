//! The session's row, and the connection that does nothing but renew it.

use std::time::Duration;

use parking_lot::Mutex;
use rollkeep_api::Result;
use tokio::time::Instant;

use crate::{
    connect::{
        failure::{Failure, Fault},
        pool::{Freshness, Link},
        rows::exactly,
    },
    context::session_context::Store,
    liveness::restore,
    sql::dialect::surround,
};

/// The width of the `client_name` column.
const NAME_CHARACTERS: usize = 255;

pub(crate) struct Heartbeat {
    /// When the session's row was inserted.
    opened: Instant,
    /// Taken for each heartbeat, so one that is dropped leaves the next a fresh connection.
    link: Mutex<Option<Link>>,
}

/// Notes an outage unless the heartbeat gets through.
struct Attempt<'a> {
    store: &'a Store,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.store.contact.note_failure();
        self.store.pool.discard_idle();
    }
}

impl Heartbeat {
    /// Inserts the session's row.
    pub async fn start(store: &Store, mut link: Link) -> Result<Self> {
        let Store { dialect, names, options, id, .. } = store;
        // ASCII fits a database of any encoding.
        let ascii = |c| match c {
            ' '..='~' => String::from(c),
            _ => c.escape_unicode().to_string(),
        };
        let mut name: String = options.client_name.chars().map(ascii).collect();
        name.truncate(NAME_CHARACTERS);
        let name = surround(dialect.text_literal, hex::encode(name));
        let (now, timeout) = (dialect.now, options.session_timeout.as_millis());
        let insert = format!(
            "INSERT INTO {} \
               (id, client_name, session_timeout, create_time, last_heartbeat_time, expire_time) \
             VALUES ({id}, {name}, {timeout}, {now}, {now}, {now} + {timeout}) {}",
            names.heartbeats, dialect.durably
        );
        let inserted = store.pool.query_on(&mut link, vec![insert], Freshness::Commit).await;
        inserted.map_err(Failure::at_start)?;
        store.restore.note_heartbeat(link.host());
        store.contact.note_opened();
        Ok(Self { opened: Instant::now(), link: Mutex::new(Some(link)) })
    }

    pub async fn beat(&self, store: &Store) -> Result<()> {
        store.ensure_live()?;
        let kept = self.take_link();
        let was_kept = kept.is_some();
        let mut renewed = self.attempt(store, kept).await;
        // The kept connection may have been closed long ago, which is no reason to fail.
        if was_kept && renewed.as_ref().is_err_and(Failure::is_transient) {
            renewed = self.attempt(store, None).await;
        }
        match renewed {
            Ok(true) => Ok(()),
            Ok(false) => Err(store.expire_at(self.revision(store).await?)),
            Err(failure) if failure.fault == Fault::NoTable => {
                // If the tables are set up after this, the next heartbeat ends the session.
                self.revision(store).await?;
                Err(failure.into())
            }
            Err(failure) => {
                if failure.fault == Fault::Replaced {
                    store.ended.cancel();
                }
                store.restore.restart_wait();
                Err(failure.into())
            }
        }
    }

    /// For how long the session has been open.
    pub fn age(&self) -> Duration {
        self.opened.elapsed()
    }

    pub fn take_link(&self) -> Option<Link> {
        self.link.lock().take()
    }

    /// See [`restore::revision`].
    async fn revision(&self, store: &Store) -> Result<i64> {
        let mut link = match self.take_link() {
            Some(link) => link,
            None => store.pool.dial().await?,
        };
        let revision = restore::revision(store, &mut link).await;
        link.close().await;
        revision
    }

    /// Whether the session's row was still there.
    async fn attempt(&self, store: &Store, link: Option<Link>) -> Result<bool, Failure> {
        let attempt = Attempt { store };
        let mut link = match link {
            Some(link) => link,
            None => store.pool.dial().await?,
        };
        let script = vec![renewal(store)];
        let [renewed] = exactly(store.pool.query_on(&mut link, script, Freshness::Commit).await?)?;
        std::mem::forget(attempt);
        if renewed.changed > 0 {
            store.restore.note_heartbeat(link.host());
        }

        let had_failed = store.contact.note_success();
        if had_failed {
            store.pool.end_outage(&mut link);
        }
        let mut kept = self.link.lock();
        *kept = (!store.ended.is_cancelled()).then_some(link);
        Ok(renewed.changed > 0)
    }
}

/// The deadline only ever rises: a heartbeat that was given up on may land after a later one, and
/// MySQL may count only the rows that change.
fn renewal(store: &Store) -> String {
    let Store { dialect, names, id, .. } = store;
    let deadline = format!("{} + session_timeout", dialect.now);
    format!(
        "UPDATE {} SET last_heartbeat_time = {}, \
           expire_time = CASE WHEN {deadline} > expire_time THEN {deadline} ELSE expire_time + 1 END \
         WHERE id = {id} {}",
        names.heartbeats, dialect.now, dialect.durably
    )
}
